//! Finds a work's pods: those whose owners lead to an object that it has applied.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use kube::api::ObjectMeta;
use pennant_api::applied::{Entry, Prune};
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::{client::Request, paths::escape};
use serde::Deserialize;

use super::to_message;
use crate::{cluster::owners::OwnerCache, reconcile::context::Context, registry::WorkView};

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

/// Returns the objects that the work has written.
pub fn applied(view: &WorkView) -> impl Iterator<Item = (&ObjectRef, &Entry)> {
    (view.inventory.iter())
        .filter(|(_, entry)| entry.digest.is_some() && entry.prune != Some(Prune::ReadOnly))
}

/// Returns the namespaces in which the work can have pods.
pub fn namespaces(view: &WorkView) -> BTreeSet<&str> {
    let all = applied(view).map(|(key, _)| match key.is_namespace() {
        true => key.name.as_str(),
        false => key.namespace.as_str(),
    });
    all.filter(|name| !name.is_empty()).collect()
}

/// Remembers owners from one search to the next.
#[derive(Default)]
pub struct PodFinder {
    owners: OwnerCache,
}

impl PodFinder {
    /// Returns the work's pods, each with the applied object that it belongs to.
    pub async fn find(&self, ctx: &Context, work: &str) -> Result<Vec<(ObjectRef, Pod)>, String> {
        let view = super::view(ctx, work, &Default::default()).await?;
        let roots: HashMap<&str, &ObjectRef> = applied(&view)
            .filter_map(|(key, entry)| Some((entry.uid.as_deref()?, key)))
            .collect();
        let mut found = Vec::new();
        for namespace in namespaces(&view) {
            let list = Request::get(format!("/api/v1/namespaces/{}/pods", escape(namespace)));
            for pod in ctx.client.list::<Pod>(list).await.map_err(to_message)? {
                let by_uid = |uid: &str| roots.get(uid).copied().cloned();
                let mut root = pod.metadata.uid.as_deref().and_then(by_uid);
                if root.is_none() {
                    let owners = pod.metadata.owner_references.clone().unwrap_or_default();
                    let api = (&ctx.client, &ctx.discovery);
                    let above = self
                        .owners
                        .root(api, namespace, owners, |it| by_uid(&it.uid));
                    root = above.await.map_err(to_message)?.map(|root| root.key);
                }
                found.extend(root.map(|root| (root, pod)));
            }
        }
        Ok(found)
    }
}
