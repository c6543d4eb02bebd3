//! A ManagedCluster as a row.

use std::collections::BTreeMap;

use kube::ResourceExt;
use pennant_api::{
    cluster::ManagedCluster,
    condition::{self, CONNECTED, ConditionStatus, PAUSED, READY},
    instance::Instance,
    names,
    pause::Scope,
};
use serde::Serialize;

use super::Row;
use crate::ops::fleet::manual_changes::{self, ManualChange};

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Connectivity {
    Offline,
    Connected,
    NotJoined,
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
    /// The instances that have joined and are not connected.
    pub offline_instances: Vec<Instance>,
    #[serde(skip)]
    pub manual_changes: Vec<ManualChange>,
}

impl ClusterRow {
    /// Speaks of one instance or, with `None`, of the worst of them.
    pub fn connectivity(&self, instance: Option<&Instance>) -> Connectivity {
        let is_meant = |it: &Instance| instance.is_none_or(|wanted| wanted == it);
        match self.connected {
            false if self.agent_version.is_empty() => Connectivity::NotJoined,
            true if !self.offline_instances.iter().any(is_meant) => Connectivity::Connected,
            _ => Connectivity::Offline,
        }
    }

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
            offline_instances: (status.instances.iter().filter(|it| !it.connected))
                .map(|it| it.name.clone())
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
