//! The fleet as rows, which `status`, `pauses`, `cluster list` and the dashboard all show.

pub mod cluster_table;
pub mod live;
pub mod manual_changes;
pub mod rows;
pub mod sessions;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use pennant_runtime::{client::Request, paths};

use self::{
    manual_changes::ManualChange,
    rows::{AddonRow, ClusterRow, Row, WorkRow},
};
use crate::client::{ClusterClient, works_named};

/// Rows by their key. A row that has not changed keeps its `Arc`.
pub type RowMap<R> = BTreeMap<String, Arc<R>>;

#[derive(Clone, Default)]
pub struct Fleet {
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

    /// Reads no Addons if `cluster` is given.
    pub async fn read(
        hub: &ClusterClient,
        cluster: Option<&str>,
        name: Option<&str>,
    ) -> Result<Self> {
        let Some(cluster) = cluster else {
            let works = name.map_or_else(|| Request::get(paths::ALL_WORKS), works_named);
            return Ok(Self {
                clusters: row_map(&hub.clusters().await?),
                addons: row_map(&hub.list(Request::get(paths::ADDONS)).await?),
                works: row_map(&hub.list(works).await?),
            });
        };
        Ok(Self {
            clusters: row_map(&[hub.cluster(cluster).await?]),
            addons: RowMap::new(),
            works: row_map(&hub.works(cluster).await?),
        })
    }
}
