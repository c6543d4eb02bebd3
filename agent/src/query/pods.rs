//! Finds a work's pods: those whose owners lead to an object that it has applied.
//!
//! Matching by label would be unsafe, since any pod can have any labels.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::{
    api::core::v1::{ContainerStatus, PodStatus},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::api::ObjectMeta;
use pennant_api::applied::Prune;
use pennant_manifest::{manifest, object_ref::ObjectRef};
use pennant_runtime::{
    client::{Meta, Request},
    paths::escape,
};
use serde::Deserialize;

use super::to_message;
use crate::{cluster::ApiResult, reconcile::context::Context};

/// Enough for an operator's resource, a CronJob, a Job and its pod, with room to spare.
const MAX_OWNERS: usize = 6;

/// A pod without its spec, which can hold secrets.
#[derive(Deserialize)]
pub struct Pod {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub status: PodStatus,
}

pub fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let init = status.init_container_statuses.iter();
    init.chain(&status.container_statuses).flatten()
}

/// Remembers owners from one search to the next.
#[derive(Default)]
pub struct PodFinder {
    /// The owner references of each intermediate owner, by that owner's UID.
    owners: HashMap<String, Vec<OwnerReference>>,
}

impl PodFinder {
    /// Returns the work's pods, each with the applied object that it belongs to.
    pub async fn find(
        &mut self,
        ctx: &Context,
        work: &str,
    ) -> Result<Vec<(ObjectRef, Pod)>, String> {
        let view = super::view(ctx, work, &Default::default()).await?;
        let applied = || {
            (view.inventory.iter())
                .filter(|(_, entry)| entry.digest.is_some() && entry.prune != Some(Prune::ReadOnly))
        };
        let roots: HashMap<&str, &ObjectRef> = applied()
            .filter_map(|(key, entry)| Some((entry.uid.as_deref()?, key)))
            .collect();
        let namespaces = applied().map(|(key, _)| {
            if key.is_namespace() {
                &key.name
            } else {
                &key.namespace
            }
        });
        let mut found = Vec::new();
        for namespace in namespaces
            .filter(|name| !name.is_empty())
            .collect::<BTreeSet<_>>()
        {
            let list = Request::get(format!("/api/v1/namespaces/{}/pods", escape(namespace)));
            for pod in ctx.client.list::<Pod>(list).await.map_err(to_message)? {
                let root = self.root(ctx, &roots, &pod.metadata).await;
                let root = root.map_err(to_message)?;
                found.extend(root.map(|root| (root.clone(), pod)));
            }
        }
        Ok(found)
    }

    async fn root<'k>(
        &mut self,
        ctx: &Context,
        roots: &HashMap<&str, &'k ObjectRef>,
        pod: &ObjectMeta,
    ) -> ApiResult<Option<&'k ObjectRef>> {
        if let Some(root) = pod.uid.as_deref().and_then(|uid| roots.get(uid)) {
            return Ok(Some(root));
        }
        let mut references = pod.owner_references.clone().unwrap_or_default();
        for _ in 0..MAX_OWNERS {
            if let Some(root) = references
                .iter()
                .find_map(|owner| roots.get(owner.uid.as_str()))
            {
                return Ok(Some(root));
            }
            let controller = references
                .iter()
                .find(|owner| owner.controller == Some(true));
            let Some(owner) = controller.or(references.first()).cloned() else {
                break;
            };
            if !self.owners.contains_key(&owner.uid) {
                let above =
                    owners_of(ctx, &owner, pod.namespace.as_deref().unwrap_or_default()).await?;
                self.owners.insert(owner.uid.clone(), above);
            }
            references = self.owners.get(&owner.uid).cloned().unwrap_or_default();
        }
        Ok(None)
    }
}

async fn owners_of(
    ctx: &Context,
    owner: &OwnerReference,
    namespace: &str,
) -> ApiResult<Vec<OwnerReference>> {
    let mut key = ObjectRef {
        group: manifest::group_and_version(&owner.api_version).0.to_owned(),
        kind: owner.kind.clone(),
        namespace: String::new(),
        name: owner.name.clone(),
    };
    let mapper = ctx.discovery.read(None).await?;
    let Some(served) = mapper.find(&key, None) else {
        return Ok(Vec::new());
    };
    key.namespace
        .push_str(if served.namespaced { namespace } else { "" });
    let read = Request::get(served.path(&key)).metadata();
    match ctx.client.send::<Meta>(read).await {
        Ok(found) if found.metadata.uid.as_ref() == Some(&owner.uid) => {
            Ok(found.metadata.owner_references.unwrap_or_default())
        }
        Err(error) if error.is_transient() => Err(error),
        // Someone else's pod with an unreadable owner must not hide the work's own.
        _ => Ok(Vec::new()),
    }
}
