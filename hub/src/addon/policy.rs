//! `spec.rollout` and the selectors, read into what the plan needs. Pure.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use kube::core::{Selector, SelectorExt};
use pennant_common::{
    api::addon::{AddonSpec, Amount, LAST_STAGE, OnFailure, Rollout},
    text,
};
use pennant_render::{Error, recipe};

const DEADLINE: SignedDuration = SignedDuration::from_mins(10);

pub struct Stage {
    pub name: String,
    pub soak: SignedDuration,
    selector: Selector,
}

pub struct Policy {
    /// The last one selects every cluster.
    pub stages: Vec<Stage>,
    /// `None` means all at once, with no deadline and no halt.
    rollout: Option<Rollout>,
    pub deadline: SignedDuration,
}

impl Policy {
    pub fn read(spec: &AddonSpec) -> Result<Self, Error> {
        let time = |text: &Option<String>, place: &str| {
            let parsed = text.as_deref().map(text::duration).transpose();
            parsed.map_err(|cause| Error::new("InvalidRollout", format!("{place}: {cause}")))
        };
        let mut policy = Self::all_at_once();
        let Some(rollout) = &spec.rollout else {
            return Ok(policy);
        };
        for (n, stage) in rollout.stages.iter().enumerate() {
            let place = format!("spec.rollout.stages[{n}]");
            let soak = time(&stage.soak, &format!("{place}.soak"))?.unwrap_or_default();
            let selector =
                recipe::selector(&stage.cluster_selector, &format!("{place}.clusterSelector"))?;
            policy.stages.insert(
                n,
                Stage {
                    name: stage.name.clone(),
                    soak,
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
            selector: Selector::default(),
        };
        Self {
            stages: vec![last],
            rollout: None,
            deadline: DEADLINE,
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

    /// Rounded down, but at least one.
    pub fn concurrency(&self, clusters: usize) -> usize {
        let amount = self
            .rollout
            .as_ref()
            .and_then(|rollout| rollout.max_concurrency.as_ref());
        amount.map_or(usize::MAX, |amount| share(amount, clusters).max(1))
    }

    /// Rounded down.
    pub fn failures(&self, clusters: usize) -> usize {
        let amount = self
            .rollout
            .as_ref()
            .and_then(|rollout| rollout.max_failures.as_ref());
        amount.map_or(0, |amount| share(amount, clusters))
    }
}

fn share(amount: &Amount, clusters: usize) -> usize {
    match amount {
        Amount::Count(count) => *count as usize,
        Amount::Percent(text) => {
            clusters
                * text
                    .trim_end_matches('%')
                    .parse::<usize>()
                    .unwrap_or(0)
                    .min(100)
                / 100
        }
    }
}
