//! The order of a pass.

use std::collections::{HashMap, HashSet};

use futures::FutureExt;
use pennant_api::{
    Problem, Reason,
    applied::{Release, Stage},
    limits,
    options::Propagation,
};
use pennant_runtime::client;
use tokio::time::Instant;

use super::{
    adopt,
    decide::Mode,
    errand::Errand,
    helm_release, hooks, pass,
    pass::Pass,
    place,
    place::{Placed, Placement},
    prune,
    report::{Finding, State, Verdict},
    retention, sync, unlisted,
};
use crate::{
    bundle::{Bundle, hook::Event},
    cluster::store,
    key::{ObjectRef, Wave},
    order::{Intent, Order},
    roster::Waiting,
};

/// Stands for a bundle's digest in the release that removes a work's objects.
const REMOVAL: &str = "removal";

type Outcome = Result<Verdict, client::Error>;

/// `cleared` says that it is not to wait for its dependencies.
pub async fn enforce(pass: &Pass<'_>, bundle: &Bundle, cleared: bool) -> Outcome {
    let waiting = pass.agent.roster.read(|board| board.dependency(pass.work));
    place::note_dependencies(pass, waiting.is_some());
    let catalog = place::catalog(pass, Some(bundle)).await?;
    let mut placement = place::place(bundle, &catalog);
    place::excuse_new_kinds(pass, &mut placement);
    if !helm_release::follow(pass, &bundle.digest, &placement.objects).await? {
        let message =
            "the chart was rendered as an upgrade, and this cluster has nothing of its release";
        return Ok(Verdict::Waiting(Reason::NotInstalled, message.to_owned()));
    }
    begin_release(pass, &bundle.digest, &bundle.hooks);
    if let Some(refusal) = write_ahead(pass, &placement).await? {
        return Ok(Verdict::Stalled(refusal));
    }
    if !pass.order.options.depends_on.is_empty() {
        pass.follow_others();
    }
    let verdict = match waiting {
        Some(Waiting::Cycle(works)) => Verdict::Stalled(Problem::new(
            Reason::DependencyCycle,
            format!("dependsOn goes in a circle: {}", works.join(" -> ")),
        )),
        Some(Waiting::For(work)) if stage(pass) == Stage::PreHooks && !cleared => awaiting(&work),
        _ => Verdict::Enforced,
    };
    let free = verdict == Verdict::Enforced;
    if free && !adopt::prepare(pass, &placement.objects).await? {
        return Ok(Verdict::Unfinished);
    }
    let (before, after) = match pass.state().memory.release.installed {
        false => (Event::PreInstall, Event::PostInstall),
        true => (Event::PreUpgrade, Event::PostUpgrade),
    };
    let mode = |allowed: bool| if allowed { Mode::Write } else { Mode::Repair };

    let sound = placement.problems.is_empty();
    let is_hook = |key: &ObjectRef| bundle.find_all(key).any(|item| item.hook.is_some());
    let hooks_placed = !placement.problems.iter().any(|it| is_hook(&it.key));
    pass.state().findings.append(&mut placement.problems);
    // While an event's hooks run, a plain object that shares a name with one is the hook's.
    let lent_to = |event| lent(bundle, &placement.hooks, event);
    let lent_now = match stage(pass) {
        Stage::PreHooks if free => lent_to(before),
        Stage::PostHooks => lent_to(after),
        _ => Vec::new(),
    };
    placement.objects.retain(|it| !lent_now.contains(&&it.key));
    queue_lent(pass, &lent_now);
    placement
        .objects
        .sort_by_key(|placed| Wave::of(&placed.key));
    let (containers, rest) = placement.objects.split_at(
        placement
            .objects
            .partition_point(|p| Wave::of(&p.key) == Wave::Containers),
    );
    let mut applied = sync_wave(pass, containers, mode(free)).await;
    // A hook whose kind is unknown cannot be skipped, and hooks need their namespaces and CRDs.
    let can_hook = bundle.items.iter().all(|item| item.hook.is_none()) || (applied && hooks_placed);
    if free
        && can_hook
        && stage(pass) == Stage::PreHooks
        && hooks::run(pass, &placement.hooks, before).await?
    {
        set_stage(pass, Stage::Objects);
        if !lent_now.is_empty() {
            pass.wake_at(Instant::now());
            return Ok(Verdict::Unfinished);
        }
    }
    let open = free && stage(pass) > Stage::PreHooks;
    for wave in rest.chunk_by(|a, b| Wave::of(&a.key) == Wave::of(&b.key)) {
        applied &= sync_wave(pass, wave, mode(open)).await;
    }

    let wanted: HashSet<&ObjectRef> = placement.all().map(|placed| &placed.key).collect();
    let leftovers = inventory(pass, |key| {
        !wanted.contains(key) && bundle.find(key).is_none()
    });
    if !(open && applied && sound) {
        pass.state().findings.extend(
            leftovers
                .iter()
                .map(|key| prune::leftover(key, State::Queued)),
        );
        return Ok(if free && stage(pass) == Stage::PreHooks {
            Verdict::Unfinished
        } else {
            verdict
        });
    }
    if pass.order.options.release.is_some() {
        retention::keep_hook_objects(pass, &leftovers);
    }
    retention::keep_with_claims(pass, &leftovers).await?;
    prune::prune(pass, leftovers).await?;
    if stage(pass) < Stage::Done {
        set_stage(pass, Stage::PostHooks);
        let lent_last = lent_to(after);
        queue_lent(pass, &lent_last);
        if hooks::run(pass, &placement.hooks, after).await? {
            if !lent_last.is_empty() {
                pass.wake_at(Instant::now());
            }
            set_stage(pass, Stage::Done);
            pass.state().memory.release.installed = true;
        }
    }
    Ok(verdict)
}

pub fn awaiting(work: &str) -> Verdict {
    Verdict::Waiting(
        Reason::DependencyNotReady,
        format!("waiting for the work {work} to be Ready"),
    )
}

/// Keeps the last bundle's objects as it says, while a newer one waits. It runs no hook, and neither
/// makes nor prunes anything.
pub async fn hold_back(pass: &Pass<'_>, bundle: &Bundle) -> Outcome {
    let catalog = place::catalog(pass, Some(bundle)).await?;
    hooks::watch_running(pass, &catalog).await;
    let mut objects = place::place(bundle, &catalog).objects;
    objects.retain(|placed| {
        let state = pass.state();
        (state.memory.inventory.get(&placed.key)).is_some_and(|entry| entry.digest.is_some())
    });
    let mode = match has_begun(pass, bundle) {
        true => Mode::Write,
        false => Mode::Repair,
    };
    let findings = pass::each(&objects, |placed| sync::sync(pass, placed, mode).boxed()).await;
    pass.state().findings.extend(findings);
    Ok(Verdict::Unfinished)
}

/// Whether the bundle's objects are being applied, or have been.
pub fn has_begun(pass: &Pass<'_>, bundle: &Bundle) -> bool {
    let release = &pass.state().memory.release;
    release.digest == bundle.digest && release.stage > Stage::PreHooks
}

/// The plain objects that share their name with a hook of this event.
fn lent<'p>(bundle: &Bundle, hooks: &'p [Placed<'_>], event: Event) -> Vec<&'p ObjectRef> {
    let is_plain = |key: &&ObjectRef| bundle.find(key).is_some_and(|item| item.hook.is_none());
    let due = hooks.iter().filter(|it| it.hook_for(event).is_some());
    due.map(|it| &it.key).filter(is_plain).collect()
}

fn queue_lent(pass: &Pass<'_>, keys: &[&ObjectRef]) {
    let findings = &mut pass.state().findings;
    for key in keys {
        findings.retain(|finding| finding.key != **key);
        findings.push(Finding::new((*key).clone(), false, State::Queued));
    }
}

/// For an empty list and for a deleted work.
pub async fn remove(pass: &Pass<'_>) -> Outcome {
    let everything = || inventory(pass, |_| true);
    let queue = |keys: Vec<ObjectRef>| {
        pass.state()
            .findings
            .extend(keys.iter().map(|key| prune::leftover(key, State::Queued)))
    };
    let orphaning = (pass.pruning_options().delete_option.as_ref())
        .is_some_and(|option| option.propagation_policy == Propagation::Orphan);
    let installed = begin_release(pass, REMOVAL, "").installed;
    if !everything().is_empty() {
        pass.follow_others();
        let (settled, dependent) = pass
            .agent
            .roster
            .read(|board| (board.is_settled(), board.dependent(pass.work)));
        let waiting = match dependent.filter(|_| !orphaning) {
            Some(work) => Some((
                Reason::DependentsRemain,
                format!("waiting for the work {work}, which depends on this one, to be removed"),
            )),
            None => {
                (!settled).then(|| (Reason::Pruning, "waiting to hear from the hub".to_owned()))
            }
        };
        if let Some((reason, message)) = waiting {
            queue(everything());
            return Ok(Verdict::Waiting(reason, message));
        }
    }

    retention::keep_with_claims(pass, &everything()).await?;
    let lives_on = helm_release::lives_on(pass);
    if lives_on {
        retention::keep_hook_objects(pass, &everything());
    }
    let has_hooks = |bundle: &&Bundle| bundle.items.iter().any(|item| item.hook.is_some());
    if let Some(bundle) = pass
        .enforced
        .and_then(Order::bundle)
        .filter(has_hooks)
        .filter(|_| installed && !orphaning && !lives_on)
    {
        let catalog = place::catalog(pass, Some(bundle)).await?;
        let mut hooks = place::place(bundle, &catalog).hooks;
        hooks.retain(|it| {
            it.hook_for(Event::PreDelete)
                .or(it.hook_for(Event::PostDelete))
                .is_some()
        });
        let placement = Placement {
            hooks,
            ..Placement::default()
        };
        if let Some(refusal) = write_ahead(pass, &placement).await? {
            return Ok(Verdict::Stalled(refusal));
        }
        let hooks = placement.hooks;
        if stage(pass) == Stage::PreHooks && hooks::run(pass, &hooks, Event::PreDelete).await? {
            set_stage(pass, Stage::Objects);
        }
        // The last hooks still need their namespaces, and what earlier hooks have left.
        let objects = inventory(pass, |key| {
            Wave::of(key) != Wave::Containers && bundle.find_all(key).all(|it| it.hook.is_none())
        });
        if stage(pass) == Stage::Objects && prune::prune(pass, objects).await? {
            set_stage(pass, Stage::PostHooks);
        }
        if stage(pass) != Stage::PostHooks || !hooks::run(pass, &hooks, Event::PostDelete).await? {
            return Ok(Verdict::Unfinished);
        }
        pass.state().memory.release.installed = false;
        pass.save().await?;
    }
    pass.state().memory.release.installed = false;
    set_stage(pass, Stage::Done);
    Ok(if prune::prune(pass, everything()).await? {
        Verdict::Removed
    } else {
        Verdict::Unfinished
    })
}

/// Writes nothing to any object. Drift is measured against the manifest that each was applied from.
pub async fn look(pass: &Pass<'_>, verdict: Verdict) -> Outcome {
    let (latest, enforced) = (pass.order.bundle(), pass.enforced.and_then(Order::bundle));
    let catalog = place::catalog(pass, latest.or(enforced)).await?;
    hooks::watch_running(pass, &catalog).await;
    let [latest_placed, enforced_placed] = [latest, enforced].map(|bundle| {
        bundle
            .map(|b| place::place(b, &catalog))
            .unwrap_or_default()
    });
    // Claims are stored even now, so that a work which drops one of these objects does not delete it.
    if verdict == Verdict::Paused {
        write_ahead(pass, &latest_placed).await?;
    }

    let (mut seen, mut waiting) = (HashSet::new(), HashSet::new());
    let mut chosen: Vec<&Placed<'_>> = Vec::new();
    let entry = |key: &ObjectRef| pass.state().memory.inventory.get(key).cloned();
    for placed in &latest_placed.objects {
        let current = entry(&placed.key)
            .is_some_and(|entry| entry.digest.as_ref() == Some(&placed.item.digest));
        if current || placed.is_read_only() {
            chosen.extend(seen.insert(&placed.key).then_some(placed));
        } else {
            waiting.insert(&placed.key);
        }
    }
    let is_entered = |placed: &&Placed<'_>| entry(&placed.key).is_some();
    chosen.extend(
        enforced_placed
            .objects
            .iter()
            .filter(is_entered)
            .filter(|placed| seen.insert(&placed.key)),
    );
    let mut findings = pass::each(&chosen, |placed| {
        sync::sync(pass, placed, Mode::Look).boxed()
    })
    .await;

    let is_hook = |key: &ObjectRef| {
        latest
            .into_iter()
            .chain(enforced)
            .any(|b| b.find(key).is_some_and(|item| item.hook.is_some()))
    };
    for key in inventory(pass, |key| !seen.contains(key) && !is_hook(key)) {
        if let Some(served) = catalog
            .find(&key, None)
            .filter(|_| entry(&key).is_some_and(|entry| entry.uid.is_some()))
        {
            let mut errand = Errand::begin(pass, &key, served);
            errand.seen().await;
            let missing = || State::Progressing("it does not exist".to_owned());
            let state = match errand.summary.take() {
                Some(summary) => errand.health(&summary, None).await,
                None => missing(),
            };
            errand.end();
            findings.push(Finding::new(key, true, state));
        } else if waiting.contains(&key) {
            findings.push(Finding::new(key, false, State::Queued));
        }
    }

    let release = pass.state().memory.release.clone();
    let behind = match &pass.order.intent {
        Intent::Apply(bundle) => {
            (release.digest != bundle.digest || release.stage != Stage::Done)
                || findings.iter().any(|finding| {
                    waiting.contains(&finding.key) || bundle.find(&finding.key).is_none()
                })
        }
        _ => !findings.is_empty(),
    };
    let mut state = pass.state();
    state
        .findings
        .extend(findings.into_iter().chain(latest_placed.problems));
    Ok(if verdict == Verdict::Paused && behind {
        Verdict::Waiting(Reason::Paused, "changes wait for the resume".to_owned())
    } else {
        verdict
    })
}

/// Stores, as patches, the edits that the end of a pause is about to undo.
pub async fn keep_edits(pass: &Pass<'_>, whole: bool) -> Result<(), client::Error> {
    let bundle = pass.enforced.and_then(Order::bundle);
    let catalog = place::catalog(pass, bundle).await?;
    let placement = bundle
        .map(|bundle| place::place(bundle, &catalog))
        .unwrap_or_default();
    let results = pass::each(&placement.objects, |placed| {
        sync::edits(pass, placed, whole).boxed()
    })
    .await;
    let listed = placement.objects.iter().zip(results);
    let listed = listed.filter_map(|(placed, result)| Some((placed.key.clone(), result?)));
    let unlisted = match whole {
        true => unlisted::edits(pass, &catalog).await,
        false => Vec::new(),
    };
    let (mut ended, mut patches, mut diffs) = (Vec::new(), Vec::new(), Vec::new());
    for (key, result) in listed.chain(unlisted) {
        match result {
            Ok(None) => {}
            Ok(Some(edit)) => {
                patches.extend(edit.patches);
                diffs.push(edit.diff);
            }
            // Waiting could take for ever: it may be the resume that makes it readable again.
            Err(stop) => {
                tracing::warn!(object = %key, cause = ?stop, "cannot read it to keep its edits")
            }
        }
        ended.push(key);
    }
    if whole || !ended.is_empty() {
        store::keep_edits(pass.agent, pass.work, &patches, diffs).await?;
    }
    let mut state = pass.state();
    for key in ended {
        state
            .memory
            .inventory
            .get_mut(&key)
            .into_iter()
            .for_each(|entry| entry.paused = false);
    }
    Ok(())
}

/// Returns whether every object of the wave is applied.
async fn sync_wave(pass: &Pass<'_>, wave: &[Placed<'_>], mode: Mode) -> bool {
    let crds: HashMap<String, State> = {
        let state = pass.state();
        let crds = state.findings.iter().filter(|finding| finding.key.is_crd());
        crds.map(|finding| (finding.key.name.clone(), finding.state.clone()))
            .collect()
    };
    let awaits_crd = |placed: &Placed<'_>| match placed.crd.map(|crd| crds.get(crd)) {
        None | Some(Some(State::Healthy)) => false,
        Some(Some(State::Progressing(_))) => true,
        // The CRD is a hook, and hooks that have run leave no finding.
        Some(None) if mode == Mode::Write => false,
        // A CRD whose update is held up still serves the objects that it served before.
        Some(_) => pass
            .state()
            .memory
            .inventory
            .get(&placed.key)
            .is_none_or(|entry| entry.uid.is_none()),
    };
    let findings = pass::each(wave, |placed| match awaits_crd(placed) {
        true => std::future::ready(Finding::new(placed.key.clone(), false, State::Queued)).boxed(),
        false => sync::sync(pass, placed, mode).boxed(),
    })
    .await;
    // An object that a pause holds back is no error, and keeps no other from being pruned.
    let done = |finding: &Finding| {
        (finding.applied || matches!(finding.state, State::Held(..)))
            && (!finding.key.is_crd() || !matches!(finding.state, State::Progressing(_)))
    };
    let all = findings.iter().all(done);
    pass.state().findings.extend(findings);
    all
}

/// Puts every object in the stored inventory before any is written, so that a crash leaks none.
async fn write_ahead(
    pass: &Pass<'_>,
    placement: &Placement<'_>,
) -> Result<Option<Problem>, client::Error> {
    let recorded = pass.recorded().await;
    let stored = |placed: &Placed<'_>| {
        recorded
            .get(&placed.key)
            .is_some_and(|entry| entry.prune == placed.prune)
    };
    let needed = !placement.all().all(stored);
    {
        let inventory = &mut pass.state().memory.inventory;
        let entered: Vec<&ObjectRef> = placement
            .all()
            .filter(|p| inventory.enter(&p.key, &p.served.resource))
            .map(|p| &p.key)
            .collect();
        let wanted: HashSet<&ObjectRef> = placement
            .all()
            .filter(|_| needed)
            .map(|placed| &placed.key)
            .collect();
        if needed && inventory.bytes(|key| wanted.contains(key)) > limits::STORED_OBJECT_BYTES {
            entered.into_iter().for_each(|key| inventory.remove(key));
            let message = "the names of its old and new objects do not fit in one AppliedWork; split it into several works";
            return Ok(Some(Problem::new(Reason::TooLarge, message)));
        }
        for placed in placement.all() {
            inventory
                .get_mut(&placed.key)
                .into_iter()
                .for_each(|entry| entry.prune = placed.prune);
        }
    }
    // Hooks are named after the release, so that has to be stored first too.
    if needed || !placement.hooks.is_empty() {
        pass.save().await?;
    }
    Ok(None)
}

fn begin_release(pass: &Pass<'_>, digest: &str, hooks: &str) -> Release {
    let release = &mut pass.state().memory.release;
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

fn stage(pass: &Pass<'_>) -> Stage {
    pass.state().memory.release.stage
}

fn set_stage(pass: &Pass<'_>, stage: Stage) {
    pass.state().memory.release.stage = stage;
}

fn inventory(pass: &Pass<'_>, picks: impl Fn(&ObjectRef) -> bool) -> Vec<ObjectRef> {
    let state = pass.state();
    state
        .memory
        .inventory
        .iter()
        .map(|(key, _)| key)
        .filter(|key| picks(key))
        .cloned()
        .collect()
}
