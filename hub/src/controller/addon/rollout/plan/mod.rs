//! The planner: which cluster gets which revision next, and when a stage passes or a rollout halts.

mod actions;
mod stages;
mod state;

use jiff::Timestamp;

pub use self::{actions::TargetAction, state::TargetState};
use super::{
    history::History,
    input::PlanInput,
    target::{CurrentWork, RolloutTarget},
};

#[derive(Debug, Default)]
pub struct RolloutPlan {
    /// One for each member.
    pub states: Vec<TargetState>,
    /// One for each member. `None` leaves its work as it is.
    pub actions: Vec<Option<TargetAction>>,
    /// `None` once the rollout is over.
    pub stage: Option<usize>,
    pub soak_ends: Option<Timestamp>,
    /// Why the stage cannot pass until someone acts.
    pub impasse: Option<Impasse>,
    /// When a deadline or a soak ends.
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Impasse {
    EmptyStage,
    /// Each cluster of it that is Ready has a patch that hides the change.
    Masked,
}

struct Planner<'a> {
    input: &'a PlanInput<'a>,
    targets: &'a [RolloutTarget],
    history: &'a mut History,
    plan: RolloutPlan,
}

/// Moves `history` on, and says what to write.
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

    fn is_rolling(&self) -> bool {
        self.input.policy.is_gradual() && !self.history.is_complete()
    }

    /// Whether a work of the latest revision is a test of it. On the way back to a good revision,
    /// those that never left it are not.
    fn is_under_test(&self, work: &CurrentWork) -> bool {
        self.is_rolling() && (work.updated >= self.history.began() || !self.history.proven)
    }

    fn selected(&self) -> impl Iterator<Item = (usize, &'a RolloutTarget, &TargetState)> {
        (self.targets.iter().zip(&self.plan.states))
            .filter_map(|(target, state)| Some((target.stage?, target, state)))
    }

    fn count(&self, is: impl Fn(&TargetState) -> bool) -> usize {
        self.selected().filter(|(.., state)| is(state)).count()
    }

    fn is_within_budget(&self) -> bool {
        let bad = self.count(|state| {
            matches!(
                state,
                TargetState::Failed(..) | TargetState::Unrenderable(_)
            )
        });
        bad <= self.input.policy.failures(self.selected().count())
    }
}
