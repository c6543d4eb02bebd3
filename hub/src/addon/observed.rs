//! What only watching a cluster over time can tell. A new leader starts afresh. Pure.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::member::{Health, Held, Holding, Member, Phase};
use crate::model::Missing;

/// Being Ready for less than this does not start the deadline anew.
const STEADY: SignedDuration = SignedDuration::from_secs(30);

/// By cluster.
pub type Memory = HashMap<String, Observed>;

#[derive(Default)]
pub struct Observed {
    work: ObservedWork,
    deselected_at: Option<Timestamp>,
    missing: Option<Missing>,
}

impl Observed {
    /// Fills in the member's times and counts. `missing` is a dependency that it cannot get.
    pub fn follow(&mut self, member: &mut Member, missing: Option<&str>, now: Timestamp) {
        self.deselected_at = member
            .stage
            .is_none()
            .then(|| self.deselected_at.unwrap_or(now));
        self.missing = Missing::next(self.missing.take(), missing, now);
        (member.deselected_at, member.missing) = (self.deselected_at, self.missing.clone());
        if let Holding::Work(held) = &mut member.holding {
            let excused =
                member.paused || (member.online && matches!(held.health, Health::Waiting(_)));
            self.work.follow(held, excused, now);
        }
    }
}

#[derive(Default)]
struct ObservedWork {
    updated: Timestamp,
    /// When it last had an excuse for not being Ready, and whether it still has.
    excuse: (Timestamp, bool),
    ready_at: Option<Timestamp>,
    /// When its deadline began.
    unready_since: Option<Timestamp>,
    relapses: u32,
}

impl ObservedWork {
    fn follow(&mut self, held: &mut Held, excused: bool, now: Timestamp) {
        if self.updated != held.updated {
            *self = Self {
                updated: held.updated,
                ..Self::default()
            };
        }
        if excused || self.excuse.1 {
            self.excuse = (now, excused);
        }
        if excused
            || self
                .ready_at
                .is_some_and(|at| now.duration_since(at) >= STEADY)
        {
            self.unready_since = None;
        }
        let is_ready = held.health == Health::Ready && !excused;
        if !is_ready && !excused && held.phase == Phase::Live {
            self.relapses += u32::from(self.ready_at.is_some());
            held.since = *self.unready_since.get_or_insert(held.since);
        }
        self.ready_at = is_ready.then(|| self.ready_at.unwrap_or(now));
        (held.since, held.relapses) = (held.since.max(self.excuse.0), self.relapses);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the deadline began, after the work has turned Ready and back at these seconds.
    fn deadline_began(flips: &[i64]) -> i64 {
        let (mut observed, mut began) = (ObservedWork::default(), 0);
        for (n, second) in [0].iter().chain(flips).enumerate() {
            let now = Timestamp::from_second(*second).unwrap();
            let mut held = Held {
                revision: String::new(),
                phase: Phase::Live,
                health: if n % 2 == 1 {
                    Health::Ready
                } else {
                    Health::Progressing(String::new())
                },
                since: now,
                updated: Timestamp::UNIX_EPOCH,
                relapses: 0,
                is_drifted: false,
                attached: true,
            };
            observed.follow(&mut held, false, now);
            began = held.since.as_second();
        }
        began
    }

    #[test]
    fn only_being_ready_for_a_while_starts_the_deadline_anew() {
        assert_eq!(deadline_began(&[54, 56]), 0);
        assert_eq!(deadline_began(&[10, 56]), 56);
        assert_eq!(deadline_began(&[10, 56, 90, 95]), 56);
    }
}
