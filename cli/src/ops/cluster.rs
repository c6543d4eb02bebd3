//! Deletes a cluster from the hub, and leaves what runs on it.

use anyhow::Result;
use jiff::SignedDuration;
use pennant_api::text;
use pennant_runtime::{client::Meta, paths};
use serde_json::json;

use crate::{
    client::{ClusterClient, Work, has_finalizer},
    ops::wait::{Progress, wait_for},
};

/// Deletes a ManagedCluster and its works, with or without a running hub. A work is deleted only
/// once it has no finalizer, so that no agent sees the deletion and removes the work's objects.
pub async fn forget(hub: &ClusterClient, name: &str, timeout: SignedDuration) -> Result<()> {
    let path = paths::cluster_path(name);
    hub.delete_protected(&path, None).await?;
    wait_for(timeout, async || {
        if hub.find::<Meta>(path.clone()).await?.is_some() {
            return Ok(Progress::Waiting(format!(
                "a finalizer holds the ManagedCluster {name}"
            )));
        }
        let mut left = own_works(hub, name).await?;
        left.retain(|work| {
            has_finalizer(&work.metadata) || work.metadata.deletion_timestamp.is_none()
        });
        for work in &left {
            let path = paths::work_path(name, work.name());
            match has_finalizer(&work.metadata) {
                true => hub.remove_finalizer(&path, &work.metadata).await?,
                false => {
                    hub.delete(&path, &json!({"preconditions": {"uid": work.metadata.uid}}))
                        .await?
                }
            }
        }
        let what = format!("deleting {}", text::count(left.len(), "work"));
        Ok(Progress::done_if(left.is_empty(), what))
    })
    .await
}

/// Lists a cluster's works, which can outlive its ManagedCluster, if the namespace is a cluster's.
pub async fn own_works(hub: &ClusterClient, name: &str) -> Result<Vec<Work>> {
    let namespace: Option<Meta> = hub.find(paths::namespace_path(name)).await?;
    match namespace {
        Some(found) if pennant_api::cluster::is_cluster_namespace(&found.metadata) => {
            hub.works(name).await
        }
        _ => Ok(Vec::new()),
    }
}
