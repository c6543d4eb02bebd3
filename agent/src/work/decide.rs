//! What to do about one object, from the inventory and the watch alone. Pure.

use std::time::Duration;

use jiff::Timestamp;
use pennant_api::applied::{Entry, Outcome};
use tokio::time::Instant;

use crate::cluster::{live::Seen, object::Summary};

/// What a pass may do to an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Write,
    /// Undo drift, but apply nothing new: a hook or a dependency comes first.
    Repair,
    Look,
}

impl Mode {
    /// `current` says that the manifest has been applied before.
    pub fn may_write(self, current: bool) -> bool {
        self == Self::Write || (self == Self::Repair && current)
    }
}

/// What the bundle asks of an object.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wish<'a> {
    pub digest: &'a str,
    /// Of its update strategy.
    pub fingerprint: u64,
    pub left_alone: bool,
    /// What to write, or whether to, depends on the live object.
    pub needs_read: bool,
    pub is_job: bool,
    pub expires: bool,
}

impl Wish<'_> {
    pub fn stamp(&self, summary: &Summary) -> String {
        format!("{:016x}{}", summary.stamp, self.doubted_stamp())
    }

    /// A stamp that matches no object, so that the next pass reads it. It names only the strategy.
    pub fn doubted_stamp(&self) -> String {
        match self.fingerprint {
            0 => String::new(),
            fingerprint => format!("-{:08x}", fingerprint >> 32),
        }
    }

    /// Whether the object was last written under this strategy, and so with these fields ignored.
    pub fn has_strategy_of(&self, entry: &Entry) -> bool {
        (entry.stamp.as_deref()).is_none_or(|stamp| {
            stamp.trim_start_matches(|c: char| c != '-') == self.doubted_stamp()
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    InSync,
    /// A Job that has ended, and is gone or going.
    Ended(Outcome),
    /// It has never been seen.
    Create,
    /// Apply over this version without reading it.
    Update(&'a Summary),
    /// Read it, then decide.
    Examine,
}

pub fn decide<'a>(
    wish: &Wish<'_>,
    entry: &Entry,
    seen: &'a Seen,
    mode: Mode,
    now: Timestamp,
) -> Step<'a> {
    let current = entry.digest.as_deref() == Some(wish.digest);
    // A failed Job that someone deletes is run again. One that Kubernetes deletes is not.
    let ended = entry.outcome.filter(|outcome| {
        wish.is_job && current && (*outcome == Outcome::Succeeded || wish.expires)
    });
    let summary = match (seen, ended) {
        (Seen::Absent(_) | Seen::Present(Summary { deleting: true, .. }), Some(outcome)) => {
            return Step::Ended(outcome);
        }
        (Seen::Absent(_), None) if entry.uid.is_none() => return Step::Create,
        (Seen::Present(summary), _)
            if !summary.deleting && entry.uid.as_ref() == Some(&summary.uid) =>
        {
            summary
        }
        _ => return Step::Examine,
    };
    let pause_expired = summary.pause_has_ended(now);
    let untouched = entry.stamp == Some(wish.stamp(summary));
    if current && wish.left_alone {
        Step::InSync
    } else if wish.left_alone || !untouched || (pause_expired && mode != Mode::Look) {
        Step::Examine
    } else if current {
        Step::InSync
    } else if mode == Mode::Write
        && summary.simple
        && summary.pause.is_none()
        && !entry.paused
        && !wish.needs_read
    {
        Step::Update(summary)
    } else {
        Step::Examine
    }
}

/// Counts the repairs of one object, to back off from a tug of war.
#[derive(Clone, Copy, Debug)]
pub struct Fight {
    repairs: u32,
    /// When the next repair was allowed from.
    allowed: Instant,
}

impl Fight {
    /// Against a named controller.
    pub const FEW: u32 = 3;
    /// Against a deletion or a removed field, which names nobody and is usually a person.
    pub const MANY: u32 = 10;
    /// Drift that comes later than this after a repair was allowed starts a new count.
    const TRUCE: Duration = Duration::from_secs(30);
    const FIRST_WAIT: Duration = Duration::from_secs(15);
    const LONGEST_WAIT: Duration = Duration::from_secs(600);

    /// Counts a repair, or says until when to wait.
    pub fn repair(before: Option<Self>, free: u32, now: Instant) -> Result<Self, Instant> {
        let repairs = match before {
            Some(before) if now < before.allowed => return Err(before.allowed),
            Some(before) if now < before.allowed + Self::TRUCE => before.repairs + 1,
            _ => 1,
        };
        let wait = repairs
            .checked_sub(free)
            .map(|over| Self::FIRST_WAIT * (1 << over.min(8)));
        Ok(Self {
            repairs,
            allowed: now + wait.unwrap_or_default().min(Self::LONGEST_WAIT),
        })
    }
}

#[cfg(test)]
mod tests {
    use pennant_api::{
        pause,
        pause::{Pause, Scope},
    };

    use super::*;
    use crate::health::Health;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn wish(digest: &str) -> Wish<'_> {
        Wish {
            digest,
            ..Wish::default()
        }
    }

    fn summary() -> Summary {
        Summary {
            uid: "uid".into(),
            version: 1,
            stamp: 7,
            health: Health::Ready,
            check: None,
            outcome: None,
            pause: None,
            pause_ends: None,
            created: None,
            deleting: false,
            pods_due: None,
            simple: true,
        }
    }

    fn entry() -> Entry {
        Entry {
            uid: Some("uid".into()),
            digest: Some("v1".into()),
            stamp: Some(wish("").stamp(&summary())),
            ..Entry::default()
        }
    }

    fn step(wish: Wish<'_>, entry: &Entry, seen: Seen, mode: Mode) -> String {
        let step = format!("{:?}", decide(&wish, entry, &seen, mode, NOW));
        step.split('(').next().unwrap().to_owned()
    }

    #[test]
    fn only_a_change_costs_a_request() {
        let present = |summary| Seen::Present(summary);
        assert_eq!(
            step(wish("v1"), &entry(), present(summary()), Mode::Write),
            "InSync"
        );
        assert_eq!(
            step(wish("v2"), &entry(), present(summary()), Mode::Write),
            "Update"
        );
        assert_eq!(
            step(
                wish("v1"),
                &Entry::default(),
                Seen::Absent(None),
                Mode::Write
            ),
            "Create"
        );
        for changed in [
            Summary {
                stamp: 8,
                ..summary()
            },
            Summary {
                uid: "other".into(),
                ..summary()
            },
            Summary {
                deleting: true,
                ..summary()
            },
        ] {
            assert_eq!(
                step(wish("v1"), &entry(), present(changed), Mode::Write),
                "Examine"
            );
        }
        assert_eq!(
            step(wish("v1"), &entry(), Seen::Unknown, Mode::Write),
            "Examine"
        );
    }

    #[test]
    fn a_paused_object_is_never_updated_unread() {
        let pause = Pause::read(
            Scope::Object,
            Some(&[(pause::PAUSED.into(), "true".into())].into()),
        );
        let paused = Summary {
            pause: pause.map(Box::new),
            ..summary()
        };
        assert_eq!(
            step(wish("v2"), &entry(), Seen::Present(paused), Mode::Write),
            "Examine"
        );
        assert_eq!(
            step(wish("v2"), &entry(), Seen::Present(summary()), Mode::Repair),
            "Examine"
        );
    }

    #[test]
    fn a_job_that_ended_runs_again_only_when_asked() {
        let job = |digest, expires| Wish {
            is_job: true,
            expires,
            ..wish(digest)
        };
        let gone = |wish, outcome| {
            step(
                wish,
                &Entry {
                    outcome: Some(outcome),
                    ..entry()
                },
                Seen::Absent(None),
                Mode::Write,
            )
        };
        assert_eq!(gone(job("v1", false), Outcome::Succeeded), "Ended");
        assert_eq!(gone(job("v2", false), Outcome::Succeeded), "Examine");
        assert_eq!(gone(job("v1", true), Outcome::Failed), "Ended");
        assert_eq!(gone(job("v1", false), Outcome::Failed), "Examine");
    }

    #[test]
    fn a_tug_of_war_backs_off_further_each_time_and_a_truce_ends_it() {
        let (mut now, mut fight, mut waits) = (Instant::now(), None, Vec::new());
        while waits.len() < 8 {
            match Fight::repair(fight, Fight::FEW, now) {
                Ok(next) => fight = Some(next),
                Err(until) => {
                    waits.push((until - now).as_secs());
                    now = until;
                }
            }
        }
        assert_eq!(waits, [15, 30, 60, 120, 240, 480, 600, 600]);
        assert_eq!(
            Fight::repair(fight, Fight::FEW, now + Fight::TRUCE)
                .unwrap()
                .repairs,
            1
        );
    }
}
