//! Passes the stages that are done, and halts a rollout that has failed.

use pennant_api::text;
use pennant_render::masking;

use super::{Impasse, Planner, state::TargetState};
use crate::controller::addon::rollout::{history::History, target::Evidence};

impl Planner<'_> {
    /// Halts the rollout, or passes the stages that are done.
    pub(super) fn advance_stages(&mut self) {
        let (policy, desired) = (self.input.policy, self.selected().count());
        // The clusters that are held may come back, and must then find the rollout as it was.
        let no_removal_is_held = !self.history.removals.holds_any();
        if no_removal_is_held
            && desired > 0
            && self.count(|state| *state == TargetState::Ready) == desired
        {
            return self.history.finish();
        }
        let failed: Vec<String> = (self.selected())
            .filter_map(|(_, target, state)| match state {
                TargetState::Failed(_, why) => Some(format!("{}: {why}", target.name)),
                _ => None,
            })
            .collect();
        let halt = |history: &mut History| {
            if history.halt.is_none() && policy.is_gradual() {
                history.fail(text::clip(&text::first_of(&failed), 700));
            }
        };
        if failed.len() > policy.failures(desired) {
            halt(self.history);
        }
        for (n, stage) in policy.stages.iter().enumerate() {
            let is_last = n + 1 == policy.stages.len();
            let mut own: Vec<_> = self.selected().filter(|(stage, ..)| *stage == n).collect();
            // A way back needs no canary.
            let is_spare =
                own.is_empty() && ((stage.optional && no_removal_is_held) || self.history.proven);
            if !is_last && (is_spare || self.history.passed.contains(&stage.name)) {
                continue;
            }
            if is_last && own.is_empty() {
                own = self.selected().collect();
            }
            // The last stage also waits for the latecomers of all the others.
            let mut awaited = self.selected().filter(|(stage, ..)| is_last || *stage == n);
            let busy = awaited.any(|(_, target, state)| {
                matches!(state, TargetState::Queued | TargetState::Updating(_))
                    || target.evidence == Evidence::Unchecked
            });
            drop(awaited);
            let ready = own.iter().filter(|(_, target, state)| {
                **state == TargetState::Ready && target.evidence == Evidence::Valid
            });
            let masked: Vec<String> = (own.iter())
                .filter_map(|(_, target, _)| match &target.evidence {
                    Evidence::Masked(why) => Some(masking::warning(&target.name, &stage.name, why)),
                    Evidence::Valid | Evidence::Unchecked => None,
                })
                .collect();
            let is_empty = own.is_empty();
            let ready_since = ready
                .filter_map(|(_, target, _)| {
                    Some(target.work()?.since.max(target.online_changed_at))
                })
                .max();
            // Whatever the budget, a stage that has only failures can go nowhere.
            if !busy
                && ready_since.is_none()
                && own
                    .iter()
                    .any(|(.., state)| matches!(state, TargetState::Failed(..)))
            {
                halt(self.history);
            }
            let promoted = !is_last
                && self.history.halt.is_none()
                && self.history.promote(self.input.promote, &stage.name);
            let passes = match ready_since.filter(|_| !busy && self.is_within_budget()) {
                _ if self.history.halt.is_some() || (is_last && !no_removal_is_held) => false,
                _ if promoted => true,
                None => false,
                Some(_) if stage.soak.is_zero() || self.history.proven => true,
                Some(since) => {
                    let end = self.input.end_of(since, stage.soak);
                    self.plan.soak_ends = Some(end).filter(|end| !self.has_passed(*end));
                    self.plan.soak_ends.is_none()
                }
            };
            match (passes, is_last) {
                (false, _) => {
                    let is_masked = !busy && ready_since.is_none() && !masked.is_empty();
                    self.plan.impasse = (is_empty && desired > 0)
                        .then_some(Impasse::EmptyStage)
                        .or(is_masked.then_some(Impasse::Masked));
                    return self.plan.stage = Some(n);
                }
                (true, false) => {
                    masked.iter().for_each(|warning| self.history.warn(warning));
                    self.history.passed.push(stage.name.clone());
                }
                (true, true) => self.history.finish(),
            }
        }
    }
}
