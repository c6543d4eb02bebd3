//! `pennant token create`.

use anyhow::{Context, bail};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use pennant_api::{
    cluster::{ClusterSpec, ManagedCluster},
    digest::Digest,
    names,
    token::{Record, Token},
};
use pennant_proto::tls;
use pennant_runtime::{client::Request, cluster_namespace::claim_namespace, paths};

use crate::{
    args::CreateToken,
    hub,
    hub::{Hub, Progress},
    output,
};

/// How long to wait for a hub that was started a moment ago.
const HUB_START: SignedDuration = SignedDuration::from_secs(10);

pub async fn create(hub: &Hub, args: &CreateToken) -> anyhow::Result<()> {
    let (name, expires) = (&args.cluster, Timestamp::now().checked_add(args.ttl)?);
    let token = issue(hub, name, expires, args.replace).await?;
    output::note(&format!(
        "The token lets one agent join as {name}, until {expires:.0}."
    ));
    if !args.replace && !hub.cluster(name).await?.spec.enrolled_keys.is_empty() {
        output::note(&format!(
            "{name} has joined already, so only that same cluster can use it. For another, pass --replace."
        ));
    }
    output::print(&token.reveal())
}

/// Stores a new token, and creates its ManagedCluster if need be.
pub async fn issue(
    hub: &Hub,
    name: &str,
    expires: Timestamp,
    replaces: bool,
) -> anyhow::Result<Token> {
    let existing: Option<ManagedCluster> = hub.find(paths::cluster_path(name)).await?;
    if existing
        .as_ref()
        .is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_some())
    {
        bail!("the cluster {name} is being deleted");
    }
    let token = Token::generate(ca(hub).await?.fingerprint);
    claim_namespace(&hub.client, name)
        .await
        .map_err(|error| hub.explain(error))??;
    if existing.is_none() {
        let cluster = ManagedCluster::new(name, ClusterSpec::default());
        match hub
            .client
            .run(Request::create(paths::CLUSTERS, &cluster))
            .await
        {
            Err(error) if !error.is_conflict() => return Err(hub.explain(error)),
            Err(_) => {}
            Ok(()) => output::note(&format!("Created the ManagedCluster {name}.")),
        }
    }

    let metadata = ObjectMeta {
        name: Some(token.secret_name()),
        ..ObjectMeta::default()
    };
    let mut record = Record::new(&token, name, expires);
    record.replaces = replaces;
    let secret = record.to_secret(metadata);
    let stored = hub
        .client
        .run(Request::create(
            paths::secrets_path(&hub.namespace),
            &secret,
        ))
        .await;
    stored
        .map_err(|error| hub.explain(error))
        .context("cannot store the token")?;
    Ok(token)
}

/// The hub's CA.
pub struct Authority {
    pub fingerprint: Digest,
    pub ends: Timestamp,
    /// Of every certificate that the hub shows. An agent may know it by an earlier one.
    pub known_as: Vec<Digest>,
}

pub async fn published_ca(hub: &Hub) -> anyhow::Result<Option<Authority>> {
    let path = paths::config_map_path(&hub.namespace, names::CA);
    let found: Option<ConfigMap> = hub.find(path).await?;
    Ok(found.and_then(|map| {
        let all = tls::certificates(map.data?.get(names::CA_CERTIFICATE_KEY)?.as_bytes());
        Some(Authority {
            fingerprint: Digest::of(all.first()?),
            ends: tls::Validity::of(all.first()?)?.ends,
            known_as: all.iter().map(|it| Digest::of(it)).collect(),
        })
    }))
}

pub async fn ca(hub: &Hub) -> anyhow::Result<Authority> {
    hub::wait(HUB_START, async || {
        Ok(match published_ca(hub).await? {
            Some(ca) => Progress::Done(ca),
            None => Progress::Waiting(format!(
                "no hub has published its CA in {}; start pennant-hub, or check --hub-namespace",
                hub.namespace
            )),
        })
    })
    .await
}
