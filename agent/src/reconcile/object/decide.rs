//! What to do about one object, from the inventory and the watch alone. Pure.

use jiff::Timestamp;
use pennant_api::applied::{Entry, Outcome};
use pennant_manifest::path::Path;
use serde_json::Value;

use crate::{
    cluster::informer::Seen,
    drift::Drift,
    live_object::{LiveObject, Summary},
    reconcile::{cache::Mode, mapping::MappedObject},
};

/// What the bundle asks of an object.
#[derive(Clone, Copy, Debug, Default)]
pub struct DesiredObject<'a> {
    pub digest: &'a str,
    /// Of its update strategy.
    pub fingerprint: u64,
    pub left_alone: bool,
    /// What to write, or whether to, depends on the live object.
    pub needs_read: bool,
    pub is_job: bool,
    pub expires: bool,
}

impl<'a> DesiredObject<'a> {
    pub fn of(mapped: &'a MappedObject<'_>) -> Self {
        Self {
            digest: &mapped.item.digest,
            fingerprint: mapped.settings.strategy.fingerprint,
            left_alone: mapped.is_left_alone(),
            needs_read: mapped.settings.strategy.ignores_fields()
                || mapped.item.chart_crd.is_some()
                || mapped.item.needs_read,
            is_job: mapped.key.is_job() && !mapped.is_read_only(),
            expires: mapped.item.expires,
        }
    }

    pub fn stamp(&self, summary: &Summary) -> String {
        format!("{:016x}{}", summary.stamp, self.invalid_stamp())
    }

    /// A stamp that matches no object, so that the next pass reads it. It names only the strategy.
    pub fn invalid_stamp(&self) -> String {
        match self.fingerprint {
            0 => String::new(),
            fingerprint => format!("-{:08x}", fingerprint >> 32),
        }
    }

    /// Whether the object was last written under this strategy, and so with these fields ignored.
    pub fn has_strategy_of(&self, entry: &Entry) -> bool {
        (entry.stamp.as_deref()).is_none_or(|stamp| {
            stamp.trim_start_matches(|c: char| c != '-') == self.invalid_stamp()
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum CacheAction<'a> {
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
    desired: &DesiredObject<'_>,
    entry: &Entry,
    seen: &'a Seen,
    mode: Mode,
    now: Timestamp,
) -> CacheAction<'a> {
    let current = entry.digest.as_deref() == Some(desired.digest);
    // A failed Job that someone deletes is run again. One that Kubernetes deletes is not.
    let ended = entry.outcome.filter(|outcome| {
        desired.is_job && current && (*outcome == Outcome::Succeeded || desired.expires)
    });
    let summary = match (seen, ended) {
        (Seen::Absent(_) | Seen::Present(Summary { deleting: true, .. }), Some(outcome)) => {
            return CacheAction::Ended(outcome);
        }
        (Seen::Absent(_), None) if entry.uid.is_none() => return CacheAction::Create,
        (Seen::Present(summary), _)
            if !summary.deleting && entry.uid.as_ref() == Some(&summary.uid) =>
        {
            summary
        }
        _ => return CacheAction::Examine,
    };
    let pause_expired = summary.pause_has_ended(now);
    let unchanged = entry.stamp == Some(desired.stamp(summary));
    if current && desired.left_alone {
        CacheAction::InSync
    } else if desired.left_alone || !unchanged || (pause_expired && mode != Mode::Observe) {
        CacheAction::Examine
    } else if current {
        CacheAction::InSync
    } else if mode == Mode::Write
        && summary.simple
        && summary.pause.is_none()
        && !entry.paused
        && !desired.needs_read
    {
        CacheAction::Update(summary)
    } else {
        CacheAction::Examine
    }
}

/// How an object stands after an errand that did not fail.
pub enum ApplyResult {
    Applied,
    NotApplied,
    Ended(Outcome),
    /// A Job that Kubernetes has deleted while nobody watched. It may not be safe to run twice.
    Expired,
}

impl ApplyResult {
    pub fn of(applied: bool) -> Self {
        if applied {
            Self::Applied
        } else {
            Self::NotApplied
        }
    }
}

pub struct Update<'a> {
    pub mapped: &'a MappedObject<'a>,
    pub live: &'a LiveObject,
    pub manifest: Value,
    pub ignored: &'a [Path],
    pub drift: Drift,
    /// No work has written the object before.
    pub adopting: bool,
    /// This manifest has been applied before, so this is a repair.
    pub current: bool,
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

    fn desired(digest: &str) -> DesiredObject<'_> {
        DesiredObject {
            digest,
            ..DesiredObject::default()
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
            stamp: Some(desired("").stamp(&summary())),
            ..Entry::default()
        }
    }

    fn action(desired: DesiredObject<'_>, entry: &Entry, seen: Seen, mode: Mode) -> String {
        let action = format!("{:?}", decide(&desired, entry, &seen, mode, NOW));
        action.split('(').next().unwrap().to_owned()
    }

    #[test]
    fn only_a_change_costs_a_request() {
        let present = |summary| Seen::Present(summary);
        assert_eq!(
            action(desired("v1"), &entry(), present(summary()), Mode::Write),
            "InSync"
        );
        assert_eq!(
            action(desired("v2"), &entry(), present(summary()), Mode::Write),
            "Update"
        );
        assert_eq!(
            action(
                desired("v1"),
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
                action(desired("v1"), &entry(), present(changed), Mode::Write),
                "Examine"
            );
        }
        assert_eq!(
            action(desired("v1"), &entry(), Seen::Unknown, Mode::Write),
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
            action(desired("v2"), &entry(), Seen::Present(paused), Mode::Write),
            "Examine"
        );
        assert_eq!(
            action(
                desired("v2"),
                &entry(),
                Seen::Present(summary()),
                Mode::Repair
            ),
            "Examine"
        );
    }

    #[test]
    fn a_job_that_ended_runs_again_only_when_asked() {
        let job = |digest, expires| DesiredObject {
            is_job: true,
            expires,
            ..desired(digest)
        };
        let gone = |desired, outcome| {
            action(
                desired,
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
}
