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
    addon::record::{Addon, Pauses},
    bundle::Spec,
    model::{Cluster, Namespace, Record, Work},
};

pub struct Slot {
    pub name: String,
    pub state: Mutex<Cluster>,
    /// Wakes the cluster's sessions.
    pub changed: Sender<()>,
    /// Wakes the cluster's keeper.
    pub chores: Notify,
}

impl Slot {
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
        self.chores.notify_one();
        result
    }
}

#[derive(Clone, Copy)]
enum Feed {
    Clusters,
    Namespaces,
    Works,
    Addons,
}

/// An Addon, and what wakes its task.
type Watched = (Arc<Addon>, Arc<Notify>);

pub struct Index {
    slots: Mutex<BTreeMap<String, Arc<Slot>>>,
    /// Holds at most one entry per slot.
    new_slots: mpsc::UnboundedSender<Arc<Slot>>,
    /// Which feeds have finished their latest listing.
    complete: Sender<[bool; 4]>,
    listings: [AtomicU64; 4],
    told_of_crds: AtomicBool,
    addons: Mutex<BTreeMap<String, Watched>>,
    addon_pauses: Mutex<Arc<BTreeMap<String, Pauses>>>,
    /// Changes when an Addon comes or goes.
    pub addon_names: Sender<()>,
    /// The newest resourceVersion that the watch of works has shown.
    newest_work: Sender<u64>,
    /// By digest, so that the clusters of an Addon share one.
    specs: Mutex<HashMap<Digest, Weak<Spec>>>,
}

impl Index {
    /// Also returns each slot as it is made, for a keeper to look after.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Arc<Slot>>) {
        let (new_slots, receiver) = mpsc::unbounded_channel();
        let index = Self {
            slots: Mutex::default(),
            new_slots,
            complete: Sender::new([false; 4]),
            listings: Default::default(),
            told_of_crds: AtomicBool::new(false),
            addons: Mutex::default(),
            addon_pauses: Mutex::default(),
            addon_names: Sender::new(()),
            newest_work: Sender::new(0),
            specs: Mutex::default(),
        };
        (index, receiver)
    }

    pub fn slot(&self, name: &str) -> Option<Arc<Slot>> {
        self.slots.lock().get(name).cloned()
    }

    /// In order of name.
    pub fn slots(&self) -> Vec<Arc<Slot>> {
        self.slots.lock().values().cloned().collect()
    }

    pub fn addon(&self, name: &str) -> Option<Arc<Addon>> {
        self.addons.lock().get(name).map(|(addon, _)| addon.clone())
    }

    pub fn addons(&self) -> Vec<Watched> {
        self.addons.lock().values().cloned().collect()
    }

    /// Waits until the cache shows the write of a work. A new listing may skip it, hence the limit.
    pub async fn reached(&self, version: u64) {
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
    pub fn retire(&self, slot: &Slot) -> bool {
        let mut slots = self.slots.lock();
        slot.state.lock().is_unused() && slots.remove(&slot.name).is_some()
    }

    /// Whether the cache is one view. In the middle of a listing it mixes old and new.
    pub fn is_whole(&self) -> bool {
        *self.complete.borrow() == [true; 4]
    }

    pub async fn listed(&self) {
        drop(
            self.complete
                .subscribe()
                .wait_for(|all| *all == [true; 4])
                .await,
        );
    }

    pub async fn follow(&self, client: &Client) {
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
        let Some((object, listing)) = self.admit(Feed::Clusters, change) else {
            return;
        };
        self.enter(&object.name_any(), |cluster| {
            let before = cluster.record.take();
            cluster.record = listing.map(|listing| Record::read(&object, listing, before));
            cluster.touch_all();
        });
        self.wake_addons();
    }

    fn on_namespace(&self, change: Change<PartialObjectMeta<NamespaceObject>>) {
        let Some((object, listing)) = self.admit(Feed::Namespaces, change) else {
            return;
        };
        let name = object.name_any();
        let owned = pennant_api::cluster::is_cluster_namespace(&object.metadata);
        self.enter(&name, |cluster| {
            cluster.namespace = listing.filter(|_| owned).map(|listing| Namespace {
                terminating: object.metadata.deletion_timestamp.is_some(),
                listing,
            });
            cluster.namespace_problem = None;
            cluster.touch_all();
        });
        self.wake_addons();
    }

    fn on_work(&self, change: Change<RawObject<ManifestWork>>) {
        let Some((object, listing)) = self.admit(Feed::Works, change) else {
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
            self.enter_for(&namespace, Some(&name), |cluster| {
                drop(cluster.works.remove(&name))
            });
            return;
        };
        let spec = self.spec(object.spec_text());
        self.enter_for(&namespace, Some(&name), |cluster| {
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
        let Some((object, listing)) = self.admit(Feed::Addons, change) else {
            return;
        };
        let name = object.name_any();
        let before = self.addon(&name);
        let addon =
            listing.map(|listing| Arc::new(Addon::read(&object, listing, before.as_deref())));
        // The clusters come first: whoever sees the Addon at a version relies on them to have its pause.
        self.spread_pauses(&name, addon.as_deref().and_then(Addon::pauses));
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

    fn spread_pauses(&self, addon: &str, pauses: Option<Pauses>) {
        let slots = self.slots.lock();
        let mut all = self.addon_pauses.lock();
        if all.get(addon) == pauses.as_ref() {
            return;
        }
        Arc::make_mut(&mut all).remove(addon);
        Arc::make_mut(&mut all).extend(pauses.map(|pauses| (addon.to_owned(), pauses)));
        for slot in slots.values() {
            slot.update(|cluster| {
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
    fn admit<K>(&self, feed: Feed, change: Change<K>) -> Option<(K, Option<u64>)> {
        let listing = &self.listings[feed as usize];
        match change {
            Change::Present(object) => {
                return Some((object, Some(listing.load(Ordering::Relaxed))));
            }
            Change::Deleted(object) => return Some((object, None)),
            Change::Init => {
                listing.fetch_add(1, Ordering::Relaxed);
                self.complete.send_modify(|all| all[feed as usize] = false);
            }
            Change::InitDone => self.sweep(feed, listing.load(Ordering::Relaxed)),
            Change::Broken { gone, .. } => {
                if gone && !self.told_of_crds.swap(true, Ordering::Relaxed) {
                    tracing::error!("{}", Side::Hub.missing_crds());
                }
            }
        }
        None
    }

    /// Drops what the listing did not mention.
    fn sweep(&self, feed: Feed, listing: u64) {
        let slots = self.slots();
        for (addon, _) in self
            .addons()
            .iter()
            .filter(|(addon, _)| matches!(feed, Feed::Addons) && addon.meta.listing != listing)
        {
            self.spread_pauses(&addon.name, None);
            self.addons.lock().remove(&addon.name);
            self.addon_names.send_replace(());
        }
        for slot in &slots {
            let mut cluster = slot.state.lock();
            match feed {
                Feed::Clusters => drop(cluster.record.take_if(|r| r.meta.listing != listing)),
                Feed::Namespaces => drop(cluster.namespace.take_if(|n| n.listing != listing)),
                Feed::Works => cluster.works.retain(|_, work| work.meta.listing == listing),
                Feed::Addons => {}
            }
        }
        self.complete.send_modify(|all| all[feed as usize] = true);
        for slot in slots {
            slot.update(Cluster::touch_all);
        }
        self.wake_addons();
    }

    /// Changes the slot of this name, which is made if need be.
    pub fn enter(&self, name: &str, change: impl FnOnce(&mut Cluster)) -> Arc<Slot> {
        self.enter_for(name, None, change)
    }

    fn enter_for(
        &self,
        name: &str,
        work: Option<&str>,
        change: impl FnOnce(&mut Cluster),
    ) -> Arc<Slot> {
        // The map stays locked, so that a keeper cannot retire the slot in between.
        let mut slots = self.slots.lock();
        let slot = slots.entry(name.to_owned()).or_insert_with(|| {
            let slot = Arc::new(Slot {
                name: name.to_owned(),
                state: Mutex::new(Cluster {
                    addon_pauses: self.addon_pauses.lock().clone(),
                    ..Cluster::default()
                }),
                changed: Sender::new(()),
                chores: Notify::new(),
            });
            drop(self.new_slots.send(slot.clone()));
            slot
        });
        slot.update_for(work, change);
        slot.clone()
    }
}
