//! Which clusters are updated or lose the Addon next, within `maxConcurrency`.

use pennant_api::window::WindowState;

use super::{Planner, state::TargetState};
use crate::controller::addon::rollout::{
    hold::{Hold, Step},
    target::{Health, Phase, RolloutTarget},
};

/// What a cluster's work should be. A work that already matches needs no write.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetAction {
    Revision(String),
    Empty,
    Delete,
}

impl TargetAction {
    /// Whether the action changes the target's work, and does not just keep it.
    pub fn changes(&self, target: &RolloutTarget) -> bool {
        let phase = target.work().map(|work| work.phase);
        match self {
            Self::Revision(revision) => target.work_at(revision).is_none(),
            Self::Empty => phase != Some(Phase::Emptied),
            Self::Delete => phase != Some(Phase::Deleting),
        }
    }
}

impl Planner<'_> {
    pub(super) fn plan_removals(&mut self) {
        let deselected = || {
            (self.targets.iter().zip(&self.plan.states).enumerate())
                .filter(|(_, (target, _))| target.stage.is_none())
        };
        let busy = deselected().filter(|(_, (_, state))| {
            matches!(state, TargetState::Removing(_) | TargetState::Failed(_))
        });
        let mut free_slots = self.free_slots().saturating_sub(busy.count());
        let mut actions = Vec::new();
        for (n, (target, state)) in deselected() {
            let Some(work) = target.work() else { continue };
            let action = match (state, work.phase) {
                (TargetState::Paused, _) => continue,
                (_, Phase::Deleting) => TargetAction::Delete,
                _ if !work.attached => TargetAction::Delete,
                (_, Phase::Emptied) if work.health == Health::Ready || self.input.deleting => {
                    TargetAction::Delete
                }
                (_, Phase::Emptied) => TargetAction::Empty,
                (TargetState::Queued, Phase::Live)
                    if free_slots > 0
                        && (self.input.deleting || self.history.removals.allows(&target.name)) =>
                {
                    free_slots -= 1;
                    // Unlike a deletion, an empty list respects a local pause that the hub missed.
                    if self.input.deleting {
                        TargetAction::Delete
                    } else {
                        TargetAction::Empty
                    }
                }
                _ => continue,
            };
            actions.push((n, action));
        }
        for (n, action) in actions {
            self.plan.actions[n] = Some(action);
        }
    }

    pub(super) fn plan_updates(&mut self) {
        let (targets, latest) = (self.targets, self.history.latest().to_owned());
        let halted = self.history.halt.is_some();
        let too_many_failures = self.has_too_many_failures();
        let all_render = self.count(|state| matches!(state, TargetState::Unrenderable(_))) == 0;
        let good = (self.history.good.clone()).filter(|good| halted || *good != latest);
        let rollback = (self.history.fallback())
            .filter(|_| halted && self.input.policy.rolls_back())
            .map(str::to_owned);

        let (mut free_slots, mut newcomer_slots) = self.update_slots(good.as_ref());

        let mut order: Vec<(usize, usize)> = (targets.iter().enumerate())
            .filter_map(|(n, target)| Some((target.stage?, n)))
            .collect();
        order.sort_unstable();
        let needs_approval = self.plan.holds.contains(&Hold::Approval);
        for (stage, n) in order {
            let (target, current) = (&targets[n], self.plan.stage);
            let is_held = self.plan.states[n] == TargetState::Queued
                && self.is_held(
                    Step::Update {
                        stage,
                        current,
                        needs_approval,
                    },
                    too_many_failures,
                );
            let is_due = self.plan.states[n] == TargetState::Queued && !is_held;
            let is_closed = self.await_window(n, is_due);
            // An emptied work still runs its revision until its objects are pruned.
            let running = target.work().filter(|work| {
                work.phase == Phase::Live
                    || (work.phase == Phase::Emptied && work.health != Health::Ready)
            });
            let revision = match (&self.plan.states[n], running, &rollback) {
                // Restore an emptied work even under a pause, or the resume would prune everything.
                (_, Some(work), _)
                    if work.phase == Phase::Emptied
                        && self.history.find(&work.revision).is_some() =>
                {
                    &work.revision
                }
                // Update a work that is paused for review, so that a resume applies what the diff
                // showed. Its agent writes nothing yet, so the work needs no slot.
                (TargetState::Paused, ..) if target.in_review && !halted => &latest,
                (TargetState::Paused, Some(_), Some(good)) if target.in_review => good,
                (TargetState::Paused | TargetState::Blocked(_), ..) => continue,
                // A cluster that is behind even the good revision would not be going back.
                (_, Some(work), Some(good))
                    if !is_closed
                        || work.revision == *good
                        || self.history.goes_back(&work.revision, good) =>
                {
                    good
                }
                _ if target.render_error.is_some() => continue,
                (TargetState::Queued, ..) if !is_held && free_slots > 0 => {
                    free_slots -= 1;
                    &latest
                }
                (_, Some(work), _)
                    if work.revision == latest
                        || (all_render && self.history.find(&work.revision).is_some()) =>
                {
                    &work.revision
                }
                (TargetState::Queued, None, _) if is_held && !is_closed && newcomer_slots > 0 => {
                    let Some(good) = &good else { continue };
                    newcomer_slots -= 1;
                    good
                }
                _ => continue,
            };
            self.plan.actions[n] = Some(TargetAction::Revision(revision.clone()));
        }
    }

    /// Returns whether the cluster's window is closed, and has a cluster that `is_due` wait for it.
    fn await_window(&mut self, n: usize, is_due: bool) -> bool {
        let opens = match self.input.window_of(&self.targets[n], self.history) {
            None | Some(WindowState::Open) => return false,
            Some(WindowState::ClosedUntil(time)) => Some(time),
            Some(WindowState::Unreadable) => None,
        };
        self.plan.wake = self.plan.wake.into_iter().chain(opens).min();
        if is_due {
            self.plan.states[n] = TargetState::AwaitingWindow(opens);
        }
        true
    }

    /// Returns how many clusters may start the latest revision, and how many new ones `good`.
    fn update_slots(&mut self, good: Option<&String>) -> (usize, usize) {
        let targets = self.targets;
        let (mut free_slots, mut newcomer_slots) = (
            self.free_slots(),
            self.input.policy.concurrency(targets.len()),
        );
        for (n, target) in targets.iter().enumerate() {
            let Some(work) = target.work() else { continue };
            // A stuck removal frees its slot at the deadline, so that it cannot block a fix.
            let removing = matches!(self.plan.states[n], TargetState::Removing(_))
                && !self.is_late(work.since);
            if removing
                || (self.plan.states[n] == TargetState::Queued && self.plan.actions[n].is_some())
            {
                free_slots = free_slots.saturating_sub(1);
            }
            let settling = self.plan.states[n] == TargetState::Queued
                && matches!(work.health, Health::Progressing(_));
            if settling && Some(&work.revision) == good && !self.is_late(work.since) {
                newcomer_slots = newcomer_slots.saturating_sub(1);
            }
        }
        (free_slots, newcomer_slots)
    }

    fn free_slots(&self) -> usize {
        let all = self.targets.iter().zip(&self.plan.states);
        let taken = all.filter(|(target, state)| match state {
            TargetState::RemovalHeld => self.is_undecided(target),
            TargetState::Updating(_) => true,
            TargetState::Paused | TargetState::Offline | TargetState::Blocked(_) => {
                target.stage.is_some() && self.is_undecided(target)
            }
            _ => false,
        });
        (self.input.policy.concurrency(self.targets.len())).saturating_sub(taken.count())
    }

    /// Whether the cluster has the latest revision but has not proved it. Such a cluster keeps its
    /// slot, so that pausing it to debug the revision does not spread the revision further.
    fn is_undecided(&self, target: &RolloutTarget) -> bool {
        let work = target
            .work_at(self.history.latest())
            .filter(|work| self.is_under_test(work) && !target.in_review);
        work.is_some_and(|work| work.health != Health::Ready || (target.paused && work.is_drifted))
    }
}
