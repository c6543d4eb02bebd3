//! What is released instead of deleted, because deleting it would take more with it.

use kube::api::ObjectMeta;
use pennant_api::Reason;
use pennant_manifest::{manifest, object_ref::ObjectRef};
use pennant_runtime::{
    client,
    client::{Meta, Request},
    paths,
};
use serde_json::Value;
use tokio::time::Instant;

use super::ObjectReconciler;
use crate::{
    discovery::{RestMapper, ServedResource},
    labels,
    live_object::LiveObject,
    reconcile::error::{Failure, ObjectError},
};

/// How often to look again before an object that cannot be checked is released.
const MAX_CHECK_ATTEMPTS: u32 = 4;

/// Why the object has to stay, if it has to.
pub async fn reason(
    object: &ObjectReconciler<'_, '_>,
    live: &LiveObject,
) -> Result<Option<String>, ObjectError> {
    let key = object.key;
    let checked = if key.is_claim() || key.is_volume() {
        Ok(Some("it may hold data".to_owned()))
    } else if key.is_namespace() {
        namespace(object, live).await
    } else if key.is_crd() && live.annotation(labels::ADOPTED).is_some() {
        Ok(Some("Pennant did not create it".to_owned()))
    } else if key.is_crd() {
        crd(object, &live.value).await
    } else {
        Ok(None)
    };
    let attempts = object
        .cache
        .retry
        .as_ref()
        .map_or(0, |retry| retry.attempts);
    match checked {
        Ok(reason) => Ok(reason),
        Err(cause) if attempts >= MAX_CHECK_ATTEMPTS => {
            Ok(Some(format!("what it holds cannot be checked: {cause}")))
        }
        Err(cause) => Err(Failure::transient(
            Reason::Pruning,
            format!("checking what it holds: {cause}"),
        )
        .into()),
    }
}

/// Kubernetes does not let a volume go while its claim is there, whatever the manifest says.
pub async fn claim_of_volume(
    object: &ObjectReconciler<'_, '_>,
    live: &LiveObject,
) -> Result<Option<String>, ObjectError> {
    let claim = &live.value["spec"]["claimRef"];
    let name = claim["namespace"].as_str().zip(claim["name"].as_str());
    let Some((namespace, name)) = name.filter(|_| object.key.is_volume()) else {
        return Ok(None);
    };
    let path = format!(
        "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
        paths::escape(namespace),
        paths::escape(name)
    );
    let found = object
        .run
        .client()
        .find::<Meta>(Request::get(path).metadata())
        .await;
    let stays = (found.map_err(|error| object.failure(&error))?)
        .is_some_and(|found| found.metadata.deletion_timestamp.is_none());
    Ok(stays.then(|| format!("the claim {namespace}/{name} still uses it")))
}

async fn namespace(
    object: &ObjectReconciler<'_, '_>,
    live: &LiveObject,
) -> Result<Option<String>, String> {
    let (ctx, name) = (object.run.ctx, &object.key.name);
    if live.annotation(labels::CREATED).is_none() {
        return Ok(Some("Pennant did not create it".to_owned()));
    }
    let mapper = ctx
        .discovery
        .read(Some(Instant::now()))
        .await
        .map_err(|e| e.to_string())?;
    let inside = |key: &ObjectRef| {
        key.namespace == *name
            && mapper
                .find(key, None)
                .is_none_or(|served| served.namespaced)
    };
    if let Some(reason) = in_use(object, inside) {
        return Ok(Some(reason));
    }
    for served in mapper
        .preferred()
        .filter(|served| served.namespaced && served.stored && !is_ephemeral(served))
    {
        let counts = |object: Meta| {
            Some(object.metadata)
                .filter(|metadata| keeps_namespace_alive(&mapper, served, metadata))
        };
        let list = Request::get(served.collection(name)).metadata_list();
        match ctx.client.scan(list, 100, counts).await {
            Ok(Some(found)) => {
                return Ok(Some(format!(
                    "it holds {} {}",
                    served.kind,
                    found.name.unwrap_or_default()
                )));
            }
            Err(error) if !error.is_not_found() => return Err(error.to_string()),
            _ => {}
        }
    }
    match mapper.down.first() {
        Some(group) => Err(format!("the API {group} is not answering")),
        // A work may have arrived while all that was being listed.
        None => Ok(in_use(object, inside)),
    }
}

fn in_use(object: &ObjectReconciler<'_, '_>, picks: impl Fn(&ObjectRef) -> bool) -> Option<String> {
    let work = object
        .run
        .registry(|works| works.user(object.run.work, picks))?;
    Some(format!("the work {work} still uses it"))
}

/// Kinds that only ever describe other objects, or the processes that ran here.
fn is_ephemeral(served: &ServedResource) -> bool {
    let kind = (served.group.as_str(), served.kind.as_str());
    matches!(
        kind,
        ("" | "events.k8s.io", "Event") | ("coordination.k8s.io", "Lease")
    )
}

/// Whether an object is there in its own right. One that has an owner in the namespace counts
/// through that owner, if the owner is still there.
fn keeps_namespace_alive(
    mapper: &RestMapper,
    served: &ServedResource,
    metadata: &ObjectMeta,
) -> bool {
    let (kind, name) = (
        served.kind.as_str(),
        metadata.name.as_deref().unwrap_or_default(),
    );
    let core = served.group.is_empty();
    let managed_by = metadata
        .labels
        .as_ref()
        .and_then(|labels| labels.get("endpoints.kubernetes.io/managed-by"));
    let automatic = matches!(
        (kind, name),
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt")
    ) || (kind == "Endpoints" && managed_by.is_some());
    let owners = metadata.owner_references.as_deref().unwrap_or_default();
    let owned_here = !owners.is_empty()
        && owners.iter().all(|owner| {
            let (group, _) = manifest::group_and_version(&owner.api_version);
            let key = ObjectRef {
                group: group.to_owned(),
                kind: owner.kind.clone(),
                namespace: String::new(),
                name: String::new(),
            };
            mapper
                .find(&key, None)
                .is_none_or(|served| served.namespaced)
        });
    let claim = core && kind == "PersistentVolumeClaim";
    metadata.deletion_timestamp.is_none() && (claim || !((core && automatic) || owned_here))
}

async fn crd(object: &ObjectReconciler<'_, '_>, crd: &Value) -> Result<Option<String>, String> {
    let ctx = object.run.ctx;
    let Some(served) = ServedResource::defined_by(crd).next() else {
        return Ok(Some(
            "it serves no version, so its objects cannot be checked".to_owned(),
        ));
    };

    let staying = |object: Meta| {
        Some(object.metadata).filter(|metadata| metadata.deletion_timestamp.is_none())
    };
    let list = Request::get(served.collection("")).metadata_list();
    let found: Result<_, client::Error> = ctx.client.scan(list, 100, staying).await;
    let name = |found: ObjectMeta| {
        format!(
            "the {} {} would go with it",
            served.kind,
            found.name.unwrap_or_default()
        )
    };
    match in_use(object, |key| key.is(&served.group, &served.kind)) {
        Some(reason) => Ok(Some(reason)),
        None => found
            .map(|found| found.map(name))
            .map_err(|error| error.to_string()),
    }
}
