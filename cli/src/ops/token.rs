//! Issues and lists join tokens.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use pennant_api::{
    cluster::{ClusterSpec, ManagedCluster},
    names,
    token::{ClusterGrant, Grant, Group, Record, SECRET_TYPE, Token},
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
    store(
        hub,
        token,
        Grant::Cluster(ClusterGrant::new(name, replaces)),
        expires,
    )
    .await
}

pub async fn issue_for_group(
    hub: &ClusterClient,
    group: Group,
    expires: Timestamp,
) -> Result<Token> {
    let token = Token::generate(wait_for_ca(hub).await?.fingerprint);
    // A label that the API server refuses would otherwise fail every enrolment.
    let mut example = ManagedCluster::new(&token.id, ClusterSpec::default());
    example.metadata.labels = Some(group.labels.clone());
    hub.send::<IgnoredAny>(Request::create(paths::CLUSTERS, &example).dry_run(true))
        .await?;
    store(hub, token, Grant::Group(group), expires).await
}

async fn store(
    hub: &ClusterClient,
    token: Token,
    grant: Grant,
    expires: Timestamp,
) -> Result<Token> {
    let metadata = ObjectMeta {
        name: Some(token.secret_name()),
        ..ObjectMeta::default()
    };
    let secret = Record::new(&token, grant, expires).to_secret(metadata);
    let request = Request::create(paths::secrets_path(&hub.namespace), &secret);
    let stored = hub.send::<IgnoredAny>(request).await;
    stored.context("cannot store the token")?;
    Ok(token)
}

/// Returns each stored token with its ID.
pub async fn list(hub: &ClusterClient) -> Result<Vec<(String, Record)>> {
    let request = Request::get(paths::secrets_path(&hub.namespace))
        .query("fieldSelector", &format!("type={SECRET_TYPE}"));
    let read = |secret: Secret| {
        let id = secret
            .metadata
            .name
            .as_ref()?
            .strip_prefix(names::prefix::TOKEN)?;
        Some((id.to_owned(), Record::read(&secret)?))
    };
    Ok(hub
        .list(request)
        .await?
        .into_iter()
        .filter_map(read)
        .collect())
}
