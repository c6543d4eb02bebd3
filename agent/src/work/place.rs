//! Matches a bundle's manifests to the kinds that the cluster serves.

use std::{collections::HashMap, sync::Arc, time::Duration};

use pennant_api::{Reason, applied::Prune, options::StrategyKind};
use pennant_runtime::{backoff::Backoff, client};
use tokio::time::Instant;

use super::{
    pass::{DependencyWait, Pass},
    report::{Finding, State},
};
use crate::{
    bundle::{
        Bundle, Item,
        chart_crd::Untouched,
        hook::{Event, Hook},
        settings::Settings,
    },
    cluster::{
        catalog::{Catalog, SCHEMA_DELAY, Served},
        object::Object,
    },
    key::ObjectRef,
};

pub struct Placed<'a> {
    pub key: ObjectRef,
    pub item: &'a Item,
    pub served: &'a Served,
    pub settings: Settings<'a>,
    /// The bundle's own CRD that has to be established first.
    pub crd: Option<&'a str>,
    /// The same for a plain object and the hooks of its name, since they share an inventory entry.
    pub prune: Option<Prune>,
}

impl Placed<'_> {
    pub fn is_read_only(&self) -> bool {
        self.settings.strategy.kind == StrategyKind::ReadOnly
    }

    /// Whether an object that exists is left as it is.
    pub fn is_left_alone(&self) -> bool {
        self.item.implied || !self.settings.strategy.keeps_up_to_date()
    }

    /// Why this live object is not written, if it is a chart's CRD that must not be.
    pub fn untouched(&self, work: &str, live: &Object) -> Option<Untouched> {
        self.item
            .chart_crd
            .as_ref()?
            .untouched(work, &self.item.digest, live)
    }

    /// Its hook, if that runs at this event.
    pub fn hook_for(&self, event: Event) -> Option<&Hook> {
        let hook = self.item.hook.as_deref();
        hook.filter(|hook| hook.events.contains(&event) && !self.is_read_only())
    }
}

#[derive(Default)]
pub struct Placement<'a> {
    pub objects: Vec<Placed<'a>>,
    pub hooks: Vec<Placed<'a>>,
    /// Manifests that cannot be applied at all.
    pub problems: Vec<Finding>,
}

impl<'a> Placement<'a> {
    pub fn all(&self) -> impl Iterator<Item = &Placed<'a>> {
        self.objects.iter().chain(&self.hooks)
    }
}

fn serve<'a>(
    bundle: &'a Bundle,
    catalog: &'a Catalog,
    item: &Item,
) -> Option<(&'a Served, Option<&'a str>)> {
    let own = (bundle.defines.iter()).find(|(_, served)| {
        item.key.is(&served.group, &served.kind) && served.version == item.version
    });
    let served = catalog
        .find(&item.key, Some(&item.version))
        .or(own.map(|(_, served)| served))?;
    Some((served, own.map(|(crd, _)| crd.as_str())))
}

/// The catalog, read again if it lacks a kind of the bundle and it is time to.
pub async fn catalog(
    pass: &Pass<'_>,
    bundle: Option<&Bundle>,
) -> Result<Arc<Catalog>, client::Error> {
    let (client, discovery) = (&pass.agent.client, &pass.agent.discovery);
    let lacks = |catalog: &Catalog| {
        bundle.is_some_and(|bundle| {
            bundle
                .items
                .iter()
                .any(|item| serve(bundle, catalog, item).is_none())
        })
    };
    let mut catalog = discovery.read(client, None).await?;
    let due = pass
        .state()
        .memory
        .rediscover
        .as_ref()
        .is_none_or(|(at, _)| *at <= Instant::now());
    if due && lacks(&catalog) {
        catalog = discovery.read(client, Some(pass.started)).await?;
    }
    if lacks(&catalog) {
        let mut state = pass.state();
        let fresh = || {
            (
                Instant::now(),
                Backoff::new(Duration::from_millis(500), Duration::from_secs(15)),
            )
        };
        let (at, retry) = state.memory.rediscover.get_or_insert_with(fresh);
        if due {
            *at = Instant::now() + retry.next_delay();
        }
        let at = *at;
        state.next.no_later_than(at);
    }
    Ok(catalog)
}

/// A dependency that has become Ready may have brought the kinds that were missing.
pub fn note_dependencies(pass: &Pass<'_>, waits: bool) {
    let memory = &mut pass.state().memory;
    match (memory.dependencies, waits) {
        (_, true) => memory.dependencies = DependencyWait::Waiting,
        (DependencyWait::Waiting, false) => {
            (memory.dependencies, memory.rediscover) = (DependencyWait::Ended(Instant::now()), None)
        }
        (_, false) => {}
    }
}

/// Discovery lags behind a new CRD, and an operator may be Ready before it has made its own. A
/// stall in that time would halt a sound rollout.
pub fn excuse_new_kinds(pass: &Pass<'_>, placement: &mut Placement<'_>) {
    let follows_dependency = matches!(pass.state().memory.dependencies, DependencyWait::Ended(at) if at.elapsed() < SCHEMA_DELAY);
    for problem in &mut placement.problems {
        if let State::Refused(Reason::UnknownKind, message) = &problem.state
            && (follows_dependency || pass.agent.discovery.is_redefining(&problem.key.group))
        {
            problem.state = State::Waiting(Reason::Retrying, message.clone());
        }
    }
}

/// Pure.
pub fn place<'a>(bundle: &'a Bundle, catalog: &'a Catalog) -> Placement<'a> {
    let mut placement = Placement::default();
    let mut placed: Vec<Option<Placed<'a>>> = Vec::new();
    let mut positions: HashMap<(ObjectRef, Option<&str>), usize> = HashMap::new();
    for item in &bundle.items {
        let Some((served, crd)) = serve(bundle, catalog, item) else {
            placement.problems.push(Finding::new(
                item.key.clone(),
                false,
                unserved(catalog, item),
            ));
            continue;
        };
        let mut key = item.key.clone();
        if !served.namespaced {
            key.namespace.clear();
        }
        // Hooks are apart from the plain objects and from each other, so they may share a name.
        let identity = (
            key.clone(),
            item.hook.as_ref().map(|_| item.digest.as_str()),
        );
        if let Some(first) = positions.get(&identity).and_then(|n| placed.get_mut(*n)) {
            if first
                .take_if(|first| first.item.digest != item.digest)
                .is_some()
            {
                let state = State::refused(
                    Reason::InvalidManifest,
                    "is listed twice, with different contents",
                );
                placement.problems.push(Finding::new(key, false, state));
            }
            continue;
        }
        positions.insert(identity, placed.len());
        let settings = bundle.settings(item, &key, &served.resource);
        let prune = match settings.strategy.kind {
            StrategyKind::ReadOnly => Some(Prune::ReadOnly),
            _ => bundle.find(&key).and_then(|item| item.prune),
        };
        placed.push(Some(Placed {
            prune,
            key,
            item,
            served,
            settings,
            crd,
        }));
    }
    (placement.hooks, placement.objects) = placed
        .into_iter()
        .flatten()
        .partition(|placed| placed.item.hook.is_some());
    placement
}

fn unserved(catalog: &Catalog, item: &Item) -> State {
    let (group, version) = (&item.key.group, &item.version);
    if catalog.down.contains(group) {
        return State::Waiting(
            Reason::ApiUnavailable,
            format!("the API {group} is not answering"),
        );
    }
    let message = match catalog.find(&item.key, None) {
        Some(served) => format!(
            "this cluster does not serve {version} of this kind, but {}",
            served.api_version()
        ),
        None => "this cluster does not serve this kind; is its CRD installed?".to_owned(),
    };
    State::refused(Reason::UnknownKind, message)
}
