//! What the leader learns by watching a cluster over time. A new leader starts afresh. Pure.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::target::{CurrentWork, Health, Phase, RolloutTarget, WorkPresence};
use crate::model::MissingDependency;

/// A work must stay Ready for this long to restart its progress deadline.
const STEADY: SignedDuration = SignedDuration::from_secs(30);

/// Keyed by cluster name.
pub type Observations = HashMap<String, ObservedCluster>;

#[derive(Default)]
pub struct ObservedCluster {
    work: ObservedWork,
    deselected_at: Option<Timestamp>,
    missing: Option<MissingDependency>,
}

impl ObservedCluster {
    /// Fills in the target's times and counts. `missing` names a dependency that will not come.
    pub fn update(&mut self, target: &mut RolloutTarget, missing: Option<&str>, now: Timestamp) {
        self.deselected_at = target
            .stage
            .is_none()
            .then(|| self.deselected_at.unwrap_or(now));
        self.missing = MissingDependency::next(self.missing.take(), missing, now);
        (target.deselected_at, target.missing) = (self.deselected_at, self.missing.clone());
        if let WorkPresence::Present(work) = &mut target.presence {
            let is_deadline_paused =
                target.paused || (target.online && matches!(work.health, Health::Waiting(_)));
            self.work.update(work, is_deadline_paused, now);
        }
    }
}

#[derive(Default)]
struct ObservedWork {
    updated: Timestamp,
    /// When the work's deadline was last paused, and whether it still is.
    deadline_paused: (Timestamp, bool),
    ready_at: Option<Timestamp>,
    /// When the work's deadline began to run.
    unready_since: Option<Timestamp>,
    flaps: u32,
}

impl ObservedWork {
    fn update(&mut self, work: &mut CurrentWork, is_deadline_paused: bool, now: Timestamp) {
        if self.updated != work.updated {
            *self = Self {
                updated: work.updated,
                ..Self::default()
            };
        }
        if is_deadline_paused || self.deadline_paused.1 {
            self.deadline_paused = (now, is_deadline_paused);
        }
        if is_deadline_paused
            || self
                .ready_at
                .is_some_and(|at| now.duration_since(at) >= STEADY)
        {
            self.unready_since = None;
        }
        let is_ready = work.health == Health::Ready && !is_deadline_paused;
        if !is_ready && !is_deadline_paused && work.phase == Phase::Live {
            self.flaps += u32::from(self.ready_at.is_some());
            work.since = *self.unready_since.get_or_insert(work.since);
        }
        self.ready_at = is_ready.then(|| self.ready_at.unwrap_or(now));
        (work.since, work.flaps) = (work.since.max(self.deadline_paused.0), self.flaps);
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
            let mut work = CurrentWork {
                revision: String::new(),
                phase: Phase::Live,
                health: if n % 2 == 1 {
                    Health::Ready
                } else {
                    Health::Progressing(String::new())
                },
                since: now,
                updated: Timestamp::UNIX_EPOCH,
                flaps: 0,
                is_drifted: false,
                attached: true,
            };
            observed.update(&mut work, false, now);
            began = work.since.as_second();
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
