//! An Addon as a row.

use std::collections::{BTreeMap, HashMap};

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use pennant_api::{
    Reason,
    addon::{
        Addon, AddonTemplate, ClusterProblem, Counts, LAST_STAGE, RolloutOutcome, StageCounts,
    },
    condition::{self, PAUSED, READY, STALLED},
    pause::Scope,
};
use pennant_render::layers::{self, Origin};
use serde::Serialize;

use super::Row;
use crate::ops::{
    addon::{current_status, progress_message},
    fleet::manual_changes::{self, ManualChange},
};

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AddonRow {
    pub name: String,
    pub revision: i64,
    pub revision_digest: String,
    /// The source that the spec names, which the clusters may not run.
    pub source: String,
    /// The reason of the Addon's Ready condition.
    #[serde(rename = "reportedState")]
    pub reason: Reason,
    pub stalled: bool,
    pub halted: bool,
    /// The spec has changed, and has no revision yet.
    #[serde(skip)]
    pub unresolved: bool,
    #[serde(rename = "stages")]
    pub stage_counts: Vec<StageCounts>,
    /// The message of the Addon's Ready condition.
    #[serde(skip)]
    pub progress: String,
    /// The hub's verdict on each cluster that has failed or is blocked.
    #[serde(skip)]
    pub problems: Vec<ClusterProblem>,
    /// The index of each cluster's problem.
    #[serde(skip)]
    problem_index: HashMap<String, usize>,
    #[serde(skip)]
    is_deleting: bool,
    /// The stage that the rollout is in.
    pub stage: String,
    #[serde(flatten)]
    pub counts: Counts,
    pub note: String,
    #[serde(skip)]
    pub manual_changes: Vec<ManualChange>,
    #[serde(skip)]
    selector: Option<Selector>,
    #[serde(skip)]
    stages: Vec<(String, Selector)>,
    /// Set if only overrides have a source. It holds their selectors.
    #[serde(skip)]
    source_selectors: Option<Vec<Selector>>,
}

impl AddonRow {
    /// Returns `None` if the Addon does not select a cluster with these labels.
    pub fn stage_of(&self, labels: &BTreeMap<String, String>) -> Option<&str> {
        self.selector
            .as_ref()
            .filter(|selector| !self.is_deleting && selector.matches(labels))?;
        let found = self
            .stages
            .iter()
            .find(|(_, selector)| selector.matches(labels));
        Some(found.map_or(LAST_STAGE, |(name, _)| name))
    }

    pub fn problem_of(&self, cluster: &str) -> Option<&ClusterProblem> {
        self.problems.get(*self.problem_index.get(cluster)?)
    }

    pub fn has_source_for(&self, labels: &BTreeMap<String, String>) -> bool {
        (self.source_selectors.as_ref()).is_none_or(|all| all.iter().any(|it| it.matches(labels)))
    }

    pub fn selector(&self) -> Option<&Selector> {
        self.selector.as_ref()
    }
}

impl Row for AddonRow {
    type Object = Addon;

    fn of(addon: &Addon) -> Self {
        // The counts of an older generation are all that is known, and kubectl shows them too.
        let mut status = addon.status.clone().unwrap_or_default();
        status
            .conditions
            .retain(|_| current_status(addon).is_some());
        let ready = condition::find(&status.conditions, READY);
        let paused =
            condition::find(&status.conditions, PAUSED).filter(|paused| !paused.message.is_empty());
        let stalled = condition::find_true(&status.conditions, STALLED);
        let is_plain = |reason: &Reason| *reason == Reason::Ready && status.counts.offline == 0;
        let note = stalled
            .or(paused)
            .or(ready.filter(|it| !is_plain(&it.reason)));
        let problem_index = (status.problems.iter().enumerate())
            .flat_map(|(n, it)| it.clusters.iter().map(move |name| (name.clone(), n)));
        let stages = addon
            .spec
            .rollout
            .iter()
            .flat_map(|rollout| &rollout.stages);
        Self {
            name: addon.name_any(),
            revision: status.revision,
            revision_digest: status
                .revisions
                .last()
                .map(|latest| latest.digest.clone())
                .unwrap_or_default(),
            source: layers::describe(&addon.spec.addon_template),
            reason: ready.map_or(Reason::Pending, |ready| ready.reason.clone()),
            stalled: stalled.is_some(),
            halted: (status.revisions.last())
                .is_some_and(|it| it.outcome == RolloutOutcome::Failed),
            unresolved: status.unresolved || ready.is_none(),
            progress: progress_message(addon),
            problem_index: problem_index.collect(),
            is_deleting: addon.metadata.deletion_timestamp.is_some(),
            source_selectors: source_selectors(&addon.spec.addon_template),
            note: note.map(|found| found.message.clone()).unwrap_or_default(),
            manual_changes: manual_changes::from_annotations(Scope::Addon, &addon.metadata)
                .into_iter()
                .collect(),
            selector: selector(addon),
            stages: stages
                .filter_map(|stage| {
                    Some((
                        stage.name.clone(),
                        layers::selector(&stage.cluster_selector, "").ok()?,
                    ))
                })
                .collect(),
            counts: status.counts,
            problems: status.problems,
            stage_counts: status.stages,
            stage: status.stage,
        }
    }

    fn key(&self) -> String {
        self.name.clone()
    }
}

fn source_selectors(template: &AddonTemplate) -> Option<Vec<Selector>> {
    if template.source.as_ref().and_then(Origin::of).is_some() {
        return None;
    }
    let overrides = template.overrides.iter();
    let with_source = overrides.filter(|it| it.source.as_ref().and_then(Origin::of).is_some());
    Some(
        with_source
            .filter_map(|it| layers::selector(&it.cluster_selector, "").ok())
            .collect(),
    )
}

/// Includes the selector of the Addon's Team.
fn selector(addon: &Addon) -> Option<Selector> {
    let mut own = layers::selector(addon.spec.cluster_selector.as_ref()?, "").ok()?;
    if addon.spec.addon_template.team.is_some() {
        own.extend(layers::selector(addon.status.as_ref()?.team_selector.as_ref()?, "").ok()?);
    }
    Some(own)
}
