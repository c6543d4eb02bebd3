//! Follows owner references, from a pod or the like up to an object that a work has applied.
//!
//! Matching by label would be unsafe, since any pod can have any labels.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use parking_lot::Mutex;
use pennant_api::names;
use pennant_manifest::{manifest, object_ref::ObjectRef, secret_fields::SecretFields};
use pennant_runtime::client::{Client, Meta, Request};
use serde_json::json;

use super::ApiResult;
use crate::discovery::Discovery;

/// Enough for an operator's resource, a CronJob, a Job, its pod and an Event, with room to spare.
const MAX_OWNERS: usize = 7;
const MAX_CACHED: usize = 10_000;

/// The applied object that another object descends from.
pub struct Root {
    pub key: ObjectRef,
    /// What the owners in between mark as secret. A ReplicaSet keeps the mark of its own revision.
    pub secrets: SecretFields,
}

#[derive(Default)]
struct Owner {
    references: Vec<OwnerReference>,
    secrets: SecretFields,
}

/// Caches each owner by its UID.
#[derive(Default)]
pub struct OwnerCache(Mutex<HashMap<String, Arc<Owner>>>);

/// Returns the key of an owner, supposing that it is in this namespace.
pub fn key_of(owner: &OwnerReference, namespace: &str) -> ObjectRef {
    ObjectRef {
        group: manifest::group_and_version(&owner.api_version).0.to_owned(),
        kind: owner.kind.clone(),
        namespace: namespace.to_owned(),
        name: owner.name.clone(),
    }
}

impl OwnerCache {
    /// `applied` says whether a reference is to an object of the work.
    pub async fn root(
        &self,
        (client, discovery): (&Client, &Discovery),
        namespace: &str,
        mut references: Vec<OwnerReference>,
        applied: impl Fn(&OwnerReference) -> Option<ObjectRef>,
    ) -> ApiResult<Option<Root>> {
        let mut secrets = SecretFields::default();
        for _ in 0..MAX_OWNERS {
            if let Some(key) = references.iter().find_map(&applied) {
                return Ok(Some(Root { key, secrets }));
            }
            let controller = references.iter().find(|it| it.controller == Some(true));
            let Some(reference) = controller.or(references.first()) else {
                break;
            };
            let cached = self.0.lock().get(&reference.uid).cloned();
            let owner = match cached {
                Some(owner) => owner,
                None => self.remember(
                    &reference.uid,
                    read(client, discovery, reference, namespace).await?,
                ),
            };
            secrets = secrets.and(&owner.secrets);
            references = owner.references.clone();
        }
        Ok(None)
    }

    fn remember(&self, uid: &str, owner: Owner) -> Arc<Owner> {
        let (mut all, owner) = (self.0.lock(), Arc::new(owner));
        if all.len() >= MAX_CACHED {
            all.clear();
        }
        all.insert(uid.to_owned(), owner.clone());
        owner
    }
}

async fn read(
    client: &Client,
    discovery: &Discovery,
    reference: &OwnerReference,
    namespace: &str,
) -> ApiResult<Owner> {
    let (mapper, mut key) = (discovery.read(None).await?, key_of(reference, namespace));
    let Some(served) = mapper.find(&key, None) else {
        return Ok(Owner::default());
    };
    if !served.namespaced {
        key.namespace.clear();
    }
    match client
        .send(Request::get(served.path(&key)).metadata())
        .await
    {
        Ok(Meta { metadata }) if metadata.uid.as_ref() == Some(&reference.uid) => {
            let mark = metadata
                .annotations
                .and_then(|mut all| all.remove(names::SECRET));
            Ok(Owner {
                references: metadata.owner_references.unwrap_or_default(),
                secrets: SecretFields::of(
                    &json!({"metadata": {"annotations": {names::SECRET: mark}}}),
                ),
            })
        }
        Err(error) if error.is_transient() => Err(error),
        // Someone else's pod with an unreadable owner must not hide the work's own.
        _ => Ok(Owner::default()),
    }
}
