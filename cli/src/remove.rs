//! `pennant remove`.

use anyhow::bail;
use pennant_common::{
    api::{
        self,
        cluster::ManagedCluster,
        condition::{self, STALLED},
        options::{DeleteOption, Propagation},
    },
    client::{Call, Meta},
    names,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    args::Remove,
    hub::{self, Hub, Progress, Work},
    output,
};

/// The answer to a delete: the work while a finalizer holds it, and otherwise a Status.
#[derive(Deserialize)]
struct Deleted {
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    delete_option: Option<DeleteOption>,
}

pub async fn remove(hub: &Hub, args: &Remove) -> anyhow::Result<()> {
    let (name, cluster) = (&args.name, &args.cluster);
    let path = api::work_path(cluster, name);
    let uid = hub.work(cluster, name).await?.metadata.uid;
    if args.keep {
        let orphan = json!({"metadata": {"uid": uid}, "spec": {"deleteOption": {"propagationPolicy": "Orphan"}}});
        hub.send::<Meta>(Call::merge_patch(&path, &orphan).metadata())
            .await?;
    }
    let record = hub.find::<ManagedCluster>(api::cluster_path(cluster)).await;
    let detached =
        record.is_ok_and(|record| record.is_none_or(|record| record.spec.enrolled_keys.is_empty()));
    let deleted: Deleted = hub
        .send(Call::delete(&path, &json!({"preconditions": {"uid": uid}})))
        .await?;

    hub::wait(args.timeout, async || {
        let work: Option<Work> = hub.find(path.clone()).await?;
        let Some(work) = work.filter(|work| work.metadata.uid == uid && work.metadata.finalizers.iter().flatten().any(|name| name == names::FINALIZER)) else {
            return Ok(Progress::Done(()));
        };
        let Some(conditions) = hub::current(&work) else {
            return Ok(Progress::Waiting(hub::holding_back(&work)));
        };
        if let Some(stalled) = condition::holds(conditions, STALLED) {
            bail!("the removal has stalled, and the agent keeps trying: {}; to leave the objects, pass --keep", stalled.message);
        }
        if hub.is_offline(cluster).await {
            bail!("the agent of {cluster} is offline; it will finish the removal when it is back");
        }
        Ok(Progress::Waiting(hub::holding_back(&work)))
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
