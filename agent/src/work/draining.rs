//! Pause-and-drain in a pass: which manifests to enforce, whether the objects have stopped, and what
//! the status says of that. The steps themselves are in [`crate::drain`].

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Problem, Reason,
    applied::{DrainRecord, DrainState, Stage, UpdatePhase},
    condition,
    condition::READY,
    options::DrainPolicy,
    text,
};
use pennant_runtime::{client, client::Request};
use tokio::time::Instant;

use super::{
    Worker,
    errand::Errand,
    failure::Stop,
    flow, pass,
    pass::Pass,
    place,
    place::Placed,
    report::{State, Verdict},
};
use crate::{
    bundle,
    bundle::Bundle,
    cluster::object::{Object, Summary},
    drain,
    drain::{Neighbours, Own},
    marks,
    order::{Intent, Order},
    roster::{Purpose, Waiting},
};

const UNWRITTEN: &str = "its patch has not been written";
const PATCH_RETRY: Duration = Duration::from_secs(5);
/// How long dependents stay drained for an update that is not yet Ready, and a failure is excused.
const SETTLING: Duration = Duration::from_mins(10);

/// What a pass that may write does about drains.
pub struct Course {
    /// The bundle to enforce, with the patches that are due.
    pub enforced: Arc<Order>,
    /// That is the last bundle, since the new one has to wait.
    held: bool,
    /// Its dependencies were Ready when its update began. To wait for them again could be to wait for
    /// one that needs it drained, which its half-applied bundle cannot be.
    cleared: bool,
    /// The dependency that it waits for.
    awaited: Option<String>,
    around: Neighbours,
    since: Instant,
}

/// Since when a drain has stood where it does. It is not stored, so time in which no agent could act
/// does not count towards a timeout.
#[derive(Default)]
pub struct Clock(Option<(Place, Instant)>);

/// The last says whether a dependent is paused.
type Place = (Option<UpdatePhase>, DrainState, bool);

impl Clock {
    fn since(&mut self, record: &DrainRecord, around: &Neighbours) -> Instant {
        let paused = around.dependents.iter().any(|it| it.paused);
        let place = (drain::phase(record), record.state, paused);
        self.0.take_if(|(before, _)| *before != place);
        self.0.get_or_insert_with(|| (place, Instant::now())).1
    }
}

impl Worker {
    fn neighbours(&self, order: &Order) -> Neighbours {
        let options = &order.options;
        let takes_part = options.drain_policy != DrainPolicy::Direct
            || !options.depends_on.is_empty()
            || !options.drain.is_empty();
        match takes_part {
            true => {
                (self.agent.roster).read(|board| board.neighbours(&self.name, Timestamp::now()))
            }
            false => Neighbours::default(),
        }
    }

    /// For a pass that applies no bundle.
    pub(super) fn suspend_drain(&mut self, order: &Order) {
        let may_go_on = matches!(order.intent, Intent::Apply(_) | Intent::Stall(_));
        let (around, before) = (self.neighbours(order), &self.memory.ties.drain);
        self.memory.ties.drain = match order.intent {
            Intent::Empty | Intent::Remove => DrainRecord::default(),
            _ => drain::stand_still(before, may_go_on, &around),
        };
        self.clock = Clock::default();
    }

    /// Moves the work's record on. Nothing is stored or written yet.
    pub(super) fn steer_drain(
        &mut self,
        order: &Arc<Order>,
        bundle: &Bundle,
    ) -> Result<Course, Problem> {
        let last = self.store.orders.enforced.clone();
        let (around, memory) = (self.neighbours(order), &mut self.memory);
        let rules = bundle.drain_rules(last.as_deref().and_then(Order::bundle));
        let awaited = match self.agent.roster.read(|board| board.dependency(&self.name)) {
            Some(Waiting::For(work)) => Some(work),
            Some(Waiting::Cycle(_)) | None => None,
        };
        let has_applied = memory
            .inventory
            .iter()
            .any(|(_, entry)| entry.digest.is_some());
        let own = Own {
            drains_first: order.options.drain_policy == DrainPolicy::PauseAndDrain,
            timeout_seconds: bundle::drain::longest(&rules),
            changed: memory.release.digest != bundle.digest && has_applied,
            waits: awaited.is_some(),
            settled: condition::holds(&self.ledger.status.conditions, READY).is_some()
                || self.clock.since(&memory.ties.drain, &around).elapsed() >= SETTLING,
        };
        let new_id = || format!("{:016x}", rand::random::<u64>());
        let (record, held) = drain::advance(&memory.ties.drain, own, &around, new_id);

        let rules = match record.state {
            DrainState::Running => Vec::new(),
            DrainState::Draining | DrainState::Drained => rules,
        };
        // The last one may have these patches already, which saves reading the bundle again.
        let base = last.filter(|last| held || (!rules.is_empty() && last.wire == order.wire));
        let base = base.as_ref().unwrap_or(order);
        let enforced = match base.drained == rules {
            true => base.clone(),
            false => tokio::task::block_in_place(|| base.drained(rules, &self.agent.key)),
        };
        if let Intent::Stall(refusal) = &enforced.intent {
            return Err(refusal.clone());
        }
        let since = self.clock.since(&record, &around);
        memory.ties.drain = record;
        Ok(Course {
            enforced,
            held,
            cleared: has_applied && own.timeout_seconds.is_some(),
            awaited,
            around,
            since,
        })
    }
}

impl Course {
    /// Enforces the bundle, and moves the record on by what that shows.
    pub async fn follow(&self, pass: &Pass<'_>, bundle: &Bundle) -> Result<Verdict, client::Error> {
        let before = pass.state().memory.ties.drain.clone();
        if before.timeout_seconds.is_some() || before.update.is_some() || self.held {
            pass.follow_others();
        }
        if before.update.is_some() || before.state != DrainState::Running {
            pass.save().await?;
        }
        let verdict = match self.held {
            true => flow::hold_back(pass, bundle).await?,
            false => flow::enforce(pass, bundle, self.cleared).await?,
        };
        excuse_failures(pass, &before);
        let running = match before.state {
            DrainState::Draining => still_running(pass, bundle).await?,
            DrainState::Running | DrainState::Drained => Vec::new(),
        };

        let mut state = pass.state();
        let refused = (state.findings.iter()).any(|it| matches!(it.state, State::Refused(..)));
        let written = verdict == Verdict::Enforced && state.findings.iter().all(|it| it.applied);
        let applied = !self.held
            && verdict == Verdict::Enforced
            && state.memory.release.stage >= Stage::PostHooks;
        let mut record = before.clone();
        if record.state == DrainState::Draining && running.is_empty() {
            record.state = DrainState::Drained;
        }
        if let Some(update) = record
            .update
            .as_mut()
            .filter(|it| it.phase == UpdatePhase::Applying && applied)
        {
            update.phase = UpdatePhase::Settling;
        }
        if record != before && !state.halted {
            state.memory.ties.drain = record;
            state.next.no_later_than(Instant::now());
        }
        drop(state);
        Ok(match self.hindrance(pass, &before, &running) {
            Some(_) if self.held && refused => Verdict::Unfinished,
            Some(hindrance) if self.held || written => hindrance,
            _ => verdict,
        })
    }

    /// What the drain keeps the work from, if anything.
    fn hindrance(
        &self,
        pass: &Pass<'_>,
        record: &DrainRecord,
        running: &[(String, Duration)],
    ) -> Option<Verdict> {
        let phase = drain::phase(record);
        let is_updating = phase == Some(UpdatePhase::Draining);
        let causes = self.around.causes(record);
        let undrained: Vec<_> = self.around.undrained(&causes).collect();
        let requests: Vec<String> = self
            .around
            .requests
            .iter()
            .map(|it| it.work.clone())
            .collect();
        let purpose = match is_updating || requests.is_empty() {
            true => "before the update".to_owned(),
            false => format!("for the update of {}", text::first_of(&requests)),
        };
        let waiting = |what: String, limit: Option<Duration>| {
            let Some(limit) = limit.filter(|_| is_updating) else {
                return Verdict::Waiting(Reason::Draining, format!("draining {purpose}: {what}"));
            };
            let shown = SignedDuration::try_from(limit).unwrap_or_default();
            if self.since.elapsed() < limit {
                pass.wake_at(self.since + limit);
                return Verdict::Waiting(
                    Reason::Draining,
                    format!("draining {purpose}, for up to {shown:#}: {what}"),
                );
            }
            let message = format!(
                "not drained within {shown:#}: {what}. The update goes on once that is done; to end \
                 the drain, take the change back or set drainPolicy to Direct"
            );
            Verdict::Stalled(Problem::new(Reason::DrainTimeout, message))
        };
        if phase == Some(UpdatePhase::Settling) {
            pass.wake_at(self.since + SETTLING);
        }
        Some(if !running.is_empty() {
            let all: Vec<String> = running.iter().map(|(what, _)| what.clone()).collect();
            waiting(
                text::first_of(&all),
                running.iter().map(|(_, limit)| *limit).min(),
            )
        } else if let Some(paused) = self
            .around
            .blocker()
            .filter(|_| self.held && self.awaited.is_none())
        {
            Verdict::Waiting(
                Reason::Draining,
                format!(
                    "the update waits, since the work {} is paused and cannot be drained",
                    paused.work
                ),
            )
        } else if is_updating && !undrained.is_empty() {
            let all: Vec<String> = undrained.iter().map(|it| it.work.clone()).collect();
            // They may have to drain one after another.
            let seconds = self
                .around
                .dependents
                .iter()
                .map(|it| it.timeout_seconds.clamp(0, 1 << 30));
            let limit = Duration::from_secs(seconds.sum::<i64>().unsigned_abs());
            waiting(
                format!("waiting for the work {}", text::first_of(&all)),
                Some(limit),
            )
        } else if record.state != DrainState::Running && !requests.is_empty() {
            Verdict::Waiting(
                Reason::Drained,
                format!(
                    "drained until {} is updated and Ready",
                    text::first_of(&requests)
                ),
            )
        } else if let Some(work) = self.awaited.as_ref().filter(|_| self.held) {
            match record.state {
                DrainState::Running => flow::awaiting(work),
                _ => Verdict::Waiting(
                    Reason::Drained,
                    format!("drained, and its update waits for the work {work} to be Ready"),
                ),
            }
        } else if self.held
            || record.state != DrainState::Running
            || phase == Some(UpdatePhase::Applying)
        {
            Verdict::Waiting(Reason::Drained, "drained, and being updated".to_owned())
        } else {
            return None;
        })
    }
}

/// An object that fails in the middle of a change to several works has not stalled.
fn excuse_failures(pass: &Pass<'_>, record: &DrainRecord) {
    let fails = |state: &State| matches!(state, State::Unhealthy(_));
    if !pass.state().findings.iter().any(|it| fails(&it.state)) {
        pass.state().memory.failing_since = None;
        return;
    }
    let end = *pass
        .state()
        .memory
        .failing_since
        .get_or_insert_with(Instant::now)
        + SETTLING;
    if end <= Instant::now() {
        return;
    }
    pass.follow_others();
    let excuse = match pass.agent.roster.read(|board| board.mismatch(pass.work)) {
        _ if record.state != DrainState::Running => "while it is drained".to_owned(),
        Some(work) => format!("while the work {work} is on another instance or being updated"),
        None => return,
    };
    pass.wake_at(end);
    // A Job or a hook that has failed does not recover.
    for finding in pass
        .state()
        .findings
        .iter_mut()
        .filter(|it| !it.key.is_job() && it.applied)
    {
        if let State::Unhealthy(message) = &finding.state {
            finding.state = State::Progressing(format!("{message}, {excuse}"));
        }
    }
}

/// What has yet to stop, each with its rule's timeout.
async fn still_running(
    pass: &Pass<'_>,
    bundle: &Bundle,
) -> Result<Vec<(String, Duration)>, client::Error> {
    let catalog = place::catalog(pass, Some(bundle)).await?;
    let mut targets = place::place(bundle, &catalog).objects;
    targets.retain(|placed| bundle.drains.iter().any(|drain| drain.is_for(placed.item)));
    let all = pass::each(&targets, |placed| look_at(pass, bundle, placed).boxed()).await;
    all.into_iter().filter_map(Result::transpose).collect()
}

async fn look_at(
    pass: &Pass<'_>,
    bundle: &Bundle,
    placed: &Placed<'_>,
) -> Result<Option<(String, Duration)>, client::Error> {
    let entry = pass.state().memory.inventory.get(&placed.key).cloned();
    let Some(applied) = entry.and_then(|entry| entry.digest) else {
        return Ok(None);
    };
    let read = Request::get(placed.served.path(&placed.key));
    let Some(live) = pass.agent.client.find::<Object>(read).await? else {
        return Ok(None);
    };
    let unwritten = match applied == placed.item.digest {
        _ if placed.is_left_alone() => Some(UNWRITTEN.to_owned()),
        true => None,
        false if flow::has_begun(pass, bundle) => Some(UNWRITTEN.to_owned()),
        false => patch_alone(pass, bundle, placed, &live).await,
    };
    let mut drains = bundle
        .drains
        .iter()
        .filter(|drain| drain.is_for(placed.item));
    Ok(drains.find_map(|drain| {
        let why = unwritten.clone().or_else(|| drain.obstacle(&live.value))?;
        Some((format!("{}: {why}", placed.key), drain.timeout))
    }))
}

/// Drains an object whose own manifest the agent lacks, as when its stored bundle was lost. Returns
/// why that is not done yet.
async fn patch_alone(
    pass: &Pass<'_>,
    bundle: &Bundle,
    placed: &Placed<'_>,
    live: &Object,
) -> Option<String> {
    // No manifest has this digest, so the next one is applied in full.
    let (name, mark) = (
        marks::applied(pass.work),
        format!("{}~", placed.item.digest),
    );
    if live.annotation(&name) == Some(&mark) {
        return None;
    }
    let mut errand = Errand::begin(pass, &placed.key, placed.served);
    let writing = async {
        let over = Summary::of(&placed.key, live);
        if over.pause_in_force(Timestamp::now()).is_some() {
            return Ok(());
        }
        let mut next = (bundle.with_drain_patches(placed.item, &live.value))?;
        next["metadata"]["annotations"][&name] = mark.into();
        let permit = errand.permit(Purpose::Write)?;
        let patching = errand.patch_to(&permit, live, &over, &next).await;
        patching.map(drop).map_err(|error| errand.stop(&error))
    };
    let why = match writing.await {
        Err(Stop::Failed(failure)) => format!("{UNWRITTEN}: {}", failure.message),
        _ => UNWRITTEN.to_owned(),
    };
    errand.end();
    pass.wake_at(Instant::now() + PATCH_RETRY);
    Some(why)
}
