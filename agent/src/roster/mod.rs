//! What the agent's works know of each other, behind one lock.
//!
//! The link puts orders in and takes reports out. Each work's task reads its own standing, and asks
//! here for a permit before every write. Pauses take hold under the same lock, which is why no write
//! starts after one.

mod board;
mod graph;
mod index;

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
use pennant_proto::{
    blob::Blob,
    v1,
    v1::{order, report::State},
};
use tokio::sync::{Notify, mpsc, watch};

use self::board::{Owed, Standing};
pub use self::{
    board::{Board, Denial, Local, Purpose, Report, View},
    graph::Waiting,
};
use crate::{cluster::ledger::Ledger, inventory::Inventory, key::ObjectRef, order::Order};

pub struct Roster {
    board: Mutex<Board>,
    /// Moves when one work's change may let another go on.
    changes: watch::Sender<()>,
    /// Moves when a write ends.
    writes: watch::Sender<()>,
    /// Tells the link that there are reports to send.
    pub reports: Notify,
    /// Works that need a task. Holds at most one entry per work.
    newcomers: mpsc::UnboundedSender<String>,
}

/// One work's standing at the start of a pass.
pub struct Snapshot {
    pub order: Option<Arc<Order>>,
    pub revision: u64,
    pub local: Local,
    /// A pause has arrived, and the rest of its order has not.
    pub pause_arriving: bool,
    /// Whether the hub has had its chance to speak since the agent started.
    pub heard: bool,
}

/// Leave to write one object. A pause is acknowledged only once every such permit is dropped.
pub struct Permit<'a> {
    roster: &'a Roster,
    key: ObjectRef,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let writing = &mut self.roster.board.lock().writing;
        if let Some(n) = writing.iter().position(|key| *key == self.key) {
            writing.swap_remove(n);
        }
        self.roster.writes.send_replace(());
    }
}

impl Roster {
    pub fn new(instance: Instance) -> (Arc<Self>, mpsc::UnboundedReceiver<String>) {
        let (newcomers, receiver) = mpsc::unbounded_channel();
        let roster = Self {
            board: Mutex::new(Board {
                instance,
                ..Board::default()
            }),
            changes: watch::Sender::new(()),
            writes: watch::Sender::new(()),
            reports: Notify::new(),
            newcomers,
        };
        (Arc::new(roster), receiver)
    }

    /// Asks a question of all the standings at once.
    pub fn read<R>(&self, question: impl FnOnce(&Board) -> R) -> R {
        question(&self.board.lock())
    }

    /// `None` until the work's task has made a start.
    pub fn view(&self, work: &str) -> Option<View> {
        let board = self.board.lock();
        let standing = board.works.get(work)?;
        let (latest, enforced) = standing.taken_up.clone()?;
        Some(View {
            latest,
            enforced,
            is_stand_in: standing.is_stand_in,
            inventory: standing.inventory.clone(),
        })
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn change<R>(&self, change: impl FnOnce(&mut Board) -> R) -> R {
        let result = change(&mut self.board.lock());
        self.changes.send_replace(());
        result
    }

    /// For whatever may change the objects that a work has or wants.
    fn change_objects<R>(&self, work: &str, change: impl FnOnce(&mut Board) -> R) -> R {
        self.change(|board| {
            let result = change(board);
            board.reindex(work);
            result
        })
    }

    fn change_work(&self, work: &str, change: impl FnOnce(&mut Standing) -> bool) {
        if self.board.lock().works.get_mut(work).is_some_and(change) {
            self.changes.send_replace(());
        }
    }

    /// Enters a work that was found on the cluster at start-up.
    pub fn restore(&self, work: &str, order: Option<Arc<Order>>, ledger: &Ledger, local: Local) {
        let standing = Standing {
            order,
            inventory: ledger.inventory.clone(),
            ties: ledger.ties.clone(),
            acknowledged: ledger.says_paused(),
            local,
            ..Standing::default()
        };
        self.change_objects(work, |board| board.works.insert(work.to_owned(), standing));
    }

    /// Lets works start without word from the hub.
    pub fn go_on_alone(&self) {
        self.change(|board| board.heard = true);
    }

    /// Denies every write from now on.
    pub fn close(&self) {
        self.change(|board| {
            board.closed = true;
            board
                .works
                .values()
                .for_each(|standing| standing.wake.notify_one());
        });
    }
}

/// For the link.
impl Roster {
    /// Starts a stream: gives the digest of every order held, and queues every report again.
    pub fn greet(&self) -> HashMap<String, Bytes> {
        let mut board = self.board.lock();
        board.forgotten.clear();
        let held = board.works.iter_mut().map(|(name, standing)| {
            (standing.serial, standing.owed) = (0, Owed::Digest);
            (
                name.clone(),
                standing
                    .order
                    .as_ref()
                    .map(|order| order.wire.digest.clone())
                    .unwrap_or_default(),
            )
        });
        self.reports.notify_one();
        held.collect()
    }

    /// An order has begun to arrive. Its pauses count from now; a resume waits for the rest.
    pub fn announce(&self, order: &v1::Order) {
        let mut board = self.board.lock();
        board.settled = false;
        if let Some(standing) = board.works.get_mut(&order.work) {
            standing.arriving = order.pauses.iter().map(Pause::from).collect();
        }
    }

    /// The work's latest order, whose blobs a new one may share.
    pub fn blobs(&self, work: &str) -> impl Fn(&Digest) -> Option<Blob> + use<> {
        let held = self
            .board
            .lock()
            .works
            .get(work)
            .and_then(|standing| standing.last_packed.clone().or(standing.order.clone()));
        move |digest| held.as_ref()?.packed.as_ref()?.get(digest).cloned()
    }

    pub fn deliver(&self, serial: u64, order: Arc<Order>) {
        let name = order.wire.work.clone();
        self.change_objects(&name.clone(), |board| {
            let ends = match order.wire.intent {
                Some(order::Intent::Remove(_)) => !board.is_foreign(&name),
                Some(order::Intent::Orphan(_) | order::Intent::Release(_)) => true,
                _ => false,
            };
            if !board.works.contains_key(&name) {
                if ends {
                    board.forgotten.insert(name, serial);
                    return self.reports.notify_one();
                }
                drop(self.newcomers.send(name.clone()));
            }
            board.works.entry(name).or_default().receive(serial, order);
        });
    }

    /// The orders so far add up to one view of the hub.
    pub fn checkpoint(&self) {
        self.change(|board| {
            (board.settled, board.heard) = (true, true);
            for standing in board
                .works
                .values_mut()
                .filter(|standing| !standing.arriving.is_empty())
            {
                standing.arriving.clear();
                standing.wake.notify_one();
            }
        });
    }

    /// The hub needs a work's report whole.
    pub fn repeat(&self, work: &str) {
        if let Some(standing) = self.board.lock().works.get_mut(work) {
            standing.owed = Owed::Whole;
            self.reports.notify_one();
        }
    }

    pub fn next_report(&self) -> Option<v1::Report> {
        let mut board = self.board.lock();
        if let Some((work, serial)) = board.forgotten.pop_first() {
            return Some(v1::Report {
                work,
                serial,
                state: Some(State::Forgotten(v1::Forgotten {})),
                ..v1::Report::default()
            });
        }
        let mut due = board
            .works
            .iter_mut()
            .filter(|(_, standing)| standing.owed != Owed::Nothing);
        due.find_map(|(work, standing)| {
            let owed = std::mem::take(&mut standing.owed);
            let Report {
                status,
                kept_patches,
                digest,
            } = standing.report.clone()?;
            let state = match owed == Owed::Digest {
                true => State::StatusDigest(Bytes::copy_from_slice(&digest.0)),
                false => State::Status(status),
            };
            Some(v1::Report {
                work: work.clone(),
                serial: standing.serial,
                state: Some(state),
                kept_patches,
            })
        })
    }
}

/// For watches.
impl Roster {
    /// Wakes the works that have this object. Returns whether there are any.
    pub fn wake_holders(&self, key: &ObjectRef) -> bool {
        let board = self.board.lock();
        let holders = (board.index.find(key))
            .filter_map(|work| board.works.get(work))
            .filter(|standing| standing.inventory.get(key).is_some());
        holders.map(|standing| standing.wake.notify_one()).count() > 0
    }

    pub fn wake_kind(&self, group: &str, kind: &str) {
        for standing in self.board.lock().works.values() {
            if standing
                .inventory
                .iter()
                .any(|(key, _)| key.is(group, kind))
            {
                standing.wake.notify_one();
            }
        }
    }

    pub fn on_local(&self, work: &str, local: Local) {
        let instance = self.read(|board| board.instance.clone());
        self.change_work(work, |standing| {
            let newer = local.version > standing.local.version;
            // That the work's own AppliedWork has come to exist is no news.
            let before = standing.local.holder.as_ref().unwrap_or(&instance);
            let matters = newer
                && (local.holder.as_ref() != Some(before)
                    || local.pause != standing.local.pause
                    || local.pause_ends != standing.local.pause_ends
                    || local.kept != standing.local.kept);
            if newer {
                standing.local = local;
            }
            if matters {
                standing.wake.notify_one();
            }
            matters
        });
    }

    /// Takes in an AppliedWork that is not this instance's.
    pub fn on_foreign(&self, object: AppliedWork) {
        let (work, standing) = (object.name_any(), Standing::foreign(object));
        self.change_objects(&work, |board| {
            let known = board.foreign.get(&work);
            if known.is_none_or(|known| known.local.version < standing.local.version) {
                board.foreign.insert(work.clone(), standing);
            }
        });
    }

    /// As of `version`, it was deleted or had become this instance's.
    pub fn drop_foreign(&self, work: &str, version: u64) {
        self.change_objects(work, |board| {
            if (board.foreign.get(work)).is_some_and(|known| known.local.version <= version) {
                board.foreign.remove(work);
            }
        });
    }

    /// The version of each AppliedWork that is not this instance's.
    pub fn foreign_versions(&self) -> BTreeMap<String, u64> {
        let board = self.board.lock();
        let all = board.foreign.iter();
        all.map(|(name, it)| (name.clone(), it.local.version))
            .collect()
    }

    /// Every work's AppliedWork as last seen.
    pub fn locals(&self) -> BTreeMap<String, Local> {
        let board = self.board.lock();
        board
            .works
            .iter()
            .map(|(name, standing)| (name.clone(), standing.local.clone()))
            .collect()
    }
}

/// For a work's own task.
impl Roster {
    pub fn waker(&self, work: &str) -> Arc<Notify> {
        self.read(|board| {
            board
                .works
                .get(work)
                .map(|standing| standing.wake.clone())
                .unwrap_or_default()
        })
    }

    /// `None` once the agent is shutting down.
    pub fn snapshot(&self, work: &str, now: Timestamp) -> Option<Snapshot> {
        let board = self.board.lock();
        let standing = board.works.get(work).filter(|_| !board.closed)?;
        Some(Snapshot {
            order: standing.order.clone(),
            revision: standing.revision,
            local: standing.local.clone(),
            pause_arriving: standing
                .arriving
                .iter()
                .any(|pause| pause.stops_writes(now)),
            heard: board.heard || standing.revision > 0,
        })
    }

    pub fn permit(
        &self,
        work: &str,
        revision: u64,
        key: &ObjectRef,
        purpose: Purpose,
    ) -> Result<Permit<'_>, Denial> {
        let mut board = self.board.lock();
        board.may_write(work, revision, key, purpose, Timestamp::now())?;
        board.writing.push(key.clone());
        Ok(Permit {
            roster: self,
            key: key.clone(),
        })
    }

    /// Waits until no work is writing an object of this one.
    pub async fn writes_ended(&self, work: &str) {
        let mut writes = self.writes.subscribe();
        while self.read(|board| board.is_being_written(work)) && writes.changed().await.is_ok() {}
    }

    /// Gives up this work's claim on an object, and names the works that keep one. Of two works
    /// that leave at once, the second finds itself the last.
    pub fn leave(&self, work: &str, revision: u64, key: &ObjectRef) -> Result<Vec<String>, Denial> {
        self.board.lock().leave(work, revision, key)
    }

    /// The claims and ties must be those in the AppliedWork. The rest may be ahead of it.
    pub fn record(&self, work: &str, inventory: Arc<Inventory>, ties: Dependencies) {
        let mut board = self.board.lock();
        let Some(standing) = board.works.get_mut(work) else {
            return;
        };
        standing.leaving.retain(|key| inventory.get(key).is_some());
        let is_news = !standing.inventory.matches(&inventory) || standing.ties != ties;
        (standing.inventory, standing.ties) = (inventory, ties);
        if is_news {
            board.reindex(work);
            self.changes.send_replace(());
        }
    }

    pub fn take_up(
        &self,
        work: &str,
        latest: Arc<Order>,
        enforced: Option<Arc<Order>>,
        is_stand_in: bool,
    ) {
        self.change_work(work, |standing| {
            standing.is_stand_in = is_stand_in;
            let before = standing.taken_up.replace((latest.clone(), enforced));
            before.is_none_or(|(before, _)| !Arc::ptr_eq(&before, &latest))
        });
    }

    pub fn acknowledge(&self, work: &str, paused: bool) {
        self.change_work(work, |standing| {
            std::mem::replace(&mut standing.acknowledged, paused) != paused
        });
    }

    /// Queues a status for the hub, unless a newer order has come meanwhile.
    pub fn publish(&self, work: &str, revision: u64, ready: bool, report: Report) {
        self.change_work(work, |standing| {
            let news = standing.revision == revision && standing.report.as_ref() != Some(&report);
            if news {
                (standing.ready, standing.report, standing.owed) =
                    (ready, Some(report), Owed::Whole);
                self.reports.notify_one();
            }
            news
        });
    }

    /// Ends a work's standing, unless a newer order has come meanwhile.
    pub fn retire(&self, work: &str, revision: u64) -> bool {
        self.change_objects(work, |board| {
            let Some(serial) = board
                .works
                .get(work)
                .filter(|s| s.revision == revision)
                .map(|s| s.serial)
            else {
                return false;
            };
            board.works.remove(work);
            board.forgotten.insert(work.to_owned(), serial);
            self.reports.notify_one();
            true
        })
    }
}

#[cfg(test)]
mod tests;
