//! Summarizes a cluster, an Addon or a work as a row. It does no I/O.
//!
//! The rows are also the output of `-o json`, so fields may be added but never removed.

use std::collections::BTreeMap;

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use pennant_api::{
    Reason,
    addon::{Addon, Counts, LAST_STAGE},
    cluster::ManagedCluster,
    condition::{
        self, APPLIED, CONNECTED, Condition, ConditionStatus, DRIFTED, PAUSED, READY, STALLED,
    },
    names,
    pause::Scope,
    status::ResourceStatus,
};
use pennant_render::layers;
use serde::{Serialize, de::DeserializeOwned};

use super::manual_changes::{self, ManualChange};
use crate::{client::Work, ops::addon::current_status};

pub trait Row: PartialEq {
    type Object: DeserializeOwned;

    fn of(object: &Self::Object) -> Self;
    fn key(&self) -> String;
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRow {
    pub name: String,
    pub connected: bool,
    /// When the agent went offline. `None` if it is connected, or never was.
    pub last_contact: Option<String>,
    pub kubernetes_version: String,
    pub agent_version: String,
    pub labels: BTreeMap<String, String>,
    pub orphaned_works: Vec<String>,
    pub note: String,
    #[serde(skip)]
    pub manual_changes: Vec<ManualChange>,
}

impl ClusterRow {
    /// Formats the labels as `a=1,b=2`, without the name label that every cluster has.
    pub fn own_labels(&self) -> String {
        let own = self
            .labels
            .iter()
            .filter(|(name, _)| *name != names::NAME_LABEL);
        own.map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join(",")
    }
}

impl Row for ClusterRow {
    type Object = ManagedCluster;

    fn of(cluster: &ManagedCluster) -> Self {
        let status = cluster.status.clone().unwrap_or_default();
        let message =
            |kind| condition::find(&status.conditions, kind).map(|found| found.message.clone());
        let orphans = (!status.orphaned_works.is_empty())
            .then(|| format!("orphaned: {}", status.orphaned_works.join(", ")));
        let only_default = status.instances.iter().all(|it| it.name.is_default());
        let instances =
            (status.instances.iter()).map(|it| format!("{} {}", it.name, it.agent_version));
        let instances =
            (!only_default).then(|| format!("instances: {}", Vec::from_iter(instances).join(", ")));
        let notes = [message(READY), message(PAUSED), orphans, instances]
            .into_iter()
            .flatten()
            .filter(|note| !note.is_empty());
        let lost = condition::find(&status.conditions, CONNECTED)
            .filter(|it| it.status != ConditionStatus::True && !status.agent_version.is_empty());
        let mut labels = cluster.labels().clone();
        labels.insert(names::NAME_LABEL.to_owned(), cluster.name_any());
        Self {
            name: cluster.name_any(),
            connected: status.is_connected(),
            last_contact: lost.and_then(|lost| lost.last_transition_time.clone()),
            note: notes.collect::<Vec<_>>().join("; "),
            manual_changes: manual_changes::from_annotations(
                Scope::ManagedCluster,
                &cluster.metadata,
            )
            .into_iter()
            .collect(),
            kubernetes_version: status.kubernetes_version,
            agent_version: status.agent_version,
            orphaned_works: status.orphaned_works,
            labels,
        }
    }

    fn key(&self) -> String {
        self.name.clone()
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AddonRow {
    pub name: String,
    pub revision: i64,
    pub revision_digest: String,
    pub source: String,
    /// The reason of the Addon's Ready condition.
    pub state: String,
    pub stalled: bool,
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
}

impl AddonRow {
    /// Returns the names of the stages in order, including the implicit last stage.
    pub fn stages(&self) -> impl Iterator<Item = &str> {
        self.stages
            .iter()
            .map(|(name, _)| name.as_str())
            .chain([LAST_STAGE])
    }

    /// Returns `None` if the Addon does not select a cluster with these labels.
    pub fn stage_of(&self, labels: &BTreeMap<String, String>) -> Option<&str> {
        self.selector
            .as_ref()
            .filter(|selector| selector.matches(labels))?;
        let found = self
            .stages
            .iter()
            .find(|(_, selector)| selector.matches(labels));
        Some(found.map_or(LAST_STAGE, |(name, _)| name))
    }

    pub fn selector(&self) -> Option<&Selector> {
        self.selector.as_ref()
    }
}

impl Row for AddonRow {
    type Object = Addon;

    fn of(addon: &Addon) -> Self {
        let status = current_status(addon).cloned().unwrap_or_default();
        let ready = condition::find(&status.conditions, READY);
        let paused =
            condition::find(&status.conditions, PAUSED).filter(|paused| !paused.message.is_empty());
        let note = paused.or(ready.filter(|ready| ready.reason != Reason::Ready));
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
            state: ready
                .map_or(&Reason::Pending, |ready| &ready.reason)
                .to_string(),
            stalled: condition::find_true(&status.conditions, STALLED).is_some(),
            note: note.map(|found| found.message.clone()).unwrap_or_default(),
            manual_changes: manual_changes::from_annotations(Scope::Addon, &addon.metadata)
                .into_iter()
                .collect(),
            selector: addon
                .spec
                .cluster_selector
                .as_ref()
                .and_then(|given| layers::selector(given, "").ok()),
            stages: stages
                .filter_map(|stage| {
                    Some((
                        stage.name.clone(),
                        layers::selector(&stage.cluster_selector, "").ok()?,
                    ))
                })
                .collect(),
            counts: status.counts,
            stage: status.stage,
        }
    }

    fn key(&self) -> String {
        self.name.clone()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum WorkState {
    Pending,
    Paused,
    Pausing,
    Stalled,
    Removing,
    Nil,
    Reconciling,
    Drifted,
    Ready,
    Unknown,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkRow {
    /// The cluster's name, which is empty with `--local`.
    pub cluster: String,
    pub name: String,
    pub generation: i64,
    pub state: WorkState,
    pub reason: String,
    pub note: String,
    pub healthy: String,
    pub patches: usize,
    /// The Addon revision that the work was generated from. `None` for a hand-written work.
    pub revision_digest: Option<String>,
    #[serde(skip)]
    pub manual_changes: Vec<ManualChange>,
}

impl Row for WorkRow {
    type Object = Work;

    fn of(work: &Work) -> Self {
        let (state, found) = summarize(work);
        let revision = work.annotation(names::REVISION);
        Self {
            cluster: work.cluster().to_owned(),
            name: work.name().to_owned(),
            generation: work.metadata.generation.unwrap_or_default(),
            reason: found
                .map(|found| found.reason.to_string())
                .unwrap_or_default(),
            note: match state {
                WorkState::Pending => "no status for this generation yet".to_owned(),
                _ => found.map(|found| found.message.clone()).unwrap_or_default(),
            },
            healthy: work.status.healthy.clone(),
            patches: work.spec.patches.len(),
            revision_digest: work
                .is_generated()
                .then(|| revision.cloned().unwrap_or_default()),
            manual_changes: manual_changes::of_work(work),
            state,
        }
    }

    fn key(&self) -> String {
        format!("{}/{}", self.cluster, self.name)
    }
}

/// Returns the work's most important state, and the condition that shows it.
fn summarize(work: &Work) -> (WorkState, Option<&Condition>) {
    let Some(all) = work.current_conditions() else {
        return (WorkState::Pending, None);
    };
    let is = |kind, status| condition::find(all, kind).filter(|found| found.status == status);
    let removing = work.metadata.deletion_timestamp.is_some();
    let states = [
        (WorkState::Paused, is(PAUSED, ConditionStatus::True)),
        (WorkState::Pausing, is(PAUSED, ConditionStatus::Unknown)),
        (WorkState::Stalled, is(STALLED, ConditionStatus::True)),
        (
            WorkState::Removing,
            condition::find(all, READY).filter(|_| removing),
        ),
        (
            WorkState::Nil,
            is(APPLIED, ConditionStatus::Unknown).filter(|applied| {
                [Reason::NoManifests, Reason::Orphaned].contains(&applied.reason)
            }),
        ),
        (WorkState::Reconciling, is(READY, ConditionStatus::False)),
        (WorkState::Drifted, is(DRIFTED, ConditionStatus::True)),
        // The Paused condition's message names any objects that have their own pause.
        (
            WorkState::Ready,
            condition::find(all, PAUSED).filter(|_| is(READY, ConditionStatus::True).is_some()),
        ),
    ];
    states
        .into_iter()
        .find(|(_, found)| found.is_some())
        .unwrap_or((WorkState::Unknown, None))
}

/// A work's row, with its conditions and objects.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkDetails {
    #[serde(flatten)]
    pub row: WorkRow,
    pub conditions: Vec<Condition>,
    pub resources: Vec<ResourceStatus>,
    pub omitted_resources: i64,
}

impl WorkDetails {
    pub fn of(work: Work) -> Self {
        Self {
            row: WorkRow::of(&work),
            conditions: work.status.conditions,
            resources: work.status.resources,
            omitted_resources: work.status.omitted_resources,
        }
    }
}
