//! The hub's cache: one slot per cluster name, and the Addons. It is fed by four watches and nothing else.
//!
//! Each watch is ordered and each listing is a consistent read, so the cache only moves forward.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::Namespace as NamespaceObject;
use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use parking_lot::Mutex;
use pennant_api::{Side, cluster::ManagedCluster, digest::Digest, names, work::ManifestWork};
use pennant_runtime::{
    client::Client,
    watch,
    watch::{Change, RawObject},
};
use tokio::sync::{Notify, mpsc, watch::Sender};

use crate::{
    model::{Addon, AddonPauses, CachedCluster, Cluster, Namespace, Work},
    work_spec::Spec,
};

pub struct ClusterEntry {
    pub name: String,
    pub state: Mutex<Cluster>,
    /// Wakes the cluster's sessions.
    pub changed: Sender<()>,
    /// Wakes the cluster's keeper.
    pub wake_controller: Notify,
}

impl ClusterEntry {
    pub fn update<R>(&self, change: impl FnOnce(&mut Cluster) -> R) -> R {
        self.update_for(None, change)
    }

    /// If a work is named, the change must bear on no other work's order.
    pub fn update_for<R>(&self, work: Option<&str>, change: impl FnOnce(&mut Cluster) -> R) -> R {
        let mut cluster = self.state.lock();
        let result = change(&mut cluster);
        cluster.replan(work);
        drop(cluster);
        self.changed.send_replace(());
        self.wake_controller.notify_one();
        result
    }
}

#[derive(Clone, Copy)]
enum WatchedKind {
    Clusters,
    Namespaces,
    Works,
    Addons,
}

/// An Addon, and what wakes its task.
type AddonEntry = (Arc<Addon>, Arc<Notify>);

pub struct Cache {
    entries: Mutex<BTreeMap<String, Arc<ClusterEntry>>>,
    /// Holds at most one entry per slot.
    new_entries: mpsc::UnboundedSender<Arc<ClusterEntry>>,
    /// Which feeds have finished their latest listing.
    synced: Sender<[bool; 4]>,
    listings: [AtomicU64; 4],
    logged_missing_crds: AtomicBool,
    addons: Mutex<BTreeMap<String, AddonEntry>>,
    addon_pauses: Mutex<Arc<BTreeMap<String, AddonPauses>>>,
    /// Changes when an Addon comes or goes.
    pub addon_names: Sender<()>,
    /// The newest resourceVersion that the watch of works has shown.
    newest_work: Sender<u64>,
    /// By digest, so that the clusters of an Addon share one.
    specs: Mutex<HashMap<Digest, Weak<Spec>>>,
}

impl Cache {
    /// Also returns each slot as it is made, for a keeper to look after.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Arc<ClusterEntry>>) {
        let (new_entries, receiver) = mpsc::unbounded_channel();
        let cache = Self {
            entries: Mutex::default(),
            new_entries,
            synced: Sender::new([false; 4]),
            listings: Default::default(),
            logged_missing_crds: AtomicBool::new(false),
            addons: Mutex::default(),
            addon_pauses: Mutex::default(),
            addon_names: Sender::new(()),
            newest_work: Sender::new(0),
            specs: Mutex::default(),
        };
        (cache, receiver)
    }

    pub fn entry(&self, name: &str) -> Option<Arc<ClusterEntry>> {
        self.entries.lock().get(name).cloned()
    }

    /// In order of name.
    pub fn entries(&self) -> Vec<Arc<ClusterEntry>> {
        self.entries.lock().values().cloned().collect()
    }

    pub fn addon(&self, name: &str) -> Option<Arc<Addon>> {
        self.addons.lock().get(name).map(|(addon, _)| addon.clone())
    }

    pub fn addons(&self) -> Vec<AddonEntry> {
        self.addons.lock().values().cloned().collect()
    }

    /// Waits until the cache shows the write of a work. A new listing may skip it, hence the limit.
    pub async fn wait_for_work(&self, version: u64) {
        let mut newest = self.newest_work.subscribe();
        drop(
            tokio::time::timeout(
                Duration::from_secs(10),
                newest.wait_for(|newest| *newest >= version),
            )
            .await,
        );
    }

    /// Drops the slot if nothing is left in it.
    pub fn remove_if_unused(&self, entry: &ClusterEntry) -> bool {
        let mut entries = self.entries.lock();
        entry.state.lock().is_unused() && entries.remove(&entry.name).is_some()
    }

    /// Whether the cache is one view. In the middle of a listing it mixes old and new.
    pub fn is_synced(&self) -> bool {
        *self.synced.borrow() == [true; 4]
    }

    pub async fn wait_synced(&self) {
        drop(
            self.synced
                .subscribe()
                .wait_for(|all| *all == [true; 4])
                .await,
        );
    }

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

    pub fn wake_addons(&self) {
        self.addons
            .lock()
            .values()
            .for_each(|(_, wake)| wake.notify_one());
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

    /// Changes the slot of this name, which is made if need be.
    pub fn update_or_create(
        &self,
        name: &str,
        change: impl FnOnce(&mut Cluster),
    ) -> Arc<ClusterEntry> {
        self.update_or_create_for(name, None, change)
    }

    fn update_or_create_for(
        &self,
        name: &str,
        work: Option<&str>,
        change: impl FnOnce(&mut Cluster),
    ) -> Arc<ClusterEntry> {
        // The map stays locked, so that a keeper cannot retire the slot in between.
        let mut entries = self.entries.lock();
        let entry = entries.entry(name.to_owned()).or_insert_with(|| {
            let entry = Arc::new(ClusterEntry {
                name: name.to_owned(),
                state: Mutex::new(Cluster {
                    addon_pauses: self.addon_pauses.lock().clone(),
                    ..Cluster::default()
                }),
                changed: Sender::new(()),
                wake_controller: Notify::new(),
            });
            drop(self.new_entries.send(entry.clone()));
            entry
        });
        entry.update_for(work, change);
        entry.clone()
    }
}
