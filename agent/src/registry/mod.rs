//! What the agent's works know of each other, behind one lock.
//!
//! The hub connector puts orders in and takes reports out. Each work's task reads its own entry,
//! and asks for a permit before every write. Pauses take effect under the same lock, so no write
//! starts after one.

mod dependencies;
mod index;
mod state;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use pennant_api::{
    applied::{AppliedWork, Dependencies},
    digest::Digest,
    instance::Instance,
    pause::Pause,
};
use pennant_manifest::object_ref::ObjectRef;
use pennant_proto::{
    blob::Blob,
    v1::{self, order, report::State},
};
use tokio::sync::{Notify, mpsc, watch};

use self::state::PendingReport;
pub use self::{
    dependencies::Waiting,
    state::{
        AppliedWorkMeta, Denial, Purpose, RegistryState, Report, WorkEntry, WorkView,
        reports_paused,
    },
};
use crate::{desired::DesiredWork, inventory::Inventory};

pub struct WorkRegistry {
    state: Mutex<RegistryState>,
    /// Signals a change in one work that may unblock another.
    changes: watch::Sender<()>,
    /// Signals the end of a write.
    writes: watch::Sender<()>,
    /// Tells the hub connector that there are reports to send.
    pub reports: Notify,
    /// Works that need a task. Holds at most one entry per work.
    new_works: mpsc::UnboundedSender<String>,
}

/// One work's entry at the start of a reconcile.
pub struct Snapshot {
    pub desired: Option<Arc<DesiredWork>>,
    pub revision: u64,
    pub meta: AppliedWorkMeta,
    /// A pause has arrived, and the rest of its order has not.
    pub pause_arriving: bool,
    /// Whether the hub has sent this work's order or a checkpoint, or the wait for it timed out.
    pub hub_synced_or_timed_out: bool,
}

/// Permission to write one object. A pause is acknowledged only once its permits are dropped.
pub struct Permit<'a> {
    registry: &'a WorkRegistry,
    key: ObjectRef,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let writing = &mut self.registry.state.lock().writing;
        if let Some(n) = writing.iter().position(|key| *key == self.key) {
            writing.swap_remove(n);
        }
        self.registry.writes.send_replace(());
    }
}

/// Permission for a debugging session to write. A resume waits until its permits are dropped.
pub struct EditPermit<'a> {
    registry: &'a WorkRegistry,
    work: &'a str,
}

impl Drop for EditPermit<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.registry.state.lock().works.get_mut(self.work) {
            entry.edits_in_flight = entry.edits_in_flight.saturating_sub(1);
        }
        self.registry.writes.send_replace(());
    }
}

impl WorkRegistry {
    pub fn new(instance: Instance) -> (Arc<Self>, mpsc::UnboundedReceiver<String>) {
        let (new_works, receiver) = mpsc::unbounded_channel();
        let registry = Self {
            state: Mutex::new(RegistryState {
                instance,
                ..RegistryState::default()
            }),
            changes: watch::Sender::new(()),
            writes: watch::Sender::new(()),
            reports: Notify::new(),
            new_works,
        };
        (Arc::new(registry), receiver)
    }

    /// Runs a function on all entries, under the lock.
    pub fn read<R>(&self, read: impl FnOnce(&RegistryState) -> R) -> R {
        read(&self.state.lock())
    }

    /// Also true until the hub has had its chance to say that the work is paused.
    pub fn may_be_paused(&self, work: &str) -> bool {
        let state = self.state.lock();
        state.works.get(work).is_some_and(|entry| {
            entry.is_paused(Timestamp::now())
                || !(state.hub_synced_or_timed_out || entry.revision > 0)
        })
    }

    /// Returns `None` until the work's task has called [`Self::set_current`].
    pub fn view(&self, work: &str) -> Option<WorkView> {
        let state = self.state.lock();
        let entry = state.works.get(work)?;
        let (latest, enforced) = entry.current.clone()?;
        Some(WorkView {
            latest,
            enforced,
            is_fallback: entry.is_fallback,
            inventory: entry.inventory.clone(),
        })
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn change<R>(&self, change: impl FnOnce(&mut RegistryState) -> R) -> R {
        let result = change(&mut self.state.lock());
        self.changes.send_replace(());
        result
    }

    /// Makes a change that may affect which objects a work has or wants, and updates the index.
    fn change_objects<R>(&self, work: &str, change: impl FnOnce(&mut RegistryState) -> R) -> R {
        self.change(|state| {
            let result = change(state);
            state.reindex(work);
            result
        })
    }

    fn change_work(&self, work: &str, change: impl FnOnce(&mut WorkEntry) -> bool) {
        if self.state.lock().works.get_mut(work).is_some_and(change) {
            self.changes.send_replace(());
        }
    }

    /// Adds a work that was found on the cluster at start-up.
    pub fn restore(&self, work: &str, desired: Option<Arc<DesiredWork>>, stored: WorkEntry) {
        let entry = WorkEntry { desired, ..stored };
        self.change_objects(work, |state| state.works.insert(work.to_owned(), entry));
    }

    /// Lets works start although the hub has sent no checkpoint.
    pub fn start_without_hub(&self) {
        self.change(|state| state.hub_synced_or_timed_out = true);
    }

    /// Denies every write from now on.
    pub fn close(&self) {
        self.change(|state| {
            state.closed = true;
            state
                .works
                .values()
                .for_each(|entry| entry.wake.notify_one());
        });
    }
}

/// Methods for the hub connector.
impl WorkRegistry {
    /// Returns the digest of each work's order for a new stream, and queues every report again.
    pub fn start_stream(&self) -> HashMap<String, Bytes> {
        let mut state = self.state.lock();
        state.forgotten.clear();
        let held = state.works.iter_mut().map(|(name, entry)| {
            (entry.serial, entry.pending_report) = (0, PendingReport::Digest);
            let digest = entry.desired.as_ref().map(|it| it.wire.digest.clone());
            (name.clone(), digest.unwrap_or_default())
        });
        self.reports.notify_one();
        held.collect()
    }

    /// Notes the start of an order. Its pauses count at once, but a resume waits for its blobs.
    pub fn order_arriving(&self, order: &v1::Order) {
        let mut state = self.state.lock();
        state.checkpointed = false;
        if let Some(entry) = state.works.get_mut(&order.work) {
            entry.arriving = order.pauses.iter().map(Pause::from).collect();
        }
    }

    /// Returns a lookup of the blobs of the work's last bundle, which a new order may reuse.
    pub fn blobs(&self, work: &str) -> impl Fn(&Digest) -> Option<Blob> + use<> {
        let last = |entry: &WorkEntry| entry.last_packed.clone().or(entry.desired.clone());
        let held = self.state.lock().works.get(work).and_then(last);
        move |digest| held.as_ref()?.packed.as_ref()?.get(digest).cloned()
    }

    pub fn deliver(&self, serial: u64, order: Arc<DesiredWork>) {
        let name = order.wire.work.clone();
        self.change_objects(&name.clone(), |state| {
            let ends = match order.wire.intent {
                Some(order::Intent::Remove(_)) => !state.is_foreign(&name),
                Some(order::Intent::Orphan(_) | order::Intent::Release(_)) => true,
                _ => false,
            };
            if !state.works.contains_key(&name) {
                if ends {
                    state.forgotten.insert(name, serial);
                    return self.reports.notify_one();
                }
                drop(self.new_works.send(name.clone()));
            }
            state.works.entry(name).or_default().receive(serial, order);
        });
    }

    /// Records a checkpoint: the orders so far add up to one consistent view of the hub.
    pub fn checkpoint(&self) {
        self.change(|state| {
            (state.checkpointed, state.hub_synced_or_timed_out) = (true, true);
            let works = state.works.values_mut();
            for entry in works.filter(|it| !it.arriving.is_empty()) {
                entry.arriving.clear();
                entry.wake.notify_one();
            }
        });
    }

    /// Queues a work's full report, because the hub has asked for it.
    pub fn repeat(&self, work: &str) {
        if let Some(entry) = self.state.lock().works.get_mut(work) {
            entry.pending_report = PendingReport::Whole;
            self.reports.notify_one();
        }
    }

    pub fn next_report(&self) -> Option<v1::Report> {
        let mut state = self.state.lock();
        if let Some((work, serial)) = state.forgotten.pop_first() {
            return Some(v1::Report {
                work,
                serial,
                state: Some(State::Forgotten(v1::Forgotten {})),
                ..v1::Report::default()
            });
        }
        let mut due = state
            .works
            .iter_mut()
            .filter(|(_, entry)| entry.pending_report != PendingReport::Nothing);
        due.find_map(|(work, entry)| {
            let pending_report = std::mem::take(&mut entry.pending_report);
            let Report {
                status,
                kept_patches,
                digest,
            } = entry.report.clone()?;
            let state = match pending_report == PendingReport::Digest {
                true => State::StatusDigest(Bytes::copy_from_slice(&digest.0)),
                false => State::Status(status),
            };
            Some(v1::Report {
                work: work.clone(),
                serial: entry.serial,
                state: Some(state),
                kept_patches,
            })
        })
    }
}

/// Methods for the edits of debugging sessions.
impl WorkRegistry {
    /// Lets sessions write, once the agent has stopped and has stored that it has.
    pub fn allow_edits(&self, work: &str) {
        if let Some(entry) = self.state.lock().works.get_mut(work) {
            entry.is_safe_to_edit = true;
        }
    }

    /// Returns `None` unless the work is paused.
    pub fn edit_permit<'a>(&'a self, work: &'a str) -> Option<EditPermit<'a>> {
        let mut state = self.state.lock();
        let entry = state.works.get_mut(work);
        let entry = entry.filter(|it| it.accepts_edits(Timestamp::now()))?;
        entry.edits_in_flight += 1;
        entry.was_edited = true;
        Some(EditPermit {
            registry: self,
            work,
        })
    }

    /// Stops sessions from writing, and waits for their writes. Returns whether there were any.
    pub async fn end_edits(&self, work: &str) -> bool {
        let mut writes = self.writes.subscribe();
        loop {
            match self.state.lock().works.get_mut(work) {
                Some(entry) => {
                    entry.is_safe_to_edit = false;
                    if entry.edits_in_flight == 0 {
                        return std::mem::take(&mut entry.was_edited);
                    }
                }
                None => return false,
            }
            drop(writes.changed().await);
        }
    }
}

/// Methods for watches.
impl WorkRegistry {
    /// Wakes the works that have this object. Returns whether there are any.
    pub fn wake_holders(&self, key: &ObjectRef) -> bool {
        let state = self.state.lock();
        let holders = (state.index.find(key))
            .filter_map(|work| state.works.get(work))
            .filter(|entry| entry.inventory.get(key).is_some());
        holders.map(|entry| entry.wake.notify_one()).count() > 0
    }

    pub fn wake_kind(&self, group: &str, kind: &str) {
        for entry in self.state.lock().works.values() {
            if entry.inventory.keys().any(|key| key.is(group, kind)) {
                entry.wake.notify_one();
            }
        }
    }

    pub fn on_applied_work(&self, work: &str, meta: AppliedWorkMeta) {
        let instance = self.read(|state| state.instance.clone());
        self.change_work(work, |entry| {
            let newer = meta.version > entry.meta.version;
            // The creation of the work's own AppliedWork does not count as a change of holder.
            let before = entry.meta.holder.as_ref().unwrap_or(&instance);
            let matters = newer
                && (meta.holder.as_ref() != Some(before)
                    || meta.pause != entry.meta.pause
                    || meta.pause_ends != entry.meta.pause_ends
                    || meta.patch_secrets != entry.meta.patch_secrets);
            if newer {
                entry.meta = meta;
            }
            if matters {
                entry.wake.notify_one();
            }
            matters
        });
    }

    /// Records an AppliedWork that is not this instance's.
    pub fn on_foreign(&self, object: AppliedWork) {
        let (work, entry) = (object.name_any(), WorkEntry::foreign(object));
        self.change_objects(&work, |state| {
            let known = state.foreign.get(&work);
            if known.is_none_or(|known| known.meta.version < entry.meta.version) {
                state.foreign.insert(work.clone(), entry);
            }
        });
    }

    /// Forgets a foreign AppliedWork that was deleted, or became this instance's, at `version`.
    pub fn drop_foreign(&self, work: &str, version: u64) {
        self.change_objects(work, |state| {
            if (state.foreign.get(work)).is_some_and(|known| known.meta.version <= version) {
                state.foreign.remove(work);
            }
        });
    }

    /// The version of each AppliedWork that is not this instance's.
    pub fn foreign_versions(&self) -> Vec<(String, u64)> {
        self.read(|state| versions(&state.foreign))
    }

    /// The version of each of this instance's AppliedWorks, or 0 if it has not been seen.
    pub fn own_versions(&self) -> Vec<(String, u64)> {
        self.read(|state| versions(&state.works))
    }
}

fn versions(works: &BTreeMap<String, WorkEntry>) -> Vec<(String, u64)> {
    let all = works.iter();
    all.map(|(name, it)| (name.clone(), it.meta.version))
        .collect()
}

/// Methods for a work's own task.
impl WorkRegistry {
    pub fn waker(&self, work: &str) -> Arc<Notify> {
        let waker = self.read(|state| Some(state.works.get(work)?.wake.clone()));
        waker.unwrap_or_default()
    }

    /// Returns `None` if the work has no entry, or the agent is shutting down.
    pub fn snapshot(&self, work: &str, now: Timestamp) -> Option<Snapshot> {
        let state = self.state.lock();
        let entry = state.works.get(work).filter(|_| !state.closed)?;
        Some(Snapshot {
            desired: entry.desired.clone(),
            revision: entry.revision,
            meta: entry.meta.clone(),
            pause_arriving: entry.arriving.iter().any(|pause| pause.stops_writes(now)),
            hub_synced_or_timed_out: state.hub_synced_or_timed_out || entry.revision > 0,
        })
    }

    pub fn permit(
        &self,
        work: &str,
        revision: u64,
        key: &ObjectRef,
        purpose: Purpose,
    ) -> Result<Permit<'_>, Denial> {
        let mut state = self.state.lock();
        state.may_write(work, revision, key, purpose, Timestamp::now())?;
        state.writing.push(key.clone());
        Ok(Permit {
            registry: self,
            key: key.clone(),
        })
    }

    /// Waits until no work is writing any object in this work's inventory.
    pub async fn writes_ended(&self, work: &str) {
        let mut writes = self.writes.subscribe();
        while self.read(|state| state.is_being_written(work)) && writes.changed().await.is_ok() {}
    }

    /// Gives up this work's claim on an object, and returns the works that still claim it. If two
    /// works leave at once, the second gets an empty list.
    pub fn leave(&self, work: &str, revision: u64, key: &ObjectRef) -> Result<Vec<String>, Denial> {
        self.state.lock().leave(work, revision, key)
    }

    /// Records a work's inventory and dependencies. The claims and dependencies must already be
    /// stored in the AppliedWork. Other details of the inventory may be newer.
    pub fn record(&self, work: &str, inventory: Arc<Inventory>, dependencies: Dependencies) {
        let mut state = self.state.lock();
        let Some(entry) = state.works.get_mut(work) else {
            return;
        };
        entry.leaving.retain(|key| inventory.get(key).is_some());
        let is_news = !entry.inventory.matches(&inventory) || entry.dependencies != dependencies;
        (entry.inventory, entry.dependencies) = (inventory, dependencies);
        if is_news {
            state.reindex(work);
            self.changes.send_replace(());
        }
    }

    pub fn set_current(
        &self,
        work: &str,
        latest: Arc<DesiredWork>,
        enforced: Option<Arc<DesiredWork>>,
        is_fallback: bool,
    ) {
        self.change_work(work, |entry| {
            entry.is_fallback = is_fallback;
            let before = entry.current.replace((latest.clone(), enforced));
            before.is_none_or(|(before, _)| !Arc::ptr_eq(&before, &latest))
        });
    }

    pub fn acknowledge(&self, work: &str, paused: bool) {
        self.change_work(work, |entry| {
            std::mem::replace(&mut entry.acknowledged, paused) != paused
        });
    }

    /// Queues a status for the hub, unless a newer order has come meanwhile.
    pub fn publish(&self, work: &str, revision: u64, ready: bool, report: Report) {
        self.change_work(work, |entry| {
            let news = entry.revision == revision && entry.report.as_ref() != Some(&report);
            if news {
                (entry.ready, entry.report, entry.pending_report) =
                    (ready, Some(report), PendingReport::Whole);
                self.reports.notify_one();
            }
            news
        });
    }

    /// Removes a work's entry, unless a newer order has come meanwhile. Returns whether it did.
    pub fn retire(&self, work: &str, revision: u64) -> bool {
        self.change_objects(work, |state| {
            let entry = state.works.get(work).filter(|it| it.revision == revision);
            let Some(serial) = entry.map(|it| it.serial) else {
                return false;
            };
            state.works.remove(work);
            state.forgotten.insert(work.to_owned(), serial);
            self.reports.notify_one();
            true
        })
    }
}

#[cfg(test)]
mod tests;
