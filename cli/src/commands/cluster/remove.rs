//! `pennant cluster remove`.

use anyhow::Result;
use clap::Args;
use jiff::SignedDuration;
use pennant_api::text::{self, duration};

use crate::{
    client::ClusterClient,
    flags::label,
    ops::{cluster, remove},
    output,
};

#[derive(Args)]
pub struct RemoveClusterArgs {
    /// The cluster
    #[arg(value_parser = label)]
    pub cluster: String,

    /// Keep the cluster, and remove the works that its agent has and the hub does not
    #[arg(long)]
    pub orphans: bool,

    /// Leave the orphans' objects running
    #[arg(long, requires = "orphans")]
    pub keep: bool,

    /// Don't ask
    #[arg(short, long)]
    pub yes: bool,

    /// How long to wait for the hub and the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

pub async fn run(hub: &ClusterClient, args: &RemoveClusterArgs) -> Result<()> {
    match args.orphans {
        true => remove_orphans(hub, args).await,
        false => detach(hub, args).await,
    }
}

async fn remove_orphans(hub: &ClusterClient, args: &RemoveClusterArgs) -> Result<()> {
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
    let effect = if args.keep {
        "leave their objects"
    } else {
        "delete their objects as their last deleteOption says, even if they are paused"
    };
    let question = format!("Remove {} from {name}, and {effect}?", orphans.join(", "));
    output::require_consent(args.yes, &question)?;
    for orphan in &orphans {
        remove::remove_orphan(hub, name, orphan, args.keep, args.timeout).await?;
    }
    Ok(())
}

async fn detach(hub: &ClusterClient, args: &RemoveClusterArgs) -> Result<()> {
    let name = &args.cluster;
    let cluster = hub.find_cluster(name).await?;
    let works = cluster::own_works(hub, name).await?;
    if cluster.is_none() && works.is_empty() {
        return hub.cluster(name).await.map(drop);
    }
    let count = text::count(works.len(), "work");
    let question = format!(
        "Detach {name} and delete its {count} from the hub, patches included? What runs on it stays."
    );
    output::require_consent(args.yes, &question)?;
    cluster::forget(hub, name, args.timeout).await?;
    output::print(&format!(
        "{name} is detached, and its {count} deleted from the hub. What runs on it stays, as does the hub's namespace {name}."
    ))
}
