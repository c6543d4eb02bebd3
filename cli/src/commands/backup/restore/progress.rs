//! Checks that a restore may write to a hub, and records how far it has come.
//!
//! A restore's first write creates the ConfigMap `pennant-restore`, and its last deletes it.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use pennant_api::{cluster::is_cluster_namespace, text::first_of};
use pennant_runtime::{
    client::{self, Meta, Request},
    paths,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    client::ClusterClient,
    commands::backup::snapshot::{Object, ObjectKind, Snapshot},
};

const NAME: &str = "pennant-restore";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Nothing uses the restored state yet, so a second run may overwrite all of it.
    Storing,
    /// Addons may be running and agents connecting, so a second run adds only what is missing.
    Opening,
}

#[derive(Serialize, Deserialize)]
pub struct RestoreProgress {
    /// When the backup was made.
    backup: Timestamp,
    stage: Stage,
}

#[derive(Deserialize)]
struct ProgressConfigMap {
    data: RestoreProgress,
}

fn path(hub: &ClusterClient) -> String {
    paths::config_map_path(&hub.namespace, NAME)
}

impl RestoreProgress {
    pub async fn read(hub: &ClusterClient) -> Result<Option<Self>> {
        let stored: Option<ProgressConfigMap> = hub.find(path(hub)).await?;
        Ok(stored.map(|stored| stored.data))
    }
}

async fn record(hub: &ClusterClient, snapshot: &Snapshot, stage: Stage) -> Result<()> {
    let data = RestoreProgress {
        backup: snapshot.header.created,
        stage,
    };
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": data});
    let request = Request::apply(path(hub), &map)
        .query("fieldManager", "pennant")
        .query("force", "true");
    hub.send::<Meta>(request).await.map(drop)
}

/// Checks the hub before anything is written to it, and returns the stage to start in.
pub async fn begin(hub: &ClusterClient, snapshot: &Snapshot) -> Result<Stage> {
    let works = first(hub, paths::ALL_WORKS).await?;
    let namespaces: Vec<Meta> = hub
        .list(Request::get("/api/v1/namespaces").metadata_list())
        .await?;
    ensure!(
        (namespaces.iter()).any(|it| it.metadata.name.as_ref() == Some(&hub.namespace)),
        "there is no namespace {0}; install the hub, run `kubectl create namespace {0}`, or check --hub-namespace",
        hub.namespace
    );
    let earlier = RestoreProgress::read(hub).await?;
    match &earlier {
        Some(earlier) if earlier.backup != snapshot.header.created => bail!(
            "the restore of another backup, from {:.0}, has not finished here; finish it with that file, or use a new cluster",
            earlier.backup
        ),
        Some(RestoreProgress {
            stage: Stage::Opening,
            ..
        }) => return Ok(Stage::Opening),
        _ => {}
    }
    let checks = async {
        ensure_idle(hub).await?;
        if let (None, Some(work)) = (&earlier, works) {
            bail!(
                "this hub has works, such as {work}, which a restore could overwrite; delete them first"
            );
        }
        check_namespaces(snapshot, &namespaces)
    };
    checks.await.context("nothing was written")?;
    record(hub, snapshot, Stage::Storing).await?;
    Ok(Stage::Storing)
}

/// Ends [`Stage::Storing`].
pub async fn open(hub: &ClusterClient, snapshot: &Snapshot) -> Result<()> {
    // A GitOps tool may have created an Addon meanwhile.
    ensure_idle(hub).await?;
    record(hub, snapshot, Stage::Opening).await
}

pub async fn finish(hub: &ClusterClient) -> Result<()> {
    hub.delete(&path(hub), &json!({})).await
}

async fn ensure_idle(hub: &ClusterClient) -> Result<()> {
    let clusters = hub.clusters().await?;
    let enrolled = clusters
        .iter()
        .filter(|it| !it.spec.enrolled_keys.is_empty());
    let enrolled: Vec<String> = enrolled.map(ResourceExt::name_any).collect();
    ensure!(
        enrolled.is_empty(),
        "this hub has enrolled clusters: {}. A restore needs a new hub; check --kubeconfig and --context",
        first_of(&enrolled)
    );
    // A running hub caches each Addon's history and the digest key. If it kept those in place of
    // the backup's, it would give every chart new passwords.
    if let Some(addon) = first(hub, paths::ADDONS).await? {
        bail!(
            "this hub has Addons, such as {addon}; stop whatever applies them, delete them, and apply them again after the restore"
        );
    }
    Ok(())
}

/// Returns the name of any one object in a collection.
async fn first(hub: &ClusterClient, collection: &str) -> Result<Option<String>> {
    let list = Request::get(collection).metadata_list();
    let found = hub.api.scan(list, 1, |it: Meta| it.metadata.name).await;
    found.map_err(|error: client::Error| hub.explain(error))
}

fn check_namespaces(snapshot: &Snapshot, existing: &[Meta]) -> Result<()> {
    let own = snapshot
        .of(ObjectKind::Namespace)
        .filter(|it| is_cluster_namespace(&it.metadata));
    let own: HashSet<&str> = own.map(Object::name).collect();
    let taken = existing.iter().map(|it| &it.metadata);
    let taken: Vec<String> = (taken
        .filter(|it| !is_cluster_namespace(it) || it.deletion_timestamp.is_some()))
    .filter_map(|it| it.name.clone().filter(|name| own.contains(name.as_str())))
    .collect();
    ensure!(
        taken.is_empty(),
        "the namespace {} is being deleted, or lacks the label pennant.dev/cluster=<its name> that gives it to that cluster",
        first_of(&taken)
    );
    Ok(())
}
