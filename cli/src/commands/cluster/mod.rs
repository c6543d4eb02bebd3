//! `pennant cluster`, and its subcommand `list`.

mod agent_flags;
mod join;
mod leave;
mod manifest;
mod remove;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use self::{join::JoinArgs, leave::LeaveArgs, manifest::ManifestArgs, remove::RemoveClusterArgs};
use crate::{
    client::ClusterClient,
    flags::{Connection, OutputArgs},
    ops::fleet::{
        cluster_table,
        hub::HubState,
        rows::{ClusterRow, Row},
    },
    output,
};

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Install or upgrade the agent on the cluster of --context, and wait until it has connected
    #[command(
        after_help = "The agent runs the hub's image, unless you name one. A flag that is left out keeps the value of the last run.

Examples:
  pennant cluster join edge-1 --context edge-1
  pennant cluster join edge-1 --context edge-1 --hub-url https://hub.example.com:8443 --host-network"
    )]
    Join(Box<JoinArgs>),
    /// Print all that a cluster needs to join, for kubectl apply, Cluster API, Terraform or cloud-init
    #[command(after_help = "Examples:
  pennant cluster manifest edge-1 | kubectl --context edge-1 apply -f -
  pennant cluster manifest store-17 --token-file stores.token > agent.yaml")]
    Manifest(Box<ManifestArgs>),
    /// Remove the agent from the cluster of --context, and the cluster from the hub; workloads stay, unless you purge
    #[command(after_help = "Example:\n  pennant cluster leave edge-1 --context edge-1")]
    Leave(LeaveArgs),
    /// List the clusters and their agents
    #[command(after_help = "Example:\n  pennant cluster list -o wide")]
    List(OutputArgs),
    /// Detach a cluster and delete its works from the hub; what runs on it stays
    #[command(
        after_help = "Examples:\n  pennant cluster remove edge-1\n  pennant cluster remove edge-1 --orphans"
    )]
    Remove(RemoveClusterArgs),
}

pub async fn run(connection: &Connection, command: &ClusterCommand) -> Result<()> {
    let hub = || ClusterClient::connect(connection);
    match command {
        ClusterCommand::Join(args) => join::run(connection, args).await,
        ClusterCommand::Manifest(args) => manifest::run(connection, args).await,
        ClusterCommand::Leave(args) => leave::run(connection, args).await,
        ClusterCommand::List(args) => list(&hub().await?, args).await,
        ClusterCommand::Remove(args) => remove::run(&hub().await?, args).await,
    }
}

async fn list(hub: &ClusterClient, args: &OutputArgs) -> Result<()> {
    let (clusters, state) = tokio::try_join!(hub.clusters(), HubState::read(hub))?;
    let clusters = Vec::from_iter(clusters.iter().map(ClusterRow::of));
    match args.data() {
        Some(format) => output::data(format, &json!({"items": clusters, "hub": state})),
        None if clusters.is_empty() => output::print(cluster_table::EMPTY),
        None => {
            state.notice().inspect(|notice| output::note(notice));
            output::print(&cluster_table::render(&clusters, &state, args.is_wide()))
        }
    }
}
