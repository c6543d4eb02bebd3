//! `pennant pauses`.

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use crate::{
    client::ClusterClient,
    flags::{OutputArgs, label},
    ops::fleet::{Fleet, manual_changes::ManualChange, sessions},
    output::{self, Table},
};

#[derive(Args)]
pub struct PausesArgs {
    /// Only those that bear on this cluster
    #[arg(long, value_parser = label)]
    pub cluster: Option<String>,

    #[command(flatten)]
    pub output: OutputArgs,
}

pub async fn run(hub: &ClusterClient, args: &PausesArgs) -> Result<()> {
    let mut fleet = Fleet::read(hub, args.cluster.as_deref(), None).await?;
    if let Some(cluster) = &args.cluster {
        fleet.addons.retain(|name, _| {
            fleet
                .works
                .get(&format!("{cluster}/{name}"))
                .is_some_and(|work| work.revision_digest.is_some())
        });
    }
    let mut manual_changes = fleet.manual_changes();
    let sessions = sessions::read(hub, args.cluster.as_deref()).await?;
    if let Some(format) = args.output.data() {
        // Sessions have a key of their own, since programs take each item for a pause or a patch.
        return output::data(
            format,
            &json!({"items": manual_changes, "sessions": sessions}),
        );
    }
    if sessions.is_none() {
        output::note("Open sessions are not shown, since you may not list debugsessions.");
    }
    manual_changes.extend(sessions.iter().flatten());
    if manual_changes.is_empty() {
        return output::print("Nothing is paused or patched.");
    }
    let heading = [
        "CLUSTER", "WORK", "TYPE", "ON", "BY", "AGE", "EXPIRES", "+SINCE", "+NEXT", "REASON",
    ];
    let rows = manual_changes
        .iter()
        .map(|change| row(change, Timestamp::now()));
    output::print(
        &Table {
            wide: args.output.is_wide(),
        }
        .of(heading, rows),
    )
}

fn row(change: &ManualChange, now: Timestamp) -> [String; 10] {
    let or = |text: &Option<String>, otherwise: &str| text.clone().unwrap_or(otherwise.to_owned());
    let left = change
        .until
        .as_ref()
        .and_then(|end| end.parse::<Timestamp>().ok());
    [
        or(&change.cluster, "(all)"),
        or(&change.work, "(all)"),
        format!("{:?}", change.kind),
        change.on.clone(),
        or(&change.by, "-"),
        or(&output::since(change.since.as_deref(), now), "-"),
        left.map_or("never".to_owned(), |end| {
            format!("in {}", output::age(end.duration_since(now)))
        }),
        or(&change.since, "-"),
        or(&change.next, "-"),
        or(&change.reason, ""),
    ]
}
