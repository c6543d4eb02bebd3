//! Reads an Addon's status, and changes its spec.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kube::ResourceExt;
use pennant_api::{
    addon::{Addon, AddonSpec, AddonStatus, Revision},
    condition::{self, READY},
};
use pennant_runtime::{
    client::{self, Meta, Request},
    paths,
};
use serde_json::{Value, json};

use crate::client::ClusterClient;

/// Returns the Addon's status, if it describes the current generation.
pub fn current_status(addon: &Addon) -> Option<&AddonStatus> {
    addon
        .status
        .as_ref()
        .filter(|status| Some(status.observed_generation) == addon.metadata.generation)
}

pub fn progress_message(addon: &Addon) -> String {
    let ready = current_status(addon).and_then(|status| condition::find(&status.conditions, READY));
    ready
        .map_or("waiting for the hub; is it running?", |ready| {
            &ready.message
        })
        .to_owned()
}

pub fn find_revision(addon: &Addon, number: i64) -> Result<&Revision> {
    let mut all = addon.status.iter().flat_map(|status| &status.revisions);
    all.find(|revision| revision.number == number)
        .with_context(|| {
            format!(
                "there is no revision {number}; `pennant rollout history {}` lists them",
                addon.name_any()
            )
        })
}

/// Writes only the fields that differ, so that a newer hub's fields stay. Returns `None` if the
/// spec has changed since `addon` was read. It tests the generation, which status writes keep.
pub async fn change_spec(
    hub: &ClusterClient,
    addon: &Addon,
    spec: &AddonSpec,
    options: impl Fn(Request) -> Request,
) -> Result<Option<Addon>> {
    let (before, after) = (json!(addon.spec), json!(spec));
    let maps = [&before, &after].into_iter().filter_map(Value::as_object);
    let changes = BTreeSet::from_iter(maps.flat_map(|map| map.keys()))
        .into_iter()
        .filter(|field| before[field] != after[field])
        .flat_map(|field| client::assign(&format!("/spec/{field}"), after[field].clone()));
    let path = paths::addon_path(&addon.name_any());
    let generation = addon.metadata.generation;
    let guard = json!({"op": "test", "path": "/metadata/generation", "value": generation});
    let request = Request::json_patch(&path, [guard].into_iter().chain(changes));
    let error = match hub.api.send(options(request)).await {
        Ok(changed) => return Ok(Some(changed)),
        Err(error) => error,
    };
    // A failed JSON Patch `test` gives 422, as an invalid spec does, so check the generation.
    match hub.find::<Meta>(path).await {
        Ok(now)
            if error.code() == Some(422)
                && now
                    .as_ref()
                    .is_none_or(|it| it.metadata.generation != generation) =>
        {
            Ok(None)
        }
        _ => Err(hub.explain(error)),
    }
}
