//! The planner: which cluster gets which revision next, and when a stage passes or a rollout halts.

mod actions;
mod stages;
mod state;

use jiff::Timestamp;

pub use self::{actions::TargetAction, state::TargetState};
use super::{
    history::History,
    hold::{self, Hold, Step},
    input::PlanInput,
    target::{CurrentWork, RolloutTarget},
};

#[derive(Debug, Default)]
pub struct RolloutPlan {
    /// The state of each target, in the order of the targets.
    pub states: Vec<TargetState>,
    /// The action for each target. `None` leaves the target's work as it is.
    pub actions: Vec<Option<TargetAction>>,
    /// The index of the current stage, or `None` once the rollout is complete.
    pub stage: Option<usize>,
    /// What keeps the stage from passing, and queued clusters from being updated.
    pub holds: Vec<Hold>,
    /// When the next deadline or hold ends, and the plan has to be made again.
    pub wake: Option<Timestamp>,
}

struct Planner<'a> {
    input: &'a PlanInput<'a>,
    targets: &'a [RolloutTarget],
    history: &'a mut History,
    plan: RolloutPlan,
}

/// Advances `history`, and returns what to write.
pub fn plan(
    input: &PlanInput<'_>,
    targets: &[RolloutTarget],
    history: &mut History,
) -> RolloutPlan {
    let plan = RolloutPlan {
        actions: vec![None; targets.len()],
        ..RolloutPlan::default()
    };
    let mut planner = Planner {
        input,
        targets,
        history,
        plan,
    };
    if !input.deleting {
        let (removals, limit) = (&mut planner.history.removals, &input.policy.removal_limit);
        planner.plan.wake = removals.review(targets, limit, input.approve, input.now);
    }
    planner.assess_all();
    if !input.deleting && !planner.history.is_complete() {
        planner.advance_stages();
        planner.assess_all();
    }
    planner.plan_removals();
    planner.plan_updates();
    planner.plan
}

impl<'a> Planner<'a> {
    fn has_passed(&mut self, time: Timestamp) -> bool {
        let passed = self.input.now >= time;
        if !passed {
            self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
        }
        passed
    }

    fn is_late(&mut self, since: Timestamp) -> bool {
        let policy = self.input.policy;
        policy.is_gradual() && self.has_passed(self.input.end_of(since, policy.deadline))
    }

    /// Whether a work of the latest revision tests that revision. In a rollback to a good revision,
    /// the works that never left it do not.
    fn is_under_test(&self, work: &CurrentWork) -> bool {
        self.input.is_rolling(self.history)
            && (work.updated >= self.history.began() || !self.history.proven)
    }

    fn selected(&self) -> impl Iterator<Item = (usize, &'a RolloutTarget, &TargetState)> {
        (self.targets.iter().zip(&self.plan.states))
            .filter_map(|(target, state)| Some((target.stage?, target, state)))
    }

    fn count(&self, is: impl Fn(&TargetState) -> bool) -> usize {
        self.selected().filter(|(.., state)| is(state)).count()
    }

    fn has_too_many_failures(&self) -> bool {
        self.count(TargetState::is_failure) > self.input.policy.failures(self.selected().count())
    }

    /// Returns whether `step` is held, and records the hold in the plan.
    fn is_held(&mut self, step: Step, too_many_failures: bool) -> bool {
        let Some(hold) = hold::decide(step, self.input, self.history, too_many_failures) else {
            return false;
        };
        if !self.plan.holds.contains(&hold) {
            self.plan.holds.push(hold);
            self.plan.wake = self.plan.wake.into_iter().chain(hold.ends()).min();
        }
        true
    }
}
