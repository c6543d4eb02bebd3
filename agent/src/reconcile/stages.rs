//! The order of a pass.

use std::collections::{HashMap, HashSet};

use futures::FutureExt;
use pennant_api::{
    Problem, Reason,
    applied::{Release, Stage},
    limits,
    options::Propagation,
};
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::client;
use tokio::time::Instant;

use super::{
    adopt,
    cache::Mode,
    helm_release, hooks, mapping,
    mapping::{MappedBundle, MappedObject},
    object::{ObjectReconciler, apply},
    prune, retention, run,
    run::ReconcileRun,
    status::{ObjectResult, ObjectState, WorkResult},
};
use crate::{
    bundle::{Bundle, hook::Event},
    desired::Intent,
    registry::Waiting,
    wave::Wave,
};

/// Stands for a bundle's digest in the release that removes a work's objects.
const REMOVAL: &str = "removal";

type StageResult = Result<WorkResult, client::Error>;

/// `cleared` says that it is not to wait for its dependencies.
pub async fn enforce(run: &ReconcileRun<'_>, bundle: &Bundle, cleared: bool) -> StageResult {
    let waiting = run.registry(|works| works.dependency(run.work));
    mapping::note_dependencies(run, waiting.is_some());
    let mapper = mapping::rest_mapper(run, Some(bundle)).await?;
    let mut mapped_bundle = mapping::map_bundle(bundle, &mapper);
    mapping::tolerate_new_kinds(run, &mut mapped_bundle);
    if !helm_release::sync_installed(run, &bundle.digest, &mapped_bundle.objects).await? {
        let message =
            "the chart was rendered as an upgrade, and this cluster has nothing of its release";
        return Ok(WorkResult::Waiting(
            Reason::NotInstalled,
            message.to_owned(),
        ));
    }
    begin_release(run, &bundle.digest, &bundle.hooks);
    if let Some(problem) = write_ahead(run, &mapped_bundle).await? {
        return Ok(WorkResult::Stalled(problem));
    }
    if !run.desired.options.depends_on.is_empty() {
        run.wake_on_others();
    }
    let outcome = match waiting {
        Some(Waiting::Cycle(works)) => WorkResult::Stalled(Problem::new(
            Reason::DependencyCycle,
            format!("dependsOn goes in a circle: {}", works.join(" -> ")),
        )),
        Some(Waiting::For(work)) if stage(run) == Stage::PreHooks && !cleared => awaiting(&work),
        _ => WorkResult::Enforced,
    };
    let free = outcome == WorkResult::Enforced;
    if free && !adopt::prepare(run, &mapped_bundle.objects).await? {
        return Ok(WorkResult::Unfinished);
    }
    let (before, after) = match run.state().release.installed {
        false => (Event::PreInstall, Event::PostInstall),
        true => (Event::PreUpgrade, Event::PostUpgrade),
    };
    let mode = |allowed: bool| if allowed { Mode::Write } else { Mode::Repair };

    let sound = mapped_bundle.problems.is_empty();
    let is_hook = |key: &ObjectRef| bundle.find_all(key).any(|item| item.hook.is_some());
    let hooks_mapped = !mapped_bundle.problems.iter().any(|it| is_hook(&it.key));
    run.lock().results.append(&mut mapped_bundle.problems);
    // While an event's hooks run, a plain object that shares a name with one is the hook's.
    let shared_with = |event| shared_with_hooks(bundle, &mapped_bundle.hooks, event);
    let shared_now = match stage(run) {
        Stage::PreHooks if free => shared_with(before),
        Stage::PostHooks => shared_with(after),
        _ => Vec::new(),
    };
    mapped_bundle
        .objects
        .retain(|it| !shared_now.contains(&&it.key));
    queue_shared(run, &shared_now);
    mapped_bundle
        .objects
        .sort_by_key(|mapped| Wave::of(&mapped.key));
    let (containers, rest) = mapped_bundle.objects.split_at(
        mapped_bundle
            .objects
            .partition_point(|p| Wave::of(&p.key) == Wave::NamespacesAndCrds),
    );
    let mut applied = sync_wave(run, containers, mode(free)).await;
    // A hook whose kind is unknown cannot be skipped, and hooks need their namespaces and CRDs.
    let can_hook = bundle.items.iter().all(|item| item.hook.is_none()) || (applied && hooks_mapped);
    if free
        && can_hook
        && stage(run) == Stage::PreHooks
        && hooks::run_all(run, &mapped_bundle.hooks, before).await?
    {
        set_stage(run, Stage::Objects);
        if !shared_now.is_empty() {
            run.wake_at(Instant::now());
            return Ok(WorkResult::Unfinished);
        }
    }
    let open = free && stage(run) > Stage::PreHooks;
    for wave in rest.chunk_by(|a, b| Wave::of(&a.key) == Wave::of(&b.key)) {
        applied &= sync_wave(run, wave, mode(open)).await;
    }

    let wanted: HashSet<&ObjectRef> = mapped_bundle.all().map(|mapped| &mapped.key).collect();
    let leftovers = run.keys(|key, _| !wanted.contains(key) && bundle.find(key).is_none());
    if !(open && applied && sound) {
        run.report(
            leftovers
                .iter()
                .map(|key| ObjectResult::leftover(key, ObjectState::Queued)),
        );
        return Ok(if free && stage(run) == Stage::PreHooks {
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
    if stage(run) < Stage::Done {
        set_stage(run, Stage::PostHooks);
        let shared_last = shared_with(after);
        queue_shared(run, &shared_last);
        if hooks::run_all(run, &mapped_bundle.hooks, after).await? {
            if !shared_last.is_empty() {
                run.wake_at(Instant::now());
            }
            set_stage(run, Stage::Done);
            run.state().release.installed = true;
        }
    }
    Ok(outcome)
}

pub fn awaiting(work: &str) -> WorkResult {
    WorkResult::Waiting(
        Reason::DependencyNotReady,
        format!("waiting for the work {work} to be Ready"),
    )
}

/// Keeps the last bundle's objects as it says, while a newer one waits. It runs no hook, and neither
/// makes nor prunes anything.
pub async fn enforce_previous(run: &ReconcileRun<'_>, bundle: &Bundle) -> StageResult {
    let mapper = mapping::rest_mapper(run, Some(bundle)).await?;
    hooks::watch_running(run, &mapper).await;
    let mut objects = mapping::map_bundle(bundle, &mapper).objects;
    objects.retain(|mapped| {
        let locked = run.lock();
        (locked.state.inventory.get(&mapped.key)).is_some_and(|entry| entry.digest.is_some())
    });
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
    release.digest == bundle.digest && release.stage > Stage::PreHooks
}

/// The plain objects that share their name with a hook of this event.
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
        results.push(ObjectResult::new(
            (*key).clone(),
            false,
            ObjectState::Queued,
        ));
    }
}

/// For an empty list and for a deleted work.
pub async fn remove(run: &ReconcileRun<'_>) -> StageResult {
    let everything = || run.keys(|_, _| true);
    let queue = |keys: Vec<ObjectRef>| {
        run.report(
            keys.iter()
                .map(|key| ObjectResult::leftover(key, ObjectState::Queued)),
        )
    };
    let orphaning = (run.pruning_options().delete_option.as_ref())
        .is_some_and(|option| option.propagation_policy == Propagation::Orphan);
    let installed = begin_release(run, REMOVAL, "").installed;
    if !everything().is_empty() {
        run.wake_on_others();
        let (checkpointed, dependent) =
            run.registry(|works| (works.is_checkpointed(), works.dependent(run.work)));
        let waiting = match dependent.filter(|_| !orphaning) {
            Some(work) => Some((
                Reason::DependentsRemain,
                format!("waiting for the work {work}, which depends on this one, to be removed"),
            )),
            None => (!checkpointed)
                .then(|| (Reason::Pruning, "waiting to hear from the hub".to_owned())),
        };
        if let Some((reason, message)) = waiting {
            queue(everything());
            return Ok(WorkResult::Waiting(reason, message));
        }
    }

    retention::keep_with_claims(run, &everything()).await?;
    let is_taken_over = helm_release::is_taken_over(run);
    if is_taken_over {
        retention::keep_hook_objects(run, &everything());
    }
    let has_hooks = |bundle: &&Bundle| bundle.items.iter().any(|item| item.hook.is_some());
    if let Some(bundle) = run
        .enforced_bundle()
        .filter(has_hooks)
        .filter(|_| installed && !orphaning && !is_taken_over)
    {
        let mapper = mapping::rest_mapper(run, Some(bundle)).await?;
        let mut hooks = mapping::map_bundle(bundle, &mapper).hooks;
        hooks.retain(|it| {
            it.hook_for(Event::PreDelete)
                .or(it.hook_for(Event::PostDelete))
                .is_some()
        });
        let mapped_bundle = MappedBundle {
            hooks,
            ..MappedBundle::default()
        };
        if let Some(problem) = write_ahead(run, &mapped_bundle).await? {
            return Ok(WorkResult::Stalled(problem));
        }
        let hooks = mapped_bundle.hooks;
        if stage(run) == Stage::PreHooks && hooks::run_all(run, &hooks, Event::PreDelete).await? {
            set_stage(run, Stage::Objects);
        }
        // The last hooks still need their namespaces, and what earlier hooks have left.
        let objects = run.keys(|key, _| {
            Wave::of(key) != Wave::NamespacesAndCrds
                && bundle.find_all(key).all(|it| it.hook.is_none())
        });
        if stage(run) == Stage::Objects && prune::prune(run, objects).await? {
            set_stage(run, Stage::PostHooks);
        }
        if stage(run) != Stage::PostHooks || !hooks::run_all(run, &hooks, Event::PostDelete).await?
        {
            return Ok(WorkResult::Unfinished);
        }
        run.state().release.installed = false;
        run.save().await?;
    }
    run.state().release.installed = false;
    set_stage(run, Stage::Done);
    Ok(if prune::prune(run, everything()).await? {
        WorkResult::Removed
    } else {
        WorkResult::Unfinished
    })
}

/// Writes nothing to any object. Drift is measured against the manifest that each was applied from.
pub async fn observe(run: &ReconcileRun<'_>, outcome: WorkResult) -> StageResult {
    let (latest, enforced) = (run.desired.bundle(), run.enforced_bundle());
    let mapper = mapping::rest_mapper(run, latest.or(enforced)).await?;
    hooks::watch_running(run, &mapper).await;
    let [latest_mapped, enforced_mapped] = [latest, enforced].map(|bundle| {
        bundle
            .map(|b| mapping::map_bundle(b, &mapper))
            .unwrap_or_default()
    });
    // Claims are stored even now, so that a work which drops one of these objects does not delete it.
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
    chosen.extend(
        enforced_mapped
            .objects
            .iter()
            .filter(is_entered)
            .filter(|mapped| seen.insert(&mapped.key)),
    );
    let mut results = run::concurrently(&chosen, |mapped| {
        apply::sync(run, mapped, Mode::Observe).boxed()
    })
    .await;

    let is_hook = |key: &ObjectRef| {
        latest
            .into_iter()
            .chain(enforced)
            .any(|b| b.find(key).is_some_and(|item| item.hook.is_some()))
    };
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

    let release = run.state().release.clone();
    let behind = match &run.desired.intent {
        Intent::Apply(bundle) => {
            (release.digest != bundle.digest || release.stage != Stage::Done)
                || results.iter().any(|result| {
                    waiting.contains(&result.key) || bundle.find(&result.key).is_none()
                })
        }
        _ => !results.is_empty(),
    };
    let mut locked = run.lock();
    locked
        .results
        .extend(results.into_iter().chain(latest_mapped.problems));
    Ok(if outcome == WorkResult::Paused && behind {
        WorkResult::Waiting(Reason::Paused, "changes wait for the resume".to_owned())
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
    let awaits_crd = |mapped: &MappedObject<'_>| match mapped.crd.map(|crd| crds.get(crd)) {
        None | Some(Some(ObjectState::Healthy)) => false,
        Some(Some(ObjectState::Progressing(_))) => true,
        // The CRD is a hook, and hooks that have run leave no finding.
        Some(None) if mode == Mode::Write => false,
        // A CRD whose update is held up still serves the objects that it served before.
        Some(_) => run
            .state()
            .inventory
            .get(&mapped.key)
            .is_none_or(|entry| entry.uid.is_none()),
    };
    let results = run::concurrently(wave, |mapped| match awaits_crd(mapped) {
        true => std::future::ready(ObjectResult::new(
            mapped.key.clone(),
            false,
            ObjectState::Queued,
        ))
        .boxed(),
        false => apply::sync(run, mapped, mode).boxed(),
    })
    .await;
    // An object that a pause holds back is no error, and keeps no other from being pruned.
    let done = |result: &ObjectResult| {
        (result.applied || matches!(result.state, ObjectState::Held(..)))
            && (!result.key.is_crd() || !matches!(result.state, ObjectState::Progressing(_)))
    };
    let all = results.iter().all(done);
    run.report(results);
    all
}

/// Puts every object in the stored inventory before any is written, so that a crash leaks none.
async fn write_ahead(
    run: &ReconcileRun<'_>,
    mapped_bundle: &MappedBundle<'_>,
) -> Result<Option<Problem>, client::Error> {
    let recorded = run.recorded().await;
    let stored = |mapped: &MappedObject<'_>| {
        recorded
            .get(&mapped.key)
            .is_some_and(|entry| entry.prune == mapped.prune)
    };
    let needed = !mapped_bundle.all().all(stored);
    {
        let inventory = &mut run.state().inventory;
        let entered: Vec<&ObjectRef> = mapped_bundle
            .all()
            .filter(|p| inventory.insert(&p.key, &p.served.resource))
            .map(|p| &p.key)
            .collect();
        let wanted: HashSet<&ObjectRef> = mapped_bundle
            .all()
            .filter(|_| needed)
            .map(|mapped| &mapped.key)
            .collect();
        if needed && inventory.bytes(|key| wanted.contains(key)) > limits::STORED_OBJECT_BYTES {
            entered.into_iter().for_each(|key| inventory.remove(key));
            let message = "the names of its old and new objects do not fit in one AppliedWork; split it into several works";
            return Ok(Some(Problem::new(Reason::TooLarge, message)));
        }
        for mapped in mapped_bundle.all() {
            inventory
                .get_mut(&mapped.key)
                .into_iter()
                .for_each(|entry| entry.prune = mapped.prune);
        }
    }
    // Hooks are named after the release, so that has to be stored first too.
    if needed || !mapped_bundle.hooks.is_empty() {
        run.save().await?;
    }
    Ok(None)
}

fn begin_release(run: &ReconcileRun<'_>, digest: &str, hooks: &str) -> Release {
    let release = &mut run.state().release;
    if release.digest != digest {
        // A bundle that changes in the middle of its install does not run the same hooks again.
        let goes_on = !release.installed && !hooks.is_empty() && release.hooks == hooks;
        *release = Release {
            number: release.number.saturating_add((!goes_on).into()),
            hooks: hooks.to_owned(),
            digest: digest.to_owned(),
            stage: Stage::PreHooks,
            ..std::mem::take(release)
        };
    }
    release.clone()
}

fn stage(run: &ReconcileRun<'_>) -> Stage {
    run.state().release.stage
}

fn set_stage(run: &ReconcileRun<'_>, stage: Stage) {
    run.state().release.stage = stage;
}
