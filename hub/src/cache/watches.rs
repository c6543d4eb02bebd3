//! The four watches that feed the cache.

use std::sync::{Arc, Weak, atomic::Ordering};

use k8s_openapi::api::core::v1::Namespace as NamespaceObject;
use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use pennant_api::{Side, cluster::ManagedCluster, digest::Digest, names, work::ManifestWork};
use pennant_runtime::{
    client::Client,
    watch,
    watch::{Change, RawObject},
};

use super::Cache;
use crate::{
    model::{Addon, AddonPauses, CachedCluster, Cluster, Namespace, Work},
    work_spec::Spec,
};

#[derive(Clone, Copy)]
enum WatchedKind {
    Clusters,
    Namespaces,
    Works,
    Addons,
}

impl Cache {
    pub async fn watch_all(&self, client: &Client) {
        let owned = Config::default().labels(names::CLUSTER_LABEL);
        let all = Config::default;
        tokio::join!(
            watch::run("ManagedClusters", Api::all(client.kube()), all(), |c| self
                .on_cluster(c)),
            watch::run("Namespaces", Api::all(client.kube()), owned, |c| self
                .on_namespace(c)),
            watch::run("ManifestWorks", Api::all(client.kube()), all(), |c| self
                .on_work(c)),
            watch::run("Addons", Api::all(client.kube()), all(), |c| self
                .on_addon(c)),
        );
    }

    fn on_cluster(&self, change: Change<RawObject<ManagedCluster>>) {
        let Some((object, listing)) = self.admit(WatchedKind::Clusters, change) else {
            return;
        };
        self.update_or_create(&object.name_any(), |cluster| {
            let before = cluster.managed.take();
            cluster.managed = listing.map(|listing| CachedCluster::read(&object, listing, before));
            cluster.mark_all_dirty();
        });
        self.wake_addons();
    }

    fn on_namespace(&self, change: Change<PartialObjectMeta<NamespaceObject>>) {
        let Some((object, listing)) = self.admit(WatchedKind::Namespaces, change) else {
            return;
        };
        let name = object.name_any();
        let owned = pennant_api::cluster::is_cluster_namespace(&object.metadata);
        self.update_or_create(&name, |cluster| {
            cluster.namespace = listing.filter(|_| owned).map(|listing| Namespace {
                terminating: object.metadata.deletion_timestamp.is_some(),
                listing,
            });
            cluster.namespace_problem = None;
            cluster.mark_all_dirty();
        });
        self.wake_addons();
    }

    fn on_work(&self, change: Change<RawObject<ManifestWork>>) {
        let Some((object, listing)) = self.admit(WatchedKind::Works, change) else {
            return;
        };
        self.store_work(&object, listing);
        self.newest_work
            .send_modify(|newest| *newest = watch::version_of(&object.metadata).max(*newest));
        let name = object.name_any();
        for (addon, wake) in self.addons.lock().values() {
            if addon.name == name || addon.dependencies().any(|it| it.name == name) {
                wake.notify_one();
            }
        }
    }

    fn store_work(&self, object: &RawObject<ManifestWork>, listing: Option<u64>) {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let Some(listing) = listing else {
            self.update_or_create_for(&namespace, Some(&name), |cluster| {
                drop(cluster.works.remove(&name))
            });
            return;
        };
        let spec = self.spec(object.spec_text());
        self.update_or_create_for(&namespace, Some(&name), |cluster| {
            let before = cluster.works.remove(&name).map(|work| *work);
            let work = Box::new(Work::read(object, spec, listing, before));
            cluster.dirty.insert(name.clone());
            cluster.works.insert(name.clone(), work);
        });
    }

    /// Most events are status writes. Reading a spec is slow, and is done outside the locks.
    fn spec(&self, text: &str) -> Arc<Spec> {
        let digest = Digest::of(text.as_bytes());
        if let Some(known) = self.specs.lock().get(&digest).and_then(Weak::upgrade) {
            return known;
        }
        let (spec, mut all) = (Arc::new(Spec::read(text)), self.specs.lock());
        if all.len() == all.capacity() {
            all.retain(|_, spec| spec.strong_count() > 0);
        }
        all.insert(digest, Arc::downgrade(&spec));
        spec
    }

    fn on_addon(&self, change: Change<RawObject<pennant_api::addon::Addon>>) {
        let Some((object, listing)) = self.admit(WatchedKind::Addons, change) else {
            return;
        };
        let name = object.name_any();
        let before = self.addon(&name);
        let addon =
            listing.map(|listing| Arc::new(Addon::read(&object, listing, before.as_deref())));
        // The clusters come first: whoever sees the Addon at a version relies on them to have its pause.
        self.propagate_pauses(&name, addon.as_deref().and_then(Addon::pauses));
        let same = before.map(|before| before.meta.uid.clone())
            == addon.as_ref().map(|addon| addon.meta.uid.clone());
        let mut addons = self.addons.lock();
        let wake = addons
            .remove(&name)
            .filter(|_| same)
            .map(|(_, wake)| wake)
            .unwrap_or_default();
        wake.notify_one();
        addons.extend(addon.map(|addon| (name, (addon, wake))));
        self.addon_names.send_if_modified(|()| !same);
    }

    fn propagate_pauses(&self, addon: &str, pauses: Option<AddonPauses>) {
        let entries = self.entries.lock();
        let mut all = self.addon_pauses.lock();
        if all.get(addon) == pauses.as_ref() {
            return;
        }
        Arc::make_mut(&mut all).remove(addon);
        Arc::make_mut(&mut all).extend(pauses.map(|pauses| (addon.to_owned(), pauses)));
        for entry in entries.values() {
            entry.update(|cluster| {
                cluster.addon_pauses = all.clone();
                cluster.dirty.insert(addon.to_owned());
            });
        }
    }

    /// Deals with the start and end of listings. For an object, gives the listing that it is
    /// present in, or `None` if it was deleted.
    fn admit<K>(&self, kind: WatchedKind, change: Change<K>) -> Option<(K, Option<u64>)> {
        let listing = &self.listings[kind as usize];
        match change {
            Change::Present(object) => {
                return Some((object, Some(listing.load(Ordering::Relaxed))));
            }
            Change::Deleted(object) => return Some((object, None)),
            Change::Init => {
                listing.fetch_add(1, Ordering::Relaxed);
                self.synced.send_modify(|all| all[kind as usize] = false);
            }
            Change::InitDone => self.sweep(kind, listing.load(Ordering::Relaxed)),
            Change::Broken { gone, .. } => {
                if gone && !self.logged_missing_crds.swap(true, Ordering::Relaxed) {
                    tracing::error!("{}", Side::Hub.missing_crds());
                }
            }
        }
        None
    }

    /// Drops what the listing did not mention.
    fn sweep(&self, kind: WatchedKind, listing: u64) {
        let entries = self.entries();
        for (addon, _) in self.addons().iter().filter(|(addon, _)| {
            matches!(kind, WatchedKind::Addons) && addon.meta.listing != listing
        }) {
            self.propagate_pauses(&addon.name, None);
            self.addons.lock().remove(&addon.name);
            self.addon_names.send_replace(());
        }
        for entry in &entries {
            let mut cluster = entry.state.lock();
            match kind {
                WatchedKind::Clusters => {
                    drop(cluster.managed.take_if(|r| r.meta.listing != listing))
                }
                WatchedKind::Namespaces => {
                    cluster.namespace.take_if(|n| n.listing != listing);
                }
                WatchedKind::Works => cluster.works.retain(|_, work| work.meta.listing == listing),
                WatchedKind::Addons => {}
            }
        }
        self.synced.send_modify(|all| all[kind as usize] = true);
        for entry in entries {
            entry.update(Cluster::mark_all_dirty);
        }
        self.wake_addons();
    }
}
