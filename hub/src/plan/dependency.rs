//! Tells a dependency that is still to be deployed from one that never will be. Pure.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Reason,
    condition::{self, READY, STALLED},
    options::Dependency,
};

use crate::model::{Addon, Cluster, MissingDependency, Work};

/// The check polls, since a change to an Addon does not wake the cluster controller.
const RECHECK: SignedDuration = SignedDuration::from_secs(10);

/// Returns the first dependency that is neither a work on the cluster nor an Addon that selects it.
pub fn missing<'d>(
    cluster: &Cluster,
    all: impl Iterator<Item = &'d Dependency>,
    addon: impl Fn(&str) -> Option<Arc<Addon>>,
) -> Option<&'d str> {
    let labels = &cluster.live_managed()?.facts.labels;
    let exists = |name: &str| {
        cluster.works.contains_key(name) || addon(name).is_some_and(|it| it.is_for(labels))
    };
    all.map(|it| it.name.as_str()).find(|name| !exists(name))
}

/// Updates `Work::missing` of the dirty works. Returns when to check them again.
pub fn update_missing(
    cluster: &mut Cluster,
    addon: impl Fn(&str) -> Option<Arc<Addon>>,
    now: Timestamp,
) -> Option<Timestamp> {
    let mut is_awaited = false;
    for name in &cluster.dirty {
        let Some(spec) = cluster.works.get(name).map(|work| work.spec.clone()) else {
            continue;
        };
        is_awaited |= spec
            .depends_on
            .iter()
            .any(|it| !cluster.works.contains_key(&it.name));
        let found = missing(cluster, spec.depends_on.iter(), &addon);
        let Some(work) = cluster.works.get_mut(name) else {
            continue;
        };
        // Keep a stall that an earlier hub process wrote, without a new grace period.
        let has_stalled = work.is_described_by(&work.status)
            && condition::find_true(&work.status.conditions, STALLED)
                .is_some_and(|it| it.reason == Reason::DependencyMissing);
        let since = if has_stalled {
            Timestamp::UNIX_EPOCH
        } else {
            now
        };
        work.missing = MissingDependency::next(work.missing.take(), found, since);
    }
    is_awaited.then(|| now + RECHECK)
}

/// The first of these works that is not Ready on the cluster.
pub fn first_unready<'d>(
    cluster: &Cluster,
    mut all: impl Iterator<Item = &'d Dependency>,
) -> Option<&'d str> {
    let is_ready = |work: &Work| {
        work.is_described_by(&work.status)
            && condition::find_true(&work.status.conditions, READY).is_some()
    };
    let found = all.find(|it| !cluster.works.get(&it.name).is_some_and(|it| is_ready(it)));
    found.map(|it| it.name.as_str())
}
