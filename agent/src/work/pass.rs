//! What one pass over a work knows, and what is remembered from pass to pass.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use pennant_api::{
    applied::{Dependencies, Release},
    options::{DrainPolicy, Options},
    status::ResourceStatus,
};
use pennant_manifest::manifest;
use pennant_runtime::{backoff::Backoff, client, client::Request, paths};
use serde_json::Value;
use tokio::time::Instant;

use super::{errand::Memo, report::Finding};
use crate::{
    bundle::Item,
    cluster::{
        ledger::Ledger,
        live::{Feed, Topic},
    },
    inventory::Inventory,
    key::{ObjectRef, Wave},
    order::Order,
    roster::Board,
    run::Agent,
};

/// Enough for a small bundle to queue just once, so that works finish in turn and not all at the end.
const OBJECTS_AT_ONCE: usize = 12;
/// Unlabelled objects take a watch each. Past this many, a work polls.
const SINGLE_FEEDS: usize = 100;

#[derive(Default)]
pub struct Memory {
    /// Can be ahead of the AppliedWork, but never lists less than has been written.
    pub inventory: Inventory,
    pub release: Release,
    pub ties: Dependencies,
    /// What the generation `released_in` left behind instead of deleting.
    pub released: Vec<ResourceStatus>,
    pub released_in: i64,
    /// Since when some object has been unhealthy.
    pub failing_since: Option<Instant>,
    pub memos: HashMap<ObjectRef, Memo>,
    pub feeds: HashMap<Topic, Arc<Feed>>,
    /// When to read discovery again for a kind that was not served.
    pub rediscover: Option<(Instant, Backoff)>,
    pub dependencies: DependencyWait,
    /// The enforced bundle only stands in for one that was lost, or whose digests' key was.
    pub is_stand_in: bool,
}

#[derive(Clone, Copy, Default)]
pub enum DependencyWait {
    #[default]
    None,
    Waiting,
    Ended(Instant),
}

impl Memory {
    /// Lets everything be tried again at once.
    pub fn forgive(&mut self) {
        self.memos.values_mut().for_each(Memo::forgive);
        self.rediscover = None;
    }
}

/// When the next pass is due, besides when the work's order or objects change.
#[derive(Default)]
pub struct Next {
    pub at: Option<Instant>,
    /// Also when another work changes.
    pub follows_others: bool,
    pub retired: bool,
}

impl Next {
    pub fn after(delay: Duration) -> Self {
        Self {
            at: Some(Instant::now() + delay),
            ..Self::default()
        }
    }

    pub fn no_later_than(&mut self, time: Instant) {
        self.at = Some(self.at.map_or(time, |at| at.min(time)));
    }
}

/// When to look at the clock for `time`. At most a minute off, in case the clock is set meanwhile.
pub fn instant_of(time: Timestamp) -> Instant {
    let wait = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    Instant::now() + wait.min(Duration::from_secs(60))
}

pub struct State<'a> {
    pub memory: &'a mut Memory,
    pub next: Next,
    pub findings: Vec<Finding>,
    /// The pass is out of date, and its findings are not to be reported.
    pub halted: bool,
    feeds: HashMap<Topic, Arc<Feed>>,
    /// By namespace: the group, kind and name of what autoscalers scale.
    autoscaled: HashMap<String, Vec<ObjectRef>>,
}

pub struct Pass<'a> {
    pub agent: &'a Agent,
    pub work: &'a str,
    pub order: &'a Order,
    pub enforced: Option<&'a Order>,
    pub revision: u64,
    pub executor: Option<String>,
    pub started: Instant,
    state: Mutex<State<'a>>,
    ledger: tokio::sync::Mutex<&'a mut Ledger>,
}

impl<'a> Pass<'a> {
    pub fn begin(
        agent: &'a Agent,
        work: &'a str,
        order: &'a Order,
        enforced: Option<&'a Order>,
        revision: u64,
        memory: &'a mut Memory,
        ledger: &'a mut Ledger,
    ) -> Self {
        let state = State {
            memory,
            next: Next::default(),
            findings: Vec::new(),
            halted: false,
            feeds: HashMap::new(),
            autoscaled: HashMap::new(),
        };
        Self {
            executor: order.executor_after(enforced),
            agent,
            work,
            order,
            enforced,
            revision,
            started: Instant::now(),
            state: Mutex::new(state),
            ledger: tokio::sync::Mutex::new(ledger),
        }
    }

    /// `None` if the pass was halted.
    pub fn end(self) -> Option<(Vec<Finding>, Next)> {
        let state = self.state.into_inner();
        if state.halted {
            state.memory.feeds.extend(state.feeds);
            return None;
        }
        let Memory {
            inventory,
            memos,
            feeds,
            ..
        } = state.memory;
        memos.retain(|key, _| inventory.get(key).is_some());
        *feeds = state.feeds;
        Some((state.findings, state.next))
    }

    /// Whose `deleteOption` counts. A work that is deleted without having applied anything, and says
    /// nothing itself, removes an orphan's objects as the orphan would have.
    pub fn pruning_options(&self) -> &Options {
        let order = self.order;
        let inherits = order.is_removal() && order.options.delete_option.is_none();
        let orphan = self
            .enforced
            .filter(|enforced| inherits && enforced.wire.uid != order.wire.uid);
        &orphan.unwrap_or(order).options
    }

    pub fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock()
    }

    pub fn wake_at(&self, time: Instant) {
        self.state().next.no_later_than(time);
    }

    pub fn follow_others(&self) {
        self.state().next.follows_others = true;
    }

    /// Stores what is remembered in the AppliedWork, if that has changed.
    pub async fn save(&self) -> Result<(), client::Error> {
        let (inventory, release, ties) = {
            let memory = &self.state().memory;
            (
                memory.inventory.clone(),
                memory.release.clone(),
                memory.ties.clone(),
            )
        };
        let mut ledger = self.ledger.lock().await;
        let generation = Some(self.order.wire.generation)
            .filter(|n| *n > 0)
            .unwrap_or(ledger.work_generation);
        ledger
            .write_spec(
                self.agent, self.work, &inventory, &release, &ties, generation,
            )
            .await
    }

    /// Whether the result may be told before it is stored. A prune, an object's pause and a Job's
    /// end could not be worked out again. Other works and other instances go by what is stored.
    pub fn is_plain(&self, recorded: &Inventory) -> bool {
        let is_alone = self.agent.roster.read(Board::is_alone);
        let can_repeat = |item: &Item| item.hook.is_none() && !item.key.is_job();
        let state = self.state();
        is_alone
            && (self.order.bundle()).is_some_and(|bundle| bundle.items.iter().all(can_repeat))
            && self.order.options.drain_policy == DrainPolicy::Direct
            && state.memory.ties == Dependencies::default()
            && state.memory.inventory.iter().count() == recorded.iter().count()
            && state.findings.iter().all(|it| it.pause.is_none())
    }

    /// The inventory as the AppliedWork has it.
    pub async fn recorded(&self) -> Arc<Inventory> {
        let ledger = self.ledger.lock().await;
        if ledger.exists() {
            ledger.inventory.clone()
        } else {
            Arc::default()
        }
    }

    /// `None` if the work has too many single-object feeds to start another.
    pub async fn feed(&self, topic: Topic) -> Option<Arc<Feed>> {
        {
            let state = self.state();
            if let Some(feed) = state.feeds.get(&topic) {
                return Some(feed.clone());
            }
            if topic.1.is_some()
                && state
                    .feeds
                    .keys()
                    .filter(|(_, only)| only.is_some())
                    .count()
                    >= SINGLE_FEEDS
            {
                return None;
            }
        }
        let feed = self.agent.live.feed(&topic).await;
        self.state().feeds.insert(topic, feed.clone());
        Some(feed)
    }

    /// Has the next pass read whatever in this namespace an autoscaler could have been scaling.
    pub fn doubt_workloads(&self, namespace: &str) {
        let mut state = self.state();
        state.memory.inventory.doubt(|key| {
            key.namespace == namespace && matches!(Wave::of(key), Wave::Workloads | Wave::Custom)
        });
        state.next.no_later_than(Instant::now());
    }

    /// Autoscalers leave no reliable trace on what they scale, so this reads their targets. Those
    /// of the bundle count before they exist, or dropping `replicas` for one would leave a single pod.
    pub async fn is_autoscaled(&self, key: &ObjectRef) -> Result<bool, client::Error> {
        if let Some(targets) = self.state().autoscaled.get(&key.namespace) {
            return Ok(targets.contains(key));
        }
        let path = format!(
            "/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers",
            paths::escape(&key.namespace)
        );
        let autoscalers: Vec<Value> = self.agent.client.list(Request::get(path)).await?;
        let listed = self
            .enforced
            .and_then(Order::bundle)
            .into_iter()
            .flat_map(|bundle| &bundle.items)
            .filter(|item| item.key.namespace == key.namespace && is_autoscaler(&item.key))
            .filter_map(|item| item.source().ok());
        let targets: Vec<ObjectRef> = (autoscalers.into_iter().chain(listed))
            .filter_map(|autoscaler| scale_target(&autoscaler, &key.namespace))
            .collect();
        let found = targets.contains(key);
        self.state()
            .autoscaled
            .insert(key.namespace.clone(), targets);
        Ok(found)
    }
}

/// KEDA makes a HorizontalPodAutoscaler for each ScaledObject.
fn is_autoscaler(key: &ObjectRef) -> bool {
    key.is("autoscaling", "HorizontalPodAutoscaler") || key.is("keda.sh", "ScaledObject")
}

/// The defaults are a ScaledObject's.
fn scale_target(autoscaler: &Value, namespace: &str) -> Option<ObjectRef> {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    let api_version = target["apiVersion"].as_str().unwrap_or("apps/v1");
    Some(ObjectRef {
        group: manifest::group_and_version(api_version).0.to_owned(),
        kind: target["kind"].as_str().unwrap_or("Deployment").to_owned(),
        namespace: namespace.to_owned(),
        name: target["name"].as_str()?.to_owned(),
    })
}

/// Runs one future per item, a few at a time, and keeps their order.
pub async fn each<'f, I, T>(
    items: &'f [I],
    run: impl Fn(&'f I) -> BoxFuture<'f, T> + Send + Sync,
) -> Vec<T>
where
    I: Sync,
    T: Send,
{
    let numbered = |n: usize| {
        let future = run(&items[n]);
        async move { (n, future.await) }
    };
    let stream = futures::stream::iter(0..items.len())
        .map(numbered)
        .buffer_unordered(OBJECTS_AT_ONCE);
    let mut results: Vec<(usize, T)> = stream.collect().await;
    results.sort_unstable_by_key(|(n, _)| *n);
    results.into_iter().map(|(_, result)| result).collect()
}
