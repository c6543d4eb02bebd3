//! Notices changes to the Secrets and ConfigMaps that `valuesFrom` names. It watches their metadata
//! alone.

use std::{collections::HashMap, fmt::Debug, sync::Arc};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Api, Resource, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use parking_lot::Mutex;
use pennant_api::addon::{AddonTemplate, ValuesKind, ValuesRef};
use pennant_runtime::{
    client::name_selector,
    watch::{self, Change},
};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::context::AddonContext;

#[derive(Default)]
struct ChangeCounts {
    /// A relist may hide a deletion, so it counts as a change in every namespace.
    listings: u64,
    by_namespace: HashMap<String, u64>,
}

#[derive(Default)]
pub struct ValuesWatch {
    changes: Arc<Mutex<ChangeCounts>>,
    /// By kind, name, and whether the object is shared.
    watches: HashMap<(ValuesKind, String, bool), AbortOnDropHandle<()>>,
}

impl ValuesWatch {
    /// Grows whenever one of the objects in the namespace may have changed.
    pub fn version(&self, namespace: &str) -> u64 {
        let changes = self.changes.lock();
        changes.listings + changes.by_namespace.get(namespace).copied().unwrap_or(0)
    }

    pub fn watch(&mut self, ctx: &AddonContext, template: &AddonTemplate, wake: &Arc<Notify>) {
        for (kind, reference) in template.values_from.iter().filter_map(|it| it.reference()) {
            let key = (kind, reference.name.clone(), reference.shared);
            self.watches.entry(key).or_insert_with(|| {
                let (changes, wake) = (self.changes.clone(), wake.clone());
                match kind {
                    ValuesKind::Secret => start::<Secret>(ctx, reference, changes, wake),
                    ValuesKind::ConfigMap => start::<ConfigMap>(ctx, reference, changes, wake),
                }
            });
        }
    }
}

fn start<K>(
    ctx: &AddonContext,
    reference: &ValuesRef,
    changes: Arc<Mutex<ChangeCounts>>,
    wake: Arc<Notify>,
) -> AbortOnDropHandle<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Send + 'static,
{
    let api: Api<PartialObjectMeta<K>> = match reference.shared {
        true => Api::namespaced(ctx.client.kube(), &ctx.namespace),
        false => Api::all(ctx.client.kube()),
    };
    let (config, mut listed) = (
        Config::default().fields(&name_selector(&reference.name)),
        false,
    );
    let following = watch::run("values", api, config, move |change| {
        let mut changes = changes.lock();
        match change {
            Change::Init => listed = false,
            Change::InitDone => (listed, changes.listings) = (true, changes.listings + 1),
            Change::Present(object) | Change::Deleted(object) if listed => {
                let namespace = object.namespace().unwrap_or_default();
                *changes.by_namespace.entry(namespace).or_default() += 1;
            }
            _ => return,
        }
        wake.notify_one();
    });
    AbortOnDropHandle::new(tokio::spawn(following))
}
