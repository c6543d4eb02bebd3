//! Finds what each object of a plan would become, with dry runs against the API server.

use std::collections::BTreeSet;

use futures::{FutureExt, StreamExt};
use kube::api::ObjectMeta;
use pennant_api::{addon::AddonSpec, limits, names, work::is_generated};
use pennant_manifest::{
    diff::{self, Change},
    object_ref::ObjectRef,
};
use pennant_runtime::{
    client::{self, Request},
    paths,
    request::plan::{Proposal, ResourceChange},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::findings::Findings;
use crate::controller::addon::{context::AddonContext, rollout::RemovalLimit};

const KINDS: [&str; 4] = ["Addon", "ManagedCluster", "ManifestWork", "Team"];
const REQUESTS_AT_ONCE: usize = 8;

/// An object on the hub, as it is and as it would be. `None` means that it does not exist.
pub struct Resource {
    pub key: ObjectRef,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

impl Resource {
    pub fn change(&self) -> Option<ResourceChange> {
        let written = |it: &Value| {
            let mut annotations = it["metadata"]["annotations"]
                .as_object()
                .cloned()
                .unwrap_or_default();
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
            json!({"metadata": {"labels": it["metadata"]["labels"], "annotations": annotations}, "spec": it["spec"]})
        };
        let (change, mut fields) = match (&self.before, &self.after) {
            (None, _) => (Change::Added, Vec::new()),
            (_, None) => (Change::Removed, Vec::new()),
            (Some(before), Some(after)) => {
                let (before, after) = (written(before), written(after));
                if before == after {
                    return None;
                }
                let paths = diff::differences(&before, &after)
                    .into_iter()
                    .map(|mut it| {
                        it.path.0.truncate(3);
                        it.path.to_string()
                    });
                (Change::Changed, paths.collect())
            }
        };
        fields.dedup();
        Some(ResourceChange {
            object: self.key.clone(),
            change,
            fields,
        })
    }
}

fn collection(kind: &str, namespace: &str) -> String {
    match namespace {
        "" => format!("/apis/pennant.dev/v1/{}s", kind.to_lowercase()),
        cluster => paths::works_path(cluster),
    }
}

fn path(key: &ObjectRef) -> String {
    format!(
        "{}/{}",
        collection(&key.kind, &key.namespace),
        paths::escape(&key.name)
    )
}

fn key_of(object: &Value) -> Result<ObjectRef, &'static str> {
    let key = ObjectRef::of(object)
        .filter(|it| object["apiVersion"] == "pennant.dev/v1" && KINDS.contains(&it.kind.as_str()));
    let mut key =
        key.ok_or("it is no Addon, ManagedCluster, ManifestWork or Team of pennant.dev/v1")?;
    match key.kind == "ManifestWork" {
        true if key.namespace.is_empty() => {
            return Err("a ManifestWork needs its cluster's name as its namespace");
        }
        true => {}
        false => key.namespace.clear(),
    }
    Ok(key)
}

/// Objects that would be refused are left out, and reported.
pub async fn read(
    hub: &AddonContext,
    proposal: Proposal,
    findings: &mut Findings,
) -> Result<Vec<Resource>, client::Error> {
    let (mut listed, mut given) = (BTreeSet::new(), Vec::new());
    for (place, object) in proposal.objects {
        match key_of(&object) {
            Ok(key) if listed.insert(key.clone()) => given.push((place, key, object)),
            Ok(key) => findings.error(&place, "", &format!("{key} is in the files twice")),
            Err(why) => findings.error(&place, "", why),
        }
    }
    let manager = proposal.field_manager.as_deref();
    let mut checks = Vec::new();
    for (place, key, object) in given {
        let is_cluster = |it: &ObjectRef| it.kind == "ManagedCluster" && it.name == key.namespace;
        let awaits_cluster = !key.namespace.is_empty()
            && hub.cache.entry(&key.namespace).is_none()
            && listed.iter().any(is_cluster);
        checks.push(
            async move {
                (
                    place,
                    check(hub, key, object, manager, awaits_cluster).await,
                )
            }
            .boxed(),
        );
    }
    let checked: Vec<_> = futures::stream::iter(checks)
        .buffered(REQUESTS_AT_ONCE)
        .collect()
        .await;
    let mut resources = Vec::new();
    for (place, outcome) in checked {
        match outcome {
            Ok((resource, _))
                if json!(resource.after).to_string().len() > limits::ETCD_OBJECT_BYTES =>
            {
                findings.error(
                    &place,
                    "",
                    &format!("{} {}", resource.key, limits::TOO_LARGE_TO_STORE),
                );
            }
            Ok((resource, conflict)) => {
                if let Some(conflict) = conflict {
                    findings.warn(
                        &place,
                        "",
                        &format!("applying it needs --force-conflicts: {conflict}"),
                    );
                }
                resources.push(resource);
            }
            Err(error) if error.is_too_large() => {
                findings.error(&place, "", &format!("it {}", limits::TOO_LARGE_TO_STORE))
            }
            Err(error @ client::Error::Api(_)) => findings.error(&place, "", &error.to_string()),
            Err(error) => return Err(error),
        }
    }
    if let Some(manager) = manager.filter(|_| proposal.prune) {
        for resource in pruned(hub, manager, &listed).await? {
            if let Some(why) = resource.before.as_ref().and_then(deletion_refusal) {
                let message = format!(
                    "deleting it would be refused, since {why}; first annotate it with {}=true",
                    names::ALLOW_DELETE
                );
                findings.error(&resource.key.to_string(), "", &message);
            }
            resources.push(resource);
        }
    }
    Ok(resources)
}

/// Also returns the conflict with another field manager, if there is one.
async fn check(
    hub: &AddonContext,
    key: ObjectRef,
    mut object: Value,
    manager: Option<&str>,
    awaits_cluster: bool,
) -> Result<(Resource, Option<client::Error>), client::Error> {
    let before: Option<Value> = hub.client.find(Request::get(path(&key))).await?;
    let mut checked = key.clone();
    // A new cluster has no namespace yet, and a work is as valid in any other.
    if awaits_cluster {
        checked.namespace.clone_from(&hub.namespace);
        object["metadata"]["namespace"] = json!(hub.namespace);
    }
    let request = match (manager, &before) {
        (Some(manager), _) => {
            Request::apply(path(&checked), &object).query("fieldManager", manager)
        }
        (None, Some(_)) => Request::json_patch(
            path(&checked),
            client::assign("/spec", object["spec"].take()),
        ),
        (None, None) => Request::create(collection(&checked.kind, &checked.namespace), &object),
    };
    let request = request.dry_run(true).query("fieldValidation", "Strict");
    let (after, conflict) = match hub.client.send(request.clone()).await {
        Err(error) if error.is_conflict() && manager.is_some() => (
            hub.client.send(request.query("force", "true")).await?,
            Some(error),
        ),
        other => (other?, None),
    };
    Ok((
        Resource {
            key,
            before,
            after: Some(after),
        },
        conflict,
    ))
}

/// Returns the objects that `manager` has applied, and that are not listed.
async fn pruned(
    hub: &AddonContext,
    manager: &str,
    listed: &BTreeSet<ObjectRef>,
) -> Result<Vec<Resource>, client::Error> {
    let mut found = Vec::new();
    for kind in KINDS {
        let mut list = Request::get(collection(kind, ""));
        if kind == "ManifestWork" {
            list = list.query("labelSelector", &format!("!{}", names::ADDON_LABEL));
        }
        for metadata in hub
            .client
            .metadata(list)
            .await?
            .into_iter()
            .map(|it| it.metadata)
        {
            let is_applied = is_applied_by(&metadata, manager);
            let key = ObjectRef {
                group: "pennant.dev".to_owned(),
                kind: kind.to_owned(),
                namespace: metadata.namespace.unwrap_or_default(),
                name: metadata.name.unwrap_or_default(),
            };
            if is_applied
                && !listed.contains(&key)
                && let Some(before) = hub.client.find(Request::get(path(&key))).await?
            {
                found.push(Resource {
                    key,
                    before: Some(before),
                    after: None,
                });
            }
        }
    }
    Ok(found)
}

fn is_applied_by(metadata: &ObjectMeta, manager: &str) -> bool {
    let mut all = metadata
        .managed_fields
        .iter()
        .flatten()
        .filter_map(|it| it.manager.as_deref());
    let is_own =
        |name: &str| name == manager || name.strip_suffix("-client-side-apply") == Some(manager);
    metadata.deletion_timestamp.is_none()
        && !(metadata.namespace.is_some() && is_generated(metadata))
        && all.any(is_own)
}

/// Decides as the admission policies do. The hub may not delete these, even in a dry run.
fn deletion_refusal(object: &Value) -> Option<String> {
    if object["metadata"]["annotations"][names::ALLOW_DELETE] == "true" {
        return None;
    }
    if object["kind"] == "Addon" {
        let works = object["status"]["works"].as_u64()? as usize;
        let limit =
            RemovalLimit(AddonSpec::deserialize(&object["spec"]).ok()?.removal_limit).of(works);
        return (works > limit)
            .then(|| format!("it runs on {works} clusters and its removalLimit allows {limit}"));
    }
    let mut conditions = object["status"]["conditions"].as_array()?.iter();
    let is_connected = conditions.any(|it| it["type"] == "Connected" && it["status"] == "True");
    (object["kind"] == "ManagedCluster" && is_connected)
        .then(|| "its agent is connected".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_is_refused_as_the_policies_refuse_it() {
        let addon = |works, limit: Value| json!({"kind": "Addon", "spec": {"removalLimit": limit}, "status": {"works": works}});
        let cluster = |status| json!({"kind": "ManagedCluster", "status": {"conditions": [{"type": "Connected", "status": status}]}});
        let mut allowed = cluster("True");
        allowed["metadata"] = json!({"annotations": {names::ALLOW_DELETE: "true"}});
        for (object, is_refused) in [
            (addon(1, Value::Null), false),
            (addon(2, Value::Null), true),
            (addon(50, json!("100%")), false),
            (addon(1, json!(0)), true),
            (cluster("True"), true),
            (cluster("False"), false),
            (allowed, false),
        ] {
            assert_eq!(deletion_refusal(&object).is_some(), is_refused, "{object}");
        }
    }

    #[test]
    fn only_what_the_manager_has_applied_is_pruned() {
        let is_pruned = |manager| {
            let metadata = json!({"name": "a", "managedFields": [{"manager": manager}]});
            is_applied_by(&serde_json::from_value(metadata).unwrap(), "kubectl")
        };
        assert!(is_pruned("kubectl") && is_pruned("kubectl-client-side-apply"));
        assert!(!is_pruned("kubectl-label") && !is_pruned("pennant"));
    }
}
