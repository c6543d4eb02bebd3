//! Creates the namespace on the hub that holds a cluster's works.

use pennant_api::{cluster::is_cluster_namespace, names};
use serde_json::json;

use crate::{
    client::{self, Client, Meta, Request},
    paths,
};

#[derive(Debug, thiserror::Error)]
#[error(
    "the namespace {0} exists and is not this cluster's; choose another name, or give it to the \
     cluster with `kubectl label namespace {0} {label}={0}`",
    label = names::CLUSTER_LABEL
)]
pub struct NamespaceTaken(String);

/// Makes the cluster's namespace on the hub, or checks that the one there is labelled as its own.
pub async fn claim_namespace(
    client: &Client,
    cluster: &str,
) -> Result<Result<(), NamespaceTaken>, client::Error> {
    let namespace =
        json!({"metadata": {"name": cluster, "labels": {names::CLUSTER_LABEL: cluster}}});
    let found: Meta = match client
        .send(Request::create("/api/v1/namespaces", &namespace))
        .await
    {
        Err(error) if error.is_conflict() => {
            client
                .send(Request::get(paths::namespace_path(cluster)))
                .await
        }
        other => other,
    }?;
    Ok(match is_cluster_namespace(&found.metadata) {
        true => Ok(()),
        false => Err(NamespaceTaken(cluster.to_owned())),
    })
}
