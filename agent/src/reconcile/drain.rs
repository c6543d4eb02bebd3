//! Carries out pause-and-drain in a run: chooses the manifests to enforce, checks whether the
//! objects have stopped, and reports that. The state machine is in [`crate::drain`].

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Problem, Reason,
    applied::{DrainRecord, DrainState, ReleaseStage, UpdatePhase},
    condition::{self, READY},
    options::DrainPolicy,
    text,
};
use pennant_runtime::client::Request;
use tokio::time::Instant;

use super::{
    WorkReconciler,
    error::ObjectError,
    mapping::{self, MappedObject},
    object::ObjectReconciler,
    run::{self, ReconcileRun, Requeue},
    stages,
    status::{ObjectState, WorkResult},
};
use crate::{
    bundle::{self, Bundle},
    cluster::ApiResult,
    desired::{DesiredWork, Intent},
    drain::{self, Dependent, DrainInput, Neighbours},
    labels,
    live_object::{LiveObject, Summary},
    registry::{Purpose, Waiting},
};

const UNWRITTEN: &str = "its patch has not been written";
const PATCH_RETRY: Duration = Duration::from_secs(5);
/// The longest that dependents stay drained for an unready update, or a failure is tolerated.
const SETTLING: Duration = Duration::from_mins(10);

/// What an enforcing run does about drains.
pub struct DrainPlan {
    /// The bundle to enforce, with any drain patches that apply now.
    pub enforced: Arc<DesiredWork>,
    /// `enforced` is the previous bundle, because the new one has to wait.
    held: bool,
    /// The dependencies were Ready when the update began. Waiting for them again could deadlock:
    /// one may need this work drained, and a half-applied bundle cannot be drained.
    skips_dependencies: bool,
    /// The dependency that the work waits for.
    awaited: Option<String>,
    neighbours: Neighbours,
    since: Instant,
}

/// Records when a drain reached its current position. It is not stored, so time in which no agent
/// could act does not count towards a timeout.
#[derive(Default)]
pub struct DrainClock(Option<(DrainPosition, Instant)>);

/// The `bool` says whether a dependent is paused.
type DrainPosition = (Option<UpdatePhase>, DrainState, bool);

impl DrainClock {
    fn since(&mut self, record: &DrainRecord, neighbours: &Neighbours) -> Instant {
        let paused = neighbours.dependents.iter().any(|it| it.paused);
        let position = (drain::phase(record), record.state, paused);
        self.0.take_if(|(before, _)| *before != position);
        self.0.get_or_insert_with(|| (position, Instant::now())).1
    }
}

impl WorkReconciler {
    fn neighbours(&self, desired: &DesiredWork) -> Neighbours {
        let options = &desired.options;
        let takes_part = options.drain_policy != DrainPolicy::Direct
            || !options.depends_on.is_empty()
            || !options.drain.is_empty();
        match takes_part {
            true => {
                (self.ctx.registry).read(|works| works.neighbours(&self.name, Timestamp::now()))
            }
            false => Neighbours::default(),
        }
    }

    /// Updates the drain record for a run that applies no bundle.
    pub(super) fn suspend_drain(&mut self, desired: &DesiredWork) {
        let may_go_on = matches!(desired.intent, Intent::Apply(_) | Intent::Stall(_));
        let (neighbours, before) = (self.neighbours(desired), &self.state.dependencies.drain);
        self.state.dependencies.drain = match desired.intent {
            Intent::Empty | Intent::Remove => DrainRecord::default(),
            _ => drain::suspend(before, may_go_on, &neighbours),
        };
        self.drain_clock = DrainClock::default();
    }

    /// Advances the drain record in memory, and chooses the bundle to enforce. It writes nothing.
    pub(super) fn plan_drain(
        &mut self,
        desired: &Arc<DesiredWork>,
        bundle: &Bundle,
    ) -> Result<DrainPlan, Problem> {
        let last = self.store.stored.enforced.clone();
        let (neighbours, state) = (self.neighbours(desired), &mut self.state);
        let rules = bundle.drain_rules(last.as_deref().and_then(DesiredWork::bundle));
        let awaited = match self.ctx.registry.read(|works| works.dependency(&self.name)) {
            Some(Waiting::For(work)) => Some(work),
            Some(Waiting::Cycle(_)) | None => None,
        };
        let has_applied = state.inventory.any(|it| it.digest.is_some());
        let (clock, before) = (&mut self.drain_clock, &state.dependencies.drain);
        let own = DrainInput {
            drains_first: desired.options.drain_policy == DrainPolicy::PauseAndDrain,
            timeout_seconds: bundle::drain::longest(&rules),
            changed: state.release.digest != bundle.digest && has_applied,
            waits: awaited.is_some(),
            settled: condition::find_true(&self.applied_work.status.conditions, READY).is_some()
                || clock.since(before, &neighbours).elapsed() >= SETTLING,
        };
        let new_id = || format!("{:016x}", rand::random::<u64>());
        let (record, held) = drain::advance(before, own, &neighbours, new_id);

        let rules = match record.state {
            DrainState::Running => Vec::new(),
            DrainState::Draining | DrainState::Drained => rules,
        };
        // The last enforced bundle may have these patches already, which saves parsing it again.
        let base = last.filter(|last| held || (!rules.is_empty() && last.wire == desired.wire));
        let base = base.as_ref().unwrap_or(desired);
        let enforced = match base.drained == rules {
            true => base.clone(),
            false => tokio::task::block_in_place(|| base.drained(rules, &self.ctx.hmac_key)),
        };
        if let Intent::Stall(problem) = &enforced.intent {
            return Err(problem.clone());
        }
        let since = self.drain_clock.since(&record, &neighbours);
        state.dependencies.drain = record;
        Ok(DrainPlan {
            enforced,
            held,
            skips_dependencies: has_applied && own.timeout_seconds.is_some(),
            awaited,
            neighbours,
            since,
        })
    }
}

impl DrainPlan {
    /// Enforces the bundle, and advances the drain record according to the result.
    pub async fn enforce(&self, run: &ReconcileRun<'_>, bundle: &Bundle) -> ApiResult<WorkResult> {
        let before = run.state().dependencies.drain.clone();
        if before.timeout_seconds.is_some() || before.update.is_some() || self.held {
            run.wake_on_others();
        }
        if before.update.is_some() || before.state != DrainState::Running {
            run.save().await?;
        }
        let outcome = match self.held {
            true => stages::enforce_previous(run, bundle).await?,
            false => stages::enforce(run, bundle, self.skips_dependencies).await?,
        };
        tolerate_failures(run, &before);
        let running = match before.state {
            DrainState::Draining => still_running(run, bundle).await?,
            DrainState::Running | DrainState::Drained => Vec::new(),
        };

        let mut locked = run.lock();
        let refused =
            (locked.results.iter()).any(|it| matches!(it.state, ObjectState::Refused(..)));
        let written = outcome == WorkResult::Enforced && locked.results.iter().all(|it| it.applied);
        let applied = !self.held
            && outcome == WorkResult::Enforced
            && locked.state.release.stage >= ReleaseStage::PostHooks;
        let record = drain::after_run(&before, running.is_empty(), applied);
        if record != before && !locked.halted {
            locked.state.dependencies.drain = record;
            locked.requeue.no_later_than(Instant::now());
        }
        let blocked_by = self.blocked_by(&before, &running, Instant::now(), &mut locked.requeue);
        Ok(match blocked_by {
            Some(_) if self.held && refused => WorkResult::Unfinished,
            Some(blocked_by) if self.held || written => blocked_by,
            _ => outcome,
        })
    }

    /// Returns what the drain is waiting for, if anything. It changes only `requeue`.
    fn blocked_by(
        &self,
        record: &DrainRecord,
        running: &[(String, Duration)],
        now: Instant,
        requeue: &mut Requeue,
    ) -> Option<WorkResult> {
        let (phase, neighbours) = (drain::phase(record), &self.neighbours);
        if phase == Some(UpdatePhase::Settling) {
            requeue.no_later_than(self.since + SETTLING);
        }
        let is_updating = phase == Some(UpdatePhase::Draining);
        let is_stopped = record.state != DrainState::Running;
        let causes = neighbours.causes(record);
        let undrained = Vec::from_iter(neighbours.undrained(&causes).map(|it| it.work.clone()));
        let requests = Vec::from_iter(neighbours.requests.iter().map(|it| it.work.clone()));
        let purpose = match is_updating || requests.is_empty() {
            true => "before the update".to_owned(),
            false => format!("for the update of {}", text::first_of(&requests)),
        };
        let draining = |message: String| WorkResult::waiting(Reason::Draining, message);
        let drained = |message: String| WorkResult::waiting(Reason::Drained, message);
        let mut waiting = |what: String, limit: Duration| {
            if !is_updating {
                return draining(format!("draining {purpose}: {what}"));
            }
            let shown = SignedDuration::try_from(limit).unwrap_or_default();
            if now.duration_since(self.since) < limit {
                requeue.no_later_than(self.since + limit);
                return draining(format!("draining {purpose}, for up to {shown:#}: {what}"));
            }
            let message = format!(
                "not drained within {shown:#}: {what}. The update goes on once that is done; to end \
                 the drain, take the change back or set drainPolicy to Direct"
            );
            WorkResult::stalled(Reason::DrainTimeout, message)
        };
        let blocker = (neighbours.blocker()).filter(|_| self.held && self.awaited.is_none());
        let limit = running.iter().map(|(_, limit)| *limit).min();
        Some(if let Some(limit) = limit {
            let all: Vec<String> = running.iter().map(|(what, _)| what.clone()).collect();
            waiting(text::first_of(&all), limit)
        } else if let Some(Dependent { work, .. }) = blocker {
            draining(format!(
                "the update waits, since the work {work} is paused and cannot be drained"
            ))
        } else if is_updating && !undrained.is_empty() {
            // The dependents may have to drain one after another, so their timeouts add up.
            let seconds =
                (neighbours.dependents.iter()).map(|it| it.timeout_seconds.clamp(0, 1 << 30));
            let limit = Duration::from_secs(seconds.sum::<i64>().unsigned_abs());
            let works = text::first_of(&undrained);
            waiting(format!("waiting for the work {works}"), limit)
        } else if is_stopped && !requests.is_empty() {
            let works = text::first_of(&requests);
            drained(format!("drained until {works} is updated and Ready"))
        } else if let Some(work) = self.awaited.as_ref().filter(|_| self.held) {
            match is_stopped {
                false => stages::awaiting(work),
                true => drained(format!(
                    "drained, and its update waits for the work {work} to be Ready"
                )),
            }
        } else if self.held || is_stopped || phase == Some(UpdatePhase::Applying) {
            drained("drained, and being updated".to_owned())
        } else {
            return None;
        })
    }
}

/// Reports unhealthy objects as progressing, not stalled, during a change to several works.
fn tolerate_failures(run: &ReconcileRun<'_>, record: &DrainRecord) {
    let fails = |state: &ObjectState| matches!(state, ObjectState::Unhealthy(_));
    if !run.lock().results.iter().any(|it| fails(&it.state)) {
        run.state().failing_since = None;
        return;
    }
    let end = *run.state().failing_since.get_or_insert_with(Instant::now) + SETTLING;
    if end <= Instant::now() {
        return;
    }
    run.wake_on_others();
    let explanation = match run.registry(|works| works.changing_neighbour(run.work)) {
        _ if record.state != DrainState::Running => "while it is drained".to_owned(),
        Some(work) => format!("while the work {work} is on another instance or being updated"),
        None => return,
    };
    run.wake_at(end);
    // A Job or a hook that has failed does not recover.
    let results = &mut run.lock().results;
    for result in (results.iter_mut()).filter(|it| !it.key.is_job() && it.applied) {
        if let ObjectState::Unhealthy(message) = &result.state {
            result.state = ObjectState::Progressing(format!("{message}, {explanation}"));
        }
    }
}

/// Describes each object that has not stopped yet, with its drain rule's timeout.
async fn still_running(
    run: &ReconcileRun<'_>,
    bundle: &Bundle,
) -> ApiResult<Vec<(String, Duration)>> {
    let mapper = mapping::rest_mapper(run, Some(bundle)).await?;
    let mut targets = mapping::map_bundle(bundle, &mapper).objects;
    targets.retain(|mapped| bundle.drains.iter().any(|drain| drain.is_for(mapped.item)));
    let all = run::concurrently(&targets, |it| check_stopped(run, bundle, it).boxed()).await;
    all.into_iter().filter_map(Result::transpose).collect()
}

async fn check_stopped(
    run: &ReconcileRun<'_>,
    bundle: &Bundle,
    mapped: &MappedObject<'_>,
) -> ApiResult<Option<(String, Duration)>> {
    let entry = run.entry(&mapped.key);
    let Some(applied) = entry.and_then(|entry| entry.digest) else {
        return Ok(None);
    };
    let read = Request::get(mapped.served.path(&mapped.key)).impersonate(run.reader(&mapped.key));
    let Some(live) = run.client().find::<LiveObject>(read).await? else {
        return Ok(None);
    };
    let unwritten = match applied == mapped.item.digest {
        _ if mapped.is_left_alone() => Some(UNWRITTEN.to_owned()),
        true => None,
        false if stages::has_begun(run, bundle) => Some(UNWRITTEN.to_owned()),
        false => patch_alone(run, bundle, mapped, &live).await,
    };
    let mut drains = bundle.drains.iter().filter(|it| it.is_for(mapped.item));
    Ok(drains.find_map(|drain| {
        let why = unwritten.clone().or_else(|| drain.obstacle(&live.value))?;
        Some((format!("{}: {why}", mapped.key), drain.timeout))
    }))
}

/// Drains an object whose applied manifest the agent lacks, as when the stored bundle was lost.
/// Returns why the patch is not in place yet, or `None` once it is.
async fn patch_alone(
    run: &ReconcileRun<'_>,
    bundle: &Bundle,
    mapped: &MappedObject<'_>,
    live: &LiveObject,
) -> Option<String> {
    // No manifest has this digest, so the next manifest is applied in full.
    let name = labels::applied(run.work);
    let mark = format!("{}~", mapped.item.digest);
    if live.annotation(&name) == Some(&mark) {
        return None;
    }
    let mut object = ObjectReconciler::begin(run, &mapped.key, mapped.served);
    let writing = async {
        let over = Summary::of(&mapped.key, live);
        if over.pause_in_force(Timestamp::now()).is_some() {
            return Ok(());
        }
        let mut next = (bundle.with_drain_patches(mapped.item, &live.value))?;
        next["metadata"]["annotations"][&name] = mark.into();
        let permit = object.permit(Purpose::Write)?;
        let patching = object.patch_to(&permit, live, &over, &next).await;
        patching
            .map(drop)
            .map_err(|error| object.object_error(&error))
    };
    let why = match writing.await {
        Err(ObjectError::Failed(failure)) => format!("{UNWRITTEN}: {}", failure.problem),
        _ => UNWRITTEN.to_owned(),
    };
    object.end();
    run.wake_at(Instant::now() + PATCH_RETRY);
    Some(why)
}

#[cfg(test)]
mod tests {
    use pennant_api::applied::DrainedUpdate;

    use super::*;
    use crate::drain::DrainRequest;

    #[test]
    fn the_status_names_the_first_thing_that_a_drain_waits_for() {
        for (facts, wanted, wakes) in [
            (
                "updating running held paused",
                "before the update, for up to 1m: pod",
                true,
            ),
            ("updating running late", "DrainTimeout", false),
            ("running asked late", "for the update of base: pod", false),
            (
                "updating held dependent paused",
                "the work app is paused",
                false,
            ),
            (
                "updating held dependent paused awaits",
                "waiting for the work app",
                true,
            ),
            ("updating dependent late", "DrainTimeout", false),
            (
                "stopped asked held awaits",
                "drained until base is updated",
                false,
            ),
            (
                "stopped held awaits",
                "its update waits for the work db",
                false,
            ),
            ("held awaits", "DependencyNotReady", false),
            ("held", "drained, and being updated", false),
            ("applying", "drained, and being updated", false),
            ("settling", "None", true),
            ("awaits", "None", false),
        ] {
            let is = |fact| facts.split(' ').any(|it| it == fact);
            let dependent = Dependent {
                work: "app".into(),
                timeout_seconds: 60,
                paused: is("paused"),
                drained_for: Vec::new(),
            };
            let request = DrainRequest {
                work: "base".into(),
                id: "1".into(),
            };
            let plan = DrainPlan {
                enforced: DesiredWork::nil(),
                held: is("held"),
                skips_dependencies: false,
                awaited: is("awaits").then(|| "db".into()),
                neighbours: Neighbours {
                    requests: Vec::from_iter(is("asked").then_some(request)),
                    dependents: Vec::from_iter(is("dependent").then_some(dependent)),
                },
                since: Instant::now(),
            };
            let phases = [
                ("updating", UpdatePhase::Draining),
                ("applying", UpdatePhase::Applying),
                ("settling", UpdatePhase::Settling),
            ];
            let phase = phases.into_iter().find(|(fact, _)| is(fact));
            let record = DrainRecord {
                update: phase.map(|(_, phase)| DrainedUpdate {
                    id: "2".into(),
                    phase,
                }),
                state: if is("stopped") {
                    DrainState::Drained
                } else {
                    DrainState::Running
                },
                ..DrainRecord::default()
            };
            let limit = Duration::from_secs(60);
            let running = Vec::from_iter(is("running").then(|| ("pod".to_owned(), limit)));
            let (now, mut requeue) = (
                plan.since + limit * u32::from(is("late")),
                Requeue::default(),
            );
            let found = format!(
                "{:?}",
                plan.blocked_by(&record, &running, now, &mut requeue)
            );
            assert!(found.contains(wanted), "{facts}: {found}");
            assert_eq!(requeue.at.is_some(), wakes, "{facts}");
        }
    }
}
