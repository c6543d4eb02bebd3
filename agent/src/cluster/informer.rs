//! Watches on the objects that works have applied.
//!
//! An informer watches one kind's labelled objects, or one unlabelled object, and keeps a summary
//! of each. Works share informers, and an informer stops when the last work drops it.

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
    watch::{self, Change, Relist},
};
use tokio::sync::watch::Sender;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    discovery::ServedResource,
    health, labels,
    live_object::{LiveObject, Summary},
    registry::WorkRegistry,
};

/// How long a reconcile waits for a new informer before it reads objects one by one.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    Present(Summary),
    /// Holds the object's last state, if the informer saw the deletion.
    Absent(Option<Summary>),
    /// The informer has not been able to list.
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

type NamespacedName = (String, String);

struct CacheEntry {
    summary: Summary,
    /// A deleted object's entry stays as a tombstone while a work needs it. It records how a Job
    /// ended, and keeps a late API response from bringing the object back.
    deleted: bool,
}

#[derive(Default)]
struct Entries {
    by_name: HashMap<NamespacedName, CacheEntry>,
    /// The entries from before the latest list. Any version replaces them, since a restore of etcd
    /// lowers resourceVersions.
    unconfirmed: Relist<NamespacedName>,
}

impl Entries {
    fn begin_list(&mut self) {
        let cached = self.by_name.keys().map(|name| (name.clone(), ()));
        self.unconfirmed.start(cached);
    }

    /// Drops the entries that neither the list nor a response confirmed, except tombstones.
    fn end_list(&mut self) {
        let mut missing = self.unconfirmed.finish();
        (self.by_name).retain(|name, it| it.deleted || missing.remove(name).is_none());
        self.unconfirmed.start(missing);
    }

    /// Stores the summary unless a confirmed entry is as new, and returns whether it was stored.
    fn put(&mut self, key: &ObjectRef, summary: Summary, deleted: bool) -> bool {
        let name = name_of(key);
        let is_newer =
            |it: &CacheEntry| (summary.version, deleted) > (it.summary.version, it.deleted);
        let is_news = self.unconfirmed.confirm(&name).is_some()
            || self.by_name.get(&name).is_none_or(is_newer);
        if is_news {
            self.by_name.insert(name, CacheEntry { summary, deleted });
        }
        is_news
    }
}

struct InformerCache {
    served: ServedResource,
    registry: Arc<WorkRegistry>,
    state: Sender<WatchState>,
    entries: Mutex<Entries>,
}

pub struct Informer {
    cache: Arc<InformerCache>,
    _task: AbortOnDropHandle<()>,
}

/// A kind, and optionally one object to watch in place of all labelled objects of that kind.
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
        match self.cache.entries.lock().by_name.get(&name_of(key)) {
            Some(entry) if entry.deleted => Seen::Absent(Some(entry.summary.clone())),
            Some(entry) => Seen::Present(entry.summary.clone()),
            None => Seen::Absent(None),
        }
    }

    /// Records a response from the API server, which the watch may not have caught up with.
    pub fn record_response(&self, key: &ObjectRef, summary: &Summary) {
        self.cache.entries.lock().put(key, summary.clone(), false);
    }

    /// Drops the tombstone of a deleted object.
    pub fn forget(&self, key: &ObjectRef) {
        let (entries, name) = (&mut self.cache.entries.lock().by_name, name_of(key));
        if entries.get(&name).is_some_and(|entry| entry.deleted) {
            entries.remove(&name);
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
            Change::Init => return self.entries.lock().begin_list(),
            Change::InitDone => {
                let mut entries = self.entries.lock();
                entries.end_list();
                return self.set_state(WatchState::Listed);
            }
            Change::Broken { gone, unlisted } => {
                let state = *self.state.borrow();
                match (state, gone) {
                    (WatchState::Listed, true) => self.set_state(WatchState::Ended),
                    // Waking the works would only have them start this informer again at once.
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
        let summary = Summary::of(&key, &object);
        let is_news = self.entries.lock().put(&key, summary, deleted);
        if is_news && !self.registry.wake_holders(&key) && deleted {
            self.entries.lock().by_name.remove(&name_of(&key));
        }
    }

    fn set_state(&self, state: WatchState) {
        self.state.send_replace(state);
        self.registry
            .wake_kind(&self.served.group, &self.served.kind);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_fixtures::{key, summary};

    fn put(entries: &mut Entries, name: &str, version: u64, deleted: bool) -> bool {
        let summary = Summary {
            version,
            ..summary()
        };
        entries.put(&key("", "Secret", "ns", name), summary, deleted)
    }

    #[test]
    fn a_late_answer_neither_takes_an_object_back_nor_revives_it() {
        let entries = &mut Entries::default();
        for (version, deleted, is_news) in [
            (5, false, true),
            (5, false, false),
            (4, false, false),
            (5, true, true),
            (5, false, false),
            (6, false, true),
        ] {
            assert_eq!(
                put(entries, "a", version, deleted),
                is_news,
                "{version} {deleted}"
            );
        }
    }

    #[test]
    fn a_relist_drops_what_went_unseen_and_accepts_older_versions() {
        let entries = &mut Entries::default();
        for (name, deleted) in [("listed", false), ("gone", false), ("tombstone", true)] {
            put(entries, name, 9, deleted);
        }
        entries.begin_list();
        assert!(put(entries, "listed", 3, false) && !put(entries, "listed", 2, false));
        assert!(put(entries, "written", 4, false));
        entries.end_list();

        let mut names = Vec::from_iter(entries.by_name.keys().map(|(_, name)| name.as_str()));
        names.sort_unstable();
        assert_eq!(names, ["listed", "tombstone", "written"]);
        assert!(put(entries, "tombstone", 5, false) && !put(entries, "tombstone", 4, false));
    }
}
