//! Watches on the objects that works have applied.
//!
//! A feed watches one kind's labelled objects, or one unlabelled object, and keeps a summary of
//! each. Works share feeds, and a feed ends when the last of them lets go of it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use kube::{Api, core::PartialObjectMeta, runtime::watcher::Config};
use parking_lot::Mutex;
use pennant_runtime::{
    client::{Client, name_selector},
    watch,
    watch::Change,
};
use tokio::sync::watch::Sender;
use tokio_util::task::AbortOnDropHandle;

use super::{
    catalog::Served,
    object::{Object, Summary},
};
use crate::{health, key::ObjectRef, marks, roster::Roster};

/// How long a pass waits for a new feed before it reads objects one by one.
const FIRST_LISTING: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    Present(Summary),
    /// With the object as it was deleted, if the feed saw that happen.
    Absent(Option<Summary>),
    /// The feed has not been able to list.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Starting,
    Failing,
    Listed,
    /// The server no longer serves the kind.
    Ended,
}

/// A namespace and a name.
type Place = (String, String);

struct Slot {
    summary: Summary,
    /// A deleted object's slot stays while a work wants it. It holds how a Job ended, and keeps a
    /// late answer from bringing the object back.
    deleted: bool,
    listing: u64,
}

struct Table {
    served: Served,
    roster: Arc<Roster>,
    state: Sender<State>,
    /// With the number of the latest listing.
    slots: Mutex<(u64, HashMap<Place, Slot>)>,
}

pub struct Feed {
    table: Arc<Table>,
    _task: AbortOnDropHandle<()>,
}

/// A kind, and the one object of it to watch in place of all that are labelled.
pub type Topic = (Served, Option<ObjectRef>);

pub struct Live {
    client: Client,
    roster: Arc<Roster>,
    feeds: Mutex<HashMap<Topic, Weak<Feed>>>,
}

impl Live {
    pub fn new(client: Client, roster: Arc<Roster>) -> Self {
        Self {
            client,
            roster,
            feeds: Mutex::default(),
        }
    }

    pub async fn feed(&self, topic: &Topic) -> Arc<Feed> {
        let feed = {
            let mut feeds = self.feeds.lock();
            let running = feeds.get(topic).and_then(Weak::upgrade);
            running
                .filter(|feed| *feed.table.state.borrow() != State::Ended)
                .unwrap_or_else(|| {
                    let feed = Arc::new(self.start(topic));
                    feeds.retain(|_, feed| feed.strong_count() > 0);
                    feeds.insert(topic.clone(), Arc::downgrade(&feed));
                    feed
                })
        };
        let mut state = feed.table.state.subscribe();
        let started = state.wait_for(|state| *state != State::Starting);
        drop(tokio::time::timeout(FIRST_LISTING, started).await);
        feed
    }

    fn start(&self, (served, only): &Topic) -> Feed {
        let table = Arc::new(Table {
            served: served.clone(),
            roster: self.roster.clone(),
            state: Sender::new(State::Starting),
            slots: Mutex::default(),
        });
        let config = match only {
            None => Config::default().labels(marks::MANAGED),
            Some(key) => Config::default().fields(&name_selector(&key.name)),
        };
        let namespace = only
            .as_ref()
            .map(|key| key.namespace.clone())
            .filter(|name| !name.is_empty());
        let task = tokio::spawn(table.clone().follow(self.client.kube(), namespace, config));
        Feed {
            table,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

impl Feed {
    pub fn get(&self, key: &ObjectRef) -> Seen {
        if *self.table.state.borrow() != State::Listed {
            return Seen::Unknown;
        }
        match self.table.slots.lock().1.get(&place(key)) {
            Some(slot) if slot.deleted => Seen::Absent(Some(slot.summary.clone())),
            Some(slot) => Seen::Present(slot.summary.clone()),
            None => Seen::Absent(None),
        }
    }

    /// Records an answer from the API server, which the watch may not have caught up with.
    pub fn note(&self, key: &ObjectRef, summary: &Summary) {
        self.table.put(key, summary.clone(), false);
    }

    /// Frees what is kept of a deleted object.
    pub fn forget(&self, key: &ObjectRef) {
        let (_, slots) = &mut *self.table.slots.lock();
        if slots.get(&place(key)).is_some_and(|slot| slot.deleted) {
            slots.remove(&place(key));
        }
    }
}

fn place(key: &ObjectRef) -> Place {
    (key.namespace.clone(), key.name.clone())
}

impl Table {
    async fn follow(
        self: Arc<Self>,
        client: kube::Client,
        namespace: Option<String>,
        config: Config,
    ) {
        let (resource, what) = (self.served.api_resource(), self.served.resource.as_str());
        let watching = async {
            if health::has_status(&self.served.group, &self.served.kind) {
                let api: Api<Object> = match &namespace {
                    Some(namespace) => Api::namespaced_with(client, namespace, &resource),
                    None => Api::all_with(client, &resource),
                };
                watch::run(what, api, config, |change| {
                    self.handle(change, |object| object)
                })
                .await;
            } else {
                let api: Api<PartialObjectMeta<Object>> = match &namespace {
                    Some(namespace) => Api::namespaced_with(client, namespace, &resource),
                    None => Api::all_with(client, &resource),
                };
                let bare = |partial: PartialObjectMeta<Object>| Object {
                    metadata: partial.metadata,
                    value: serde_json::Value::Null,
                };
                watch::run(what, api, config, |change| self.handle(change, bare)).await;
            }
        };
        let mut state = self.state.subscribe();
        tokio::select! {
            () = watching => {}
            _ = async { state.wait_for(|state| *state == State::Ended).await.is_ok() } => {}
        }
    }

    fn handle<K>(&self, change: Change<K>, convert: impl Fn(K) -> Object) {
        let (object, deleted) = match change {
            Change::Present(object) => (convert(object), false),
            Change::Deleted(object) => (convert(object), true),
            Change::Init => return self.slots.lock().0 += 1,
            Change::InitDone => {
                let (listing, slots) = &mut *self.slots.lock();
                slots.retain(|_, slot| slot.listing == *listing || slot.deleted);
                return self.enter(State::Listed);
            }
            Change::Broken { gone, unlisted } => {
                let state = *self.state.borrow();
                match (state, gone) {
                    (State::Listed, true) => self.enter(State::Ended),
                    // Waking the works would only have them start this feed again at once.
                    (_, true) => drop(self.state.send_replace(State::Ended)),
                    (State::Starting, false) => drop(self.state.send_replace(State::Failing)),
                    (State::Listed, false) if unlisted => self.enter(State::Failing),
                    (_, false) => {}
                }
                return;
            }
        };
        let key = ObjectRef {
            group: self.served.group.clone(),
            kind: self.served.kind.clone(),
            namespace: object.metadata.namespace.clone().unwrap_or_default(),
            name: object.metadata.name.clone().unwrap_or_default(),
        };
        if self.put(&key, Summary::of(&key, &object), deleted)
            && !self.roster.wake_holders(&key)
            && deleted
        {
            self.slots.lock().1.remove(&place(&key));
        }
    }

    fn enter(&self, state: State) {
        self.state.send_replace(state);
        self.roster.wake_kind(&self.served.group, &self.served.kind);
    }

    /// Returns whether this was news.
    fn put(&self, key: &ObjectRef, summary: Summary, deleted: bool) -> bool {
        let (listing, slots) = &mut *self.slots.lock();
        let known = slots
            .get(&place(key))
            .filter(|slot| slot.listing == *listing);
        if known
            .is_some_and(|slot| (slot.summary.version, slot.deleted) >= (summary.version, deleted))
        {
            return false;
        }
        slots.insert(
            place(key),
            Slot {
                summary,
                deleted,
                listing: *listing,
            },
        );
        true
    }
}
