//! Orders the stages of a run that enforces a bundle, removes objects, or only observes them.
//!
//! Enforcing goes through namespaces and CRDs, pre hooks, the other waves, pruning and post hooks.

use std::collections::{HashMap, HashSet};

use futures::FutureExt;
use pennant_api::{
    Problem, Reason,
    applied::{Release, ReleaseStage},
    limits,
    options::Propagation,
};
use pennant_manifest::object_ref::ObjectRef;
use tokio::time::Instant;

use super::{
    adopt,
    cache::Mode,
    helm_release, hooks,
    mapping::{self, MappedBundle, MappedObject},
    object::{ObjectReconciler, apply},
    prune, retention,
    run::{self, ReconcileRun},
    status::{ObjectResult, ObjectState, WorkResult},
};
use crate::{
    bundle::{Bundle, Item, hook::Event},
    cluster::ApiResult,
    desired::DesiredWork,
    registry::Waiting,
    wave::Wave,
};

/// Takes the place of a bundle's digest in the release that removes a work's objects.
const REMOVAL: &str = "removal";

/// Applies a bundle, as far as its dependencies and hooks let it.
pub async fn enforce(
    run: &ReconcileRun<'_>,
    bundle: &Bundle,
    skips_dependencies: bool,
) -> ApiResult<WorkResult> {
    let waiting = run.registry(|works| works.dependency(run.work));
    mapping::note_dependencies(run, waiting.is_some());
    let mapper = mapping::rest_mapper(run, Some(bundle)).await?;
    let mut all = mapping::map_bundle(bundle, &mapper);
    mapping::tolerate_new_kinds(run, &mut all);
    if !helm_release::sync_installed(run, &bundle.digest, &all.objects).await? {
        let message =
            "the chart was rendered as an upgrade, and this cluster has nothing of its release";
        return Ok(WorkResult::waiting(Reason::NotInstalled, message));
    }
    begin_release(&mut run.state().release, &bundle.digest, &bundle.hooks);
    if let Some(problem) = write_ahead(run, &all).await? {
        return Ok(WorkResult::Stalled(problem));
    }
    if !run.desired.options.depends_on.is_empty() {
        run.wake_on_others();
    }
    let outcome = dependency_gate(waiting, stage(run), skips_dependencies);
    let may_start = outcome == WorkResult::Enforced;
    if may_start && !adopt::prepare(run, &all.objects).await? {
        return Ok(WorkResult::Unfinished);
    }
    let (before, after) = match run.state().release.installed {
        false => (Event::PreInstall, Event::PostInstall),
        true => (Event::PreUpgrade, Event::PostUpgrade),
    };
    let mode = |allowed: bool| if allowed { Mode::Write } else { Mode::Repair };

    let all_mapped = all.problems.is_empty();
    let is_hook = |key: &ObjectRef| bundle.find_all(key).any(Item::is_hook);
    let hooks_mapped = !all.problems.iter().any(|it| is_hook(&it.key));
    run.lock().results.append(&mut all.problems);
    // While an event's hooks run, a plain object with a hook's name is left to that hook.
    let shared_with = |event| shared_with_hooks(bundle, &all.hooks, event);
    let shared_now = match stage(run) {
        ReleaseStage::PreHooks if may_start => shared_with(before),
        ReleaseStage::PostHooks => shared_with(after),
        _ => Vec::new(),
    };
    all.objects.retain(|it| !shared_now.contains(&&it.key));
    queue_shared(run, &shared_now);
    all.objects.sort_by_key(|mapped| Wave::of(&mapped.key));
    let is_first = |it: &MappedObject<'_>| Wave::of(&it.key) == Wave::NamespacesAndCrds;
    let (first_wave, rest) = all.objects.split_at(all.objects.partition_point(is_first));
    let mut applied = sync_wave(run, first_wave, mode(may_start)).await;
    // A hook whose kind is unknown cannot be skipped, and hooks need their namespaces and CRDs.
    let can_hook = bundle.items.iter().all(|item| item.hook.is_none()) || (applied && hooks_mapped);
    if may_start
        && can_hook
        && stage(run) == ReleaseStage::PreHooks
        && hooks::run_all(run, &all.hooks, before).await?
    {
        set_stage(run, ReleaseStage::Objects);
        if !shared_now.is_empty() {
            run.wake_at(Instant::now());
            return Ok(WorkResult::Unfinished);
        }
    }
    let past_pre_hooks = may_start && stage(run) > ReleaseStage::PreHooks;
    for wave in rest.chunk_by(|a, b| Wave::of(&a.key) == Wave::of(&b.key)) {
        applied &= sync_wave(run, wave, mode(past_pre_hooks)).await;
    }

    let wanted: HashSet<&ObjectRef> = all.iter().map(|mapped| &mapped.key).collect();
    let leftovers = run.keys(|key, _| !wanted.contains(key) && bundle.find(key).is_none());
    if !(past_pre_hooks && applied && all_mapped) {
        run.report_queued_leftovers(&leftovers);
        return Ok(if may_start && stage(run) == ReleaseStage::PreHooks {
            WorkResult::Unfinished
        } else {
            outcome
        });
    }
    if run.desired.options.release.is_some() {
        retention::keep_hook_objects(run, &leftovers);
    }
    retention::keep_with_claims(run, &leftovers).await?;
    prune::prune(run, leftovers).await?;
    if stage(run) < ReleaseStage::Done {
        set_stage(run, ReleaseStage::PostHooks);
        let shared_last = shared_with(after);
        queue_shared(run, &shared_last);
        if hooks::run_all(run, &all.hooks, after).await? {
            if !shared_last.is_empty() {
                run.wake_at(Instant::now());
            }
            set_stage(run, ReleaseStage::Done);
            run.state().release.installed = true;
        }
    }
    Ok(outcome)
}

pub fn awaiting(work: &str) -> WorkResult {
    let message = format!("waiting for the work {work} to be Ready");
    WorkResult::waiting(Reason::DependencyNotReady, message)
}

/// Enforces the previous bundle while a newer one waits. It runs no hook, prunes nothing, and
/// writes only objects that were applied before.
pub async fn enforce_previous(run: &ReconcileRun<'_>, bundle: &Bundle) -> ApiResult<WorkResult> {
    let mapper = mapping::rest_mapper(run, Some(bundle)).await?;
    hooks::watch_running(run, &mapper).await;
    let mut objects = mapping::map_bundle(bundle, &mapper).objects;
    objects.retain(|it| run.entry(&it.key).is_some_and(|it| it.digest.is_some()));
    let mode = match has_begun(run, bundle) {
        true => Mode::Write,
        false => Mode::Repair,
    };
    let results =
        run::concurrently(&objects, |mapped| apply::sync(run, mapped, mode).boxed()).await;
    run.report(results);
    Ok(WorkResult::Unfinished)
}

/// Whether the bundle's objects are being applied, or have been.
pub fn has_begun(run: &ReconcileRun<'_>, bundle: &Bundle) -> bool {
    let release = &run.state().release;
    release.digest == bundle.digest && release.stage > ReleaseStage::PreHooks
}

/// Returns the plain objects that share their name with a hook of `event`.
fn shared_with_hooks<'p>(
    bundle: &Bundle,
    hooks: &'p [MappedObject<'_>],
    event: Event,
) -> Vec<&'p ObjectRef> {
    let is_plain = |key: &&ObjectRef| bundle.find(key).is_some_and(|item| item.hook.is_none());
    let due = hooks.iter().filter(|it| it.hook_for(event).is_some());
    due.map(|it| &it.key).filter(is_plain).collect()
}

fn queue_shared(run: &ReconcileRun<'_>, keys: &[&ObjectRef]) {
    let results = &mut run.lock().results;
    for key in keys {
        results.retain(|result| result.key != **key);
        results.push(ObjectResult::queued(key));
    }
}

/// Removes the objects of a work that was deleted, or whose manifest list is empty.
pub async fn remove(run: &ReconcileRun<'_>) -> ApiResult<WorkResult> {
    let everything = || run.keys(|_, _| true);

    let orphaning = (run.pruning_options().delete_option.as_ref())
        .is_some_and(|option| option.propagation_policy == Propagation::Orphan);
    begin_release(&mut run.state().release, REMOVAL, "");
    let installed = run.state().release.installed;
    if !everything().is_empty() {
        run.wake_on_others();
        let (checkpointed, dependent) =
            run.registry(|works| (works.is_checkpointed(), works.dependent(run.work)));
        if let Some(waiting) = removal_gate(dependent, checkpointed, orphaning) {
            run.report_queued_leftovers(&everything());
            return Ok(waiting);
        }
    }
    retention::keep_with_claims(run, &everything()).await?;
    let is_taken_over = helm_release::is_taken_over(run);
    if is_taken_over {
        retention::keep_hook_objects(run, &everything());
    }
    let has_hooks = |bundle: &&Bundle| bundle.items.iter().any(Item::is_hook);
    if let Some(bundle) = run
        .enforced_bundle()
        .filter(has_hooks)
        .filter(|_| installed && !orphaning && !is_taken_over)
    {
        let mapper = mapping::rest_mapper(run, Some(bundle)).await?;
        let mut hooks = mapping::map_bundle(bundle, &mapper).hooks;
        let events = [Event::PreDelete, Event::PostDelete];
        hooks.retain(|it| events.iter().any(|event| it.hook_for(*event).is_some()));
        let all = MappedBundle {
            hooks,
            ..MappedBundle::default()
        };
        if let Some(problem) = write_ahead(run, &all).await? {
            return Ok(WorkResult::Stalled(problem));
        }
        let hooks = all.hooks;
        if stage(run) == ReleaseStage::PreHooks
            && hooks::run_all(run, &hooks, Event::PreDelete).await?
        {
            set_stage(run, ReleaseStage::Objects);
        }
        // Post-delete hooks still need their namespaces, and the objects of earlier hooks.
        let objects = run.keys(|key, _| {
            Wave::of(key) != Wave::NamespacesAndCrds
                && bundle.find_all(key).all(|it| it.hook.is_none())
        });
        if stage(run) == ReleaseStage::Objects && prune::prune(run, objects).await? {
            set_stage(run, ReleaseStage::PostHooks);
        }
        if stage(run) != ReleaseStage::PostHooks
            || !hooks::run_all(run, &hooks, Event::PostDelete).await?
        {
            return Ok(WorkResult::Unfinished);
        }
        run.state().release.installed = false;
        run.save().await?;
    }
    run.state().release.installed = false;
    set_stage(run, ReleaseStage::Done);
    match prune::prune(run, everything()).await? {
        true => Ok(WorkResult::Removed),
        false => Ok(WorkResult::Unfinished),
    }
}

/// Reports on the objects and writes to none. Drift is measured against the applied manifests.
pub async fn observe(run: &ReconcileRun<'_>, outcome: WorkResult) -> ApiResult<WorkResult> {
    let (latest, enforced) = (run.desired.bundle(), run.enforced_bundle());
    let mapper = mapping::rest_mapper(run, latest.or(enforced)).await?;
    hooks::watch_running(run, &mapper).await;
    let [latest_mapped, enforced_mapped] = mapping::map_both(run, &mapper);
    // Store the claims even while paused, so that another work does not prune these objects.
    if outcome == WorkResult::Paused {
        write_ahead(run, &latest_mapped).await?;
    }

    let (mut seen, mut waiting) = (HashSet::new(), HashSet::new());
    let mut chosen: Vec<&MappedObject<'_>> = Vec::new();
    let entry = |key: &ObjectRef| run.entry(key);
    for mapped in &latest_mapped.objects {
        let current = entry(&mapped.key)
            .is_some_and(|entry| entry.digest.as_ref() == Some(&mapped.item.digest));
        if current || mapped.is_read_only() {
            chosen.extend(seen.insert(&mapped.key).then_some(mapped));
        } else {
            waiting.insert(&mapped.key);
        }
    }
    let is_entered = |mapped: &&MappedObject<'_>| entry(&mapped.key).is_some();
    let entered = enforced_mapped.objects.iter().filter(is_entered);
    chosen.extend(entered.filter(|mapped| seen.insert(&mapped.key)));
    let observing = run::concurrently(&chosen, |it| apply::sync(run, it, Mode::Observe).boxed());
    let mut results = observing.await;

    let bundles = || latest.into_iter().chain(enforced);
    let is_hook = |key: &ObjectRef| bundles().any(|it| it.find(key).is_some_and(Item::is_hook));
    for key in run.keys(|key, _| !seen.contains(key) && !is_hook(key)) {
        if let Some(served) = mapper
            .find(&key, None)
            .filter(|_| entry(&key).is_some_and(|entry| entry.uid.is_some()))
        {
            let mut object = ObjectReconciler::begin(run, &key, served);
            object.seen().await;
            let missing = || ObjectState::Progressing("it does not exist".to_owned());
            let state = match object.summary.take() {
                Some(summary) => object.health(&summary, None).await,
                None => missing(),
            };
            object.end();
            results.push(ObjectResult::new(key, true, state));
        } else if waiting.contains(&key) {
            results.push(ObjectResult::new(key, false, ObjectState::Queued));
        }
    }

    let behind = is_behind(run.desired, &run.state().release, &results, &waiting);
    run.report(results.into_iter().chain(latest_mapped.problems));
    Ok(if outcome == WorkResult::Paused && behind {
        WorkResult::waiting(Reason::Paused, "changes wait for the resume")
    } else {
        outcome
    })
}

/// Returns whether every object of the wave is applied.
async fn sync_wave(run: &ReconcileRun<'_>, wave: &[MappedObject<'_>], mode: Mode) -> bool {
    let crds: HashMap<String, ObjectState> = {
        let locked = run.lock();
        let crds = locked.results.iter().filter(|result| result.key.is_crd());
        crds.map(|result| (result.key.name.clone(), result.state.clone()))
            .collect()
    };
    let waits = |mapped: &MappedObject<'_>| {
        let exists = || run.entry(&mapped.key).is_some_and(|it| it.uid.is_some());
        (mapped.crd).is_some_and(|crd| awaits_crd(crds.get(crd), mode, exists()))
    };
    let results = run::concurrently(wave, |mapped| match waits(mapped) {
        true => std::future::ready(ObjectResult::queued(&mapped.key)).boxed(),
        false => apply::sync(run, mapped, mode).boxed(),
    })
    .await;
    let is_done = results.iter().all(is_done);
    run.report(results);
    is_done
}

/// Puts every object in the stored inventory before any is written, so that a crash leaks none.
async fn write_ahead(run: &ReconcileRun<'_>, all: &MappedBundle<'_>) -> ApiResult<Option<Problem>> {
    let recorded = run.recorded().await;
    let stored = |it: &MappedObject<'_>| recorded.get(&it.key).map(|e| e.prune) == Some(it.prune);
    let needed = !all.iter().all(stored);
    {
        let inventory = &mut run.state().inventory;
        let enters = |it: &&MappedObject<'_>| inventory.insert(&it.key, &it.served.resource);
        let entered = Vec::from_iter(all.iter().filter(enters).map(|it| &it.key));
        let wanted: HashSet<_> = all.iter().filter(|_| needed).map(|it| &it.key).collect();
        if needed && inventory.bytes(|key| wanted.contains(key)) > limits::STORED_OBJECT_BYTES {
            entered.into_iter().for_each(|key| inventory.remove(key));
            let message = "the names of its old and new objects do not fit in one AppliedWork; split it into several works";
            return Ok(Some(Problem::new(Reason::TooLarge, message)));
        }
        for mapped in all.iter() {
            if let Some(entry) = inventory.get_mut(&mapped.key) {
                entry.prune = mapped.prune;
            }
        }
    }
    // Hook run ids contain the release number, so the release has to be stored first too.
    if needed || !all.hooks.is_empty() {
        run.save().await?;
    }
    Ok(None)
}

/// Starts the stages over if the bundle has changed.
fn begin_release(release: &mut Release, digest: &str, hooks: &str) {
    if release.digest != digest {
        // A bundle that changes in the middle of its install does not run the same hooks again.
        let goes_on = !release.installed && !hooks.is_empty() && release.hooks == hooks;
        *release = Release {
            number: release.number.saturating_add((!goes_on).into()),
            hooks: hooks.to_owned(),
            digest: digest.to_owned(),
            stage: ReleaseStage::PreHooks,
            ..std::mem::take(release)
        };
    }
}

/// Returns `Enforced` if the dependencies let the work go on. A started bundle does not wait.
fn dependency_gate(
    waiting: Option<Waiting>,
    stage: ReleaseStage,
    skips_dependencies: bool,
) -> WorkResult {
    match waiting {
        Some(Waiting::Cycle(works)) => {
            let message = format!("dependsOn goes in a circle: {}", works.join(" -> "));
            WorkResult::stalled(Reason::DependencyCycle, message)
        }
        Some(Waiting::For(work)) if stage == ReleaseStage::PreHooks && !skips_dependencies => {
            awaiting(&work)
        }
        _ => WorkResult::Enforced,
    }
}

/// Returns what a removal has to wait for, if anything.
fn removal_gate(
    dependent: Option<String>,
    checkpointed: bool,
    orphaning: bool,
) -> Option<WorkResult> {
    match dependent.filter(|_| !orphaning) {
        Some(work) => Some(WorkResult::waiting(
            Reason::DependentsRemain,
            format!("waiting for the work {work}, which depends on this one, to be removed"),
        )),
        None if checkpointed => None,
        None => Some(WorkResult::waiting(
            Reason::Pruning,
            "waiting to hear from the hub",
        )),
    }
}

/// Whether a custom resource has to wait for the bundle's own CRD, whose state is `crd`.
fn awaits_crd(crd: Option<&ObjectState>, mode: Mode, exists: bool) -> bool {
    match crd {
        Some(ObjectState::Healthy) => false,
        Some(ObjectState::Progressing(_)) => true,
        // The CRD is a hook, and hooks that have run leave no result.
        None if mode == Mode::Write => false,
        // A CRD whose update is held up still serves the objects that it served before.
        _ => !exists,
    }
}

/// An object that a pause holds back counts as done, so it does not block pruning.
fn is_done(result: &ObjectResult) -> bool {
    (result.applied || matches!(result.state, ObjectState::Held(..)))
        && !(result.key.is_crd() && matches!(result.state, ObjectState::Progressing(_)))
}

/// Whether a resume would change anything. `waiting` has the objects with unapplied manifests.
fn is_behind(
    desired: &DesiredWork,
    release: &Release,
    results: &[ObjectResult],
    waiting: &HashSet<&ObjectRef>,
) -> bool {
    let Some(bundle) = desired.bundle() else {
        return !results.is_empty();
    };
    let changes = |it: &ObjectResult| waiting.contains(&it.key) || bundle.find(&it.key).is_none();
    release.digest != bundle.digest
        || release.stage != ReleaseStage::Done
        || results.iter().any(changes)
}

fn stage(run: &ReconcileRun<'_>) -> ReleaseStage {
    run.state().release.stage
}

fn set_stage(run: &ReconcileRun<'_>, stage: ReleaseStage) {
    run.state().release.stage = stage;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_fixtures::{config_map, key, order};

    #[test]
    fn a_dependency_holds_only_a_bundle_that_has_not_begun() {
        let waits = || Some(Waiting::For("a".into()));
        let cycle = Some(Waiting::Cycle(vec!["a".into(), "a".into()]));
        let stalled = WorkResult::stalled(
            Reason::DependencyCycle,
            "dependsOn goes in a circle: a -> a",
        );
        for (waiting, stage, skips, wanted) in [
            (None, ReleaseStage::PreHooks, false, WorkResult::Enforced),
            (waits(), ReleaseStage::PreHooks, false, awaiting("a")),
            (waits(), ReleaseStage::PreHooks, true, WorkResult::Enforced),
            (waits(), ReleaseStage::Objects, false, WorkResult::Enforced),
            (cycle, ReleaseStage::Done, true, stalled),
        ] {
            assert_eq!(dependency_gate(waiting, stage, skips), wanted);
        }
    }

    #[test]
    fn a_removal_waits_for_its_dependents_and_for_the_hub() {
        for (dependent, checkpointed, orphaning, wanted) in [
            (true, false, false, "DependentsRemain"),
            (true, false, true, "hear from the hub"),
            (false, false, false, "hear from the hub"),
            (true, true, true, "None"),
            (false, true, false, "None"),
        ] {
            let gate = removal_gate(dependent.then(String::new), checkpointed, orphaning);
            assert!(format!("{gate:?}").contains(wanted), "{wanted}: {gate:?}");
        }
    }

    #[test]
    fn a_custom_resource_waits_until_its_crd_is_served() {
        let (starting, queued) = (ObjectState::Progressing(String::new()), ObjectState::Queued);
        for (crd, mode, exists, wanted) in [
            (Some(&ObjectState::Healthy), Mode::Write, false, false),
            (Some(&starting), Mode::Write, true, true),
            (Some(&queued), Mode::Write, false, true),
            (Some(&queued), Mode::Write, true, false),
            (None, Mode::Write, false, false),
            (None, Mode::Repair, false, true),
            (None, Mode::Repair, true, false),
        ] {
            assert_eq!(awaits_crd(crd, mode, exists), wanted, "{crd:?} {mode:?}");
        }
    }

    #[test]
    fn a_wave_is_done_once_its_objects_are_applied_or_held_and_its_crds_established() {
        let crd = key("apiextensions.k8s.io", "CustomResourceDefinition", "", "a");
        let plain = key("apps", "Deployment", "ns", "a");
        let starting = || ObjectState::Progressing(String::new());
        for (key, applied, state, wanted) in [
            (&plain, true, starting(), true),
            (&plain, false, ObjectState::held(Reason::Paused, ""), true),
            (&plain, false, ObjectState::Queued, false),
            (&crd, true, starting(), false),
            (&crd, true, ObjectState::Healthy, true),
        ] {
            let result = ObjectResult::new(key.clone(), applied, state);
            assert_eq!(is_done(&result), wanted, "{result:?}");
        }
    }

    #[test]
    fn a_new_bundle_is_a_new_release_unless_it_continues_an_install_with_the_same_hooks() {
        for (installed, before, digest, hooks, wanted) in [
            (true, "h1", "v1", "h1", (1, ReleaseStage::Objects)),
            (true, "h1", "v2", "h1", (2, ReleaseStage::PreHooks)),
            (false, "h1", "v2", "h1", (1, ReleaseStage::PreHooks)),
            (false, "h1", "v2", "h2", (2, ReleaseStage::PreHooks)),
            (false, "", "v2", "", (2, ReleaseStage::PreHooks)),
        ] {
            let mut release = Release {
                number: 1,
                digest: "v1".into(),
                hooks: before.into(),
                stage: ReleaseStage::Objects,
                installed,
                ..Release::default()
            };
            begin_release(&mut release, digest, hooks);
            assert_eq!((release.number, release.stage), wanted, "{digest} {hooks}");
            assert_eq!((&*release.digest, release.installed), (digest, installed));
        }
    }

    #[test]
    fn a_paused_work_is_behind_if_a_resume_would_apply_prune_or_run_a_hook() {
        let (work, nil) = (
            order("w", &[config_map("a")], json!({})),
            DesiredWork::nil(),
        );
        let digest = &*work.bundle().unwrap().digest;
        for (desired, digest, stage, object, waits, wanted) in [
            (&work, digest, ReleaseStage::Done, Some("a"), false, false),
            (&work, "old", ReleaseStage::Done, Some("a"), false, true),
            (
                &work,
                digest,
                ReleaseStage::PostHooks,
                Some("a"),
                false,
                true,
            ),
            (&work, digest, ReleaseStage::Done, Some("a"), true, true),
            (
                &work,
                digest,
                ReleaseStage::Done,
                Some("dropped"),
                false,
                true,
            ),
            (&nil, digest, ReleaseStage::Done, Some("a"), false, true),
            (&nil, "old", ReleaseStage::PreHooks, None, false, false),
        ] {
            let release = Release {
                digest: digest.into(),
                stage,
                ..Release::default()
            };
            let object = object.map(|name| key("", "ConfigMap", "default", name));
            let results = Vec::from_iter(object.iter().map(ObjectResult::queued));
            let waiting = object.iter().filter(|_| waits).collect();
            assert_eq!(
                is_behind(desired, &release, &results, &waiting),
                wanted,
                "{digest} {stage:?} {object:?}"
            );
        }
    }
}
