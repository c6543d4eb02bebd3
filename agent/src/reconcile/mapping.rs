//! Matches a bundle's manifests to the kinds that the cluster serves.

use std::{collections::HashMap, sync::Arc, time::Duration};

use pennant_api::{Problem, Reason, applied::Prune, options::StrategyKind};
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::backoff::Backoff;
use tokio::time::Instant;

use super::{
    run::{DependencyWait, ReconcileRun},
    status::{ObjectResult, ObjectState},
};
use crate::{
    bundle::{
        Bundle, Item,
        chart_crd::SkipReason,
        hook::{Event, Hook},
        settings::Settings,
    },
    cluster::ApiResult,
    discovery::{RestMapper, SCHEMA_DELAY, ServedResource},
    live_object::LiveObject,
};

pub struct MappedObject<'a> {
    pub key: ObjectRef,
    pub item: &'a Item,
    pub served: &'a ServedResource,
    pub settings: Settings<'a>,
    /// The bundle's own CRD that has to be established first.
    pub crd: Option<&'a str>,
    /// A plain object and any hooks with its name share this policy, and one inventory entry.
    pub prune: Option<Prune>,
}

impl MappedObject<'_> {
    pub fn is_read_only(&self) -> bool {
        self.settings.strategy.kind == StrategyKind::ReadOnly
    }

    /// Whether an object that exists is left as it is.
    pub fn is_left_alone(&self) -> bool {
        self.item.implied || !self.settings.strategy.keeps_up_to_date()
    }

    /// Returns why the live object must not be written, if it is a chart's CRD to skip.
    pub fn skip_reason(&self, work: &str, live: &LiveObject) -> Option<SkipReason> {
        let crd = self.item.chart_crd.as_ref()?;
        crd.skip_reason(work, &self.item.digest, live)
    }

    /// Returns the object's hook, if it runs at `event`.
    pub fn hook_for(&self, event: Event) -> Option<&Hook> {
        let hook = self.item.hook.as_deref();
        hook.filter(|hook| hook.events.contains(&event) && !self.is_read_only())
    }
}

#[derive(Default)]
pub struct MappedBundle<'a> {
    pub objects: Vec<MappedObject<'a>>,
    pub hooks: Vec<MappedObject<'a>>,
    /// Manifests that cannot be applied at all.
    pub problems: Vec<ObjectResult>,
}

impl<'a> MappedBundle<'a> {
    pub fn iter(&self) -> impl Iterator<Item = &MappedObject<'a>> {
        self.objects.iter().chain(&self.hooks)
    }
}

fn serve<'a>(
    bundle: &'a Bundle,
    mapper: &'a RestMapper,
    item: &Item,
) -> Option<(&'a ServedResource, Option<&'a str>)> {
    let own = (bundle.defines.iter()).find(|(_, served)| {
        item.key.is(&served.group, &served.kind) && served.version == item.version
    });
    let served = mapper
        .find(&item.key, Some(&item.version))
        .or(own.map(|(_, served)| served))?;
    Some((served, own.map(|(crd, _)| crd.as_str())))
}

/// Returns the mapper. If it lacks a kind of the bundle, rereads discovery, with a backoff.
pub async fn rest_mapper(
    run: &ReconcileRun<'_>,
    bundle: Option<&Bundle>,
) -> ApiResult<Arc<RestMapper>> {
    let discovery = &run.ctx.discovery;
    let lacks = |mapper: &RestMapper| {
        bundle.is_some_and(|it| {
            it.items
                .iter()
                .any(|item| serve(it, mapper, item).is_none())
        })
    };
    let mut mapper = discovery.read(None).await?;
    let next_read = run.state().rediscover.as_ref().map(|(at, _)| *at);
    let due = next_read.is_none_or(|at| at <= Instant::now());
    if due && lacks(&mapper) {
        mapper = discovery.read(Some(run.started)).await?;
    }
    if lacks(&mapper) {
        let mut locked = run.lock();
        let backoff = || Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
        let fresh = || (Instant::now(), backoff());
        let (at, retry) = locked.state.rediscover.get_or_insert_with(fresh);
        if due {
            *at = Instant::now() + retry.next_delay();
        }
        let at = *at;
        locked.requeue.no_later_than(at);
    }
    Ok(mapper)
}

/// Tracks the wait for dependencies, since one that becomes Ready may bring missing kinds.
pub fn note_dependencies(run: &ReconcileRun<'_>, waits: bool) {
    let state = &mut *run.state();
    match (state.dependency_wait, waits) {
        (_, true) => state.dependency_wait = DependencyWait::Waiting,
        (DependencyWait::Waiting, false) => {
            (state.dependency_wait, state.rediscover) =
                (DependencyWait::Ended(Instant::now()), None)
        }
        (_, false) => {}
    }
}

/// Retries unknown kinds for a while, since a stall would halt a sound rollout. Discovery lags
/// behind a new CRD, and an operator may be Ready before it has created its CRDs.
pub fn tolerate_new_kinds(run: &ReconcileRun<'_>, all: &mut MappedBundle<'_>) {
    let follows_dependency = matches!(run.state().dependency_wait, DependencyWait::Ended(at) if at.elapsed() < SCHEMA_DELAY);
    for problem in &mut all.problems {
        if let ObjectState::Refused(Problem { reason, message }) = &problem.state
            && *reason == Reason::UnknownKind
            && (follows_dependency || run.ctx.discovery.schema_may_lag(&problem.key.group))
        {
            problem.state = ObjectState::waiting(Reason::Retrying, message.clone());
        }
    }
}

/// Matches each manifest to a served resource, and separates the hooks. It does no I/O.
pub fn map_bundle<'a>(bundle: &'a Bundle, mapper: &'a RestMapper) -> MappedBundle<'a> {
    let mut all = MappedBundle::default();
    let mut mapped: Vec<Option<MappedObject<'a>>> = Vec::new();
    let mut positions: HashMap<(ObjectRef, Option<&str>), usize> = HashMap::new();
    for item in &bundle.items {
        let Some((served, crd)) = serve(bundle, mapper, item) else {
            let (key, state) = (item.key.clone(), unserved(mapper, item));
            all.problems.push(ObjectResult::new(key, false, state));
            continue;
        };
        let mut key = item.key.clone();
        if !served.namespaced {
            key.namespace.clear();
        }
        // A hook may share its name with a plain object or with another hook.
        let hook_digest = item.hook.as_ref().map(|_| item.digest.as_str());
        let identity = (key.clone(), hook_digest);
        if let Some(first) = positions.get(&identity).and_then(|n| mapped.get_mut(*n)) {
            if first
                .take_if(|first| first.item.digest != item.digest)
                .is_some()
            {
                let message = "is listed twice, with different contents";
                let state = ObjectState::refused(Reason::InvalidManifest, message);
                all.problems.push(ObjectResult::new(key, false, state));
            }
            continue;
        }
        positions.insert(identity, mapped.len());
        let settings = bundle.settings(item, &key, &served.resource);
        let prune = match settings.strategy.kind {
            StrategyKind::ReadOnly => Some(Prune::ReadOnly),
            _ => bundle.find(&key).and_then(|item| item.prune),
        };
        mapped.push(Some(MappedObject {
            prune,
            key,
            item,
            served,
            settings,
            crd,
        }));
    }
    let mapped = mapped.into_iter().flatten();
    (all.hooks, all.objects) = mapped.partition(|it| it.item.hook.is_some());
    all
}

fn unserved(mapper: &RestMapper, item: &Item) -> ObjectState {
    let (group, version) = (&item.key.group, &item.version);
    if mapper.down.contains(group) {
        let message = format!("the API {group} is not answering");
        return ObjectState::waiting(Reason::ApiUnavailable, message);
    }
    let message = match mapper.find(&item.key, None) {
        Some(served) => format!(
            "this cluster does not serve {version} of this kind, but {}",
            served.api_version()
        ),
        None => "this cluster does not serve this kind; is its CRD installed?".to_owned(),
    };
    ObjectState::refused(Reason::UnknownKind, message)
}

/// Maps the latest bundle and the enforced one. A missing bundle maps to an empty one.
pub fn map_both<'a>(run: &'a ReconcileRun<'_>, mapper: &'a RestMapper) -> [MappedBundle<'a>; 2] {
    let bundles = [run.desired.bundle(), run.enforced_bundle()];
    bundles.map(|it| it.map(|it| map_bundle(it, mapper)).unwrap_or_default())
}
