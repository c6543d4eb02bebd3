//! Finds the warning Events of some of a work's objects, and of what those objects have made.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::{client::Request, paths::escape, request::WarningEvent};
use serde::Deserialize;
use serde_json::Value;

use super::{
    pods,
    redact::Redactor,
    to_message,
    warnings::{self, Warning},
};
use crate::{
    cluster::{
        ApiResult,
        owners::{OwnerCache, Root},
    },
    reconcile::context::Context,
    registry::WorkView,
};

const MAX_OWNERS: usize = 10;
const MAX_EVENTS: usize = 500;
/// Each object that has a warning costs a read, to learn whose it is.
const MAX_OBJECTS: usize = 50;
const PAGE_SIZE: usize = 250;

/// The applied objects that were asked about, as they are now.
type Owners<'a> = BTreeMap<&'a ObjectRef, Value>;

pub async fn find(
    ctx: &Context,
    view: &WorkView,
    objects: &[ObjectRef],
    allow_logs: bool,
) -> Result<Vec<WarningEvent>, String> {
    let mut owners = Owners::new();
    for key in objects.iter().take(MAX_OWNERS) {
        if pods::applied(view).any(|(own, _)| own == key) {
            owners.extend(
                read(ctx, key)
                    .await
                    .map_err(to_message)?
                    .map(|live| (key, live)),
            );
        }
    }
    if owners.is_empty() {
        return Ok(Vec::new());
    }
    let (redactor, cache) = (
        Redactor::new(view.clone(), allow_logs),
        OwnerCache::default(),
    );
    let mut found = Vec::new();
    for (key, warnings) in by_object(list(ctx, view, &owners).await.map_err(to_message)?) {
        let traced = trace(ctx, &cache, &owners, &key).await;
        let Some((root, live)) = traced.map_err(to_message)? else {
            continue;
        };
        let Some((owner, _)) = owners.get_key_value(&root.key) else {
            continue;
        };
        let redactor = redactor.for_object(&root, &live);
        for mut warning in warnings.into_iter().filter(|it| it.is_about(&live)) {
            warning.message = redactor.message(&warning.reason, &warning.message);
            found.push((*owner, warning));
        }
    }
    Ok(warnings::summarize(found))
}

/// Lists the warnings in the work's namespaces. Those that are likely to be the owners' come first,
/// so that the limits leave out other people's.
async fn list(ctx: &Context, view: &WorkView, owners: &Owners<'_>) -> ApiResult<Vec<Warning>> {
    let keep_likeliest = |all: &mut Vec<Warning>| {
        all.sort_by_cached_key(|it| {
            let is_likely = owners.keys().any(|key| it.object.name.contains(&key.name));
            Reverse((owners.contains_key(&it.object), is_likely, it.last_seen))
        });
        all.truncate(MAX_EVENTS);
    };
    let mut namespaces = pods::namespaces(view);
    // Kubernetes keeps the Events of cluster-scoped objects there.
    namespaces.extend(
        owners
            .keys()
            .any(|key| key.namespace.is_empty())
            .then_some("default"),
    );
    let (mut all, now) = (Vec::new(), Timestamp::now());
    for namespace in namespaces {
        let request = Request::get(format!("/api/v1/namespaces/{}/events", escape(namespace)))
            .query("fieldSelector", "type=Warning");
        let keep = |event| -> Option<()> {
            all.extend(Warning::of(event, now));
            if all.len() >= 2 * MAX_EVENTS {
                keep_likeliest(&mut all);
            }
            None
        };
        match ctx.client.scan(request, PAGE_SIZE, keep).await {
            Err(error) if error.is_transient() => return Err(error),
            // The agent's role may cover only some of the namespaces.
            _ => {}
        }
    }
    keep_likeliest(&mut all);
    Ok(all)
}

/// Groups the warnings of the first objects that have any.
fn by_object(all: Vec<Warning>) -> BTreeMap<ObjectRef, Vec<Warning>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for warning in all {
        if groups.len() < MAX_OBJECTS || groups.contains_key(&warning.object) {
            groups
                .entry(warning.object.clone())
                .or_default()
                .push(warning);
        }
    }
    groups
}

/// Reads an object, and returns it with the owner that it is or that has made it.
async fn trace(
    ctx: &Context,
    cache: &OwnerCache,
    owners: &Owners<'_>,
    key: &ObjectRef,
) -> ApiResult<Option<(Root, Value)>> {
    let root = |key: &ObjectRef| Root {
        key: key.clone(),
        secrets: Default::default(),
    };
    if let Some(live) = owners.get(key) {
        return Ok(Some((root(key), live.clone())));
    }
    let Some(live) = read(ctx, key).await? else {
        return Ok(None);
    };
    if let Some((set, _)) = owners
        .iter()
        .find(|(set, it)| warnings::is_claim_of(key, set, it))
    {
        return Ok(Some((root(set), live)));
    }
    let references = Vec::deserialize(&live["metadata"]["ownerReferences"]).unwrap_or_default();
    let by_uid = |reference: &OwnerReference| {
        let found = owners
            .iter()
            .find(|(_, it)| it["metadata"]["uid"] == reference.uid);
        found.map(|(key, _)| (*key).clone())
    };
    let api = (&ctx.client, &ctx.discovery);
    let found = cache.root(api, &key.namespace, references, by_uid).await?;
    Ok(found.map(|root| (root, live)))
}

/// Returns `None` for an object that is gone, or that the agent may not read.
async fn read(ctx: &Context, key: &ObjectRef) -> ApiResult<Option<Value>> {
    let mapper = ctx.discovery.read(None).await?;
    let Some(served) = mapper.find(key, None) else {
        return Ok(None);
    };
    match ctx.client.send(Request::get(served.path(key))).await {
        Err(error) if error.is_transient() => Err(error),
        outcome => Ok(outcome.ok()),
    }
}
