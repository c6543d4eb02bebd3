//! Counts an Addon's clusters, and ranks those that are not done.

use pennant_api::{
    Problem, Reason,
    addon::{AddonStatus, Counts, Holdout, StageCounts},
    text::clip_error,
};

use super::{
    history::History,
    input::PlanInput,
    plan::{RolloutPlan, TargetState},
    problems,
    target::{Evidence, Health, RolloutTarget},
};

const HOLDOUTS: usize = 10;
const HOLDOUT_BYTES: usize = 400;

/// A cluster that keeps the Addon from being Ready.
pub struct PendingCluster<'a> {
    pub target: &'a RolloutTarget,
    pub state: &'a TargetState,
    /// The lower the rank, the more urgent the problem.
    pub rank: i8,
    pub problem: Problem,
}

/// How far the rollout of an Addon has come.
pub struct Progress<'a> {
    pub name: &'a str,
    pub input: &'a PlanInput<'a>,
    pub targets: &'a [RolloutTarget],
    pub history: &'a History,
    pub plan: &'a RolloutPlan,
}

impl<'a> Progress<'a> {
    /// Returns the status without its conditions, and the pending clusters, most urgent first.
    pub fn count(&self) -> (AddonStatus, Vec<PendingCluster<'a>>) {
        let (input, history) = (self.input, self.history);
        let (mut counts, mut pending) = (Counts::default(), Vec::new());
        let mut stages = Vec::from_iter(input.policy.stages.iter().map(|it| StageCounts {
            name: it.name.clone(),
            ..StageCounts::default()
        }));
        let all = || self.targets.iter().zip(&self.plan.states);
        for (target, state) in all() {
            let updated = target.stage.and(target.work_at(history.latest()));
            let ready = match state {
                TargetState::Paused => updated.is_some_and(|work| work.health == Health::Ready),
                other => *other == TargetState::Ready,
            };
            let unready = updated.is_some() && !ready && target.online && !target.paused;
            counts.desired += i64::from(target.stage.is_some());
            counts.removing += i64::from(target.stage.is_none());
            counts.updated += i64::from(updated.is_some());
            counts.ready += i64::from(ready);
            counts.unready += i64::from(unready);
            counts.failed += i64::from(problems::failure(target, state, history).is_some());
            counts.paused += i64::from(target.paused);
            counts.patched += i64::from(target.patched);
            counts.offline += i64::from(!target.online);
            if let Some(stage) = target.stage.and_then(|n| stages.get_mut(n)) {
                stage.desired += 1;
                stage.ready += i64::from(ready);
            }
            if !ready || target.evidence != Evidence::Valid {
                let is_under_test = updated.is_some() && !history.is_complete();
                pending.extend(PendingCluster::of(target, state, is_under_test, history));
            }
        }
        counts.percent = (counts.ready * 100)
            .checked_div(counts.desired + counts.removing)
            .unwrap_or(if input.deleting { 0 } else { 100 });
        pending.sort_by_key(|it| (it.rank, it.target.stage));
        let holdouts = pending.iter().take(HOLDOUTS).map(|it| Holdout {
            cluster: it.target.name.clone(),
            reason: it.problem.reason.clone(),
            message: clip_error(&it.problem.message, HOLDOUT_BYTES),
        });
        let stage = self.plan.stage.filter(|_| counts.desired > 0);
        let stage = stage.and_then(|n| input.policy.stages.get(n));
        let status = AddonStatus {
            counts,
            stage: stage.map(|it| it.name.clone()).unwrap_or_default(),
            stages,
            problems: problems::list(all(), history),
            holdouts: holdouts.collect(),
            held_removals: history.removals.status().filter(|_| !input.deleting),
            ..AddonStatus::default()
        };
        (status, pending)
    }
}

impl<'a> PendingCluster<'a> {
    /// `is_under_test` says that the cluster has a revision that is still rolling out.
    fn of(
        target: &'a RolloutTarget,
        state: &'a TargetState,
        is_under_test: bool,
        history: &History,
    ) -> Option<Self> {
        let (rank, reason, message): (_, _, &str) = match state {
            TargetState::RemovalHeld => (
                -1,
                Reason::RemovalHeld,
                "it is no longer selected, and its removal waits for approval",
            ),
            TargetState::Failed(it) => (0, it.reason.clone(), &it.message),
            TargetState::Unrenderable(it) => (1, it.reason.clone(), &it.message),
            TargetState::Blocked(it) => (2, it.reason.clone(), &it.message),
            TargetState::Updating(it) if it.is_empty() => (3, Reason::Updating, "being updated"),
            TargetState::Updating(it) => (3, Reason::Updating, it),
            TargetState::Ready => match &target.evidence {
                Evidence::Valid => return None,
                Evidence::Unchecked => (
                    3,
                    Reason::Updating,
                    "its patches are being compared with this revision",
                ),
                Evidence::Masked(why) => (4, Reason::MaskedByPatch, why),
            },
            TargetState::Removing(it) if it.is_empty() => (4, Reason::Removing, "being removed"),
            TargetState::Removing(it) => (4, Reason::Removing, it),
            TargetState::Paused if target.stage.is_none() => {
                (5, Reason::Paused, "its removal waits for the resume")
            }
            TargetState::Paused if is_under_test && !target.in_review => (
                5,
                Reason::Paused,
                "it is paused before it has proved this revision, and keeps its slot",
            ),
            TargetState::Paused => (5, Reason::Paused, "it is paused"),
            TargetState::Offline if target.render_error.is_some() => (
                6,
                Reason::Offline,
                "its agent is offline, and its render waits for it",
            ),
            TargetState::Offline => (6, Reason::Offline, "its agent is offline"),
            TargetState::AwaitingWindow(opens) => {
                let problem = problems::window(*opens);
                return Some(Self {
                    target,
                    state,
                    rank: 5,
                    problem,
                });
            }
            TargetState::Queued if history.halt.is_some() && target.stage.is_some() => (
                7,
                Reason::Held,
                "it does not get this revision, since the rollout has halted",
            ),
            TargetState::Queued => (7, Reason::Queued, "waiting its turn"),
        };
        Some(Self {
            target,
            state,
            rank,
            problem: Problem::new(reason, message),
        })
    }
}
