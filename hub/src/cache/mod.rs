//! The hub's cache: one entry for each cluster name, the Addons and the Teams.
//!
//! Each watch is ordered and each list is a consistent read, so the cache only moves forward.

mod entry;
mod watches;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::Mutex;
use pennant_api::{digest::Digest, team::TeamSpec};
use tokio::sync::{Notify, mpsc, watch::Sender};
use weak_table::WeakValueHashMap;

pub use self::entry::ClusterEntry;
use crate::{
    model::{Addon, AddonPauses, Cluster},
    work_spec::Spec,
};

/// An Addon, and the signal that wakes its reconciler.
type AddonEntry = (Arc<Addon>, Arc<Notify>);

/// The number of watches.
const KINDS: usize = 5;

pub struct Cache {
    entries: Mutex<BTreeMap<String, Arc<ClusterEntry>>>,
    /// Hands each new entry to the cluster controller, once.
    new_entries: mpsc::UnboundedSender<Arc<ClusterEntry>>,
    /// Which watches have finished their latest listing.
    synced: Sender<[bool; KINDS]>,
    logged_missing_crds: AtomicBool,
    addons: Mutex<BTreeMap<String, AddonEntry>>,
    teams: Mutex<BTreeMap<String, Arc<TeamSpec>>>,
    addon_pauses: Mutex<Arc<BTreeMap<String, AddonPauses>>>,
    /// Signals that an Addon has been created or deleted.
    pub addon_names: Sender<()>,
    /// The newest resourceVersion that the watch of works has shown.
    newest_work: Sender<u64>,
    /// Parsed specs by digest, so that identical works on many clusters share one copy.
    specs: Mutex<WeakValueHashMap<Digest, Weak<Spec>>>,
}

impl Cache {
    /// Also returns each entry as it is made, for the cluster controller.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Arc<ClusterEntry>>) {
        let (new_entries, receiver) = mpsc::unbounded_channel();
        let cache = Self {
            entries: Mutex::default(),
            new_entries,
            synced: Sender::new([false; KINDS]),
            logged_missing_crds: AtomicBool::new(false),
            addons: Mutex::default(),
            teams: Mutex::default(),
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

    /// Returns all entries, sorted by cluster name.
    pub fn entries(&self) -> Vec<Arc<ClusterEntry>> {
        self.entries.lock().values().cloned().collect()
    }

    pub fn addon(&self, name: &str) -> Option<Arc<Addon>> {
        self.addons.lock().get(name).map(|(addon, _)| addon.clone())
    }

    pub fn team(&self, name: &str) -> Option<Arc<TeamSpec>> {
        self.teams.lock().get(name).cloned()
    }

    /// Whether any cluster has a work of this name that is not the team's.
    pub fn has_work_outside(&self, name: &str, team: &str) -> bool {
        self.entries().iter().any(|entry| {
            let cluster = entry.state.lock();
            (cluster.works.get(name)).is_some_and(|it| it.spec.team.as_deref() != Some(team))
        })
    }

    pub fn addons(&self) -> Vec<AddonEntry> {
        self.addons.lock().values().cloned().collect()
    }

    /// Waits until the works' watch reaches `version`. It times out, as a relist may skip that.
    pub async fn wait_for_work(&self, version: u64) {
        let mut newest = self.newest_work.subscribe();
        let reached = newest.wait_for(|newest| *newest >= version);
        drop(tokio::time::timeout(Duration::from_secs(10), reached).await);
    }

    pub fn remove_if_unused(&self, entry: &ClusterEntry) -> bool {
        let mut entries = self.entries.lock();
        entry.state.lock().is_unused() && entries.remove(&entry.name).is_some()
    }

    /// Whether no watch is listing. During a list, the cache mixes old and new objects.
    pub fn is_synced(&self) -> bool {
        *self.synced.borrow() == [true; KINDS]
    }

    pub async fn wait_synced(&self) {
        let mut synced = self.synced.subscribe();
        drop(synced.wait_for(|all| *all == [true; KINDS]).await);
    }

    pub fn wake_addons(&self) {
        for (_, wake) in self.addons.lock().values() {
            wake.notify_one();
        }
    }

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
        // The map stays locked, so that the controller cannot remove the entry in between.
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
