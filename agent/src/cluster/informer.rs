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
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::{
    client::{Client, name_selector},
    watch,
    watch::Change,
};
use tokio::sync::watch::Sender;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    discovery::ServedResource,
    health, labels,
    live_object::{LiveObject, Summary},
    registry::WorkRegistry,
};

/// How long a pass waits for a new feed before it reads objects one by one.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    Present(Summary),
    /// With the object as it was deleted, if the feed saw that happen.
    Absent(Option<Summary>),
    /// The feed has not been able to list.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
enum WatchState {
    Starting,
    Failing,
    Listed,
    /// The server no longer serves the kind.
    Ended,
}

/// A namespace and a name.
type NamespacedName = (String, String);

struct CacheEntry {
    summary: Summary,
    /// A deleted object's slot stays while a work wants it. It holds how a Job ended, and keeps a
    /// late answer from bringing the object back.
    deleted: bool,
    listing: u64,
}

struct InformerCache {
    served: ServedResource,
    registry: Arc<WorkRegistry>,
    state: Sender<WatchState>,
    /// With the number of the latest listing.
    entries: Mutex<(u64, HashMap<NamespacedName, CacheEntry>)>,
}

pub struct Informer {
    cache: Arc<InformerCache>,
    _task: AbortOnDropHandle<()>,
}

/// A kind, and the one object of it to watch in place of all that are labelled.
pub type WatchKey = (ServedResource, Option<ObjectRef>);

pub struct Informers {
    client: Client,
    registry: Arc<WorkRegistry>,
    informers: Mutex<HashMap<WatchKey, Weak<Informer>>>,
}

impl Informers {
    pub fn new(client: Client, registry: Arc<WorkRegistry>) -> Self {
        Self {
            client,
            registry,
            informers: Mutex::default(),
        }
    }

    pub async fn informer(&self, watch_key: &WatchKey) -> Arc<Informer> {
        let informer = {
            let mut informers = self.informers.lock();
            let running = informers.get(watch_key).and_then(Weak::upgrade);
            running
                .filter(|informer| *informer.cache.state.borrow() != WatchState::Ended)
                .unwrap_or_else(|| {
                    let informer = Arc::new(self.start(watch_key));
                    informers.retain(|_, informer| informer.strong_count() > 0);
                    informers.insert(watch_key.clone(), Arc::downgrade(&informer));
                    informer
                })
        };
        let mut state = informer.cache.state.subscribe();
        let started = state.wait_for(|state| *state != WatchState::Starting);
        drop(tokio::time::timeout(FIRST_LIST_TIMEOUT, started).await);
        informer
    }

    fn start(&self, (served, only): &WatchKey) -> Informer {
        let cache = Arc::new(InformerCache {
            served: served.clone(),
            registry: self.registry.clone(),
            state: Sender::new(WatchState::Starting),
            entries: Mutex::default(),
        });
        let config = match only {
            None => Config::default().labels(labels::MANAGED),
            Some(key) => Config::default().fields(&name_selector(&key.name)),
        };
        let namespace = only
            .as_ref()
            .map(|key| key.namespace.clone())
            .filter(|name| !name.is_empty());
        let task = tokio::spawn(cache.clone().watch(self.client.kube(), namespace, config));
        Informer {
            cache,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

impl Informer {
    pub fn get(&self, key: &ObjectRef) -> Seen {
        if *self.cache.state.borrow() != WatchState::Listed {
            return Seen::Unknown;
        }
        match self.cache.entries.lock().1.get(&name_of(key)) {
            Some(entry) if entry.deleted => Seen::Absent(Some(entry.summary.clone())),
            Some(entry) => Seen::Present(entry.summary.clone()),
            None => Seen::Absent(None),
        }
    }

    /// Records an answer from the API server, which the watch may not have caught up with.
    pub fn record_response(&self, key: &ObjectRef, summary: &Summary) {
        self.cache.put(key, summary.clone(), false);
    }

    /// Frees what is kept of a deleted object.
    pub fn forget(&self, key: &ObjectRef) {
        let (_, entries) = &mut *self.cache.entries.lock();
        if entries
            .get(&name_of(key))
            .is_some_and(|entry| entry.deleted)
        {
            entries.remove(&name_of(key));
        }
    }
}

fn name_of(key: &ObjectRef) -> NamespacedName {
    (key.namespace.clone(), key.name.clone())
}

impl InformerCache {
    async fn watch(
        self: Arc<Self>,
        client: kube::Client,
        namespace: Option<String>,
        config: Config,
    ) {
        let (resource, what) = (self.served.api_resource(), self.served.resource.as_str());
        let watching = async {
            if health::has_status(&self.served.group, &self.served.kind) {
                let api: Api<LiveObject> = match &namespace {
                    Some(namespace) => Api::namespaced_with(client, namespace, &resource),
                    None => Api::all_with(client, &resource),
                };
                watch::run(what, api, config, |change| {
                    self.handle(change, |object| object)
                })
                .await;
            } else {
                let api: Api<PartialObjectMeta<LiveObject>> = match &namespace {
                    Some(namespace) => Api::namespaced_with(client, namespace, &resource),
                    None => Api::all_with(client, &resource),
                };
                let bare = |partial: PartialObjectMeta<LiveObject>| LiveObject {
                    metadata: partial.metadata,
                    value: serde_json::Value::Null,
                };
                watch::run(what, api, config, |change| self.handle(change, bare)).await;
            }
        };
        let mut state = self.state.subscribe();
        tokio::select! {
            () = watching => {}
            _ = async { state.wait_for(|state| *state == WatchState::Ended).await.is_ok() } => {}
        }
    }

    fn handle<K>(&self, change: Change<K>, convert: impl Fn(K) -> LiveObject) {
        let (object, deleted) = match change {
            Change::Present(object) => (convert(object), false),
            Change::Deleted(object) => (convert(object), true),
            Change::Init => return self.entries.lock().0 += 1,
            Change::InitDone => {
                let (listing, entries) = &mut *self.entries.lock();
                entries.retain(|_, entry| entry.listing == *listing || entry.deleted);
                return self.set_state(WatchState::Listed);
            }
            Change::Broken { gone, unlisted } => {
                let state = *self.state.borrow();
                match (state, gone) {
                    (WatchState::Listed, true) => self.set_state(WatchState::Ended),
                    // Waking the works would only have them start this feed again at once.
                    (_, true) => drop(self.state.send_replace(WatchState::Ended)),
                    (WatchState::Starting, false) => {
                        self.state.send_replace(WatchState::Failing);
                    }
                    (WatchState::Listed, false) if unlisted => self.set_state(WatchState::Failing),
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
            && !self.registry.wake_holders(&key)
            && deleted
        {
            self.entries.lock().1.remove(&name_of(&key));
        }
    }

    fn set_state(&self, state: WatchState) {
        self.state.send_replace(state);
        self.registry
            .wake_kind(&self.served.group, &self.served.kind);
    }

    /// Returns whether this was news.
    fn put(&self, key: &ObjectRef, summary: Summary, deleted: bool) -> bool {
        let (listing, entries) = &mut *self.entries.lock();
        let known = entries
            .get(&name_of(key))
            .filter(|entry| entry.listing == *listing);
        if known.is_some_and(|entry| {
            (entry.summary.version, entry.deleted) >= (summary.version, deleted)
        }) {
            return false;
        }
        entries.insert(
            name_of(key),
            CacheEntry {
                summary,
                deleted,
                listing: *listing,
            },
        );
        true
    }
}
