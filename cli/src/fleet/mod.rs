//! The fleet as rows, which `status`, `pauses`, `cluster list` and the dashboard all show.

pub mod hold;
pub mod live;
pub mod rows;

use std::{collections::BTreeMap, sync::Arc};

use pennant_runtime::{client::Request, paths};

use self::{
    hold::Hold,
    rows::{AddonRow, ClusterRow, Row, WorkRow},
};
use crate::{hub, hub::Hub};

/// By each row's key. A row that has not changed keeps its `Arc`.
pub type Table<R> = BTreeMap<String, Arc<R>>;

#[derive(Clone, Default)]
pub struct Fleet {
    pub clusters: Table<ClusterRow>,
    pub addons: Table<AddonRow>,
    pub works: Table<WorkRow>,
}

pub fn table<R: Row>(objects: &[R::Object]) -> Table<R> {
    objects
        .iter()
        .map(R::of)
        .map(|row| (row.key(), Arc::new(row)))
        .collect()
}

impl Fleet {
    /// Every pause and patch.
    pub fn holds(&self) -> Vec<&Hold> {
        let addons = self.addons.values().flat_map(|addon| &addon.holds);
        let clusters = self.clusters.values().flat_map(|cluster| &cluster.holds);
        addons
            .chain(clusters)
            .chain(self.works.values().flat_map(|work| &work.holds))
            .collect()
    }

    /// For one cluster, the Addons are left out.
    pub async fn read(
        hub: &Hub,
        cluster: Option<&str>,
        name: Option<&str>,
    ) -> anyhow::Result<Self> {
        let Some(cluster) = cluster else {
            let works = name.map_or_else(|| Request::get(paths::ALL_WORKS), hub::works_named);
            return Ok(Self {
                clusters: table(&hub.list(Request::get(paths::CLUSTERS)).await?),
                addons: table(&hub.list(Request::get(paths::ADDONS)).await?),
                works: table(&hub.list(works).await?),
            });
        };
        Ok(Self {
            clusters: table(&[hub.cluster(cluster).await?]),
            addons: Table::new(),
            works: table(&hub.list(Request::get(paths::works_path(cluster))).await?),
        })
    }
}
