//! Holds a new stream back until the cache is as new as the API server.

use std::{sync::Arc, time::Duration};

use pennant_runtime::{
    client::{Meta, Request},
    paths,
    watch::version_of,
};
use tokio::time::Instant;
use tonic::Status;

use super::claim::unavailable;
use crate::{cache::ClusterEntry, grpc::context::GrpcContext, model::Cluster};

/// Waits until the cache is as new as the API server. The agent may have got that state from
/// another replica, and must not be sent older orders.
pub async fn catch_up(
    ctx: &GrpcContext,
    entry: &ClusterEntry,
    cluster_version: u64,
) -> Result<(), Status> {
    loop {
        let works = ctx
            .client
            .metadata(Request::get(paths::works_path(&entry.name)));
        // An Addon's pause is part of its works' orders.
        let addons = ctx.addon_versions.since(&ctx.client, Instant::now());
        let (works, addons) = tokio::join!(works, addons);
        let works = works.map_err(unavailable)?;
        let addons =
            match (works.iter()).any(|work| pennant_api::work::is_generated(&work.metadata)) {
                true => addons.map_err(unavailable)?,
                false => Arc::default(),
            };
        let shows_addons = || {
            let is_cached = |(name, version): &(String, u64)| {
                ctx.cache
                    .addon(name)
                    .is_some_and(|it| it.meta.version >= *version)
            };
            addons.iter().all(is_cached)
        };
        let shows = |cluster: &Cluster| {
            let cached = |work: &Meta| cluster.works.get(work.metadata.name.as_ref()?);
            (cluster.managed.as_ref()).is_some_and(|r| r.meta.version >= cluster_version)
                && cluster.works.len() == works.len()
                && (works.iter()).all(|work| {
                    cached(work).is_some_and(|w| w.meta.version >= version_of(&work.metadata))
                })
        };
        // If a work is created or deleted meanwhile, the cache never matches, so list again soon.
        for _ in 0..50 {
            if shows_addons() && shows(&entry.state.lock()) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
