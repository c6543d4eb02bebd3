//! Prunes a work's objects wave by wave, in the reverse of the order of applying.

use std::collections::HashSet;

use futures::FutureExt;
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::client;

use super::{
    object::{prune::prune_one, write::Cascade},
    run,
    run::ReconcileRun,
    status::{ObjectResult, ObjectState},
};
use crate::{live_object, wave::Wave};

/// Returns whether all of `keys` have left the inventory.
pub async fn prune(
    run: &ReconcileRun<'_>,
    mut keys: Vec<ObjectRef>,
) -> Result<bool, client::Error> {
    if keys.is_empty() {
        return Ok(true);
    }
    let discovery = &run.ctx.discovery;
    let mut mapper = discovery.read(None).await?;
    let known = |key: &ObjectRef| mapper.find(key, None).is_some();
    let due = |key: &ObjectRef| {
        let locked = run.lock();
        let retry = locked
            .state
            .objects
            .get(key)
            .and_then(|cache| cache.retry.as_ref());
        retry.is_none_or(|retry| retry.again <= tokio::time::Instant::now())
    };
    if keys.iter().any(|key| !known(key) && due(key)) {
        mapper = discovery.read(Some(run.started)).await?;
    }
    let staying_uids: HashSet<String> = {
        let leaving: HashSet<&ObjectRef> = keys.iter().collect();
        let locked = run.lock();
        let staying = locked
            .state
            .inventory
            .iter()
            .filter(|(key, _)| !leaving.contains(key));
        staying.filter_map(|(_, entry)| entry.uid.clone()).collect()
    };

    keys.sort_by_key(|key| std::cmp::Reverse(Wave::of(key)));
    let (mut unfinished, mut blocked) = (false, false);
    for wave in keys.chunk_by(|a, b| Wave::of(a) == Wave::of(b)) {
        let kind = wave.first().map(Wave::of);
        if blocked || (unfinished && kind == Some(Wave::NamespacesAndCrds)) {
            run.report(
                wave.iter()
                    .map(|key| ObjectResult::leftover(key, ObjectState::Queued)),
            );
            continue;
        }
        // A pod that is stopping still needs its account and its settings.
        let is_followed = keys.last().map(Wave::of) < kind;
        let left = run::concurrently(wave, |key| {
            let has_pods = live_object::pod_spec(key).is_some()
                && !key.is("", "Pod")
                && kind == Some(Wave::Workloads);
            let cascade = if has_pods && is_followed {
                Cascade::Foreground
            } else {
                Cascade::Background
            };
            prune_one(run, &mapper, key, &staying_uids, cascade).boxed()
        })
        .await;
        let left: Vec<ObjectResult> = left.into_iter().flatten().collect();
        unfinished |= !left.is_empty();
        // What is left may need all that comes after it: a custom resource its operator, and a pod
        // its account and its settings. A setting that is only held needs nothing.
        let needs_later_waves = |result: &ObjectResult| match result.state {
            ObjectState::Held(..) => kind >= Some(Wave::Workloads),
            _ => true,
        };
        blocked = left.iter().any(needs_later_waves);
        run.report(left);
    }
    Ok(!unfinished)
}
