//! Prunes a work's objects wave by wave, in the reverse of the apply order.

use std::collections::HashSet;

use futures::FutureExt;
use pennant_manifest::object_ref::ObjectRef;
use tokio::time::Instant;

use super::{
    object::{deletion_guard::Cascade, prune::prune_one},
    run::{self, ReconcileRun},
    status::{ObjectResult, ObjectState},
};
use crate::{cluster::ApiResult, live_object, wave::Wave};

/// Returns whether all of `keys` have left the inventory.
pub async fn prune(run: &ReconcileRun<'_>, mut keys: Vec<ObjectRef>) -> ApiResult<bool> {
    if keys.is_empty() {
        return Ok(true);
    }
    let discovery = &run.ctx.discovery;
    let mut mapper = discovery.read(None).await?;
    let known = |key: &ObjectRef| mapper.find(key, None).is_some();
    let due = |key: &ObjectRef| {
        let state = run.state();
        let retry = state.objects.get(key).and_then(|it| it.retry.as_ref());
        retry.is_none_or(|retry| retry.again <= Instant::now())
    };
    if keys.iter().any(|key| !known(key) && due(key)) {
        mapper = discovery.read(Some(run.started)).await?;
    }
    let staying_uids: HashSet<String> = {
        let leaving: HashSet<&ObjectRef> = keys.iter().collect();
        let state = run.state();
        let staying = (state.inventory.iter()).filter(|(key, _)| !leaving.contains(key));
        staying.filter_map(|(_, entry)| entry.uid.clone()).collect()
    };

    keys.sort_by_key(|key| std::cmp::Reverse(Wave::of(key)));
    let (mut unfinished, mut blocked) = (false, false);
    for wave in keys.chunk_by(|a, b| Wave::of(a) == Wave::of(b)) {
        let kind = wave.first().map(Wave::of);
        if blocked || (unfinished && kind == Some(Wave::NamespacesAndCrds)) {
            run.report_queued_leftovers(wave);
            continue;
        }
        let is_last = keys.last().map(Wave::of) == kind;
        let left = run::concurrently(wave, |key| {
            prune_one(run, &mapper, key, &staying_uids, cascade(key, is_last)).boxed()
        })
        .await;
        let left: Vec<ObjectResult> = left.into_iter().flatten().collect();
        unfinished |= !left.is_empty();
        blocked = left.iter().any(blocks_later_waves);
        run.report(left);
    }
    Ok(!unfinished)
}

/// A stopping pod still needs its ServiceAccount and configuration, so later waves wait for it.
fn cascade(key: &ObjectRef, is_last_wave: bool) -> Cascade {
    let has_pods = Wave::of(key) == Wave::Workloads
        && live_object::pod_spec(key).is_some()
        && !key.is("", "Pod");
    match has_pods && !is_last_wave {
        true => Cascade::Foreground,
        false => Cascade::Background,
    }
}

/// An object that remains may need the later waves: a custom resource needs its operator, and a pod
/// its ServiceAccount and configuration. Configuration that is only held needs nothing.
fn blocks_later_waves(left: &ObjectResult) -> bool {
    !matches!(left.state, ObjectState::Held(..)) || Wave::of(&left.key) >= Wave::Workloads
}

#[cfg(test)]
mod tests {
    use pennant_api::Reason;

    use super::*;
    use crate::test_fixtures::key;

    #[test]
    fn a_workload_waits_for_its_pods_only_if_a_wave_follows() {
        for (group, kind, is_last_wave, wanted) in [
            ("apps", "Deployment", false, Cascade::Foreground),
            ("apps", "Deployment", true, Cascade::Background),
            ("", "Pod", false, Cascade::Background),
            ("networking.k8s.io", "Ingress", false, Cascade::Background),
            ("", "Secret", false, Cascade::Background),
        ] {
            assert_eq!(
                cascade(&key(group, kind, "ns", "a"), is_last_wave),
                wanted,
                "{kind}"
            );
        }
    }

    #[test]
    fn whatever_is_left_blocks_later_waves_except_a_held_setting() {
        let held = ObjectState::held(Reason::Paused, "");
        let going = ObjectState::waiting(Reason::Pruning, "");
        for (group, kind, state, wanted) in [
            ("", "Secret", &held, false),
            ("", "Secret", &going, true),
            ("apps", "Deployment", &held, true),
            ("example.com", "Widget", &held, true),
        ] {
            let left = ObjectResult::leftover(&key(group, kind, "ns", "a"), state.clone());
            assert_eq!(blocks_later_waves(&left), wanted, "{kind} {state:?}");
        }
    }
}
