//! Assesses each cluster's progress towards the latest revision.

use jiff::Timestamp;
use pennant_api::{Problem, Reason};

use super::Planner;
use crate::controller::addon::rollout::target::{
    CurrentWork, Health, Phase, RolloutTarget, WorkPresence,
};

/// Fails a crash loop, which is Ready now and then and so can keep restarting the deadline.
const MAX_FLAPS: u32 = 3;

/// A cluster's progress towards the latest revision. The most urgent states come first.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetState {
    /// The cluster is no longer selected, and its removal waits for approval.
    RemovalHeld,
    Failed(Problem),
    Unrenderable(Problem),
    Blocked(Problem),
    Updating(String),
    Removing(String),
    Paused,
    Offline,
    /// It is the cluster's turn, and its window opens then. `None` if that cannot be told.
    AwaitingWindow(Option<Timestamp>),
    Queued,
    Ready,
}

impl TargetState {
    fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self::Failed(Problem::new(reason, message))
    }

    /// Whether the state counts against `maxFailures`.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Unrenderable(_))
    }

    /// Returns the state of a cluster whose render has failed or is waiting.
    pub fn of_render_error(error: &Problem, online: bool) -> Self {
        match error.reason {
            _ if !error.is_waiting() => Self::Unrenderable(error.clone()),
            _ if !online => Self::Offline,
            // The cluster keeps its slot and holds its stage, as any work awaiting a dependency.
            Reason::DependencyNotReady => Self::Updating(error.message.clone()),
            _ => Self::Blocked(error.clone()),
        }
    }
}

impl Planner<'_> {
    pub(super) fn assess_all(&mut self) {
        let targets = self.targets;
        let assess = |target: &RolloutTarget| {
            if target.stage.is_some() {
                self.assess(target)
            } else {
                self.assess_deselected(target)
            }
        };
        self.plan.states = targets.iter().map(assess).collect();
    }

    fn assess(&mut self, target: &RolloutTarget) -> TargetState {
        match (&target.presence, &target.render_error) {
            (WorkPresence::Blocked(why), _) => return TargetState::Blocked(why.clone()),
            (
                WorkPresence::Present(CurrentWork {
                    phase: Phase::Deleting,
                    ..
                }),
                _,
            ) => {
                return TargetState::Blocked(Problem::clipped(
                    Reason::Deleting,
                    "its work is being deleted, and will be made again",
                ));
            }
            _ if target.paused => return TargetState::Paused,
            (_, Some(error)) => {
                let missing = target
                    .missing
                    .as_ref()
                    .filter(|_| error.reason == Reason::DependencyNotReady);
                return match missing.filter(|it| self.has_passed(it.stalls_at())) {
                    Some(missing) => {
                        TargetState::failed(Reason::DependencyMissing, missing.message())
                    }
                    None => TargetState::of_render_error(error, target.online),
                };
            }
            _ => {}
        }
        let Some(work) = target.work_at(self.history.latest()) else {
            // An offline agent would apply the update whenever it came back.
            let can_wait = !self.input.policy.is_gradual()
                && self.input.window_of(target, self.history).is_none();
            return if target.online || can_wait {
                TargetState::Queued
            } else {
                TargetState::Offline
            };
        };
        self.assess_updated(target, work)
    }

    /// The state of a cluster whose work has the latest revision.
    fn assess_updated(&mut self, target: &RolloutTarget, work: &CurrentWork) -> TargetState {
        let is_under_test = self.is_under_test(work);
        let (since, waiting) = match &work.health {
            Health::Ready if !is_under_test => return TargetState::Ready,
            _ if !is_under_test && !target.online => return TargetState::Offline,
            Health::Stalled(why) | Health::Progressing(why) | Health::Waiting(why)
                if !is_under_test && self.input.is_rolling(self.history) =>
            {
                return TargetState::Blocked(Problem::clipped(Reason::NotReady, why));
            }
            Health::Progressing(what) if is_under_test && work.flaps >= MAX_FLAPS => {
                return TargetState::failed(
                    Reason::Flapping,
                    format!("it has stopped being Ready {} times: {what}", work.flaps),
                );
            }
            Health::Stalled(why) => return TargetState::failed(Reason::Stalled, why),
            Health::Waiting(what) if target.online => return TargetState::Updating(what.clone()),
            // The update may have cut the cluster's network, so the cluster keeps its slot.
            _ if !target.online => {
                let since = if work.health == Health::Ready {
                    target.online_changed_at.max(work.since)
                } else {
                    work.since
                };
                (since, "its agent has gone silent")
            }
            Health::Progressing(what) | Health::Waiting(what) => (work.since, what.as_str()),
            Health::Ready => return TargetState::Ready,
        };
        match self.is_late(since.max(self.history.attempt)) {
            true => TargetState::failed(
                Reason::DeadlineExceeded,
                format!(
                    "not Ready within {:#}: {waiting}",
                    self.input.policy.deadline
                ),
            ),
            false => TargetState::Updating(waiting.to_owned()),
        }
    }

    fn assess_deselected(&mut self, target: &RolloutTarget) -> TargetState {
        let Some(work) = target.work() else {
            return TargetState::Ready;
        };
        let started =
            work.phase == Phase::Deleting || (work.phase == Phase::Emptied && !self.input.deleting);
        match &work.health {
            _ if !self.input.deleting && self.history.removals.holds(&target.name) => {
                TargetState::RemovalHeld
            }
            _ if target.paused && !self.input.deleting && work.phase != Phase::Deleting => {
                TargetState::Paused
            }
            _ if !started && !target.online && work.attached && self.input.policy.is_gradual() => {
                TargetState::Offline
            }
            _ if !started => TargetState::Queued,
            Health::Stalled(why) => TargetState::failed(Reason::RemovalStalled, why),
            _ if !target.online && self.is_late(work.since) => TargetState::Offline,
            Health::Progressing(what) | Health::Waiting(what) => {
                TargetState::Removing(what.clone())
            }
            Health::Ready => TargetState::Removing(String::new()),
        }
    }
}
