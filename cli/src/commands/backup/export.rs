//! Reads a hub's state.
//!
//! The hub keeps running, so each object is read before those that it refers to: works before their
//! Addons, and Secrets last. Stored content outlives its last use by a day, so none is missed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use jiff::Timestamp;
use pennant_api::{
    addon::{AddonStatus, ValuesKind},
    cluster::{ClusterStatus, is_cluster_namespace},
    condition::{self, ConditionStatus, DRIFTED, PAUSED},
    digest::Digest,
    names,
    status::WorkStatus,
    token,
    work::is_generated,
};
use pennant_proto::tls;
use pennant_runtime::{
    client::Request,
    content::{self, Content},
    paths,
};
use serde::de::DeserializeOwned;
use serde_json::{json, value::to_raw_value};

use super::{
    references::References,
    snapshot::{Header, Object, ObjectKind, Snapshot},
};
use crate::client::ClusterClient;

/// Pages are small, because a work or a Secret can take a megabyte.
const PAGE: usize = 50;

pub struct Export {
    pub snapshot: Snapshot,
    /// Paused works whose live objects differ from their bundles.
    pub edited: Vec<String>,
    /// Paused works on offline clusters, which may have edits that the hub has not heard of.
    pub offline_paused: Vec<String>,
    /// Objects left out as being deleted. Agents leave alone what a restored hub has no record of.
    pub deleting: Vec<String>,
}

pub async fn export(hub: &ClusterClient) -> Result<Export> {
    let created = Timestamp::now();
    let (clusters, offline) = clusters(hub).await?;
    let (mut works, mut edited, mut offline_paused) = (Vec::new(), Vec::new(), Vec::new());
    scan(hub, Request::get(paths::ALL_WORKS), |work| {
        let status: WorkStatus = status_of(&work)?;
        let cluster = work.namespace().unwrap_or_default();
        let label = format!("{} on {cluster}", work.name());
        match condition::find_true(&status.conditions, DRIFTED) {
            _ if work.is_deleting() || !is_paused(&status) => {}
            Some(drift) => edited.push(format!("{label}: {}", drift.message)),
            None if offline.contains(cluster) => offline_paused.push(label),
            None => {}
        }
        works.push(Object {
            status: None,
            ..work
        });
        Ok(())
    })
    .await?;

    let addons: Vec<Object> = hub.list(Request::get(paths::ADDONS)).await?;
    let [gone_clusters, gone_addons] = [&clusters, &addons].map(|all| {
        let gone = all.iter().filter(|object| object.is_deleting());
        gone.map(|object| object.name().to_owned())
            .collect::<BTreeSet<_>>()
    });
    let teams: Vec<Object> = match hub.api.list(Request::get(paths::TEAMS)).await {
        // A hub without the CRD has no Teams.
        Err(error) if error.is_not_found() => Vec::new(),
        other => other.map_err(|error| hub.explain(error))?,
    };
    let named = references(hub, &addons).await?;
    let (mut objects, mut deleting) = (Vec::new(), Vec::new());
    for object in clusters.into_iter().chain(works).chain(teams).chain(addons) {
        let owner_is_deleting = object
            .namespace()
            .is_some_and(|name| gone_clusters.contains(name))
            || (is_generated(&object.metadata) && gone_addons.contains(object.name()));
        if object.is_deleting() || (object.kind == ObjectKind::ManifestWork && owner_is_deleting) {
            deleting.push(object.label());
            continue;
        }
        let (kind, status) = (object.kind, object.status.clone());
        let status = status.filter(|_| kind == ObjectKind::ManagedCluster);
        objects.push(Object {
            status,
            ..object.portable(kind)
        });
    }

    let namespaces = namespaces(hub, &objects).await?;
    let secrets = secrets_and_config_maps(hub, named, &namespaces, created).await?;
    let ca = fingerprint(&secrets).with_context(|| {
        format!(
            "there is no CA in the Secret {}/{}; check --hub-namespace",
            hub.namespace,
            names::CA
        )
    })?;
    objects.extend(namespaces.into_iter().chain(secrets));
    let header = Header {
        created,
        pennant: pennant_api::VERSION.to_owned(),
        ca: ca.to_string(),
        objects: objects.len(),
    };
    let snapshot =
        Snapshot::new(header, objects).context("the hub changed while it was read; try again")?;
    Ok(Export {
        snapshot,
        edited,
        offline_paused,
        deleting,
    })
}

/// Returns the ManagedClusters, and the names of the offline ones.
async fn clusters(hub: &ClusterClient) -> Result<(Vec<Object>, BTreeSet<String>)> {
    let (mut clusters, mut offline) = (Vec::new(), BTreeSet::new());
    for cluster in hub.list::<Object>(Request::get(paths::CLUSTERS)).await? {
        let status: ClusterStatus = status_of(&cluster)?;
        if !status.is_connected() {
            offline.insert(cluster.name().to_owned());
        }
        // Renders use these facts, and without them might drop objects while the agent is offline.
        let facts = json!({"kubernetesVersion": status.kubernetes_version, "apisDigest": status.apis_digest});
        clusters.push(Object {
            status: Some(to_raw_value(&facts)?),
            ..cluster
        });
    }
    Ok((clusters, offline))
}

/// Returns whether a pause of the work, or of one of its objects, may be preserving edits.
fn is_paused(status: &WorkStatus) -> bool {
    let paused = condition::find(&status.conditions, PAUSED);
    !status.pauses.is_empty()
        || paused.is_some_and(|paused| paused.status != ConditionStatus::False)
}

fn status_of<T: DeserializeOwned>(object: &Object) -> Result<T> {
    let text = object.status.as_ref().map_or("{}", |status| status.get());
    serde_json::from_str(text)
        .with_context(|| format!("cannot read the status of the {}", object.label()))
}

async fn scan(
    hub: &ClusterClient,
    request: Request,
    mut visit: impl FnMut(Object) -> Result<()>,
) -> Result<()> {
    let stopped = hub
        .api
        .scan(request, PAGE, |object| visit(object).err())
        .await;
    stopped
        .map_err(|error| hub.explain(error))?
        .map_or(Ok(()), Err)
}

/// Covers earlier revisions too, since a cluster may still run one and a rollback needs one.
async fn references(hub: &ClusterClient, addons: &[Object]) -> Result<References> {
    let mut named = References::default();
    for addon in addons.iter().filter(|addon| !addon.is_deleting()) {
        let unreadable = || format!("cannot read the spec of the {}", addon.label());
        let spec = addon.spec.as_ref().map_or("{}", |spec| spec.get());
        named.add(serde_json::from_str(spec).ok().with_context(unreadable)?);
        let revisions = status_of::<AddonStatus>(addon)?.revisions;
        for pin in revisions.iter().flat_map(|revision| &revision.pins) {
            named.add_source(&pin.source);
        }
        for address in revisions
            .iter()
            .filter_map(|revision| revision.digest.parse().ok())
        {
            match Content::read(&hub.api, &hub.namespace, address).await {
                Ok(content) => {
                    named.add(serde_json::from_slice(&content.bytes).unwrap_or_default())
                }
                Err(content::Error::Api(error)) => return Err(hub.explain(error)),
                // The hub cannot use that revision either.
                Err(_) => {}
            }
        }
    }
    Ok(named)
}

/// Returns the clusters' namespaces, and any other namespace that holds a work.
async fn namespaces(hub: &ClusterClient, objects: &[Object]) -> Result<Vec<Object>> {
    let with_works: BTreeSet<&str> = objects.iter().filter_map(Object::namespace).collect();
    let mut all: Vec<Object> = hub.list(Request::get("/api/v1/namespaces")).await?;
    all.retain(|it| {
        with_works.contains(it.name()) || (is_cluster_namespace(&it.metadata) && !it.is_deleting())
    });
    Ok(all
        .into_iter()
        .map(|it| it.portable(ObjectKind::Namespace))
        .collect())
}

async fn secrets_and_config_maps(
    hub: &ClusterClient,
    named: References,
    namespaces: &[Object],
    now: Timestamp,
) -> Result<Vec<Object>> {
    let own = |kind: ValuesKind| {
        Request::get(format!(
            "{}/{}",
            paths::namespace_path(&hub.namespace),
            kind.plural()
        ))
    };
    let everywhere = |kind: ValuesKind| Request::get(format!("/api/v1/{}", kind.plural()));
    let secret = ValuesKind::Secret;
    let in_hub = [
        own(secret).named(names::CA),
        own(secret).named(content::KEY_SECRET),
        own(secret).query("fieldSelector", &format!("type={}", token::SECRET_TYPE)),
        own(secret).query("labelSelector", content::LABEL),
    ];
    let lists = (in_hub.into_iter().map(|request| (secret, request, true)))
        .chain(
            named
                .in_hub
                .iter()
                .map(|(kind, name)| (*kind, own(*kind).named(name), true)),
        )
        .chain(
            named
                .in_clusters
                .iter()
                .map(|(kind, name)| (*kind, everywhere(*kind).named(name), false)),
        );
    let namespaces: BTreeSet<&str> = namespaces.iter().map(Object::name).collect();
    let mut all = BTreeMap::new();
    for (kind, request, is_own) in lists {
        scan(hub, request, |object| {
            let mut object = object.portable(kind.into());
            object.metadata.namespace.take_if(|_| is_own);
            if object
                .namespace()
                .is_none_or(|name| namespaces.contains(name))
                && !has_expired(&object, now)
            {
                all.insert(object.label(), object);
            }
            Ok(())
        })
        .await?;
    }
    Ok(all.into_values().collect())
}

fn has_expired(object: &Object, now: Timestamp) -> bool {
    let record = || token::Record::read(&object.to_secret()?);
    object.is_token() && record().is_some_and(|record| record.expires <= now)
}

fn fingerprint(objects: &[Object]) -> Option<Digest> {
    let own = objects
        .iter()
        .filter(|it| (it.namespace(), it.name()) == (None, names::CA));
    let data = own.filter_map(Object::to_secret).find_map(|ca| ca.data)?;
    Some(Digest::of(&tls::certificate(&data.get("tls.crt")?.0)?))
}
