//! `pennant cluster`.

use std::io::IsTerminal;

use anyhow::ensure;
use jiff::Timestamp;
use pennant_common::{
    api::{self, cluster::ManagedCluster},
    client::{Call, Meta},
    names, text,
};
use serde_json::json;

use crate::{
    args::{Cluster, RemoveCluster},
    fleet::{self, rows::ClusterRow},
    hub::{self, Hub, Progress, Work},
    output::{self, Table},
    place::Place,
    remove,
};

pub const NONE: &str = "No clusters yet. Add one with `pennant token create NAME`.";

pub async fn run(hub: &Hub, command: &Cluster) -> anyhow::Result<()> {
    match command {
        Cluster::Remove(args) if args.orphans => remove_orphans(hub, args).await,
        Cluster::Remove(args) => detach(hub, args).await,
        Cluster::List(output) => {
            let clusters = fleet::table::<ClusterRow>(&hub.list(Call::get(api::CLUSTERS)).await?);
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

fn agree(args: &RemoveCluster, question: &str) -> anyhow::Result<()> {
    ensure!(
        args.yes || std::io::stdin().is_terminal(),
        "there is no terminal to ask at; --yes answers this: {question}"
    );
    ensure!(
        args.yes || output::confirm(question)?,
        "nothing was changed"
    );
    Ok(())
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
    agree(args, &question)?;
    for orphan in &orphans {
        remove::remove_orphan(hub, name, orphan, args.keep, args.timeout).await?;
    }
    Ok(())
}

/// A work is deleted only once no agent can take that for an order to remove its objects.
async fn detach(hub: &Hub, args: &RemoveCluster) -> anyhow::Result<()> {
    let (name, place) = (&args.cluster, Place::Cluster(args.cluster.clone()));
    let (path, works) = (api::cluster_path(name), place.works(hub).await?);
    let cluster: Option<ManagedCluster> = hub.find(path.clone()).await?;
    // Works may be left from an earlier deletion of the ManagedCluster, but not in any namespace.
    let namespace: Option<Meta> = hub
        .find(pennant_common::client::namespace_path(name))
        .await?;
    let owned = namespace.is_some_and(|found| {
        found
            .metadata
            .labels
            .unwrap_or_default()
            .get(names::CLUSTER_LABEL)
            == Some(name)
    });
    if cluster.is_none() && (works.is_empty() || !owned) {
        return hub.cluster(name).await.map(drop);
    }
    let count = text::count(if owned { works.len() } else { 0 }, "work");
    let question = format!(
        "Detach {name} and delete its {count} from the hub, patches included? What runs on it stays."
    );
    agree(args, &question)?;
    hub.delete(&path, &json!({})).await?;
    hub::wait(args.timeout, async || {
        let held = |work: &Work| {
            work.metadata
                .finalizers
                .iter()
                .flatten()
                .any(|it| it == names::FINALIZER)
        };
        let works = if owned {
            place.works(hub).await?
        } else {
            Vec::new()
        };
        if hub.find::<Meta>(path.clone()).await?.is_some() || works.iter().any(held) {
            return Ok(Progress::Waiting(
                "waiting for the hub to let the works go; is it running?".to_owned(),
            ));
        }
        for work in works {
            hub.delete(
                &place.path(work.name()),
                &json!({"preconditions": {"uid": work.metadata.uid}}),
            )
            .await?;
        }
        Ok(Progress::Done(()))
    })
    .await?;
    output::print(&format!(
        "{name} is detached, and its {count} deleted from the hub. What runs on it stays, as does the hub's namespace {name}."
    ))
}
