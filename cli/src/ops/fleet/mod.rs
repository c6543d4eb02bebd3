//! The fleet as `status`, `why`, `pauses`, `cluster list` and the dashboard all show it.
//!
//! `rows` summarizes each object by itself, and `hub` says whether the rows are current.
//! `assessment` works out from both the one state that every screen shows. `failures`, `versions`
//! and `search` group and filter the assessments.

pub mod assessment;
pub mod cluster_table;
pub mod failures;
#[cfg(test)]
pub mod fixtures;
pub mod hub;
pub mod live;
pub mod manual_changes;
pub mod next;
pub mod rows;
pub mod search;
pub mod sessions;
pub mod timeline;
pub mod versions;
pub mod work_details;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Once},
};

use anyhow::Result;
use pennant_runtime::{client::Request, paths};
use serde::de::DeserializeOwned;

use self::{
    assessment::{Assessment, Subject},
    hub::HubState,
    manual_changes::ManualChange,
    rows::{AddonRow, ClusterRow, Row, WorkRow},
};
use crate::{
    client::{ClusterClient, works_named},
    output,
};

/// Rows by their key. A row that has not changed keeps its `Arc`.
pub type RowMap<R> = BTreeMap<String, Arc<R>>;

#[derive(Clone, Default)]
pub struct Fleet {
    pub hub: HubState,
    pub clusters: RowMap<ClusterRow>,
    pub addons: RowMap<AddonRow>,
    pub works: RowMap<WorkRow>,
}

pub fn row_map<R: Row>(objects: &[R::Object]) -> RowMap<R> {
    objects
        .iter()
        .map(R::of)
        .map(|row| (row.key(), Arc::new(row)))
        .collect()
}

/// Reads a ManagedCluster or an Addon, which a role for one cluster's works need not include.
pub async fn if_allowed<T: DeserializeOwned>(
    hub: &ClusterClient,
    path: String,
) -> Result<Option<T>> {
    match hub.api.find(Request::get(path)).await {
        Err(error) if error.code() == Some(403) => {
            note_refusal();
            Ok(None)
        }
        other => other.map_err(|error| hub.explain(error)),
    }
}

fn note_refusal() {
    static ONCE: Once = Once::new();
    let note = "You may not read Addons or ManagedClusters, so an outage or a failed rollout may not show.";
    ONCE.call_once(|| output::note(note));
}

/// Sorts `edge-2` before `edge-10`.
pub fn name_order(name: &str) -> (&str, usize, &str) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name.len(), name)
}

impl Fleet {
    /// Returns every pause and patch.
    pub fn manual_changes(&self) -> Vec<&ManualChange> {
        let addons = self.addons.values().flat_map(|addon| &addon.manual_changes);
        let clusters = self
            .clusters
            .values()
            .flat_map(|cluster| &cluster.manual_changes);
        addons
            .chain(clusters)
            .chain(self.works.values().flat_map(|work| &work.manual_changes))
            .collect()
    }

    /// Assesses every work, and every work that an Addon has yet to make, by cluster and name.
    pub fn assess_all(&self) -> Vec<Assessment> {
        let existing = self.works.values().map(|it| (&it.cluster, &it.name));
        let expected = self.addons.values().flat_map(|addon| {
            let is_due = |it: &&Arc<ClusterRow>| {
                addon.stage_of(&it.labels).is_some() && addon.has_source_for(&it.labels)
            };
            (self.clusters.values().filter(is_due)).map(|cluster| (&cluster.name, &addon.name))
        });
        let all = BTreeSet::from_iter(existing.chain(expected));
        Vec::from_iter(
            all.into_iter()
                .map(|(cluster, name)| self.assess(cluster, name)),
        )
    }

    pub fn assess(&self, cluster: &str, name: &str) -> Assessment {
        let subject = Subject {
            cluster: self.clusters.get(cluster).map(Arc::as_ref),
            addon: self.addons.get(name).map(Arc::as_ref),
            work: self.works.get(&format!("{cluster}/{name}")).cloned(),
        };
        subject.assess(cluster, name, &self.hub)
    }

    /// Reads one cluster, or the Addon and the works of one name, or else everything.
    pub async fn read(
        hub: &ClusterClient,
        cluster: Option<&str>,
        name: Option<&str>,
    ) -> Result<Self> {
        let (clusters, works) = match cluster {
            Some(cluster) => (vec![hub.cluster(cluster).await?], hub.works(cluster).await?),
            None => {
                let works = name.map_or_else(|| Request::get(paths::ALL_WORKS), works_named);
                (hub.clusters().await?, hub.list(works).await?)
            }
        };
        let addons = match hub.api.list(Request::get(paths::ADDONS)).await {
            Err(error) if error.code() == Some(403) && cluster.is_some() => {
                note_refusal();
                Vec::new()
            }
            other => other.map_err(|error| hub.explain(error))?,
        };
        let mut addons = row_map(&addons);
        addons.retain(|own, _| name.is_none_or(|wanted| wanted == own));
        Ok(Self {
            hub: HubState::read(hub).await?,
            clusters: row_map(&clusters),
            addons,
            works: row_map(&works),
        })
    }
}
