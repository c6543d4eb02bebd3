//! The table of clusters, which `status` and `cluster list` print.

use jiff::Timestamp;

use super::{RowMap, rows::ClusterRow};
use crate::output::{self, Table};

pub const EMPTY: &str =
    "No clusters yet. Add one with `pennant cluster join NAME --context CONTEXT`.";

pub fn render(clusters: &RowMap<ClusterRow>, wide: bool) -> String {
    let row = |cluster: &ClusterRow| {
        let connected = match output::since(cluster.last_contact.as_deref(), Timestamp::now()) {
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
    Table { wide }.of(heading, clusters.values().map(|cluster| row(cluster)))
}
