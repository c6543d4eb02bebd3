//! What is released instead of deleted, because deleting it would take more with it.

use kube::api::ObjectMeta;
use pennant_api::Reason;
use pennant_manifest::manifest;
use pennant_runtime::{
    client,
    client::{Meta, Request},
    paths,
};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    errand::Errand,
    failure::{Failure, Stop},
};
use crate::{
    cluster::{
        catalog::{Catalog, Served},
        object::Object,
    },
    key::ObjectRef,
    marks,
};

/// How often to look again before an object that cannot be checked is released.
const DOUBTS: u32 = 4;

/// Why the object has to stay, if it has to.
pub async fn reason(errand: &Errand<'_, '_>, live: &Object) -> Result<Option<String>, Stop> {
    let key = errand.key;
    let checked = if key.is_claim() || key.is_volume() {
        Ok(Some("it may hold data".to_owned()))
    } else if key.is_namespace() {
        namespace(errand, live).await
    } else if key.is_crd() && live.annotation(marks::ADOPTED).is_some() {
        Ok(Some("Pennant did not create it".to_owned()))
    } else if key.is_crd() {
        crd(errand, &live.value).await
    } else {
        Ok(None)
    };
    let attempts = errand
        .memo
        .setback
        .as_ref()
        .map_or(0, |setback| setback.attempts);
    match checked {
        Ok(reason) => Ok(reason),
        Err(doubt) if attempts >= DOUBTS => {
            Ok(Some(format!("what it holds cannot be checked: {doubt}")))
        }
        Err(doubt) => Err(Failure::passing(
            Reason::Pruning,
            format!("checking what it holds: {doubt}"),
        )
        .into()),
    }
}

/// Kubernetes does not let a volume go while its claim is there, whatever the manifest says.
pub async fn claim_of_volume(
    errand: &Errand<'_, '_>,
    live: &Object,
) -> Result<Option<String>, Stop> {
    let claim = &live.value["spec"]["claimRef"];
    let place = claim["namespace"].as_str().zip(claim["name"].as_str());
    let Some((namespace, name)) = place.filter(|_| errand.key.is_volume()) else {
        return Ok(None);
    };
    let path = format!(
        "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
        paths::escape(namespace),
        paths::escape(name)
    );
    let found = errand
        .pass
        .agent
        .client
        .find::<Meta>(Request::get(path).metadata())
        .await;
    let stays = (found.map_err(|error| errand.failure(&error))?)
        .is_some_and(|found| found.metadata.deletion_timestamp.is_none());
    Ok(stays.then(|| format!("the claim {namespace}/{name} still uses it")))
}

async fn namespace(errand: &Errand<'_, '_>, live: &Object) -> Result<Option<String>, String> {
    let (agent, name) = (errand.pass.agent, &errand.key.name);
    if live.annotation(marks::CREATED).is_none() {
        return Ok(Some("Pennant did not create it".to_owned()));
    }
    let catalog = agent
        .discovery
        .read(&agent.client, Some(Instant::now()))
        .await
        .map_err(|e| e.to_string())?;
    let inside = |key: &ObjectRef| {
        key.namespace == *name
            && catalog
                .find(key, None)
                .is_none_or(|served| served.namespaced)
    };
    if let Some(reason) = in_use(errand, inside) {
        return Ok(Some(reason));
    }
    for served in catalog
        .preferred()
        .filter(|served| served.namespaced && served.stored && !is_debris(served))
    {
        let counts = |object: Meta| {
            Some(object.metadata).filter(|metadata| is_someones(&catalog, served, metadata))
        };
        let list = Request::get(served.collection(name)).metadata_list();
        match agent.client.scan(list, 100, counts).await {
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
    match catalog.down.first() {
        Some(group) => Err(format!("the API {group} is not answering")),
        // A work may have arrived while all that was being listed.
        None => Ok(in_use(errand, inside)),
    }
}

fn in_use(errand: &Errand<'_, '_>, picks: impl Fn(&ObjectRef) -> bool) -> Option<String> {
    let work = errand
        .pass
        .agent
        .roster
        .read(|board| board.user(errand.pass.work, picks))?;
    Some(format!("the work {work} still uses it"))
}

/// Kinds that only ever describe other objects, or the processes that ran here.
fn is_debris(served: &Served) -> bool {
    let kind = (served.group.as_str(), served.kind.as_str());
    matches!(
        kind,
        ("" | "events.k8s.io", "Event") | ("coordination.k8s.io", "Lease")
    )
}

/// Whether an object is there in its own right. One that has an owner in the namespace counts
/// through that owner, if the owner is still there.
fn is_someones(catalog: &Catalog, served: &Served, metadata: &ObjectMeta) -> bool {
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
            catalog
                .find(&key, None)
                .is_none_or(|served| served.namespaced)
        });
    let claim = core && kind == "PersistentVolumeClaim";
    metadata.deletion_timestamp.is_none() && (claim || !((core && automatic) || owned_here))
}

async fn crd(errand: &Errand<'_, '_>, crd: &Value) -> Result<Option<String>, String> {
    let agent = errand.pass.agent;
    let Some(served) = Served::defined_by(crd).next() else {
        return Ok(Some(
            "it serves no version, so its objects cannot be checked".to_owned(),
        ));
    };

    let staying = |object: Meta| {
        Some(object.metadata).filter(|metadata| metadata.deletion_timestamp.is_none())
    };
    let list = Request::get(served.collection("")).metadata_list();
    let found: Result<_, client::Error> = agent.client.scan(list, 100, staying).await;
    let name = |found: ObjectMeta| {
        format!(
            "the {} {} would go with it",
            served.kind,
            found.name.unwrap_or_default()
        )
    };
    match in_use(errand, |key| key.is(&served.group, &served.kind)) {
        Some(reason) => Ok(Some(reason)),
        None => found
            .map(|found| found.map(name))
            .map_err(|error| error.to_string()),
    }
}
