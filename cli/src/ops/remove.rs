//! Removes a work or an orphan from one cluster, and waits for the agent.

use anyhow::{Result, bail};
use jiff::SignedDuration;
use kube::ResourceExt;
use pennant_api::{
    cluster::ManagedCluster,
    condition::{self, STALLED},
    instance::{self, Instance},
    names,
    options::{DeleteOption, Propagation},
};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    client::{ClusterClient, Work, has_finalizer, is_offline},
    ops::wait::{Progress, wait_for},
    output,
};

/// The answer to a delete: the work while a finalizer holds it, and otherwise a Status.
#[derive(Deserialize)]
struct DeleteResponse {
    #[serde(default)]
    spec: DeletedSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeletedSpec {
    delete_option: Option<DeleteOption>,
}

/// Creates a work with no `manifests`, which claims the orphan's objects without writing to them.
/// Deleting that work then removes them.
pub fn adopt_orphan_request(cluster: &ManagedCluster, name: &str) -> Request {
    let mut metadata = json!({"name": name, "finalizers": [names::FINALIZER]});
    if let Some(instance) = instance_with_orphan(cluster, name).and_then(Instance::label) {
        metadata["labels"] = json!({instance::LABEL: instance});
    }
    let work =
        json!({"apiVersion": "pennant.dev/v1", "kind": "ManifestWork", "metadata": metadata});
    Request::create(paths::works_path(&cluster.name_any()), &work).metadata()
}

fn instance_with_orphan<'a>(cluster: &'a ManagedCluster, orphan: &str) -> Option<&'a Instance> {
    let mut all = cluster.status.iter().flat_map(|status| &status.instances);
    all.find(|it| it.orphaned_works.iter().any(|name| name == orphan))
        .map(|it| &it.name)
}

pub async fn remove_orphan(
    hub: &ClusterClient,
    cluster: &str,
    name: &str,
    keep: bool,
    timeout: SignedDuration,
) -> Result<()> {
    let record = hub.cluster(cluster).await?;
    if is_offline(&record, instance_with_orphan(&record, name)) {
        bail!("the agent of {cluster} is offline, and only it knows what {name} applied");
    }
    hub.send::<Meta>(adopt_orphan_request(&record, name))
        .await?;
    remove_work(hub, cluster, name, keep, timeout).await
}

pub async fn remove_work(
    hub: &ClusterClient,
    cluster: &str,
    name: &str,
    keep: bool,
    timeout: SignedDuration,
) -> Result<()> {
    let path = paths::work_path(cluster, name);
    let work = hub.work(cluster, name).await?;
    if work.is_generated()
        && work.metadata.deletion_timestamp.is_none()
        && hub
            .find::<Meta>(paths::addon_path(name))
            .await
            .is_ok_and(|addon| addon.is_some())
    {
        bail!(
            "the Addon {name} would make this work again; take {cluster} out of its clusterSelector, or pass --all-clusters"
        );
    }
    let uid = work.metadata.uid;
    if keep {
        let orphan = json!({"metadata": {"uid": uid}, "spec": {"deleteOption": {"propagationPolicy": "Orphan"}}});
        hub.merge_patch(&path, &orphan).await?;
    }
    let record = hub.find_cluster(cluster).await;
    let detached =
        record.is_ok_and(|record| record.is_none_or(|record| record.spec.enrolled_keys.is_empty()));
    let deleted: DeleteResponse = hub
        .send(Request::delete(
            &path,
            &json!({"preconditions": {"uid": uid}}),
        ))
        .await?;

    wait_for(timeout, async || {
        let work: Option<Work> = hub.find(path.clone()).await?;
        let Some(work) = work.filter(|work| work.metadata.uid == uid && has_finalizer(&work.metadata)) else {
            return Ok(Progress::Done(()));
        };
        let Some(conditions) = work.current_conditions() else {
            return Ok(Progress::Waiting(work.progress_message()));
        };
        if let Some(stalled) = condition::find_true(conditions, STALLED) {
            bail!("the removal has stalled, and the agent keeps trying: {}; to leave the objects, pass --keep", stalled.message);
        }
        if hub.is_offline(cluster, Some(&work.instance())).await {
            bail!("the agent of {cluster} is offline; it will finish the removal when it is back");
        }
        Ok(Progress::Waiting(work.progress_message()))
    })
    .await?;
    let policy = deleted
        .spec
        .delete_option
        .unwrap_or_default()
        .propagation_policy;
    let rest = match policy {
        _ if detached => "; no agent is enrolled there, so its objects stay",
        Propagation::Orphan => "; its objects stay",
        Propagation::SelectivelyOrphan => "; the objects that deleteOption names stay",
        Propagation::Foreground => "",
    };
    output::print(&format!("{name} removed from {cluster}{rest}"))
}
