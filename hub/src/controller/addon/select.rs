//! Reads the clusters that an Addon selects, or has a work on, from the cache.

use std::collections::HashSet;

use jiff::Timestamp;
use kube::core::SelectorExt;
use pennant_render::layers::{self, Origin};

use super::rollout::{Observations, RenderTarget, RolloutTarget, ValidatedSpec};
use crate::{cache::Cache, model::Addon, plan::dependency};

#[derive(Default)]
pub struct Selection {
    /// Sorted by cluster name. Each has its render target at the same index.
    pub targets: Vec<RolloutTarget>,
    /// One for each of `targets`, followed by the clusters whose works the plan leaves alone.
    pub render_targets: Vec<RenderTarget>,
}

pub fn select(
    cache: &Cache,
    addon: &Addon,
    validated: Option<&ValidatedSpec<'_>>,
    observations: &mut Observations,
    now: Timestamp,
) -> Selection {
    let clusters = cache.entries().into_iter().filter_map(|entry| {
        let cluster = entry.state.lock();
        cluster.concerns(addon).then(|| {
            (
                RolloutTarget::read(&addon.name, &entry.name, &cluster, now),
                RenderTarget::read(addon, &cluster, now),
                dependency::missing(&cluster, addon.dependencies(), |name| cache.addon(name)),
            )
        })
    });
    select_among(clusters, addon, validated, observations, now)
}

/// Each cluster comes with the first of the Addon's dependencies that it will never have.
pub fn select_among<'a>(
    clusters: impl Iterator<Item = (RolloutTarget, RenderTarget, Option<&'a str>)>,
    addon: &Addon,
    validated: Option<&ValidatedSpec<'_>>,
    observations: &mut Observations,
    now: Timestamp,
) -> Selection {
    let paused = addon.meta.pause_in_force(now).is_some();
    let (mut selection, mut others) = (Selection::default(), Vec::new());
    let failures = addon.status.problems.iter().filter(|it| it.failed);
    let failed: HashSet<&String> = failures.flat_map(|it| &it.clusters).collect();
    let mut earlier = std::mem::take(observations);
    for (mut target, render_target, missing) in clusters {
        let labels = render_target.facts.as_ref().map(|(facts, _)| &facts.labels);
        let selected = validated.zip(labels).filter(|(validated, labels)| {
            !addon.meta.deleting && validated.selector.matches(labels)
        });
        let concerned = match (selected, &render_target.work) {
            (Some((validated, labels)), _) => {
                // An Addon's own source serves every cluster, and choosing parses each override.
                validated
                    .template
                    .source
                    .as_ref()
                    .and_then(Origin::of)
                    .is_some()
                    || layers::choose(validated.template, labels)
                        .is_ok_and(|choice| choice.is_some())
            }
            // A deleted ManagedCluster's work must be detached first, or its agent would prune.
            (None, Some(work)) if labels.is_none() && work.attached => false,
            (None, Some(_)) => validated.is_some() || addon.meta.deleting,
            (None, None) => false,
        };
        if !concerned {
            others.extend(render_target.work.is_some().then_some(render_target));
            continue;
        }
        target.stage = selected.map(|(validated, labels)| validated.policy.stage_of(labels));
        target.had_failed = failed.contains(&target.name);
        target.paused |= paused;
        target.in_review &= !paused;
        let mut observed = earlier.remove(&target.name).unwrap_or_default();
        observed.update(&mut target, missing, now);
        observations.insert(target.name.clone(), observed);
        selection.targets.push(target);
        selection.render_targets.push(render_target);
    }
    selection.render_targets.extend(others);
    selection
}

impl Selection {
    pub fn iter(&self) -> impl Iterator<Item = (&RolloutTarget, &RenderTarget)> {
        self.targets.iter().zip(&self.render_targets)
    }
}
