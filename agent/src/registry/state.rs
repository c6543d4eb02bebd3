//! The entries of all works, and the rules between them. Pure.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{
    Reason,
    applied::{AppliedWork, Dependencies, Entry, Prune},
    condition::{self, READY},
    digest::Digest,
    instance::Instance,
    names,
    options::StrategyKind,
    pause::{self, Pause, Scope},
    status::WorkStatus,
};
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::watch::version_of;
use tokio::sync::Notify;

use super::index::Index;
use crate::{
    bundle::Bundle,
    desired::{DesiredWork, Intent},
    inventory::Inventory,
};

/// A work's AppliedWork, as last seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AppliedWorkMeta {
    pub version: u64,
    pub pause: Option<Pause>,
    pub pause_ends: Option<Timestamp>,
    /// The Secrets that hold the patches kept on this cluster.
    pub patch_secrets: Vec<String>,
    /// The instance that runs the work. `None` if there is no AppliedWork.
    pub holder: Option<Instance>,
}

impl AppliedWorkMeta {
    pub fn of(metadata: &ObjectMeta, deleted: bool) -> Self {
        let patch_secrets = (metadata.annotations.as_ref()).and_then(|all| all.get(names::KEPT));
        let patch_secrets = patch_secrets
            .filter(|_| !deleted)
            .into_iter()
            .flat_map(|list| list.split_terminator(','));
        Self {
            patch_secrets: patch_secrets
                .filter(|name| names::is_work_name(name))
                .map(str::to_owned)
                .collect(),
            version: version_of(metadata),
            pause: Pause::read_dated(Scope::AppliedWork, metadata).filter(|_| !deleted),
            pause_ends: pause::clear_at(metadata.annotations.as_ref()).filter(|_| !deleted),
            holder: (!deleted).then(|| Instance::of(metadata)),
        }
    }
}

/// The orders and the inventory that a work's task is using, for answering queries.
#[derive(Clone)]
pub struct WorkView {
    /// The latest order, with the patches that were kept on this cluster.
    pub latest: Arc<DesiredWork>,
    pub enforced: Option<Arc<DesiredWork>>,
    /// `enforced` may not be what was applied, since the record of that was lost.
    pub is_fallback: bool,
    pub inventory: Arc<Inventory>,
}

impl WorkView {
    pub fn executor(&self) -> Option<String> {
        self.latest.executor_after(self.enforced.as_deref())
    }
}

/// What a work tells the hub, as JSON.
#[derive(Clone, Default, PartialEq)]
pub struct Report {
    pub status: Bytes,
    pub kept_patches: Bytes,
    pub(super) digest: Digest,
}

impl Report {
    pub fn new(status: &WorkStatus, kept_patches: Bytes) -> Self {
        Self {
            status: serde_json::json!(status).to_string().into(),
            kept_patches,
            digest: status.digest(),
        }
    }
}

/// How much of a work's report has yet to be sent to the hub.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum PendingReport {
    #[default]
    Nothing,
    /// Only the digest, since the hub may have the report from an earlier stream.
    Digest,
    Whole,
}

/// Whether the status acknowledges a pause of the whole work.
pub fn reports_paused(status: &WorkStatus) -> bool {
    status.pauses.iter().any(|it| it.scope != Scope::Object)
}

/// Whether the status is from the end of a pause, before the run that applies the kept edits.
fn reports_resuming(status: &WorkStatus) -> bool {
    let mut conditions = status.conditions.iter();
    conditions.any(|it| it.reason == Reason::Resuming)
}

#[derive(Default)]
pub struct WorkEntry {
    pub desired: Option<Arc<DesiredWork>>,
    /// The last order that had blobs. It is kept only while `desired` has none.
    pub last_packed: Option<Arc<DesiredWork>>,
    /// Counts the orders that this process has received.
    pub revision: u64,
    /// The order's serial on the current stream.
    pub serial: u64,
    /// The pauses of an order whose blobs are still on their way.
    pub arriving: Vec<Pause>,
    pub meta: AppliedWorkMeta,
    /// The work's objects. The claims on them are those stored in the AppliedWork.
    pub inventory: Arc<Inventory>,
    pub dependencies: Dependencies,
    /// Objects in the inventory that the work has given up.
    pub leaving: HashSet<ObjectRef>,
    /// The work has reported its pause. Its objects stay protected until it has saved their edits,
    /// and other works can see which of them it keeps.
    pub acknowledged: bool,
    /// The pause is in the stored status, and no resume has begun.
    pub is_safe_to_edit: bool,
    /// How many writes of debugging sessions are in flight.
    pub edits_in_flight: usize,
    /// A debugging session has written since the last resume.
    pub was_edited: bool,
    pub ready: bool,
    /// The latest order and the enforced one that the work's task is using.
    pub current: Option<(Arc<DesiredWork>, Option<Arc<DesiredWork>>)>,
    pub is_fallback: bool,
    /// The report on `desired`. `None` until the work's task publishes one.
    pub report: Option<Report>,
    pub pending_report: PendingReport,
    pub wake: Arc<Notify>,
}

impl WorkEntry {
    /// Builds a work's entry from the contents of its AppliedWork.
    pub fn stored(
        meta: AppliedWorkMeta,
        inventory: Arc<Inventory>,
        dependencies: Dependencies,
        status: &WorkStatus,
    ) -> Self {
        Self {
            meta,
            inventory,
            dependencies,
            acknowledged: reports_paused(status) || reports_resuming(status),
            ..Self::default()
        }
    }

    /// The entry of a work that another instance runs, or that none does.
    pub fn foreign(object: AppliedWork) -> Self {
        let meta = AppliedWorkMeta::of(&object.metadata, false);
        let status = object.status.unwrap_or_default();
        let inventory = Arc::new(Inventory::from_groups(object.spec.inventory));
        Self {
            ready: meta.holder != Some(Instance::released())
                && object.metadata.generation == Some(status.observed_generation)
                && condition::find_true(&status.conditions, READY).is_some(),
            ..Self::stored(meta, inventory, object.spec.dependencies, &status)
        }
    }

    pub fn receive(&mut self, serial: u64, desired: Arc<DesiredWork>) {
        self.serial = serial;
        self.arriving.clear();
        // A removal that a person ordered goes on, even if the work is then lost from the hub.
        if matches!(desired.intent, Intent::Orphan)
            && self.desired.as_ref().is_some_and(|held| held.is_removal())
        {
            return;
        }
        let generation =
            |desired: &DesiredWork| (desired.wire.uid.clone(), desired.wire.generation);
        self.ready &= self.desired.as_deref().map(generation) == Some(generation(&desired));
        let before = self
            .desired
            .replace(desired.clone())
            .filter(|before| before.packed.is_some());
        self.last_packed = before
            .or(self.last_packed.take())
            .filter(|_| desired.packed.is_none());
        self.revision += 1;
        self.report = None;
        self.leaving.retain(|key| desired.find(key).is_none());
        self.wake.notify_one();
    }

    pub(super) fn is_paused(&self, now: Timestamp) -> bool {
        let ordered = self.desired.iter().flat_map(|it| &it.pauses);
        let mut all = ordered.chain(&self.arriving).chain(&self.meta.pause);
        !self.desired.as_ref().is_some_and(|it| it.is_removal())
            && all.any(|pause| pause.stops_writes(now))
    }

    /// Whether an edit made now is safe from the agent, and is sure to be saved at the resume.
    pub(super) fn accepts_edits(&self, now: Timestamp) -> bool {
        self.is_safe_to_edit && self.is_paused(now)
    }

    pub(super) fn bundle(&self) -> Option<&Bundle> {
        self.desired.as_ref()?.bundle()
    }

    fn team(&self) -> Option<&str> {
        self.desired.as_ref()?.options.team.as_deref()
    }

    /// Whether the work has stored a claim on the object.
    fn claims(&self, key: &ObjectRef) -> bool {
        self.inventory
            .get(key)
            .is_some_and(|entry| entry.prune != Some(Prune::ReadOnly))
            && !self.leaving.contains(key)
    }

    /// Whether the work's bundle lists the object, but no claim on it is stored yet.
    fn is_about_to_claim(&self, key: &ObjectRef) -> bool {
        let Some(bundle) = self.bundle().filter(|bundle| bundle.find(key).is_some()) else {
            return false;
        };
        let settings = || bundle.configs.settings(key, self.inventory.resource(key));
        self.inventory.get(key).is_none_or(|entry| {
            entry.prune == Some(Prune::ReadOnly)
                && settings().strategy.kind != StrategyKind::ReadOnly
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Write,
    /// Deleting or disowning an object that no other work wants.
    Prune,
}

#[derive(Debug, PartialEq)]
pub enum Denial {
    /// The reconcile is out of date, and has to start again.
    Halted,
    /// The object is shared with this paused work.
    PausedBy(String),
    /// The write would undo an edit that this other work has kept, and has yet to apply.
    KeptBy(String),
    /// This other work claims the object, or is about to.
    ClaimedBy(String),
    /// More orders may be coming, and one of them may claim the object.
    AwaitingCheckpoint,
}

#[derive(Default)]
pub struct RegistryState {
    pub(super) instance: Instance,
    /// The works that this agent has an order or stored state for.
    pub(super) works: BTreeMap<String, WorkEntry>,
    /// The AppliedWorks that are not this instance's. Their objects and drains count too.
    pub(super) foreign: BTreeMap<String, WorkEntry>,
    /// Indexes both maps. Call [`Self::reindex`] after every change of an inventory or an order.
    pub(super) index: Index,
    /// The objects with a write in flight.
    pub(super) writing: Vec<ObjectRef>,
    /// Works that are gone, with the serial of the order to answer.
    pub(super) forgotten: BTreeMap<String, u64>,
    pub(super) hub_synced_or_timed_out: bool,
    /// Whether a checkpoint has followed the last order. It is not stored, so an agent that starts
    /// with no hub prunes nothing.
    pub(super) checkpointed: bool,
    pub(super) closed: bool,
}

impl RegistryState {
    /// How many works there are, and how many of them are ready or paused.
    pub fn count_by_state(&self) -> [(&'static str, usize); 3] {
        let count = |is: fn(&WorkEntry) -> bool| self.works.values().filter(|it| is(it)).count();
        [
            ("all", self.works.len()),
            ("ready", count(|it| it.ready)),
            ("paused", count(|it| it.acknowledged)),
        ]
    }

    pub fn is_checkpointed(&self) -> bool {
        self.checkpointed
    }

    /// Whether every AppliedWork is this instance's.
    pub fn is_alone(&self) -> bool {
        self.foreign.is_empty()
    }

    /// Whether a work's AppliedWork is another instance's, or nobody's.
    pub fn is_foreign(&self, work: &str) -> bool {
        let holder = |own: &WorkEntry| own.meta.holder.as_ref() == Some(&self.instance);
        self.foreign.contains_key(work) && !self.works.get(work).is_some_and(holder)
    }

    /// Returns the work's foreign entry if it has one in effect, or else this instance's.
    pub(super) fn entry(&self, work: &str) -> Option<&WorkEntry> {
        match self.is_foreign(work) {
            true => self.foreign.get(work),
            false => self.works.get(work),
        }
    }

    fn all(&self) -> impl Iterator<Item = (&String, &WorkEntry)> {
        let own = self.works.iter().filter(|(name, _)| !self.is_foreign(name));
        own.chain(
            self.foreign
                .iter()
                .filter(|(name, _)| self.is_foreign(name)),
        )
    }

    pub(super) fn others<'a>(
        &'a self,
        work: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a WorkEntry)> {
        self.all().filter(move |(name, _)| *name != work)
    }

    /// Returns the other works that may have the object, or want it.
    fn sharers<'a>(
        &'a self,
        work: &'a str,
        key: &ObjectRef,
    ) -> impl Iterator<Item = (&'a str, &'a WorkEntry)> + use<'a> {
        let names = self.index.find(key).filter(move |name| *name != work);
        let (team, key) = (self.entry(work).and_then(WorkEntry::team), key.clone());
        // Any team can list any object. Only having written it shows that its executor may.
        let counts = move |other: &WorkEntry| {
            other.team().is_none_or(|it| Some(it) == team)
                || other
                    .inventory
                    .get(&key)
                    .is_some_and(|it| it.stamp.is_some())
        };
        names.filter_map(move |name| Some((name, self.entry(name).filter(|it| counts(it))?)))
    }

    pub(super) fn reindex(&mut self, work: &str) {
        let entries = [&self.works, &self.foreign].map(|all| all.get(work));
        let keys = entries.into_iter().flatten().flat_map(|entry| {
            let items = entry.bundle().into_iter().flat_map(|it| &it.items);
            (entry.inventory.keys()).chain(items.map(|item| &item.key))
        });
        self.index.set(work, keys);
    }

    pub(super) fn may_write(
        &self,
        work: &str,
        revision: u64,
        key: &ObjectRef,
        purpose: Purpose,
        now: Timestamp,
    ) -> Result<(), Denial> {
        let is_held = |own: &&WorkEntry| own.meta.holder.iter().all(|it| *it == self.instance);
        let own = self.works.get(work).filter(is_held);
        if self.closed || own.is_none_or(|own| own.revision != revision || own.is_paused(now)) {
            return Err(Denial::Halted);
        }
        for (name, other) in self.sharers(work, key) {
            let has = |entry: &Entry| entry.uid.is_some() && entry.prune != Some(Prune::ReadOnly);
            if other.inventory.get(key).is_some_and(has)
                && (other.acknowledged || other.is_paused(now))
            {
                return Err(Denial::PausedBy(name.to_owned()));
            }
            if purpose == Purpose::Prune && (other.claims(key) || other.is_about_to_claim(key)) {
                return Err(Denial::ClaimedBy(name.to_owned()));
            }
        }
        match purpose == Purpose::Prune && !self.checkpointed {
            true => Err(Denial::AwaitingCheckpoint),
            false => Ok(()),
        }
    }

    pub(super) fn is_being_written(&self, work: &str) -> bool {
        let own = self.works.get(work);
        own.is_some_and(|own| {
            self.writing
                .iter()
                .any(|key| own.inventory.get(key).is_some())
        })
    }

    pub(super) fn leave(
        &mut self,
        work: &str,
        revision: u64,
        key: &ObjectRef,
    ) -> Result<Vec<String>, Denial> {
        if !self.checkpointed {
            return Err(Denial::AwaitingCheckpoint);
        }
        if let Some((name, _)) = self
            .sharers(work, key)
            .find(|(_, other)| other.is_about_to_claim(key))
        {
            return Err(Denial::ClaimedBy(name.to_owned()));
        }
        let own = self.works.get_mut(work);
        let own = own.filter(|own| own.revision == revision);
        own.ok_or(Denial::Halted)?.leaving.insert(key.clone());
        let claimants = self
            .sharers(work, key)
            .filter(|(_, other)| other.claims(key));
        Ok(claimants.map(|(name, _)| name.to_owned()).collect())
    }

    /// Returns the order of `work` if it claims the object or is about to, and `None` otherwise.
    pub fn claimant(&self, work: &str, key: &ObjectRef) -> Option<Option<Arc<DesiredWork>>> {
        let entry = self
            .entry(work)
            .filter(|entry| entry.claims(key) || entry.is_about_to_claim(key))?;
        Some(entry.desired.clone())
    }

    /// Whether a work other than `besides` is to apply the Helm release with this id.
    pub fn has_release(&self, id: &str, besides: &str) -> bool {
        let team = self.entry(besides).and_then(WorkEntry::team);
        let counts = |other: &WorkEntry| other.team().is_none_or(|it| Some(it) == team);
        let others = self
            .works
            .iter()
            .filter(|(name, it)| *name != besides && counts(it));
        let mut orders = others.filter_map(|(_, entry)| entry.desired.as_ref());
        orders.any(|desired| {
            desired.bundle().is_some() && desired.options.release.iter().any(|it| it.id() == id)
        })
    }

    /// Whether any other work has stored a claim on the object.
    pub fn is_shared(&self, work: &str, key: &ObjectRef) -> bool {
        self.sharers(work, key).any(|(_, other)| other.claims(key))
    }

    /// Returns the other works that update the object. Another instance's is assumed to do so.
    fn co_writers<'a>(
        &'a self,
        work: &'a str,
        key: &'a ObjectRef,
    ) -> impl Iterator<Item = (&'a str, &'a WorkEntry)> {
        let writes = move |other: &WorkEntry| {
            let listed = other
                .bundle()
                .and_then(|bundle| Some((bundle, bundle.find(key)?)));
            listed.is_none_or(|(bundle, item)| {
                let settings = bundle.settings(item, key, other.inventory.resource(key));
                !item.implied && settings.strategy.keeps_up_to_date()
            })
        };
        (self.sharers(work, key)).filter(move |(_, other)| other.claims(key) && writes(other))
    }

    pub fn co_writer(&self, work: &str, key: &ObjectRef) -> Option<String> {
        let (name, _) = self.co_writers(work, key).next()?;
        Some(name.to_owned())
    }

    /// Returns the latest orders of the other works that have applied the object and update it. The
    /// orders include their kept edits.
    pub fn orders_of_co_writers(
        &self,
        work: &str,
        key: &ObjectRef,
    ) -> Vec<(String, Arc<DesiredWork>)> {
        let with_order = |(name, other): (&str, &WorkEntry)| {
            other.inventory.get(key)?.digest.as_ref()?;
            let (latest, _) = other.current.as_ref()?;
            Some((name.to_owned(), latest.clone()))
        };
        self.co_writers(work, key).filter_map(with_order).collect()
    }

    /// Returns a work that has or wants an object that `picks` accepts. For `work` itself only the
    /// bundle counts, since the rest of its inventory is being pruned.
    pub fn work_using(&self, work: &str, picks: impl Fn(&ObjectRef) -> bool) -> Option<String> {
        let uses = |name: &str, entry: &WorkEntry| {
            (name != work
                && entry
                    .inventory
                    .keys()
                    .any(|key| picks(key) && entry.claims(key)))
                || entry
                    .bundle()
                    .is_some_and(|bundle| bundle.items.iter().any(|item| picks(&item.key)))
        };
        self.all()
            .find(|(name, entry)| uses(name, entry))
            .map(|(name, _)| name.clone())
    }
}
