//! Words a rollout's progress as one reason and one message.

use jiff::Timestamp;
use pennant_api::{
    Reason,
    addon::{AddonStatus, Counts, HeldRemovals},
    text,
};

use super::{
    hold::Hold,
    plan::TargetState,
    progress::{PendingCluster, Progress},
    target::RolloutTarget,
    undo::SpecChanges,
};

/// How many clusters a message names.
const NAMED: usize = 5;

/// The state, reason and message that an Addon's conditions are derived from.
#[derive(Debug, PartialEq)]
pub enum Summary {
    Ready(Reason, String),
    /// The Addon has no selector or no source, so there is nothing to roll out.
    Idle(Reason, String),
    Reconciling(Reason, String),
    Stalled(Reason, String),
}

impl Progress<'_> {
    /// Returns the status without its conditions, and the summary that they follow from.
    pub fn summarize(&self) -> (AddonStatus, Summary) {
        let (status, pending) = self.count();
        let (counts, deleting) = (status.counts, self.input.deleting);
        let mut holds = self.plan.holds.iter();
        let summary = match (&self.history.halt, pending.first()) {
            _ if let Some(held) = &status.held_removals => {
                Summary::Stalled(Reason::RemovalHeld, self.removal_message(held))
            }
            (Some(why), _) if !deleting && counts.desired > 0 => self.of_halt(why),
            _ if let Some(it) = holds.find_map(|it| self.of_hold(*it, &status.stage, &pending)) => {
                it
            }
            (_, Some(first)) => self.of_pending(first, &pending, &status),
            _ if deleting => Summary::Reconciling(Reason::Deleting, String::new()),
            _ if self.targets.is_empty() => {
                Summary::Ready(Reason::NoClusters, "it selects no cluster".to_owned())
            }
            _ if counts.offline > 0 => {
                let message = format!(
                    "{}; {} offline, and counted as last reported",
                    tally(counts),
                    counts.offline
                );
                Summary::Ready(Reason::Ready, message)
            }
            _ => Summary::Ready(Reason::Ready, tally(counts)),
        };
        (status, summary)
    }

    /// Returns `None` for a hold that the halt, the held removals or the pending clusters explain.
    fn of_hold(&self, hold: Hold, stage: &str, pending: &[PendingCluster<'_>]) -> Option<Summary> {
        let name = self.name;
        match hold {
            Hold::EmptyStage => {
                let message = format!(
                    "the stage {stage} has none of the Addon's clusters; mend its clusterSelector, give it `optional: true`, \
                     or pass it with `pennant rollout promote {name}`"
                );
                Some(Summary::Stalled(Reason::EmptyStage, message))
            }
            Hold::Approval => {
                let message = format!(
                    "the stage {stage} waits for `pennant rollout approve {name} --stage {stage}`"
                );
                Some(Summary::Reconciling(Reason::AwaitingApproval, message))
            }
            Hold::Masked => {
                let masked =
                    (pending.iter()).find(|it| it.problem.reason == Reason::MaskedByPatch)?;
                let message = format!(
                    "{} proves nothing for the stage {stage}: {}; take the patch out, or pass the stage with `pennant rollout promote {name}`",
                    masked.target.name, masked.problem
                );
                Some(Summary::Stalled(Reason::MaskedByPatch, message))
            }
            Hold::Halted | Hold::RemovalsHeld | Hold::TooManyFailures | Hold::EarlierStage => None,
            Hold::StageInProgress | Hold::NoneReady | Hold::Soaking { .. } => None,
        }
    }

    fn of_halt(&self, why: &str) -> Summary {
        let (history, latest) = (self.history, self.history.latest());
        let good = (history.fallback()).filter(|_| self.input.policy.rolls_back());
        let has_latest = |it: &RolloutTarget| it.stage.and(it.work_at(latest)).is_some();
        let (reason, done) = match good.and_then(|good| Some(history.find(good)?.number)) {
            Some(good) if self.targets.iter().any(has_latest) => {
                (Reason::Halted, format!("is being rolled back to {good}"))
            }
            Some(good) => (Reason::RolledBack, format!("is rolled back to {good}")),
            None => (Reason::Halted, "is halted".to_owned()),
        };
        let number = history.number();
        Summary::Stalled(
            reason,
            format!("revision {number} {done}, since it failed on {why}"),
        )
    }

    fn of_pending(
        &self,
        first: &PendingCluster<'_>,
        all: &[PendingCluster<'_>],
        status: &AddonStatus,
    ) -> Summary {
        let more = match all.iter().filter(|it| it.rank == first.rank).count() {
            0 | 1 => String::new(),
            alike => format!(" (and {} more)", alike - 1),
        };
        let worst = format!("{}: {}{more}", first.target.name, first.problem);
        let (reason, tally) = (&first.problem.reason, tally(status.counts));
        let stage = match !status.stage.is_empty() && self.input.policy.stages.len() > 1 {
            true => format!("stage {}: ", status.stage),
            false => String::new(),
        };
        let soak_ends = self.plan.holds.iter().find_map(|hold| match hold {
            Hold::Soaking { until } => Some(until),
            _ => None,
        });
        let waiting = all.iter().filter_map(|it| match it.state {
            TargetState::AwaitingWindow(opens) => Some((opens.unwrap_or(Timestamp::MAX), it)),
            _ => None,
        });
        let next_window = waiting.min_by_key(|(opens, _)| *opens).map(|(_, it)| it);
        let is_stuck = soak_ends.is_none() && !self.is_moving();
        let (reason, message) = match (first.state, soak_ends) {
            (state, _) if is_stuck && state.is_failure() => {
                return Summary::Stalled(reason.clone(), worst);
            }
            (TargetState::Blocked(_), _) if is_stuck && *reason == Reason::NameTaken => {
                return Summary::Stalled(reason.clone(), worst);
            }
            (_, Some(end)) => (
                Reason::Soaking,
                format!("{stage}soaking until {end:.0}; {tally}"),
            ),
            _ if is_stuck && let Some(next) = next_window => (
                Reason::AwaitingWindow,
                format!("{stage}{tally}; {}: {}", next.target.name, next.problem),
            ),
            _ if self.input.deleting => (Reason::Deleting, format!("{tally}; {worst}")),
            (TargetState::Paused | TargetState::Offline, _)
                if is_stuck && self.history.is_complete() =>
            {
                (Reason::AwaitingClusters, format!("{tally}; {worst}"))
            }
            _ => (Reason::RollingOut, format!("{stage}{tally}; {worst}")),
        };
        Summary::Reconciling(reason, message)
    }

    /// Whether a cluster is being updated or removed, or is about to be.
    fn is_moving(&self) -> bool {
        let mut all = (self.plan.states.iter().zip(&self.plan.actions)).zip(self.targets);
        all.any(|((state, action), target)| match state {
            TargetState::Updating(_) | TargetState::Removing(_) => true,
            TargetState::Queued => action.as_ref().is_some_and(|it| it.changes(target)),
            _ => false,
        })
    }

    fn removal_message(&self, held: &HeldRemovals) -> String {
        let (name, history) = (self.name, self.history);
        let is_recreated = |it: &RolloutTarget| it.is_recreated && history.removals.holds(&it.name);
        let can_undo = (history.changes.as_ref()).is_some_and(SpecChanges::undo_restores_selector);
        let mut cause = "that passes removalLimit or takes the Addon's last cluster";
        let mend = if self.targets.iter().any(is_recreated) {
            cause = "a ManagedCluster was made again and is no longer selected";
            "put its labels back"
        } else if can_undo {
            &format!(
                "put the selector back with `pennant rollout undo {name}`, or the labels by hand"
            )
        } else {
            "put the selector or the labels back"
        };
        let named = held.clusters.iter().take(NAMED).map(String::as_str);
        let more = (held.count as usize).checked_sub(NAMED).filter(|n| *n > 0);
        format!(
            "its removal from {}{} is held, since {cause}; {mend}, or let it go ahead with `pennant rollout approve {name}`",
            Vec::from_iter(named).join(", "),
            more.map(|n| format!(" and {n} more")).unwrap_or_default()
        )
    }
}

fn tally(counts: Counts) -> String {
    let clusters = |n| text::count(n as usize, "cluster");
    let ready = format!("{} of {} Ready", counts.ready, clusters(counts.desired));
    match counts.removing {
        0 => ready,
        n if counts.desired == 0 => format!("{} to be removed from", clusters(n)),
        n => format!("{ready}, and {n} to be removed from"),
    }
}
