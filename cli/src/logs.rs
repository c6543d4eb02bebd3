//! `pennant logs`.

use std::io::{ErrorKind, Write};

use anyhow::Context;
use pennant_api::text::printable;
use pennant_runtime::request::{LogEntry, LogOptions, Query, ask::OpenRequest};

use crate::{args::Logs, ask, hub::Hub, output, place::Place};

pub async fn logs(hub: &Hub, args: &Logs) -> anyhow::Result<()> {
    let (place, name) = (Place::Cluster(args.work.cluster.clone()), &args.work.name);
    place.work(hub, name).await?;
    let question = Query::Logs(LogOptions {
        follow: args.follow,
        previous: args.previous,
        tail: args.tail.try_into().ok(),
        container: args.container.clone(),
    });
    let mut request = ask::open(hub, &place, name, &question).await?;
    let outcome = tokio::select! {
        outcome = copy(hub, &place, &mut request) => outcome,
        () = output::interrupted() => Ok(()),
    };
    request.close().await;
    outcome
}

async fn copy(hub: &Hub, place: &Place, request: &mut OpenRequest<'_>) -> anyhow::Result<()> {
    while let Some(part) = request
        .next()
        .await
        .map_err(|error| ask::explain(hub, place, error))?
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
