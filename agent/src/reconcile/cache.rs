//! What a work remembers about one object between runs, so that it repeats no request whose answer
//! cannot have changed.

use std::time::Duration;

use pennant_runtime::backoff::Backoff;
use tokio::time::Instant;

use super::error::Failure;
use crate::bundle::rules::RuleResults;

/// What a run may do to an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Write,
    /// Undo drift but apply nothing new, because a hook or a dependency comes first.
    Repair,
    Observe,
}

impl Mode {
    /// `current` says that the manifest has been applied before.
    pub fn may_write(self, current: bool) -> bool {
        self == Self::Write || (self == Self::Repair && current)
    }
}

/// What is remembered of one object. An object that is simply in sync needs no entry.
#[derive(Default)]
pub struct ObjectCache {
    /// The object lacks the agent's label, so it needs a watch of its own.
    pub unlabelled: bool,
    pub retry: Option<Box<RetryState>>,
    pub observation: Option<Box<LastObservation>>,
    pub repairs: Option<RepairBackoff>,
    /// When the agent last deleted the object.
    pub deleted_at: Option<Instant>,
    /// A resourceVersion, and the results of the feedback and condition rules for it.
    pub observed: Option<Box<(u64, RuleResults)>>,
    pub pods: Option<Box<PodCheck>>,
}

impl ObjectCache {
    pub fn reset_backoff(&mut self) {
        *self = Self {
            unlabelled: self.unlabelled,
            deleted_at: self.deleted_at,
            pods: self.pods.take(),
            ..Self::default()
        };
    }

    pub fn is_blank(&self) -> bool {
        !self.unlabelled
            && self.retry.is_none()
            && self.observation.is_none()
            && self.repairs.is_none()
            && self.deleted_at.is_none()
            && self.observed.is_none()
            && self.pods.is_none()
    }
}

/// The last look at the pods of a workload that is not ready.
pub struct PodCheck {
    /// The generation of the workload that the cause is about.
    pub generation: i64,
    pub since: Instant,
    pub due: Instant,
    pub cause: Option<String>,
}

pub struct RetryState {
    pub failure: Failure,
    pub drift: Option<String>,
    pub attempts: u32,
    pub again: Instant,
    /// The object's stamp at the failure. If it changes, someone may have fixed the cause.
    pub stamp: Option<u64>,
    /// A work in conflict with this one, and the digest of its manifest.
    pub conflict: Option<(String, Option<String>)>,
    pub backoff: Backoff,
}

/// The result of a read after which the object was left unchanged.
pub struct LastObservation {
    pub version: Option<u64>,
    pub mode: Mode,
    pub until: Option<Instant>,
    pub applied: bool,
    pub drift: Option<String>,
}

/// Counts the repairs of one object, to back off from another writer that keeps undoing them.
#[derive(Clone, Copy, Debug)]
pub struct RepairBackoff {
    repairs: u32,
    /// The earliest time for the next repair.
    allowed: Instant,
}

impl RepairBackoff {
    /// How many repairs need no wait when a known controller changes the fields.
    pub const FREE_IF_CONTESTED: u32 = 3;
    /// The same for a deletion or a removed field, which names no manager and is usually manual.
    pub const FREE_OTHERWISE: u32 = 10;
    /// Drift that comes this long after `allowed` starts a new count.
    const RESET_AFTER: Duration = Duration::from_secs(30);
    const FIRST_WAIT: Duration = Duration::from_secs(15);
    const LONGEST_WAIT: Duration = Duration::from_secs(600);

    /// Counts a repair, or fails with the time to wait for. The first `free` repairs need no wait.
    pub fn repair(before: Option<Self>, free: u32, now: Instant) -> Result<Self, Instant> {
        let repairs = match before {
            Some(before) if now < before.allowed => return Err(before.allowed),
            Some(before) if now < before.allowed + Self::RESET_AFTER => before.repairs + 1,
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
    use super::*;

    #[test]
    fn repeated_repairs_back_off_and_a_quiet_time_resets_that() {
        let (mut now, mut repairs, mut waits) = (Instant::now(), None, Vec::new());
        while waits.len() < 8 {
            match RepairBackoff::repair(repairs, RepairBackoff::FREE_IF_CONTESTED, now) {
                Ok(next) => repairs = Some(next),
                Err(until) => {
                    waits.push((until - now).as_secs());
                    now = until;
                }
            }
        }
        assert_eq!(waits, [15, 30, 60, 120, 240, 480, 600, 600]);
        assert_eq!(
            RepairBackoff::repair(
                repairs,
                RepairBackoff::FREE_IF_CONTESTED,
                now + RepairBackoff::RESET_AFTER
            )
            .unwrap()
            .repairs,
            1
        );
    }
}
