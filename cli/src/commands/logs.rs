//! `pennant logs`.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use clap::Args;
use pennant_api::text::printable;
use pennant_runtime::request::{LogEntry, LogOptions, Query, ask::OpenRequest};

use crate::{
    client::ClusterClient,
    flags::{WorkArgs, label},
    ops::{query, target::Target},
    output,
};

#[derive(Args)]
pub struct LogsArgs {
    #[command(flatten)]
    pub work: WorkArgs,

    /// Keep printing, from new pods too
    #[arg(short, long)]
    pub follow: bool,

    /// Print the logs of the containers' previous runs
    #[arg(short, long, conflicts_with = "follow")]
    pub previous: bool,

    /// Only containers of this name
    #[arg(short, long, value_parser = label)]
    pub container: Option<String>,

    /// How many recent lines of each container to start with; -1 for all
    #[arg(
        long,
        default_value = "200",
        allow_negative_numbers = true,
        value_name = "LINES"
    )]
    pub tail: i64,
}

pub async fn run(hub: &ClusterClient, args: &LogsArgs) -> Result<()> {
    let (target, name) = (Target::Cluster(args.work.cluster.clone()), &args.work.name);
    target.work(hub, name).await?;
    let query = Query::Logs(LogOptions {
        follow: args.follow,
        previous: args.previous,
        tail: args.tail.try_into().ok(),
        container: args.container.clone(),
    });
    let mut request = query::open(hub, &target, name, &query).await?;
    let outcome = tokio::select! {
        outcome = copy(hub, &target, &mut request) => outcome,
        () = output::interrupted() => Ok(()),
    };
    request.close().await;
    outcome
}

async fn copy(hub: &ClusterClient, target: &Target, request: &mut OpenRequest<'_>) -> Result<()> {
    while let Some(part) = request
        .next()
        .await
        .map_err(|error| query::explain(hub, target, error))?
    {
        let mut lines = String::new();
        for entry in serde_json::Deserializer::from_slice(&part).into_iter() {
            match entry.ok().context("cannot read the agent's answer")? {
                LogEntry::Note(note) => output::note(&printable(&note)),
                LogEntry::Line { source, text } => {
                    let source =
                        output::paint(anstyle::AnsiColor::Cyan.on_default(), &printable(&source));
                    let text: Vec<String> = text.split('\t').map(printable).collect();
                    lines += &format!("{source} {}\n", text.join("\t"));
                }
            }
        }
        match std::io::stdout().write_all(lines.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            other => other?,
        }
    }
    Ok(())
}
