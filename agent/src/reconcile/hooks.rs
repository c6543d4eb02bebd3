//! Runs the Helm hooks of an event one after another, each once per release.

use std::collections::HashMap;

use pennant_api::applied::Outcome;
use pennant_manifest::object_ref::ObjectRef;

use super::{
    mapping::MappedObject,
    object::{ObjectReconciler, hook::is_run_id},
    run::ReconcileRun,
    status::{ObjectResult, Role},
};
use crate::{
    bundle::hook::{Event, Hook},
    cluster::ApiResult,
    discovery::RestMapper,
};

/// Returns whether every hook of the event has succeeded.
pub async fn run_all(
    run: &ReconcileRun<'_>,
    hooks: &[MappedObject<'_>],
    event: Event,
) -> ApiResult<bool> {
    let mut due: Vec<(&MappedObject<'_>, &Hook)> = (hooks.iter())
        .filter_map(|mapped| Some((mapped, mapped.hook_for(event)?)))
        .collect();
    due.sort_by_key(|(mapped, hook)| hook.rank(&mapped.key));
    let release = format!("{}-{}", event.name(), run.state().release.number);
    let run_ids = run_ids(&release, due.iter().map(|(mapped, _)| &mapped.key));
    for cleaning in [false, true] {
        for (n, ((mapped, hook), run_id)) in due.iter().zip(&run_ids).enumerate() {
            let mut object = ObjectReconciler::begin(run, &mapped.key, mapped.served);
            let is_overtaken =
                (due.iter().zip(&run_ids).skip(n + 1)).any(|((later, _), its_id)| {
                    later.key == mapped.key && object.entry.digest.as_ref() == Some(its_id)
                });
            let state = match cleaning {
                _ if is_overtaken => None,
                false => object.run_hook(mapped, hook, run_id).await,
                true => object.clean_up(hook).await,
            };
            object.end();
            if let Some(state) = state {
                let result = ObjectResult {
                    role: Role::Hook(event),
                    ..ObjectResult::new(mapped.key.clone(), false, state)
                };
                run.lock().results.push(result);
                return Ok(false);
            }
        }
        // Once a hook's object is deleted, only the AppliedWork says that it ran.
        if !cleaning && !due.is_empty() {
            run.save().await?;
        }
    }
    Ok(true)
}

/// Watches unfinished hooks in a run that starts none, since one may succeed and expire meanwhile.
pub async fn watch_running(run: &ReconcileRun<'_>, mapper: &RestMapper) {
    let running =
        run.keys(|_, it| it.digest.as_deref().is_some_and(is_run_id) && it.outcome.is_none());
    for key in &running {
        let Some(served) = mapper.find(key, None) else {
            continue;
        };
        let mut object = ObjectReconciler::begin(run, key, served);
        object.seen().await;
        // Leave a failure unrecorded, so that a later run reports it.
        object
            .entry
            .outcome
            .take_if(|outcome| *outcome == Outcome::Failed);
        object.end();
    }
}

/// Gives each hook a run id. Hooks that share an object use it in turn, under different ids.
fn run_ids<'a>(release: &str, keys: impl Iterator<Item = &'a ObjectRef>) -> Vec<String> {
    let mut earlier = HashMap::new();
    let id = |key| match *earlier.entry(key).and_modify(|n| *n += 1).or_insert(0) {
        0 => release.to_owned(),
        n => format!("{release}.{n}"),
    };
    keys.map(id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_fixtures::key;

    #[test]
    fn hooks_that_share_an_object_have_different_run_ids() {
        let keys = ["a", "b", "a", "a"].map(|name| key("batch", "Job", "ns", name));
        let ids = run_ids("pre-install-1", keys.iter());
        assert_eq!(
            ids,
            [
                "pre-install-1",
                "pre-install-1",
                "pre-install-1.1",
                "pre-install-1.2"
            ]
        );
        assert!(ids.iter().all(|id| is_run_id(id)) && !is_run_id("0123abcd"));
    }
}
