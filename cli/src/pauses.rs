//! `pennant pauses`.

use jiff::Timestamp;
use pennant_runtime::{client::Request, paths};
use serde_json::json;

use crate::{
    args::Pauses,
    fleet,
    fleet::{Fleet, hold::Hold},
    hub::Hub,
    output,
    output::Table,
};

pub async fn pauses(hub: &Hub, args: &Pauses) -> anyhow::Result<()> {
    let mut fleet = Fleet::read(hub, args.cluster.as_deref(), None).await?;
    if let Some(cluster) = &args.cluster {
        fleet.addons = fleet::table(&hub.list(Request::get(paths::ADDONS)).await?);
        fleet.addons.retain(|name, _| {
            fleet
                .works
                .get(&format!("{cluster}/{name}"))
                .is_some_and(|work| work.revision_digest.is_some())
        });
    }
    let holds = fleet.holds();
    if let Some(format) = args.output.data() {
        return output::data(format, &json!({"items": holds}));
    }
    if holds.is_empty() {
        return output::print("Nothing is paused or patched.");
    }
    let heading = [
        "CLUSTER", "WORK", "TYPE", "ON", "BY", "AGE", "EXPIRES", "+SINCE", "REASON",
    ];
    let rows = holds.iter().map(|hold| row(hold, Timestamp::now()));
    output::print(
        &Table {
            wide: args.output.is_wide(),
        }
        .of(heading, rows),
    )
}

fn row(hold: &Hold, now: Timestamp) -> [String; 9] {
    let or = |text: &Option<String>, otherwise: &str| text.clone().unwrap_or(otherwise.to_owned());
    let left = hold
        .until
        .as_ref()
        .and_then(|end| end.parse::<Timestamp>().ok());
    [
        or(&hold.cluster, "(all)"),
        or(&hold.work, "(all)"),
        format!("{:?}", hold.kind),
        hold.on.clone(),
        or(&hold.by, "-"),
        or(&output::since(hold.since.as_deref(), now), "-"),
        left.map_or("never".to_owned(), |end| {
            format!("in {}", output::age(end.duration_since(now)))
        }),
        or(&hold.since, "-"),
        or(&hold.reason, ""),
    ]
}
