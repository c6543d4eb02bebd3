//! A restore's writes, in an order that is safe at every step with the hub running.
//!
//! Clusters come first, paused and without enrolled keys, so that no agent acts on what follows.
//! Addons follow their histories, renders and works. The keys come last, so that no agent connects
//! to a half-restored hub.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use pennant_api::{cluster::ManagedCluster, pause::Scope};
use pennant_runtime::{
    backoff::Backoff,
    client::{self, Meta, Request},
    paths::{self, escape},
};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{
    REQUESTS_AT_ONCE,
    progress::{self, Stage},
};
use crate::{
    client::ClusterClient,
    commands::backup::snapshot::{Object, ObjectKind, Snapshot},
    ops::restore_pause,
};

const ATTEMPTS: usize = 6;

/// What to do with an object that is there already.
#[derive(Clone, Copy, PartialEq)]
enum Existing {
    Keep,
    Replace,
}

pub async fn write_all(hub: &ClusterClient, snapshot: &Snapshot, stage: Stage) -> Result<()> {
    let (backup, now) = (snapshot.header.created, Timestamp::now());
    let keep = async |object: &Object| put(hub, object, Existing::Keep).await;
    let replace = async |object: &Object| put(hub, object, Existing::Replace).await;
    let secrets = |tokens: bool| {
        snapshot
            .of(ObjectKind::Secret)
            .filter(move |it| it.is_token() == tokens)
    };
    let clusters = || snapshot.of(ObjectKind::ManagedCluster);

    if stage == Stage::Storing {
        each(snapshot.of(ObjectKind::Namespace), keep).await?;
        each(clusters(), async |cluster| {
            let mut paused = with_pause(cluster, Scope::ManagedCluster, backup, now);
            paused.spec = Some(split_keys(cluster)?.0);
            replace(&paused).await
        })
        .await?;
        each(secrets(false), replace).await?;
        each(snapshot.of(ObjectKind::ConfigMap), replace).await?;
        let known: HashSet<&str> = clusters().map(Object::name).collect();
        each(snapshot.of(ObjectKind::ManifestWork), async |work| {
            match work.namespace().is_some_and(|name| known.contains(name)) {
                true => replace(work).await,
                // The work's cluster is not in the backup, so no cluster pause would cover it.
                false => replace(&with_pause(work, Scope::ManifestWork, backup, now)).await,
            }
        })
        .await?;
        progress::open(hub, snapshot).await?;
    }
    each(snapshot.of(ObjectKind::Team), keep).await?;
    each(snapshot.of(ObjectKind::Addon), keep).await?;
    each(secrets(true), keep).await?;
    each(clusters(), async |cluster| {
        let paused = with_pause(cluster, Scope::ManagedCluster, backup, now);
        match split_keys(cluster)?.1 {
            Some(keys) => Ok(retrying(async || restore_keys(hub, &paused, &keys).await).await?),
            None => Ok(()),
        }
    })
    .await?;
    progress::finish(hub).await
}

fn with_pause(object: &Object, scope: Scope, backup: Timestamp, now: Timestamp) -> Object {
    let mut object = object.clone();
    restore_pause::set(&mut object.metadata, scope, backup, now);
    object
}

async fn each<'a>(
    objects: impl Iterator<Item = &'a Object>,
    write: impl AsyncFn(&Object) -> Result<()>,
) -> Result<()> {
    let write = async |object: &Object| {
        (write(object).await).with_context(|| format!("cannot write the {}", object.label()))
    };
    (futures::stream::iter(objects).map(write))
        .buffer_unordered(REQUESTS_AT_ONCE)
        .try_collect()
        .await
}

/// Retries transient errors. Those include conflicts, since a running hub writes the same objects.
async fn retrying(write: impl AsyncFn() -> Result<(), client::Error>) -> Result<(), client::Error> {
    let mut retry = Backoff::quick();
    for _ in 1..ATTEMPTS {
        match write().await {
            Err(error) if error.is_transient() => retry.sleep().await,
            other => return other,
        }
    }
    write().await
}

/// Splits a cluster's spec into the rest and its enrolled keys.
fn split_keys(cluster: &Object) -> Result<(Box<RawValue>, Option<Value>)> {
    let spec = cluster.spec.as_ref().map_or("{}", |spec| spec.get());
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(spec)?;
    let keys = fields.remove("enrolledKeys").map(|keys| keys.get().parse());
    Ok((to_raw_value(&fields)?, keys.transpose()?))
}

/// Restores a cluster's enrolled keys, and sets the pause again in case something lifted it.
async fn restore_keys(
    hub: &ClusterClient,
    paused: &Object,
    keys: &Value,
) -> Result<(), client::Error> {
    let path = paths::cluster_path(paused.name());
    let live: Option<ManagedCluster> = hub.api.find(Request::get(&path)).await?;
    // Since an earlier run, a person may have removed the cluster or resumed it. Leave that alone.
    let Some(live) = live.filter(|live| live.spec.enrolled_keys.is_empty()) else {
        return Ok(());
    };
    let patch = json!({
        "metadata": {"uid": live.metadata.uid, "annotations": restore_pause::patch(&paused.metadata)},
        "spec": {"enrolledKeys": keys},
    });
    hub.api
        .run(Request::merge_patch(path, &patch).metadata())
        .await
}

async fn put(hub: &ClusterClient, object: &Object, existing: Existing) -> Result<()> {
    let collection = object.collection(&hub.namespace);
    let path = format!("{collection}/{}", escape(object.name()));
    let writing = async || {
        match hub
            .api
            .run(strict(Request::create(&collection, object)))
            .await
        {
            Err(error) if error.is_conflict() && existing == Existing::Keep => {}
            Err(error) if error.is_conflict() => overwrite(hub, &collection, &path, object).await?,
            other => other?,
        }
        // A create ignores managedFields and status, so each needs its own patch.
        if let Some(managers) = &object.metadata.managed_fields {
            let patch = json!({"metadata": {"managedFields": managers}});
            hub.api
                .run(Request::merge_patch(&path, &patch).metadata())
                .await?;
        }
        if let Some(status) = object
            .status
            .as_ref()
            .and_then(|raw| raw.get().parse::<Value>().ok())
        {
            let patch = Request::merge_patch(format!("{path}/status"), &json!({"status": status}));
            hub.api.run(patch.metadata()).await?;
        }
        Ok(())
    };
    retrying(writing).await.map_err(|error| hub.explain(error))
}

/// Refuses unknown fields, which CRDs that are older than the backup would silently drop.
fn strict(request: Request) -> Request {
    request.query("fieldValidation", "Strict").metadata()
}

async fn overwrite(
    hub: &ClusterClient,
    collection: &str,
    path: &str,
    object: &Object,
) -> Result<(), client::Error> {
    let live: Meta = hub.api.send(Request::get(path).metadata()).await?;
    if live.metadata.deletion_timestamp.is_none() {
        let mut new = object.clone();
        new.metadata.resource_version = live.metadata.resource_version;
        match hub.api.run(strict(Request::replace(path, &new))).await {
            // It is immutable, like the digest key, or has another type. Recreate it.
            Err(error)
                if error.code() == Some(422)
                    && matches!(object.kind, ObjectKind::Secret | ObjectKind::ConfigMap) => {}
            other => return other,
        }
        hub.api.run(Request::delete(path, &json!({}))).await?;
    }
    hub.api
        .run(strict(Request::create(collection, object)))
        .await
}
