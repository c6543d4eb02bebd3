//! Compares a work's live objects with its bundle, for `pennant diff` and before a resume.

use std::collections::HashMap;

use futures::FutureExt;
use pennant_api::text;
use pennant_manifest::{
    diff::{Change, Diff, ObjectDiff},
    object_ref::ObjectRef,
};

use super::{
    context::Context,
    error::ObjectError,
    mapping::{self, MappedObject},
    object::diff::{Edit, compare, first_write, unlisted_edit},
    run::{self, ReconcileRun, WorkState},
};
use crate::{
    bundle::hook::Event, cluster::ApiResult, desired::Intent, discovery::RestMapper,
    registry::WorkView,
};

const MAX_ERRORS: usize = 20;

/// Computes the diff. It writes nothing, and works on a copy of the work's state.
pub async fn diff(ctx: &Context, work: &str, view: &WorkView) -> ApiResult<Diff> {
    let mut state = WorkState {
        inventory: (*view.inventory).clone(),
        is_fallback: view.is_fallback,
        ..WorkState::default()
    };
    let mut applied_work = ctx.applied_work(work);
    let (latest, enforced) = (&view.latest, view.enforced.as_deref());
    let run = &ReconcileRun::begin(
        ctx,
        work,
        latest,
        enforced,
        0,
        &mut state,
        &mut applied_work,
    );
    let (latest, enforced) = (run.desired.bundle(), run.enforced_bundle());
    let mapper = mapping::rest_mapper(run, latest.or(enforced)).await?;
    let [next, applied] = mapping::map_both(run, &mapper);
    let mut diff = Diff::default();
    // These intents prune nothing.
    let leaves = matches!(
        run.desired.intent,
        Intent::Nil | Intent::Orphan | Intent::Release | Intent::Stall(_)
    );
    let mut coming: HashMap<_, &MappedObject<'_>> =
        next.iter().map(|it| (identity(it), it)).collect();

    let all: Vec<&MappedObject<'_>> = applied.iter().collect();
    let results = run::concurrently(&all, |mapped| {
        let next = coming.get(&identity(mapped)).map(|next| next.item);
        compare(run, mapped, next).boxed()
    });
    for (mapped, result) in all.iter().zip(results.await) {
        let stays = coming.remove(&identity(mapped)).is_some() || leaves;
        diff.waiting
            .extend((!stays).then(|| ObjectDiff::whole(mapped.key.clone(), Change::Removed)));
        match result {
            Ok((edit, waiting)) => {
                diff.edits.extend(edit);
                diff.waiting.extend(waiting);
            }
            Err(error) => diff.errors.push(unreadable(&mapped.key, error)),
        }
    }
    let why_unlisted = why_unlisted(&run.desired.intent, enforced.is_some());
    for (key, result) in unlisted_edits(run, &mapper).await {
        match result {
            Ok(edit) => diff
                .edits
                .extend(edit.map(|edit| edit.diff.unkeepable(why_unlisted))),
            Err(error) => diff.errors.push(unreadable(&key, error)),
        }
    }
    let coming: Vec<&MappedObject<'_>> = coming.into_values().collect();
    let results = run::concurrently(&coming, |mapped| first_write(run, mapped).boxed());
    for (mapped, result) in coming.iter().zip(results.await) {
        match result {
            Ok(waiting) => diff.waiting.extend(waiting),
            Err(error) => diff.errors.push(unreadable(&mapped.key, error)),
        }
    }
    let unmapped = next.problems.iter().map(|problem| problem.key.clone());
    diff.waiting
        .extend(unmapped.map(|object| ObjectDiff::whole(object, Change::Added)));
    diff.waiting.sort_by(|a, b| a.object.cmp(&b.object));
    if diff.errors.len() > MAX_ERRORS {
        diff.errors = vec![text::first_of(&diff.errors)];
    }
    diff.no_bundle = match &run.desired.intent {
        Intent::Apply(_) => None,
        Intent::Nil => {
            Some("the work has no manifest list, so its objects are left as they are".to_owned())
        }
        Intent::Release => Some("the work is going to another instance".to_owned()),
        Intent::Orphan => {
            Some("the hub has no such work, so its objects are left as they are".to_owned())
        }
        Intent::Empty | Intent::Remove => Some("the work's objects are to be removed".to_owned()),
        Intent::Stall(problem) => Some(format!(
            "the latest bundle cannot be applied: {}",
            problem.message
        )),
    };
    Ok(diff)
}

/// A hook may share its key with a plain object, and with hooks of other events.
fn identity<'p>(mapped: &'p MappedObject<'_>) -> (&'p ObjectRef, Option<&'p [Event]>) {
    let events = mapped.item.hook.as_ref().map(|hook| &hook.events[..]);
    (&mapped.key, events)
}

fn unreadable(key: &ObjectRef, error: ObjectError) -> String {
    match error {
        ObjectError::Failed(failure) => format!("{key}: {}", failure.problem),
        ObjectError::Stale | ObjectError::Denied(_) => format!("{key}: it cannot be read just now"),
    }
}

/// Says why no patch can keep an edit to an object for which the agent has no manifest.
fn why_unlisted(intent: &Intent, has_enforced: bool) -> &'static str {
    match intent {
        Intent::Stall(_) if !has_enforced => {
            "the agent has lost its manifest, and the work is stalled"
        }
        _ => "the work no longer lists it",
    }
}

/// Finds the edits to objects that wait to be pruned, or whose stored bundle was lost.
pub async fn unlisted_edits(
    run: &ReconcileRun<'_>,
    mapper: &RestMapper,
) -> Vec<(ObjectRef, Result<Option<Edit>, ObjectError>)> {
    let bundle = run.enforced_bundle();
    let keys = run
        .keys(|key, entry| entry.stamp.is_some() && bundle.is_none_or(|it| it.find(key).is_none()));
    let results = run::concurrently(&keys, |key| unlisted_edit(run, mapper, key).boxed()).await;
    keys.into_iter().zip(results).collect()
}

#[cfg(test)]
mod tests {
    use pennant_api::{Problem, Reason};

    use super::*;

    #[test]
    fn a_lost_manifest_is_not_taken_for_a_removed_one() {
        let stalled = Intent::Stall(Problem::new(Reason::ContentUnavailable, ""));
        for (intent, has_enforced, wanted) in [
            (&stalled, false, "has lost"),
            (&stalled, true, "no longer lists"),
            (&Intent::Empty, false, "no longer lists"),
        ] {
            assert!(
                why_unlisted(intent, has_enforced).contains(wanted),
                "{wanted}"
            );
        }
    }
}
