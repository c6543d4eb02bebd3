//! Sends the page all rows at first, and then those that have changed.

use std::{sync::Arc, time::Duration};

use futures::Stream;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use crate::ops::fleet::{Fleet, RowMap, live::LiveFleet, rows::AddonRow, sessions::OpenSessions};

/// Lets a burst of changes become one event.
const INTERVAL: Duration = Duration::from_millis(300);

/// What has been sent to one page.
#[derive(Default)]
struct SentState {
    fleet: Fleet,
    /// The parts that are sent whole, by name.
    whole_parts: Map<String, Value>,
}

/// A slow page gets the latest state, not a backlog.
pub fn stream(
    mut live: watch::Receiver<LiveFleet>,
    sessions: watch::Receiver<OpenSessions>,
    hub: String,
) -> impl Stream<Item = String> {
    live.mark_changed();
    futures::stream::unfold(
        (live, sessions, hub, None::<SentState>),
        |(mut live, mut sessions, hub, sent)| async move {
            if sent.is_some() {
                tokio::time::sleep(INTERVAL).await;
            }
            tokio::select! {
                changed = live.changed() => changed.ok()?,
                changed = sessions.changed() => changed.ok()?,
            }
            let (first, mut sent) = (sent.is_none(), sent.unwrap_or_default());
            let open = sessions.borrow_and_update().clone();
            let mut event = sent.update(live.borrow_and_update().clone(), &open);
            (event["first"], event["hub"]) = (first.into(), hub.as_str().into());
            Some((event.to_string(), (live, sessions, hub, Some(sent))))
        },
    )
}

impl SentState {
    fn update(
        &mut self,
        LiveFleet { fleet, problem, .. }: LiveFleet,
        sessions: &OpenSessions,
    ) -> Value {
        let mut event = json!({
            "clusters": changes(&self.fleet.clusters, &fleet.clusters),
            "addons": changes(&self.fleet.addons, &fleet.addons),
            "works": changes(&self.fleet.works, &fleet.works),
            "problem": problem,
            "sessionsRefused": sessions.is_none(),
        });
        let mut holds = fleet.manual_changes();
        holds.extend(sessions.iter().flatten());
        let stages = fleet
            .addons
            .iter()
            .map(|(name, addon)| (name.clone(), stages(addon, &fleet)));
        for (name, value) in [
            ("holds", json!(holds)),
            ("stages", Value::Object(stages.collect())),
        ] {
            if self.whole_parts.get(name) != Some(&value) {
                event[name] = value.clone();
                self.whole_parts.insert(name.to_owned(), value);
            }
        }
        self.fleet = fleet;
        event
    }
}

/// Returns the changed rows by key, with null for a deleted row.
fn changes<R: Serialize>(before: &RowMap<R>, after: &RowMap<R>) -> Map<String, Value> {
    let gone = before
        .keys()
        .filter(|key| !after.contains_key(*key))
        .map(|key| (key.clone(), Value::Null));
    let changed = after.iter().filter(|(key, row)| {
        before
            .get(*key)
            .is_none_or(|known| !Arc::ptr_eq(known, row))
    });
    gone.chain(changed.map(|(key, row)| (key.clone(), json!(row))))
        .collect()
}

/// Returns the clusters that the Addon selects, stage by stage.
fn stages(addon: &AddonRow, fleet: &Fleet) -> Value {
    let placed: Vec<(&str, &String)> = (fleet.clusters.iter())
        .filter_map(|(name, cluster)| Some((addon.stage_of(&cluster.labels)?, name)))
        .collect();
    let members = |stage: &str| -> Vec<&String> {
        placed
            .iter()
            .filter(|(own, _)| *own == stage)
            .map(|(_, name)| *name)
            .collect()
    };
    addon
        .stages()
        .map(|stage| json!({"name": stage, "clusters": members(stage)}))
        .collect()
}
