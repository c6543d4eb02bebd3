//! `pennant cluster`.

use jiff::{SignedDuration, Timestamp};
use pennant_api::{cluster::ManagedCluster, text};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde_json::json;

use crate::{
    args::{Cluster, Connection, RemoveCluster},
    fleet,
    fleet::rows::ClusterRow,
    hub,
    hub::{Hub, Progress, Work},
    install, output,
    output::Table,
    place::Place,
    remove,
};

pub const NONE: &str =
    "No clusters yet. Add one with `pennant cluster join NAME --context CONTEXT`.";

pub async fn run(connection: &Connection, command: &Cluster) -> anyhow::Result<()> {
    let hub = || Hub::connect(connection);
    match command {
        Cluster::Join(args) => install::join(connection, args).await,
        Cluster::Leave(args) => install::leave(connection, args).await,
        Cluster::Remove(args) if args.orphans => remove_orphans(&hub().await?, args).await,
        Cluster::Remove(args) => detach(&hub().await?, args).await,
        Cluster::List(output) => {
            let hub = hub().await?;
            let clusters =
                fleet::table::<ClusterRow>(&hub.list(Request::get(paths::CLUSTERS)).await?);
            match output.data() {
                Some(format) => output::data(
                    format,
                    &json!({"items": clusters.values().collect::<Vec<_>>()}),
                ),
                None if clusters.is_empty() => output::print(NONE),
                None => output::print(&table(&clusters, output.is_wide())),
            }
        }
    }
}

pub fn table(clusters: &fleet::Table<ClusterRow>, wide: bool) -> String {
    let row = |cluster: &ClusterRow| {
        let connected = match output::since(cluster.last_contact.as_deref(), Timestamp::now()) {
            _ if cluster.connected => "yes".to_owned(),
            Some(age) => format!("no, for {age}"),
            None => "no".to_owned(),
        };
        [
            cluster.name.clone(),
            connected,
            cluster.kubernetes_version.clone(),
            cluster.agent_version.clone(),
            cluster.own_labels(),
            cluster.note.clone(),
        ]
    };
    let heading = [
        "CLUSTER",
        "CONNECTED",
        "KUBERNETES",
        "AGENT",
        "+LABELS",
        "NOTE",
    ];
    Table { wide }.of(heading, clusters.values().map(|cluster| row(cluster)))
}

async fn remove_orphans(hub: &Hub, args: &RemoveCluster) -> anyhow::Result<()> {
    let name = &args.cluster;
    let orphans = hub
        .cluster(name)
        .await?
        .status
        .unwrap_or_default()
        .orphaned_works;
    if orphans.is_empty() {
        return output::print(&format!("{name} has no orphaned works."));
    }
    let fate = if args.keep {
        "leave their objects"
    } else {
        "delete their objects as their last deleteOption says, even if they are paused"
    };
    let question = format!("Remove {} from {name}, and {fate}?", orphans.join(", "));
    output::agree(args.yes, &question)?;
    for orphan in &orphans {
        remove::remove_orphan(hub, name, orphan, args.keep, args.timeout).await?;
    }
    Ok(())
}

async fn detach(hub: &Hub, args: &RemoveCluster) -> anyhow::Result<()> {
    let name = &args.cluster;
    let cluster: Option<ManagedCluster> = hub.find(paths::cluster_path(name)).await?;
    let works = own_works(hub, name).await?;
    if cluster.is_none() && works.is_empty() {
        return hub.cluster(name).await.map(drop);
    }
    let count = text::count(works.len(), "work");
    let question = format!(
        "Detach {name} and delete its {count} from the hub, patches included? What runs on it stays."
    );
    output::agree(args.yes, &question)?;
    forget(hub, name, args.timeout).await?;
    output::print(&format!(
        "{name} is detached, and its {count} deleted from the hub. What runs on it stays, as does the hub's namespace {name}."
    ))
}

/// Works may be left from an earlier deletion of the ManagedCluster, but not in any namespace.
async fn own_works(hub: &Hub, name: &str) -> anyhow::Result<Vec<Work>> {
    let namespace: Option<Meta> = hub.find(paths::namespace_path(name)).await?;
    match namespace {
        Some(found) if pennant_api::cluster::is_cluster_namespace(&found.metadata) => {
            Place::Cluster(name.to_owned()).works(hub).await
        }
        _ => Ok(Vec::new()),
    }
}

/// Deletes a ManagedCluster and its works, with or without a running hub. A work is deleted only
/// once it has no finalizer, so that no agent can take that for an order to remove its objects.
pub async fn forget(hub: &Hub, name: &str, timeout: SignedDuration) -> anyhow::Result<()> {
    let path = paths::cluster_path(name);
    hub.delete_on_purpose(&path, None).await?;
    hub::wait(timeout, async || {
        if hub.find::<Meta>(path.clone()).await?.is_some() {
            return Ok(Progress::Waiting(format!(
                "a finalizer holds the ManagedCluster {name}"
            )));
        }
        let mut left = own_works(hub, name).await?;
        left.retain(|work| {
            hub::is_held(&work.metadata) || work.metadata.deletion_timestamp.is_none()
        });
        for work in &left {
            let path = paths::work_path(name, work.name());
            match hub::is_held(&work.metadata) {
                true => hub.let_go(&path, &work.metadata).await?,
                false => {
                    hub.delete(&path, &json!({"preconditions": {"uid": work.metadata.uid}}))
                        .await?
                }
            }
        }
        Ok(match left.len() {
            0 => Progress::Done(()),
            some => Progress::Waiting(format!("deleting {}", text::count(some, "work"))),
        })
    })
    .await
}
