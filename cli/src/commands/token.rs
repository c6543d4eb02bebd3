//! `pennant token create`.

use anyhow::Result;
use clap::{Args, Subcommand};
use jiff::{SignedDuration, Timestamp};

use crate::{
    client::ClusterClient,
    flags::{label, lifetime},
    ops::token,
    output,
};

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a token that lets one agent join, and create its ManagedCluster if need be
    #[command(after_help = "Example:\n  pennant token create edge-1 > edge-1.token")]
    Create(CreateTokenArgs),
}

#[derive(Args)]
pub struct CreateTokenArgs {
    /// The cluster that the agent will be
    #[arg(value_parser = label)]
    pub cluster: String,

    /// How long the token can be used
    #[arg(long, env = "PENNANT_TTL", default_value = "24h", value_parser = lifetime, value_name = "TIME")]
    pub ttl: SignedDuration,

    /// Let it take the name from a cluster that has it, and rename a cluster that has had another
    #[arg(long)]
    pub replace: bool,
}

pub async fn run(hub: &ClusterClient, args: &CreateTokenArgs) -> Result<()> {
    let (name, expires) = (&args.cluster, Timestamp::now().checked_add(args.ttl)?);
    let token = token::issue(hub, name, expires, args.replace).await?;
    output::note(&format!(
        "The token lets one agent join as {name}, until {expires:.0}."
    ));
    if !args.replace && !hub.cluster(name).await?.spec.enrolled_keys.is_empty() {
        output::note(&format!(
            "{name} has joined already, so only that same cluster can use it. For another, pass --replace."
        ));
    }
    output::print(&token.reveal())
}
