//! The table of clusters, which `status` and `cluster list` print.

use jiff::Timestamp;

use super::{
    hub::HubState,
    rows::{ClusterRow, Connectivity},
};
use crate::output::{self, Table};

pub const EMPTY: &str =
    "No clusters yet. Add one with `pennant cluster join NAME --context CONTEXT`.";

pub fn render<'a>(
    clusters: impl IntoIterator<Item = &'a ClusterRow>,
    hub: &HubState,
    wide: bool,
) -> String {
    let row = |cluster: &ClusterRow| {
        let connected = match output::since(cluster.last_contact.as_deref(), Timestamp::now()) {
            _ if cluster.connected && hub.is_stale() => "unknown".to_owned(),
            _ if cluster.connected && cluster.connectivity(None) == Connectivity::Offline => {
                "partly".to_owned()
            }
            _ if cluster.connected => "yes".to_owned(),
            Some(age) => format!("no, for {age}"),
            None => "no".to_owned(),
        };
        [
            cluster.name.clone(),
            connected,
            cluster.kubernetes_version.clone(),
            cluster.agent_version.clone(),
            cluster.own_labels(),
            cluster.note.clone(),
        ]
    };
    let heading = [
        "CLUSTER",
        "CONNECTED",
        "KUBERNETES",
        "AGENT",
        "+LABELS",
        "NOTE",
    ];
    Table { wide }.of(heading, clusters.into_iter().map(row))
}
