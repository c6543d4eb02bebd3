//! Which cluster gets which revision next, and when a stage passes or a rollout stops. Pure.

use jiff::{SignedDuration, Timestamp};
use pennant_api::{Problem, Reason, text};
use pennant_render::masking;

use super::{
    history::History,
    policy::Policy,
    target::{CurrentWork, Evidence, Health, Phase, RolloutTarget, WorkPresence},
};

/// Longer than an agent's longest wait between attempts to connect. Until then, what a new leader
/// finds in a status may be out of date.
const GRACE: SignedDuration = SignedDuration::from_secs(30);
/// A crash loop is Ready now and then, which can start the deadline anew each time.
const MAX_FLAPS: u32 = 3;

/// What a cluster's work should be. A work that is so already needs no write.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetAction {
    Revision(String),
    Empty,
    Delete,
}

impl TargetAction {
    /// Whether it is more than keeping the work as it is.
    pub fn changes(&self, target: &RolloutTarget) -> bool {
        let phase = target.work().map(|work| work.phase);
        match self {
            Self::Revision(revision) => target.work_at(revision).is_none(),
            Self::Empty => phase != Some(Phase::Emptied),
            Self::Delete => phase != Some(Phase::Deleting),
        }
    }
}

/// Where a cluster stands with the latest revision, the most pressing first.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetState {
    /// It is no longer selected, and its removal waits for approval.
    RemovalHeld,
    Failed(Reason, String),
    Unrenderable(Problem),
    Blocked(Problem),
    Updating(String),
    Removing(String),
    Paused,
    Offline,
    Queued,
    Ready,
}

impl TargetState {
    /// For a cluster whose render has no result.
    pub fn of_render_error(render_error: &Problem, online: bool) -> Self {
        match render_error.reason {
            _ if !render_error.is_waiting() => Self::Unrenderable(render_error.clone()),
            _ if !online => Self::Offline,
            // It keeps its slot and holds its stage, as a work that waits for a dependency does.
            Reason::DependencyNotReady => Self::Updating(render_error.message.clone()),
            _ => Self::Blocked(render_error.clone()),
        }
    }
}

pub struct PlanInput<'a> {
    pub policy: &'a Policy,
    pub now: Timestamp,
    /// When this process began to lead, or got its API server back.
    pub leading_since: Timestamp,
    /// The value of `pennant.dev/promote`.
    pub promote: &'a str,
    /// The value of `pennant.dev/approve`.
    pub approve: &'a str,
    /// The Addon is being deleted.
    pub deleting: bool,
}

#[derive(Debug, Default)]
pub struct RolloutPlan {
    /// One for each member.
    pub states: Vec<TargetState>,
    /// One for each member. `None` leaves its work as it is.
    pub actions: Vec<Option<TargetAction>>,
    /// `None` once the rollout is over.
    pub stage: Option<usize>,
    pub soak_ends: Option<Timestamp>,
    /// Why the stage cannot pass until someone acts.
    pub impasse: Option<Impasse>,
    /// When a deadline or a soak ends.
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Impasse {
    EmptyStage,
    /// Each cluster of it that is Ready has a patch that hides the change.
    Masked,
}

struct Planner<'a> {
    input: &'a PlanInput<'a>,
    targets: &'a [RolloutTarget],
    history: &'a mut History,
    plan: RolloutPlan,
}

/// Moves `history` on, and says what to write.
pub fn plan(
    input: &PlanInput<'_>,
    targets: &[RolloutTarget],
    history: &mut History,
) -> RolloutPlan {
    let plan = RolloutPlan {
        actions: vec![None; targets.len()],
        ..RolloutPlan::default()
    };
    let mut planner = Planner {
        input,
        targets,
        history,
        plan,
    };
    if !input.deleting {
        let (removals, limit) = (&mut planner.history.removals, &input.policy.removal_limit);
        planner.plan.wake = removals.review(targets, limit, input.approve, input.now);
    }
    planner.judge_all();
    if !input.deleting && !planner.history.is_complete() {
        planner.advance();
        planner.judge_all();
    }
    planner.remove();
    planner.update();
    planner.plan
}

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

impl<'a> Planner<'a> {
    fn has_passed(&mut self, time: Timestamp) -> bool {
        let passed = self.input.now >= time;
        if !passed {
            self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
        }
        passed
    }

    /// When a time that began at `since` is up. One that began under another leader ends only
    /// once the agents have had their chance to speak.
    fn end_of(&self, since: Timestamp, time: SignedDuration) -> Timestamp {
        let PlanInput {
            policy,
            leading_since,
            ..
        } = *self.input;
        let settled = if since < leading_since {
            later(leading_since, GRACE.min(policy.deadline))
        } else {
            since
        };
        later(since, time).max(settled)
    }

    fn is_late(&mut self, since: Timestamp) -> bool {
        let policy = self.input.policy;
        policy.is_gradual() && self.has_passed(self.end_of(since, policy.deadline))
    }

    fn is_rolling(&self) -> bool {
        self.input.policy.is_gradual() && !self.history.is_complete()
    }

    /// Whether a work of the latest revision is a test of it. On the way back to a good revision,
    /// those that never left it are not.
    fn is_under_test(&self, work: &CurrentWork) -> bool {
        self.is_rolling() && (work.updated >= self.history.began() || !self.history.proven)
    }

    fn selected(&self) -> impl Iterator<Item = (usize, &'a RolloutTarget, &TargetState)> {
        (self.targets.iter().zip(&self.plan.states))
            .filter_map(|(target, state)| Some((target.stage?, target, state)))
    }

    fn count(&self, is: impl Fn(&TargetState) -> bool) -> usize {
        self.selected().filter(|(.., state)| is(state)).count()
    }

    fn is_within_budget(&self) -> bool {
        let bad = self.count(|state| {
            matches!(
                state,
                TargetState::Failed(..) | TargetState::Unrenderable(_)
            )
        });
        bad <= self.input.policy.failures(self.selected().count())
    }

    fn judge_all(&mut self) {
        let targets = self.targets;
        let judge = |target: &RolloutTarget| {
            if target.stage.is_some() {
                self.judge(target)
            } else {
                self.judge_leaver(target)
            }
        };
        self.plan.states = targets.iter().map(judge).collect();
    }

    fn judge(&mut self, target: &RolloutTarget) -> TargetState {
        match (&target.presence, &target.render_error) {
            (WorkPresence::Blocked(why), _) => return TargetState::Blocked(why.clone()),
            (
                WorkPresence::Present(CurrentWork {
                    phase: Phase::Deleting,
                    ..
                }),
                _,
            ) => {
                return TargetState::Blocked(Problem::clipped(
                    Reason::Deleting,
                    "its work is being deleted, and will be made again",
                ));
            }
            _ if target.paused => return TargetState::Paused,
            (_, Some(render_error)) => {
                let missing = target
                    .missing
                    .as_ref()
                    .filter(|_| render_error.reason == Reason::DependencyNotReady);
                return match missing.filter(|it| self.has_passed(it.stalls_at())) {
                    Some(missing) => {
                        TargetState::Failed(Reason::DependencyMissing, missing.message())
                    }
                    None => TargetState::of_render_error(render_error, target.online),
                };
            }
            _ => {}
        }
        let Some(work) = target.work_at(self.history.latest()) else {
            return if target.online || !self.input.policy.is_gradual() {
                TargetState::Queued
            } else {
                TargetState::Offline
            };
        };
        let is_under_test = self.is_under_test(work);
        let (since, waiting) = match &work.health {
            Health::Ready if !is_under_test => return TargetState::Ready,
            _ if !is_under_test && !target.online => return TargetState::Offline,
            Health::Stalled(why) | Health::Progressing(why) | Health::Waiting(why)
                if !is_under_test && self.is_rolling() =>
            {
                return TargetState::Blocked(Problem::clipped(Reason::NotReady, why));
            }
            Health::Progressing(what) if is_under_test && work.flaps >= MAX_FLAPS => {
                return TargetState::Failed(
                    Reason::Flapping,
                    format!("it has stopped being Ready {} times: {what}", work.flaps),
                );
            }
            Health::Stalled(why) => return TargetState::Failed(Reason::Stalled, why.clone()),
            Health::Waiting(what) if target.online => return TargetState::Updating(what.clone()),
            // The update may be what has cut its network, so it keeps its slot.
            _ if !target.online => {
                let since = if work.health == Health::Ready {
                    target.online_changed_at.max(work.since)
                } else {
                    work.since
                };
                (since, "its agent has gone silent")
            }
            Health::Progressing(what) | Health::Waiting(what) => (work.since, what.as_str()),
            Health::Ready => return TargetState::Ready,
        };
        match self.is_late(since.max(self.history.attempt)) {
            true => TargetState::Failed(
                Reason::DeadlineExceeded,
                format!(
                    "not Ready within {:#}: {waiting}",
                    self.input.policy.deadline
                ),
            ),
            false => TargetState::Updating(waiting.to_owned()),
        }
    }

    fn judge_leaver(&mut self, target: &RolloutTarget) -> TargetState {
        let Some(work) = target.work() else {
            return TargetState::Ready;
        };
        let started =
            work.phase == Phase::Deleting || (work.phase == Phase::Emptied && !self.input.deleting);
        match &work.health {
            _ if !self.input.deleting && self.history.removals.holds(&target.name) => {
                TargetState::RemovalHeld
            }
            _ if target.paused && !self.input.deleting && work.phase != Phase::Deleting => {
                TargetState::Paused
            }
            _ if !started && !target.online && work.attached && self.input.policy.is_gradual() => {
                TargetState::Offline
            }
            _ if !started => TargetState::Queued,
            Health::Stalled(why) => TargetState::Failed(Reason::RemovalStalled, why.clone()),
            _ if !target.online && self.is_late(work.since) => TargetState::Offline,
            Health::Progressing(what) | Health::Waiting(what) => {
                TargetState::Removing(what.clone())
            }
            Health::Ready => TargetState::Removing(String::new()),
        }
    }

    /// Halts the rollout, or passes the stages that are done.
    fn advance(&mut self) {
        let (policy, desired) = (self.input.policy, self.selected().count());
        // The clusters that are held may come back, and must then find the rollout as it was.
        let is_whole = !self.history.removals.holds_any();
        if is_whole && desired > 0 && self.count(|state| *state == TargetState::Ready) == desired {
            return self.history.finish();
        }
        let failed: Vec<String> = (self.selected())
            .filter_map(|(_, target, state)| match state {
                TargetState::Failed(_, why) => Some(format!("{}: {why}", target.name)),
                _ => None,
            })
            .collect();
        let halt = |history: &mut History| {
            if history.halt.is_none() && policy.is_gradual() {
                history.fail(text::clip(&text::first_of(&failed), 700));
            }
        };
        if failed.len() > policy.failures(desired) {
            halt(self.history);
        }
        for (n, stage) in policy.stages.iter().enumerate() {
            let is_last = n + 1 == policy.stages.len();
            let mut own: Vec<_> = self.selected().filter(|(stage, ..)| *stage == n).collect();
            // A way back needs no canary.
            let is_spare = own.is_empty() && ((stage.optional && is_whole) || self.history.proven);
            if !is_last && (is_spare || self.history.passed.contains(&stage.name)) {
                continue;
            }
            if is_last && own.is_empty() {
                own = self.selected().collect();
            }
            // The last stage also waits for the latecomers of all the others.
            let mut awaited = self.selected().filter(|(stage, ..)| is_last || *stage == n);
            let busy = awaited.any(|(_, target, state)| {
                matches!(state, TargetState::Queued | TargetState::Updating(_))
                    || target.evidence == Evidence::Unchecked
            });
            drop(awaited);
            let ready = own.iter().filter(|(_, target, state)| {
                **state == TargetState::Ready && target.evidence == Evidence::Valid
            });
            let masked: Vec<String> = (own.iter())
                .filter_map(|(_, target, _)| match &target.evidence {
                    Evidence::Masked(why) => Some(masking::warning(&target.name, &stage.name, why)),
                    Evidence::Valid | Evidence::Unchecked => None,
                })
                .collect();
            let is_empty = own.is_empty();
            let ready_since = ready
                .filter_map(|(_, target, _)| {
                    Some(target.work()?.since.max(target.online_changed_at))
                })
                .max();
            // Whatever the budget, a stage that has only failures can go nowhere.
            if !busy
                && ready_since.is_none()
                && own
                    .iter()
                    .any(|(.., state)| matches!(state, TargetState::Failed(..)))
            {
                halt(self.history);
            }
            let promoted = !is_last
                && self.history.halt.is_none()
                && self.history.promote(self.input.promote, &stage.name);
            let passes = match ready_since.filter(|_| !busy && self.is_within_budget()) {
                _ if self.history.halt.is_some() || (is_last && !is_whole) => false,
                _ if promoted => true,
                None => false,
                Some(_) if stage.soak.is_zero() || self.history.proven => true,
                Some(since) => {
                    let end = self.end_of(since, stage.soak);
                    self.plan.soak_ends = Some(end).filter(|end| !self.has_passed(*end));
                    self.plan.soak_ends.is_none()
                }
            };
            match (passes, is_last) {
                (false, _) => {
                    let is_masked = !busy && ready_since.is_none() && !masked.is_empty();
                    self.plan.impasse = (is_empty && desired > 0)
                        .then_some(Impasse::EmptyStage)
                        .or(is_masked.then_some(Impasse::Masked));
                    return self.plan.stage = Some(n);
                }
                (true, false) => {
                    masked.iter().for_each(|warning| self.history.warn(warning));
                    self.history.passed.push(stage.name.clone());
                }
                (true, true) => self.history.finish(),
            }
        }
    }

    fn slots(&self) -> usize {
        let taken =
            self.targets
                .iter()
                .zip(&self.plan.states)
                .filter(|(target, state)| match state {
                    TargetState::RemovalHeld => self.is_undecided(target),
                    TargetState::Updating(_) => true,
                    TargetState::Paused | TargetState::Offline | TargetState::Blocked(_) => {
                        target.stage.is_some() && self.is_undecided(target)
                    }
                    _ => false,
                });
        (self.input.policy.concurrency(self.targets.len())).saturating_sub(taken.count())
    }

    /// Whether it has got the latest revision and has yet to show that it works. Pausing a cluster
    /// to debug that revision must not send it on to the next.
    fn is_undecided(&self, target: &RolloutTarget) -> bool {
        let work = target
            .work_at(self.history.latest())
            .filter(|work| self.is_under_test(work) && !target.in_review);
        work.is_some_and(|work| work.health != Health::Ready || (target.paused && work.is_drifted))
    }

    fn remove(&mut self) {
        let deselected = || {
            (self.targets.iter().zip(&self.plan.states).enumerate())
                .filter(|(_, (target, _))| target.stage.is_none())
        };
        let busy = deselected().filter(|(_, (_, state))| {
            matches!(state, TargetState::Removing(_) | TargetState::Failed(..))
        });
        let mut slots = self.slots().saturating_sub(busy.count());
        let mut actions = Vec::new();
        for (n, (target, state)) in deselected() {
            let Some(work) = target.work() else { continue };
            let action = match (state, work.phase) {
                (TargetState::Paused, _) => continue,
                (_, Phase::Deleting) => TargetAction::Delete,
                _ if !work.attached => TargetAction::Delete,
                (_, Phase::Emptied) if work.health == Health::Ready || self.input.deleting => {
                    TargetAction::Delete
                }
                (_, Phase::Emptied) => TargetAction::Empty,
                (TargetState::Queued, Phase::Live)
                    if slots > 0
                        && (self.input.deleting || self.history.removals.allows(&target.name)) =>
                {
                    slots -= 1;
                    // An empty list waits at the agent for a pause that the hub has not heard of.
                    if self.input.deleting {
                        TargetAction::Delete
                    } else {
                        TargetAction::Empty
                    }
                }
                _ => continue,
            };
            actions.push((n, action));
        }
        for (n, action) in actions {
            self.plan.actions[n] = Some(action);
        }
    }

    fn update(&mut self) {
        let (targets, latest) = (self.targets, self.history.latest().to_owned());
        let halted = self.history.halt.is_some();
        let open = !halted && (!self.is_rolling() || self.is_within_budget());
        let renders = self.count(|state| matches!(state, TargetState::Unrenderable(_))) == 0;
        let good = self
            .history
            .good
            .clone()
            .filter(|good| halted || *good != latest);
        let rollback = self
            .history
            .fallback()
            .filter(|_| halted && self.input.policy.rolls_back())
            .map(str::to_owned);

        let (mut slots, mut newcomer_slots) =
            (self.slots(), self.input.policy.concurrency(targets.len()));
        for (n, target) in targets.iter().enumerate() {
            let Some(work) = target.work() else { continue };
            // A removal that is stuck must not keep a fix from the others for ever.
            let removing = matches!(self.plan.states[n], TargetState::Removing(_))
                && !self.is_late(work.since);
            if removing
                || (self.plan.states[n] == TargetState::Queued && self.plan.actions[n].is_some())
            {
                slots = slots.saturating_sub(1);
            }
            let settling = self.plan.states[n] == TargetState::Queued
                && matches!(work.health, Health::Progressing(_));
            if settling && Some(&work.revision) == good.as_ref() && !self.is_late(work.since) {
                newcomer_slots = newcomer_slots.saturating_sub(1);
            }
        }

        let mut order: Vec<(usize, usize)> = targets
            .iter()
            .enumerate()
            .filter_map(|(n, target)| Some((target.stage?, n)))
            .collect();
        order.sort_unstable();
        for (stage, n) in order {
            let (target, state) = (&targets[n], &self.plan.states[n]);
            let its_turn = open && self.plan.stage.is_none_or(|current| stage <= current);
            // An emptied work that has not let go of its objects yet still counts as its revision.
            let has = target.work().filter(|work| {
                work.phase == Phase::Live
                    || (work.phase == Phase::Emptied && work.health != Health::Ready)
            });
            let revision = match (state, has, &rollback) {
                // This goes ahead under a pause too, or the resume would remove everything.
                (_, Some(work), _)
                    if work.phase == Phase::Emptied
                        && self.history.find(&work.revision).is_some() =>
                {
                    &work.revision
                }
                // A resume would first apply the work as it is, and not what the diff has shown.
                // Its agent writes nothing yet, so the work need not wait its turn.
                (TargetState::Paused, ..) if target.in_review && !halted => &latest,
                (TargetState::Paused, Some(_), Some(good)) if target.in_review => good,
                (TargetState::Paused | TargetState::Blocked(_), ..) => continue,
                (_, Some(_), Some(good)) => good,
                _ if target.render_error.is_some() => continue,
                (TargetState::Queued, ..) if its_turn && slots > 0 => {
                    slots -= 1;
                    &latest
                }
                (_, Some(work), _)
                    if work.revision == latest
                        || (renders && self.history.find(&work.revision).is_some()) =>
                {
                    &work.revision
                }
                (TargetState::Queued, None, _) if !its_turn && newcomer_slots > 0 => {
                    let Some(good) = &good else { continue };
                    newcomer_slots -= 1;
                    good
                }
                _ => continue,
            };
            self.plan.actions[n] = Some(TargetAction::Revision(revision.clone()));
        }
    }
}
