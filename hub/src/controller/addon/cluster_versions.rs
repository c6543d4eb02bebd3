//! Checks that a write was planned from a cluster's latest labels, values and pause.

use std::collections::HashMap;

use futures::future::join_all;
use kube::api::ObjectMeta;
use pennant_api::names;
use pennant_runtime::{
    client::{self, Client, Meta, Request},
    paths,
    watch::version_of,
};

use super::context::AddonContext;

/// The API server answers a list by going through all clusters, which few writes do not repay.
const FEWEST_TO_LIST: usize = 16;
/// This many of the longest names keep a URL under 16 KiB.
const NAMES_PER_LIST: usize = 200;

/// The resourceVersions that the API server had when a batch of writes began.
pub struct ClusterVersions(HashMap<String, u64>);

fn live_version(metadata: &ObjectMeta) -> u64 {
    match metadata.deletion_timestamp {
        Some(_) => 0,
        None => version_of(metadata),
    }
}

impl ClusterVersions {
    /// A cluster that no list shows is read later, by itself.
    pub async fn read(client: &Client, clusters: &[&str]) -> Self {
        let list = |chunk: &[&str]| {
            let selector = format!("{} in ({})", names::NAME_LABEL, chunk.join(","));
            client.metadata(Request::get(paths::CLUSTERS).query("labelSelector", &selector))
        };
        let chunks = clusters
            .chunks(NAMES_PER_LIST)
            .filter(|it| it.len() >= FEWEST_TO_LIST);
        let found = join_all(chunks.map(list))
            .await
            .into_iter()
            .flatten()
            .flatten();
        Self(
            found
                .filter_map(|Meta { metadata }| {
                    Some((metadata.name.clone()?, live_version(&metadata)))
                })
                .collect(),
        )
    }

    /// `planned` is 0 for a cluster that is gone.
    pub async fn is_current(
        &self,
        ctx: &AddonContext,
        cluster: &str,
        planned: u64,
    ) -> Result<bool, client::Error> {
        let Some(listed) = self.0.get(cluster) else {
            let read = Request::get(paths::cluster_path(cluster)).metadata();
            let live: Option<Meta> = ctx.client.find(read).await?;
            return Ok(live.map_or(0, |it| live_version(&it.metadata)) == planned);
        };
        // The list has shown the cache to be current, so the cache shows what has changed since.
        let cached = ctx
            .cache
            .entry(cluster)
            .and_then(|it| Some(it.state.lock().live_managed()?.meta.version));
        Ok(*listed == planned && cached.unwrap_or(0) == planned)
    }
}
