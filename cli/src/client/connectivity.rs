//! Reads from a ManagedCluster whether its agents are connected.

use pennant_api::{cluster::ManagedCluster, condition, instance::Instance};

use super::ClusterClient;

impl ClusterClient {
    /// Returns false if the user may not read the ManagedCluster.
    pub async fn is_offline(&self, cluster: &str, instance: Option<&Instance>) -> bool {
        let found = self.find_cluster(cluster).await;
        found.is_ok_and(|cluster| cluster.is_some_and(|cluster| is_offline(&cluster, instance)))
    }
}

/// Returns whether `instance` is offline or, with `None`, whether the whole cluster is.
pub fn is_offline(cluster: &ManagedCluster, instance: Option<&Instance>) -> bool {
    if let Some(entry) = cluster
        .status
        .as_ref()
        .zip(instance)
        .and_then(|(status, name)| status.instance(name))
    {
        return !entry.connected;
    }
    let mut all = cluster.status.iter().flat_map(|status| &status.conditions);
    all.any(|it| it.kind == condition::CONNECTED && it.status != true.into())
}

pub fn is_connected(record: &ManagedCluster) -> bool {
    (record.status.as_ref()).is_some_and(|it| it.is_connected())
}

pub fn instance_is_connected(record: &ManagedCluster, instance: &Instance) -> bool {
    (record.status.as_ref().and_then(|it| it.instance(instance))).is_some_and(|it| it.connected)
}
