//! The standings of all works, and the rules between them. Pure.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{
    applied::{AppliedWork, Dependencies, Entry, Prune},
    condition,
    condition::READY,
    digest::Digest,
    instance::Instance,
    names,
    options::StrategyKind,
    pause,
    pause::{Pause, Scope},
    status::WorkStatus,
};
use pennant_runtime::watch::version_of;
use tokio::sync::Notify;

use super::index::Index;
use crate::{
    bundle::Bundle,
    cluster::ledger::Ledger,
    inventory::Inventory,
    key::ObjectRef,
    order::{Intent, Order},
};

/// A work's AppliedWork, as last seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Local {
    pub version: u64,
    pub pause: Option<Pause>,
    pub pause_ends: Option<Timestamp>,
    /// The Secrets with patches that were kept here.
    pub kept: Vec<String>,
    /// The instance that runs the work. `None` if there is no AppliedWork.
    pub holder: Option<Instance>,
}

impl Local {
    pub fn of(metadata: &ObjectMeta, deleted: bool) -> Self {
        let kept = (metadata.annotations.as_ref()).and_then(|all| all.get(names::KEPT));
        let kept = kept
            .filter(|_| !deleted)
            .into_iter()
            .flat_map(|list| list.split_terminator(','));
        Self {
            kept: kept
                .filter(|name| names::is_work_name(name))
                .map(str::to_owned)
                .collect(),
            version: version_of(metadata),
            pause: Pause::read_dated(Scope::AppliedWork, metadata).filter(|_| !deleted),
            pause_ends: pause::end(metadata.annotations.as_ref()).filter(|_| !deleted),
            holder: (!deleted).then(|| Instance::of(metadata)),
        }
    }
}

/// What a work's task goes by, for those who ask about it.
#[derive(Clone)]
pub struct View {
    /// With the patches that were kept here.
    pub latest: Arc<Order>,
    pub enforced: Option<Arc<Order>>,
    /// `enforced` may not be what was applied, since the record of that was lost.
    pub is_stand_in: bool,
    pub inventory: Arc<Inventory>,
}

impl View {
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

/// What the hub is owed of a work's report.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Owed {
    #[default]
    Nothing,
    /// It may have the report from before this stream.
    Digest,
    Whole,
}

#[derive(Default)]
pub struct Standing {
    pub order: Option<Arc<Order>>,
    /// The last order before it that had blobs, kept until another has.
    pub last_packed: Option<Arc<Order>>,
    /// Counts the orders that this process has received.
    pub revision: u64,
    /// The order's serial on the current stream.
    pub serial: u64,
    /// The pauses of an order whose blobs are still on their way.
    pub arriving: Vec<Pause>,
    pub local: Local,
    /// Its claims are as stored in the AppliedWork.
    pub inventory: Arc<Inventory>,
    pub ties: Dependencies,
    /// Objects in the inventory that the work has given up.
    pub leaving: HashSet<ObjectRef>,
    /// It has said that it is paused. Its objects stay shielded until it has kept their edits.
    pub acknowledged: bool,
    pub ready: bool,
    /// The latest order and the enforced one, as the work's task last took them up.
    pub taken_up: Option<(Arc<Order>, Option<Arc<Order>>)>,
    pub is_stand_in: bool,
    /// What answers the order.
    pub report: Option<Report>,
    pub owed: Owed,
    pub wake: Arc<Notify>,
}

impl Standing {
    /// Of a work that another instance runs, or that none does.
    pub fn foreign(object: AppliedWork) -> Self {
        let (local, generation) = (
            Local::of(&object.metadata, false),
            object.metadata.generation,
        );
        let ledger = Ledger::from_object(object);
        Self {
            acknowledged: ledger.says_paused(),
            ready: local.holder != Some(Instance::released())
                && generation == Some(ledger.status.observed_generation)
                && condition::holds(&ledger.status.conditions, READY).is_some(),
            inventory: ledger.inventory,
            ties: ledger.ties,
            local,
            ..Self::default()
        }
    }

    pub fn receive(&mut self, serial: u64, order: Arc<Order>) {
        self.serial = serial;
        self.arriving.clear();
        // A removal that a person ordered goes on, even if the work is then lost from the hub.
        if matches!(order.intent, Intent::Orphan)
            && self.order.as_ref().is_some_and(|held| held.is_removal())
        {
            return;
        }
        let generation = |order: &Order| (order.wire.uid.clone(), order.wire.generation);
        self.ready &= self.order.as_deref().map(generation) == Some(generation(&order));
        let before = self
            .order
            .replace(order.clone())
            .filter(|before| before.packed.is_some());
        self.last_packed = before
            .or(self.last_packed.take())
            .filter(|_| order.packed.is_none());
        self.revision += 1;
        self.report = None;
        self.leaving.retain(|key| {
            order
                .bundle()
                .is_none_or(|bundle| bundle.find(key).is_none())
        });
        self.wake.notify_one();
    }

    pub(super) fn is_paused(&self, now: Timestamp) -> bool {
        let hub = self
            .order
            .iter()
            .flat_map(|order| &order.pauses)
            .chain(&self.arriving);
        !self.order.as_ref().is_some_and(|order| order.is_removal())
            && hub
                .chain(&self.local.pause)
                .any(|pause| pause.stops_writes(now))
    }

    pub(super) fn bundle(&self) -> Option<&Bundle> {
        self.order.as_ref()?.bundle()
    }

    /// Whether it has stored a claim on the object.
    fn claims(&self, key: &ObjectRef) -> bool {
        self.inventory
            .get(key)
            .is_some_and(|entry| entry.prune != Some(Prune::ReadOnly))
            && !self.leaving.contains(key)
    }

    /// Whether its bundle lists an object that it has yet to store a claim on.
    fn is_about_to_claim(&self, key: &ObjectRef) -> bool {
        let Some(bundle) = self.bundle().filter(|bundle| bundle.find(key).is_some()) else {
            return false;
        };
        self.inventory.get(key).is_none_or(|entry| {
            entry.prune == Some(Prune::ReadOnly)
                && bundle
                    .configs
                    .settings(key, self.inventory.resource(key))
                    .strategy
                    .kind
                    != StrategyKind::ReadOnly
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
    /// The pass is out of date, and has to start again.
    Halted,
    /// The object is shared with this paused work.
    Shielded(String),
    /// The object is on its way into this work.
    Wanted(String),
    /// The hub has more to say, which might be about this object.
    Unsettled,
}

#[derive(Default)]
pub struct Board {
    pub(super) instance: Instance,
    /// Those that this agent has an order or a record for.
    pub(super) works: BTreeMap<String, Standing>,
    /// The AppliedWorks that are not this instance's. Their objects and drains count too.
    pub(super) foreign: BTreeMap<String, Standing>,
    /// Of both. [`Self::reindex`] follows every change of an inventory or an order.
    pub(super) index: Index,
    /// The objects with a write in flight.
    pub(super) writing: Vec<ObjectRef>,
    /// Works that are gone, with the serial of the order to answer.
    pub(super) forgotten: BTreeMap<String, u64>,
    pub(super) heard: bool,
    /// Whether a checkpoint has followed the last order. It is not stored, so an agent that starts
    /// with no hub prunes nothing.
    pub(super) settled: bool,
    pub(super) closed: bool,
}

impl Board {
    /// How many works there are, and how many of them are ready or paused.
    pub fn census(&self) -> [(&'static str, usize); 3] {
        let count = |is: fn(&Standing) -> bool| self.works.values().filter(|it| is(it)).count();
        [
            ("all", self.works.len()),
            ("ready", count(|it| it.ready)),
            ("paused", count(|it| it.acknowledged)),
        ]
    }

    pub fn is_settled(&self) -> bool {
        self.settled
    }

    /// Whether every AppliedWork is this instance's.
    pub fn is_alone(&self) -> bool {
        self.foreign.is_empty()
    }

    /// Whether a work's AppliedWork is another instance's, or nobody's.
    pub fn is_foreign(&self, work: &str) -> bool {
        let holder = |own: &Standing| own.local.holder.as_ref() == Some(&self.instance);
        self.foreign.contains_key(work) && !self.works.get(work).is_some_and(holder)
    }

    /// As whoever runs the work has it.
    pub(super) fn standing(&self, work: &str) -> Option<&Standing> {
        match self.is_foreign(work) {
            true => self.foreign.get(work),
            false => self.works.get(work),
        }
    }

    fn all(&self) -> impl Iterator<Item = (&String, &Standing)> {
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
    ) -> impl Iterator<Item = (&'a String, &'a Standing)> {
        self.all().filter(move |(name, _)| *name != work)
    }

    /// Those of the others that may have the object, or want it.
    fn sharers<'a>(
        &'a self,
        work: &'a str,
        key: &ObjectRef,
    ) -> impl Iterator<Item = (&'a str, &'a Standing)> + use<'a> {
        let names = self.index.find(key).filter(move |name| *name != work);
        names.filter_map(|name| Some((name, self.standing(name)?)))
    }

    pub(super) fn reindex(&mut self, work: &str) {
        let standings = [&self.works, &self.foreign].map(|all| all.get(work));
        let keys = standings.into_iter().flatten().flat_map(|standing| {
            let items = standing.bundle().into_iter().flat_map(|it| &it.items);
            (standing.inventory.iter().map(|(key, _)| key)).chain(items.map(|item| &item.key))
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
        let is_held = |own: &&Standing| {
            own.local
                .holder
                .as_ref()
                .is_none_or(|it| *it == self.instance)
        };
        let own = self.works.get(work).filter(is_held);
        if self.closed || own.is_none_or(|own| own.revision != revision || own.is_paused(now)) {
            return Err(Denial::Halted);
        }
        for (name, other) in self.sharers(work, key) {
            let has = |entry: &Entry| entry.uid.is_some() && entry.prune != Some(Prune::ReadOnly);
            if other.inventory.get(key).is_some_and(has)
                && (other.acknowledged || other.is_paused(now))
            {
                return Err(Denial::Shielded(name.to_owned()));
            }
            if purpose == Purpose::Prune && (other.claims(key) || other.is_about_to_claim(key)) {
                return Err(Denial::Wanted(name.to_owned()));
            }
        }
        match purpose == Purpose::Prune && !self.settled {
            true => Err(Denial::Unsettled),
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
        if !self.settled {
            return Err(Denial::Unsettled);
        }
        if let Some((name, _)) = self
            .sharers(work, key)
            .find(|(_, other)| other.is_about_to_claim(key))
        {
            return Err(Denial::Wanted(name.to_owned()));
        }
        let own = self
            .works
            .get_mut(work)
            .filter(|own| own.revision == revision);
        own.ok_or(Denial::Halted)?.leaving.insert(key.clone());
        let keepers = self
            .sharers(work, key)
            .filter(|(_, other)| other.claims(key));
        Ok(keepers.map(|(name, _)| name.to_owned()).collect())
    }

    /// The order of a work that has a claim on this object. The outer `None` means no claim.
    pub fn claimant(&self, work: &str, key: &ObjectRef) -> Option<Option<Arc<Order>>> {
        let standing = self
            .standing(work)
            .filter(|standing| standing.claims(key) || standing.is_about_to_claim(key))?;
        Some(standing.order.clone())
    }

    /// Whether a work other than `besides` is to apply the Helm release with this id.
    pub fn has_release(&self, id: &str, besides: &str) -> bool {
        let others = self.works.iter().filter(|(name, _)| *name != besides);
        let mut orders = others.filter_map(|(_, standing)| standing.order.as_ref());
        orders.any(|order| {
            order.bundle().is_some()
                && order
                    .options
                    .release
                    .as_ref()
                    .is_some_and(|it| it.id() == id)
        })
    }

    /// Whether any other work has stored a claim on the object.
    pub fn is_shared(&self, work: &str, key: &ObjectRef) -> bool {
        self.sharers(work, key).any(|(_, other)| other.claims(key))
    }

    /// Another work that keeps the object up to date. Another instance's is taken to.
    pub fn co_writer(&self, work: &str, key: &ObjectRef) -> Option<String> {
        let writes = |other: &Standing| {
            let listed = other
                .bundle()
                .and_then(|bundle| Some((bundle, bundle.find(key)?)));
            listed.is_none_or(|(bundle, item)| {
                let settings = bundle.settings(item, key, other.inventory.resource(key));
                !item.implied && settings.strategy.keeps_up_to_date()
            })
        };
        let found = self
            .sharers(work, key)
            .find(|(_, other)| other.claims(key) && writes(other));
        found.map(|(name, _)| name.to_owned())
    }

    /// A work that has or wants an object that `picks` accepts. What `work` itself has is being
    /// pruned, unless it wants it.
    pub fn user(&self, work: &str, picks: impl Fn(&ObjectRef) -> bool) -> Option<String> {
        let uses = |name: &str, standing: &Standing| {
            (name != work
                && standing
                    .inventory
                    .iter()
                    .any(|(key, _)| picks(key) && standing.claims(key)))
                || standing
                    .bundle()
                    .is_some_and(|bundle| bundle.items.iter().any(|item| picks(&item.key)))
        };
        self.all()
            .find(|(name, standing)| uses(name, standing))
            .map(|(name, _)| name.clone())
    }
}
