//! Passes the stages that are done, and halts a rollout that has failed.

use jiff::Timestamp;
use pennant_api::text;
use pennant_render::masking;

use super::{Planner, state::TargetState};
use crate::controller::addon::rollout::{
    hold::{StageProgress, Step},
    target::{Evidence, RolloutTarget},
};

impl Planner<'_> {
    pub(super) fn advance_stages(&mut self) {
        let (policy, desired) = (self.input.policy, self.selected().count());
        for stage in policy.stages.iter().filter(|it| it.approval) {
            (self.history).approve(self.input.approve_stage, &stage.name, self.input.now);
        }
        // Clusters whose removal is held may be selected again, so the rollout must not finish.
        let removals_held = self.history.removals.holds_any();
        let ready = self.count(|state| *state == TargetState::Ready);
        if !removals_held && desired > 0 && ready == desired {
            return self.history.finish();
        }
        if self.count(|state| matches!(state, TargetState::Failed(_))) > policy.failures(desired) {
            self.halt();
        }
        for (n, stage) in policy.stages.iter().enumerate() {
            let is_last = n + 1 == policy.stages.len();
            let is_empty = self.selected().all(|(stage, ..)| stage != n);
            // A rollback to a good revision needs no canary.
            let is_skipped =
                is_empty && ((stage.optional && !removals_held) || self.history.proven);
            if !is_last && (is_skipped || self.history.passed.contains(&stage.name)) {
                continue;
            }
            // An empty last stage is judged by the clusters of all the other stages.
            let own: Vec<_> = (self.selected())
                .filter(|(stage, ..)| *stage == n || (is_last && is_empty))
                .map(|(_, target, state)| (target, state))
                .collect();
            let warnings = masking_warnings(&own, &stage.name);
            let has_failure = own.iter().any(|it| matches!(it.1, TargetState::Failed(_)));
            let is_checked = own.iter().all(|it| it.0.evidence != Evidence::Unchecked);
            let is_gated = stage.approval && !is_empty && !self.history.proven;
            let needs_approval = is_gated && !self.history.is_approved(&stage.name);
            let mut progress = StageProgress {
                needs_approval,
                is_last,
                soak: stage.soak,
                is_promoted: false,
                is_empty: own.is_empty() && desired > 0,
                is_busy: self.is_busy(n, is_last),
                has_masked: !warnings.is_empty(),
                ready_since: ready_since(&own),
            };
            // A stage with only failures can never pass, whatever `maxFailures` allows.
            if has_failure && !progress.is_busy && progress.ready_since.is_none() {
                self.halt();
            }
            // A promotion waits for the check of patches, or it would lose that check's warning.
            progress.is_promoted = !is_last
                && !needs_approval
                && is_checked
                && self.history.halt.is_none()
                && self.history.promote(self.input.promote, &stage.name);
            if self.is_held(Step::PassStage(progress), self.has_too_many_failures()) {
                return self.plan.stage = Some(n);
            }
            if is_last {
                return self.history.finish();
            }
            warnings.iter().for_each(|it| self.history.warn(it));
            self.history.passed.push(stage.name.clone());
        }
    }

    /// Whether the stage has clusters in progress. The last stage waits for those of all stages.
    fn is_busy(&self, stage: usize, is_last: bool) -> bool {
        let mut awaited = self.selected().filter(|(n, ..)| is_last || *n == stage);
        awaited.any(|(_, target, state)| {
            matches!(state, TargetState::Queued | TargetState::Updating(_))
                || target.evidence == Evidence::Unchecked
        })
    }

    fn halt(&mut self) {
        if self.history.halt.is_some() || !self.input.policy.is_gradual() {
            return;
        }
        let failed: Vec<String> = (self.selected())
            .filter_map(|(_, target, state)| match state {
                TargetState::Failed(why) => Some(format!("{}: {why}", target.name)),
                _ => None,
            })
            .collect();
        self.history
            .fail(text::clip_error(&text::first_of(&failed), 700));
    }
}

fn ready_since(stage: &[(&RolloutTarget, &TargetState)]) -> Option<Timestamp> {
    (stage.iter())
        .filter(|(it, state)| **state == TargetState::Ready && it.evidence == Evidence::Valid)
        .filter_map(|(it, _)| Some(it.work()?.since.max(it.online_changed_at)))
        .max()
}

fn masking_warnings(stage: &[(&RolloutTarget, &TargetState)], name: &str) -> Vec<String> {
    let warning = |(target, _): &(&RolloutTarget, _)| match &target.evidence {
        Evidence::Masked(why) => Some(masking::warning(&target.name, name, why)),
        Evidence::Valid | Evidence::Unchecked => None,
    };
    stage.iter().filter_map(warning).collect()
}
