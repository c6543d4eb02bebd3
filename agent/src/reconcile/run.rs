//! What one run over a work's objects knows, and what the work remembers between runs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use pennant_api::{
    applied::{Dependencies, Entry, Release},
    options::{DrainPolicy, Options},
    status::ResourceStatus,
};
use pennant_manifest::{manifest, object_ref::ObjectRef};
use pennant_runtime::{
    backoff::Backoff,
    client::{Client, Request},
    paths,
};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    cache::ObjectCache,
    context::Context,
    status::{ObjectResult, ObjectState},
};
use crate::{
    bundle::{Bundle, Item},
    cluster::{
        ApiResult,
        applied_work::AppliedWorkStore,
        informer::{Informer, WatchKey},
    },
    desired::DesiredWork,
    inventory::Inventory,
    registry::RegistryState,
    wave::Wave,
};

/// Lets a small bundle queue just once, so that works finish in turn and not all at the end.
const OBJECTS_AT_ONCE: usize = 12;
/// Each unlabelled object needs its own watch. Beyond this many, a work polls instead.
const MAX_SINGLE_INFORMERS: usize = 100;

#[derive(Default)]
pub struct WorkState {
    /// It may be ahead of the AppliedWork, and always lists every object that was written.
    pub inventory: Inventory,
    pub release: Release,
    pub dependencies: Dependencies,
    /// The objects that generation `released_in` left on the cluster instead of deleting.
    pub released: Vec<ResourceStatus>,
    pub released_in: i64,
    /// Since when some object has been unhealthy.
    pub failing_since: Option<Instant>,
    pub objects: HashMap<ObjectRef, ObjectCache>,
    pub informers: HashMap<WatchKey, Arc<Informer>>,
    /// When to read discovery again for a kind that was not served.
    pub rediscover: Option<(Instant, Backoff)>,
    pub dependency_wait: DependencyWait,
    /// The enforced bundle is a substitute, because the real one or its HMAC key was lost.
    pub is_fallback: bool,
}

#[derive(Clone, Copy, Default)]
pub enum DependencyWait {
    #[default]
    None,
    Waiting,
    Ended(Instant),
}

impl WorkState {
    /// Lets every failed request be retried at once.
    pub fn reset_backoff(&mut self) {
        self.objects
            .values_mut()
            .for_each(ObjectCache::reset_backoff);
        self.rediscover = None;
    }
}

/// When the next run is due. A change to the work's order or objects also starts one.
#[derive(Default)]
pub struct Requeue {
    pub at: Option<Instant>,
    /// Whether a change to another work also starts a run.
    pub on_others: bool,
    pub retired: bool,
}

impl Requeue {
    pub fn now() -> Self {
        Self::after(Duration::ZERO)
    }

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

/// Converts `time` to a wake-up at most a minute away, in case the system clock is set meanwhile.
pub fn instant_of(time: Timestamp) -> Instant {
    let wait = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    Instant::now() + wait.min(Duration::from_secs(60))
}

pub struct RunState<'a> {
    pub state: &'a mut WorkState,
    pub requeue: Requeue,
    pub results: Vec<ObjectResult>,
    /// The run is out of date, and its results are not to be reported.
    pub halted: bool,
    informers: HashMap<WatchKey, Arc<Informer>>,
    /// The targets of the autoscalers in each namespace that this run has checked.
    autoscaled: HashMap<String, Vec<ObjectRef>>,
}

pub struct ReconcileRun<'a> {
    pub ctx: &'a Context,
    pub work: &'a str,
    pub desired: &'a DesiredWork,
    pub enforced: Option<&'a DesiredWork>,
    pub revision: u64,
    pub executor: Option<String>,
    pub started: Instant,
    locked: Mutex<RunState<'a>>,
    applied_work: tokio::sync::Mutex<&'a mut AppliedWorkStore>,
}

impl<'a> ReconcileRun<'a> {
    /// Returns whom to read an object as. A team learns nothing of what its executor cannot read,
    /// except that a namespace exists.
    pub fn reader(&self, key: &ObjectRef) -> Option<&str> {
        let is_confined = self.desired.options.team.is_some() && !key.is_namespace();
        self.executor.as_deref().filter(|_| is_confined)
    }

    pub fn begin(
        ctx: &'a Context,
        work: &'a str,
        desired: &'a DesiredWork,
        enforced: Option<&'a DesiredWork>,
        revision: u64,
        state: &'a mut WorkState,
        applied_work: &'a mut AppliedWorkStore,
    ) -> Self {
        let locked = RunState {
            state,
            requeue: Requeue::default(),
            results: Vec::new(),
            halted: false,
            informers: HashMap::new(),
            autoscaled: HashMap::new(),
        };
        Self {
            executor: desired.executor_after(enforced),
            ctx,
            work,
            desired,
            enforced,
            revision,
            started: Instant::now(),
            locked: Mutex::new(locked),
            applied_work: tokio::sync::Mutex::new(applied_work),
        }
    }

    /// Returns the results and the next wake-up, or `None` if the run was halted.
    pub fn end(self) -> Option<(Vec<ObjectResult>, Requeue)> {
        let locked = self.locked.into_inner();
        if locked.halted {
            locked.state.informers.extend(locked.informers);
            return None;
        }
        let (inventory, objects) = (&locked.state.inventory, &mut locked.state.objects);
        objects.retain(|key, _| inventory.get(key).is_some());
        locked.state.informers = locked.informers;
        Some((locked.results, locked.requeue))
    }

    /// Returns the options whose `deleteOption` applies. A work that is deleted before it applied
    /// anything, and sets none, uses that of the orphaned work whose objects it inherited.
    pub fn pruning_options(&self) -> &Options {
        let desired = self.desired;
        let inherits = desired.is_removal() && desired.options.delete_option.is_none();
        let orphan = self
            .enforced
            .filter(|enforced| inherits && enforced.wire.uid != desired.wire.uid);
        &orphan.unwrap_or(desired).options
    }

    pub fn lock(&self) -> MutexGuard<'_, RunState<'a>> {
        self.locked.lock()
    }

    pub fn state(&self) -> MappedMutexGuard<'_, WorkState> {
        MutexGuard::map(self.lock(), |locked| &mut *locked.state)
    }

    pub fn client(&self) -> &'a Client {
        &self.ctx.client
    }

    pub fn registry<R>(&self, read: impl FnOnce(&RegistryState) -> R) -> R {
        self.ctx.registry.read(read)
    }

    pub fn enforced_bundle(&self) -> Option<&'a Bundle> {
        self.enforced.and_then(DesiredWork::bundle)
    }

    pub fn entry(&self, key: &ObjectRef) -> Option<Entry> {
        self.state().inventory.get(key).cloned()
    }

    /// Returns the objects in the inventory that `picks` accepts.
    pub fn keys(&self, picks: impl Fn(&ObjectRef, &Entry) -> bool) -> Vec<ObjectRef> {
        let state = self.state();
        let picked = state.inventory.iter().filter(|(key, it)| picks(key, it));
        picked.map(|(key, _)| key.clone()).collect()
    }

    /// Reports objects that wait to be pruned.
    pub fn report_queued_leftovers(&self, keys: &[ObjectRef]) {
        let queued = |key| ObjectResult::leftover(key, ObjectState::Queued);
        self.report(keys.iter().map(queued));
    }

    pub fn report(&self, results: impl IntoIterator<Item = ObjectResult>) {
        self.lock().results.extend(results);
    }

    pub fn wake_at_time(&self, time: Timestamp) {
        self.wake_at(instant_of(time));
    }

    pub fn wake_at(&self, time: Instant) {
        self.lock().requeue.no_later_than(time);
    }

    pub fn wake_on_others(&self) {
        self.lock().requeue.on_others = true;
    }

    /// Stores the inventory, release and dependencies in the AppliedWork, if they have changed.
    pub async fn save(&self) -> ApiResult<()> {
        let (inventory, release, dependencies) = {
            let state = &self.state();
            let inventory = state.inventory.clone();
            (inventory, state.release.clone(), state.dependencies.clone())
        };
        let mut applied_work = self.applied_work.lock().await;
        let generation = Some(self.desired.wire.generation)
            .filter(|n| *n > 0)
            .unwrap_or(applied_work.work_generation);
        applied_work
            .write_spec(&inventory, &release, &dependencies, generation)
            .await
    }

    /// Whether the status may be reported before it is stored. A prune, an object's pause and a
    /// Job's outcome cannot be recomputed, and other works and instances read what is stored.
    pub fn can_defer_status_write(&self, recorded: &Inventory) -> bool {
        let is_alone = self.ctx.registry.read(RegistryState::is_alone);
        let can_repeat = |item: &Item| item.hook.is_none() && !item.key.is_job();
        let locked = self.lock();
        is_alone
            && (self.desired.bundle()).is_some_and(|bundle| bundle.items.iter().all(can_repeat))
            && self.desired.options.drain_policy == DrainPolicy::Direct
            && locked.state.dependencies == Dependencies::default()
            && locked.state.inventory.keys().len() == recorded.keys().len()
            && locked.results.iter().all(|it| it.pause.is_none())
    }

    /// Returns the inventory that is stored in the AppliedWork.
    pub async fn recorded(&self) -> Arc<Inventory> {
        let applied_work = self.applied_work.lock().await;
        match applied_work.exists() {
            true => applied_work.inventory.clone(),
            false => Arc::default(),
        }
    }

    /// Returns `None` if the work has too many single-object informers to start another.
    pub async fn informer(&self, watch_key: WatchKey) -> Option<Arc<Informer>> {
        {
            let informers = &self.lock().informers;
            if let Some(informer) = informers.get(&watch_key) {
                return Some(informer.clone());
            }
            let single = informers.keys().filter(|(_, only)| only.is_some());
            if watch_key.1.is_some() && single.count() >= MAX_SINGLE_INFORMERS {
                return None;
            }
        }
        let informer = self.ctx.informers.informer(&watch_key).await;
        self.lock().informers.insert(watch_key, informer.clone());
        Some(informer)
    }

    /// Makes the next run read every object in `namespace` that an autoscaler could have scaled.
    pub fn invalidate_workloads(&self, namespace: &str) {
        let mut locked = self.lock();
        locked.state.inventory.invalidate(|key| {
            key.namespace == namespace && matches!(Wave::of(key), Wave::Workloads | Wave::Custom)
        });
        locked.requeue.no_later_than(Instant::now());
    }

    /// Reads the autoscalers' targets, since they leave no reliable trace on what they scale. One
    /// in the bundle counts before it exists, or dropping `replicas` for it would leave one pod.
    pub async fn is_autoscaled(&self, key: &ObjectRef) -> ApiResult<bool> {
        if let Some(targets) = self.lock().autoscaled.get(&key.namespace) {
            return Ok(targets.contains(key));
        }
        let path = format!(
            "/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers",
            paths::escape(&key.namespace)
        );
        let autoscalers: Vec<Value> = self.ctx.client.list(Request::get(path)).await?;
        let listed = self
            .enforced_bundle()
            .into_iter()
            .flat_map(|bundle| &bundle.items)
            .filter(|item| item.key.namespace == key.namespace && is_autoscaler(&item.key))
            .filter_map(|item| item.source().ok());
        let targets: Vec<ObjectRef> = (autoscalers.into_iter().chain(listed))
            .filter_map(|autoscaler| scale_target(&autoscaler, &key.namespace))
            .collect();
        let found = targets.contains(key);
        self.lock()
            .autoscaled
            .insert(key.namespace.clone(), targets);
        Ok(found)
    }
}

/// KEDA makes a HorizontalPodAutoscaler for each ScaledObject.
fn is_autoscaler(key: &ObjectRef) -> bool {
    key.is("autoscaling", "HorizontalPodAutoscaler") || key.is("keda.sh", "ScaledObject")
}

/// Returns what an autoscaler scales. Missing fields get the defaults of a KEDA ScaledObject.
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

/// Runs one future per item, a few at a time, and returns the results in the items' order.
pub async fn concurrently<'f, I, T>(
    items: &'f [I],
    start: impl Fn(&'f I) -> BoxFuture<'f, T> + Send + Sync,
) -> Vec<T>
where
    I: Sync,
    T: Send,
{
    let numbered = |n: usize| {
        let future = start(&items[n]);
        async move { (n, future.await) }
    };
    let stream = futures::stream::iter(0..items.len())
        .map(numbered)
        .buffer_unordered(OBJECTS_AT_ONCE);
    let mut results: Vec<(usize, T)> = stream.collect().await;
    results.sort_unstable_by_key(|(n, _)| *n);
    results.into_iter().map(|(_, result)| result).collect()
}
