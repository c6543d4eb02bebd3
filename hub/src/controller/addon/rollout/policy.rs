//! Parses `spec.rollout` and `spec.removalLimit` for the planner. Pure.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use kube::core::{Selector, SelectorExt};
use pennant_api::{
    Problem, Reason,
    addon::{AddonSpec, LAST_STAGE, OnFailure, Rollout},
    text,
};
use pennant_render::layers;

use super::removal::RemovalLimit;

const DEADLINE: SignedDuration = SignedDuration::from_mins(10);

pub struct Stage {
    pub name: String,
    pub soak: SignedDuration,
    pub optional: bool,
    pub approval: bool,
    selector: Selector,
}

pub struct Policy {
    /// The last stage selects every cluster.
    pub stages: Vec<Stage>,
    /// `None` means all at once, with no deadline and no halt.
    rollout: Option<Rollout>,
    pub deadline: SignedDuration,
    pub removal_limit: RemovalLimit,
    /// Even the first work of such an Addon replaces something that runs.
    pub upgrades_agents: bool,
}

impl Policy {
    pub fn read(spec: &AddonSpec) -> Result<Self, Problem> {
        let time = |text: &Option<String>, place: &str| {
            let parsed = text.as_deref().map(text::duration).transpose();
            parsed.map_err(|cause| {
                Problem::clipped(Reason::InvalidRollout, format!("{place}: {cause}"))
            })
        };
        let mut policy = Self {
            removal_limit: RemovalLimit(spec.removal_limit.clone()),
            upgrades_agents: spec
                .addon_template
                .sources()
                .any(|(_, it)| it.agent.is_some()),
            ..Self::all_at_once()
        };
        let Some(rollout) = &spec.rollout else {
            return Ok(policy);
        };
        for (n, stage) in rollout.stages.iter().enumerate() {
            let place = format!("spec.rollout.stages[{n}]");
            let soak = time(&stage.soak, &format!("{place}.soak"))?.unwrap_or_default();
            let selector =
                layers::selector(&stage.cluster_selector, &format!("{place}.clusterSelector"))?;
            policy.stages.insert(
                n,
                Stage {
                    name: stage.name.clone(),
                    soak,
                    optional: stage.optional,
                    approval: stage.approval,
                    selector,
                },
            );
        }
        policy.deadline =
            time(&rollout.progress_deadline, "spec.rollout.progressDeadline")?.unwrap_or(DEADLINE);
        policy.rollout = Some(rollout.clone());
        Ok(policy)
    }

    pub fn all_at_once() -> Self {
        let last = Stage {
            name: LAST_STAGE.to_owned(),
            soak: SignedDuration::ZERO,
            optional: true,
            approval: false,
            selector: Selector::default(),
        };
        Self {
            stages: vec![last],
            rollout: None,
            upgrades_agents: false,
            deadline: DEADLINE,
            removal_limit: RemovalLimit::default(),
        }
    }

    pub fn is_gradual(&self) -> bool {
        self.rollout.is_some()
    }

    pub fn rolls_back(&self) -> bool {
        self.rollout
            .as_ref()
            .is_some_and(|rollout| rollout.on_failure == OnFailure::Rollback)
    }

    pub fn stage_of(&self, labels: &BTreeMap<String, String>) -> usize {
        self.stages
            .iter()
            .take_while(|stage| !stage.selector.matches(labels))
            .count()
    }

    /// Resolves `maxConcurrency`. A percentage is rounded down, but to at least one.
    pub fn concurrency(&self, clusters: usize) -> usize {
        let rollout = self.rollout.as_ref();
        let amount = rollout.and_then(|it| it.max_concurrency.as_ref());
        amount.map_or(usize::MAX, |amount| amount.of(clusters).max(1))
    }

    /// Resolves `maxFailures`. A percentage is rounded down.
    pub fn failures(&self, clusters: usize) -> usize {
        let rollout = self.rollout.as_ref();
        let amount = rollout.and_then(|it| it.max_failures.as_ref());
        amount.map_or(0, |amount| amount.of(clusters))
    }
}
