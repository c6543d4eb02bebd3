//! Makes agents remove everything that they applied.

use anyhow::{Result, bail};
use jiff::SignedDuration;
use kube::ResourceExt;
use pennant_api::{
    cluster::ManagedCluster,
    condition::{self, STALLED},
    text,
};
use pennant_runtime::{client::Request, paths};
use serde::de::IgnoredAny;
use serde_json::json;

use super::installation::Installation;
use crate::{
    client::{Work, has_finalizer},
    ops::{
        remove,
        wait::{Progress, wait_for},
    },
};

/// Deletes the works of these clusters, orphans included, and waits for their agents. The caller
/// must first stop Addons from generating works for them.
pub async fn works(
    hub: &Installation,
    clusters: &[&ManagedCluster],
    timeout: SignedDuration,
) -> Result<()> {
    let names: Vec<String> = clusters.iter().map(|it| it.name_any()).collect();
    for record in clusters {
        for orphan in record.status.iter().flat_map(|it| &it.orphaned_works) {
            let request = remove::adopt_orphan_request(record, orphan);
            hub.try_send::<IgnoredAny>(request).await?;
        }
    }
    let list = match &names[..] {
        [only] => Request::get(paths::works_path(only)),
        _ => Request::get(paths::ALL_WORKS),
    };
    wait_for(timeout, async || {
        let mut works: Vec<Work> = hub.list(list.clone()).await?;
        works.retain(|work| names.iter().any(|name| name == work.cluster()));
        let mut left = Vec::new();
        for work in &works {
            let (name, cluster) = (work.name(), work.cluster());
            if work.metadata.deletion_timestamp.is_none() {
                hub.delete(&paths::work_path(cluster, name), &json!({}))
                    .await?;
            } else if !has_finalizer(&work.metadata) {
                continue;
            }
            if let Some(stalled) = work
                .current_conditions()
                .filter(|_| work.metadata.deletion_timestamp.is_some())
                .and_then(|all| condition::find_true(all, STALLED))
            {
                bail!(
                    "the removal of {name} from {cluster} has stalled: {}; clear that, or run \
                     `pennant remove {name} --cluster {cluster} --keep`, and then run this again",
                    stalled.message
                );
            }
            left.push(format!("{name} on {cluster}"));
        }
        let what = format!("waiting for the removal of {}", text::first_of(&left));
        Ok(Progress::done_if(left.is_empty(), what))
    })
    .await
}
