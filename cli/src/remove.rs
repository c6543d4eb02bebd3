//! `pennant remove`.

use anyhow::{bail, ensure};
use jiff::SignedDuration;
use kube::ResourceExt;
use pennant_api::{
    addon::Addon,
    cluster::ManagedCluster,
    condition,
    condition::STALLED,
    instance,
    instance::Instance,
    names,
    options::{DeleteOption, Propagation},
    text,
};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    args::Remove,
    hub,
    hub::{Hub, Progress, Work},
    output, rollout,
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
    match &args.cluster {
        Some(cluster) => {
            let record = hub
                .find::<ManagedCluster>(paths::cluster_path(cluster))
                .await;
            let status = record
                .ok()
                .flatten()
                .and_then(|record| record.status)
                .unwrap_or_default();
            match status.orphaned_works.contains(&args.name) {
                true => remove_orphan(hub, cluster, &args.name, args.keep, args.timeout).await,
                false => remove_work(hub, cluster, &args.name, args.keep, args.timeout).await,
            }
        }
        None => remove_addon(hub, args).await,
    }
}

async fn remove_addon(hub: &Hub, args: &Remove) -> anyhow::Result<()> {
    let (name, path) = (&args.name, paths::addon_path(&args.name));
    let addon = hub.addon(name).await?;
    let clusters = text::count(addon.status.map_or(0, |it| it.works) as usize, "cluster");
    let question = match args.keep {
        true => format!("Delete the Addon {name}, and leave its objects on {clusters}?"),
        false => format!("Delete the Addon {name}, and its objects from {clusters}?"),
    };
    ensure!(
        args.yes || output::confirm(&question)?,
        "nothing was changed"
    );
    let uid = addon.metadata.uid;
    if args.keep {
        let spec = json!({"work": {"deleteOption": {"propagationPolicy": "Orphan"}}});
        let patch = json!({"metadata": {"uid": uid}, "spec": spec});
        hub.send::<Meta>(Request::merge_patch(&path, &patch).metadata())
            .await?;
    }
    hub.delete_on_purpose(&path, uid.as_deref()).await?;
    hub::wait(args.timeout, async || {
        let addon: Option<Addon> = hub.find(path.clone()).await?;
        let Some(addon) = addon.filter(|addon| addon.metadata.uid == uid && hub::is_held(&addon.metadata)) else {
            return Ok(Progress::Done(()));
        };
        let conditions = rollout::current(&addon).map_or(&[][..], |status| &status.conditions);
        if let Some(stalled) = condition::holds(conditions, STALLED) {
            bail!("the removal has stalled, and the agent keeps trying: {}; to leave the objects, pass --keep", stalled.message);
        }
        Ok(Progress::Waiting(rollout::holding_back(&addon)))
    })
    .await?;
    output::print(&format!(
        "The Addon {name} is removed{}",
        if args.keep { "; its objects stay" } else { "" }
    ))
}

/// A nil work of its name takes the orphan's objects back without a write, and can then be deleted.
pub fn adoption(cluster: &ManagedCluster, name: &str) -> Request {
    let mut metadata = json!({"name": name, "finalizers": [names::FINALIZER]});
    if let Some(instance) = holder(cluster, name).and_then(Instance::label) {
        metadata["labels"] = json!({instance::LABEL: instance});
    }
    let work =
        json!({"apiVersion": "pennant.dev/v1", "kind": "ManifestWork", "metadata": metadata});
    Request::create(paths::works_path(&cluster.name_any()), &work).metadata()
}

/// The instance that has an orphan.
fn holder<'a>(cluster: &'a ManagedCluster, orphan: &str) -> Option<&'a Instance> {
    let mut all = cluster.status.iter().flat_map(|status| &status.instances);
    all.find(|it| it.orphaned_works.iter().any(|name| name == orphan))
        .map(|it| &it.name)
}

pub async fn remove_orphan(
    hub: &Hub,
    cluster: &str,
    name: &str,
    keep: bool,
    timeout: SignedDuration,
) -> anyhow::Result<()> {
    let record = hub.cluster(cluster).await?;
    if hub::is_offline(&record, holder(&record, name)) {
        bail!("the agent of {cluster} is offline, and only it knows what {name} applied");
    }
    hub.send::<Meta>(adoption(&record, name)).await?;
    remove_work(hub, cluster, name, keep, timeout).await
}

async fn remove_work(
    hub: &Hub,
    cluster: &str,
    name: &str,
    keep: bool,
    timeout: SignedDuration,
) -> anyhow::Result<()> {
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
        hub.send::<Meta>(Request::merge_patch(&path, &orphan).metadata())
            .await?;
    }
    let record = hub
        .find::<ManagedCluster>(paths::cluster_path(cluster))
        .await;
    let detached =
        record.is_ok_and(|record| record.is_none_or(|record| record.spec.enrolled_keys.is_empty()));
    let deleted: Deleted = hub
        .send(Request::delete(
            &path,
            &json!({"preconditions": {"uid": uid}}),
        ))
        .await?;

    hub::wait(timeout, async || {
        let work: Option<Work> = hub.find(path.clone()).await?;
        let Some(work) = work.filter(|work| work.metadata.uid == uid && hub::is_held(&work.metadata)) else {
            return Ok(Progress::Done(()));
        };
        let Some(conditions) = hub::current(&work) else {
            return Ok(Progress::Waiting(hub::holding_back(&work)));
        };
        if let Some(stalled) = condition::holds(conditions, STALLED) {
            bail!("the removal has stalled, and the agent keeps trying: {}; to leave the objects, pass --keep", stalled.message);
        }
        if hub.is_offline(cluster, Some(&work.instance())).await {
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
