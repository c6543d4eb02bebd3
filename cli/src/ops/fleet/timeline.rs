//! Reads the hub's Events as one timeline.

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use pennant_api::names::EVENT_SOURCE;
use pennant_runtime::{client::Request, watch::version_of};
use serde::Serialize;

use crate::client::ClusterClient;

const MAX_ENTRIES: usize = 5_000;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub time: Timestamp,
    pub warning: bool,
    pub reason: String,
    /// `None` for an Event of an Addon, or of the hub itself.
    pub cluster: Option<String>,
    /// The Addon or the work. `None` for an Event of a cluster, or of the hub itself.
    pub name: Option<String>,
    pub message: String,
}

impl Entry {
    fn of(event: Event) -> Option<Self> {
        let object = event.involved_object;
        let (cluster, name) = match object.kind?.as_str() {
            "Addon" => (None, object.name),
            "ManagedCluster" => (object.name, None),
            "ManifestWork" => (object.namespace, object.name),
            _ => (None, None),
        };
        Some(Self {
            time: event.last_timestamp?.0,
            warning: event.type_.as_deref() == Some("Warning"),
            reason: event.reason?,
            cluster,
            name,
            message: event.message.unwrap_or_default(),
        })
    }

    /// Given both, it also takes the Events of that Addon and of that cluster.
    pub fn bears_on(&self, cluster: Option<&str>, name: Option<&str>) -> bool {
        let both = [
            (cluster, self.cluster.as_deref()),
            (name, self.name.as_deref()),
        ];
        let mut known = both
            .iter()
            .filter_map(|(wanted, own)| wanted.zip(*own))
            .peekable();
        (cluster, name) == (None, None)
            || (known.peek().is_some() && known.all(|(wanted, own)| wanted == own))
    }
}

/// Returns the latest entries, oldest first.
pub async fn read(hub: &ClusterClient) -> Result<Vec<Entry>> {
    let list =
        Request::get("/api/v1/events").query("fieldSelector", &format!("source={EVENT_SOURCE}"));
    let mut all = Vec::new();
    let keep = |event: Event| {
        let version = version_of(&event.metadata);
        all.extend(Entry::of(event).map(|entry| (version, entry)));
    };
    match hub.api.for_each(list, keep).await {
        Err(error) if error.code() == Some(403) => {
            bail!("the timeline takes `list` on Events, which the role pennant-viewer has")
        }
        other => other.map_err(|error| hub.explain(error))?,
    };
    // An Event's time has only whole seconds.
    all.sort_by_key(|(version, entry)| (entry.time, *version));
    let latest = all.split_off(all.len().saturating_sub(MAX_ENTRIES));
    Ok(latest.into_iter().map(|(_, entry)| entry).collect())
}
