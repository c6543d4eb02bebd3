//! Finds the parts of an Addon's spec that name nothing.

use std::collections::BTreeSet;

use kube::core::SelectorExt;
use pennant_api::addon::AddonSpec;
use pennant_render::layers;

use super::{
    context::{PlanContext, proposed},
    findings::Findings,
};
use crate::{
    controller::addon::{
        rollout::{Policy, RolloutTarget},
        select::Selection,
    },
    model::Addon,
};

/// Names the selectors, stages and overrides that match none of the clusters.
pub fn unmatched(spec: &AddonSpec, policy: &Policy, selection: &Selection) -> Vec<String> {
    let selected = selection
        .iter()
        .filter_map(|(it, to)| Some((it.stage?, &to.facts.as_ref()?.0.labels)));
    let (stages, labels): (BTreeSet<usize>, Vec<_>) = selected.unzip();
    if labels.is_empty() {
        return vec!["spec.clusterSelector matches no cluster".to_owned()];
    }
    let named = policy
        .stages
        .split_last()
        .map_or(&[][..], |it| it.1)
        .iter()
        .enumerate();
    let empty = named.filter(|(n, _)| !stages.contains(n));
    let mut found: Vec<String> = empty
        .map(|(_, it)| format!("the stage {} matches none of its clusters", it.name))
        .collect();
    for (n, change) in spec.addon_template.overrides.iter().enumerate() {
        let selector = layers::selector(&change.cluster_selector, "");
        if selector.is_ok_and(|selector| !labels.iter().any(|it| selector.matches(it))) {
            found.push(format!("spec.overrides[{n}] matches none of its clusters"));
        }
    }
    found
}

pub fn warn_of_dependencies<'t>(
    ctx: &PlanContext<'_>,
    addon: &Addon,
    targets: impl Iterator<Item = &'t RolloutTarget> + Clone,
    findings: &mut Findings,
) {
    for dependency in addon.dependencies() {
        let provider = proposed(ctx, &dependency.name).ok().flatten();
        for target in targets.clone().filter(|it| it.stage.is_some()) {
            let is_by_hand = ctx.hub.cache.entry(&target.name).is_some_and(|it| {
                it.state
                    .lock()
                    .works
                    .get(&dependency.name)
                    .is_some_and(|it| it.provenance.is_none())
            });
            let is_selected = provider
                .as_ref()
                .zip(ctx.facts(&target.name))
                .is_some_and(|(it, facts)| it.is_for(&facts.labels));
            if !is_by_hand && !is_selected {
                let message = format!(
                    "it depends on {}, and would stall, since no Addon and no current work provides that",
                    dependency.name
                );
                findings.warn(&addon.name, &target.name, &message);
            }
        }
    }
}
