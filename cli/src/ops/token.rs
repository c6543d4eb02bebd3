//! Issues join tokens.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{
    cluster::{ClusterSpec, ManagedCluster},
    token::{Record, Token},
};
use pennant_runtime::{client::Request, cluster_namespace::claim_namespace, paths};
use serde::de::IgnoredAny;

use crate::{client::ClusterClient, ops::ca::wait_for_ca, output};

/// Stores a new token, and creates its ManagedCluster if need be.
pub async fn issue(
    hub: &ClusterClient,
    name: &str,
    expires: Timestamp,
    replaces: bool,
) -> Result<Token> {
    let existing = hub.find_cluster(name).await?;
    if existing
        .as_ref()
        .is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_some())
    {
        bail!("the cluster {name} is being deleted");
    }
    let token = Token::generate(wait_for_ca(hub).await?.fingerprint);
    claim_namespace(&hub.api, name)
        .await
        .map_err(|error| hub.explain(error))??;
    if existing.is_none() {
        let cluster = ManagedCluster::new(name, ClusterSpec::default());
        let request = Request::create(paths::CLUSTERS, &cluster);
        if hub.try_send::<IgnoredAny>(request).await?.is_some() {
            output::note(&format!("Created the ManagedCluster {name}."));
        }
    }

    let metadata = ObjectMeta {
        name: Some(token.secret_name()),
        ..ObjectMeta::default()
    };
    let mut record = Record::new(&token, name, expires);
    record.replaces = replaces;
    let secrets = paths::secrets_path(&hub.namespace);
    let request = Request::create(secrets, &record.to_secret(metadata));
    let stored = hub.send::<IgnoredAny>(request).await;
    stored.context("cannot store the token")?;
    Ok(token)
}
