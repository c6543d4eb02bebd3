//! Notices changes to the Secrets that `valuesFrom` names. It watches their metadata alone.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use parking_lot::Mutex;
use pennant_api::addon::AddonTemplate;
use pennant_runtime::{
    client::{Client, name_selector},
    watch::{self, Change},
};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
struct ChangeCounts {
    /// A relist may hide a deletion, so it counts as a change in every namespace.
    listings: u64,
    by_namespace: HashMap<String, u64>,
}

#[derive(Default)]
pub struct ValuesSecrets {
    changes: Arc<Mutex<ChangeCounts>>,
    watches: HashMap<String, AbortOnDropHandle<()>>,
}

impl ValuesSecrets {
    /// Grows whenever one of the cluster's Secrets may have changed.
    pub fn version(&self, cluster: &str) -> u64 {
        let changes = self.changes.lock();
        changes.listings + changes.by_namespace.get(cluster).copied().unwrap_or(0)
    }

    pub fn watch(&mut self, client: &Client, template: &AddonTemplate, wake: &Arc<Notify>) {
        for name in template
            .values_from
            .iter()
            .map(|from| &from.secret_ref.name)
        {
            if self.watches.contains_key(name) {
                continue;
            }
            let (changes, wake) = (self.changes.clone(), wake.clone());
            let api: Api<PartialObjectMeta<Secret>> = Api::all(client.kube());
            let config = Config::default().fields(&name_selector(name));
            let mut listed = false;
            let following = watch::run("values Secrets", api, config, move |change| {
                let mut changes = changes.lock();
                match change {
                    Change::Init => listed = false,
                    Change::InitDone => (listed, changes.listings) = (true, changes.listings + 1),
                    Change::Present(secret) | Change::Deleted(secret) if listed => {
                        let namespace = secret.namespace().unwrap_or_default();
                        *changes.by_namespace.entry(namespace).or_default() += 1;
                    }
                    _ => return,
                }
                wake.notify_one();
            });
            self.watches.insert(
                name.clone(),
                AbortOnDropHandle::new(tokio::spawn(following)),
            );
        }
    }
}
