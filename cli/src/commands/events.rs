//! `pennant events`.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    client::ClusterClient,
    flags::{OutputArgs, label, work_name},
    ops::fleet::timeline::{self, Entry},
    output::{self, Table},
};

#[derive(Args)]
pub struct EventsArgs {
    /// Only those of this Addon, and of the works of this name
    #[arg(value_parser = work_name)]
    pub name: Option<String>,

    /// Only those of this cluster, and of its works
    #[arg(long, value_parser = label)]
    pub cluster: Option<String>,

    #[command(flatten)]
    pub output: OutputArgs,
}

pub async fn run(hub: &ClusterClient, args: &EventsArgs) -> Result<()> {
    let mut entries = timeline::read(hub).await?;
    entries.retain(|it| it.bears_on(args.cluster.as_deref(), args.name.as_deref()));
    if let Some(format) = args.output.data() {
        return output::data(format, &json!({"items": entries}));
    }
    if entries.is_empty() {
        return output::print("No Events. Kubernetes keeps them for an hour by default.");
    }
    let row = |it: Entry| {
        let [cluster, name] = [it.cluster, it.name].map(|it| it.unwrap_or("-".to_owned()));
        [it.time.to_string(), name, cluster, it.reason, it.message]
    };
    let wide = args.output.is_wide();
    let heading = ["TIME", "NAME", "CLUSTER", "REASON", "MESSAGE"];
    output::print(&Table { wide }.of(heading, entries.into_iter().map(row)))
}
