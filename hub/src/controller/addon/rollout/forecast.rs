//! Runs the planner to the end of a rollout in which every update succeeds, to see what holds it.

use jiff::{SignedDuration, Timestamp};
use pennant_api::window::WindowState;

use super::{
    history::History,
    hold::Hold,
    input::PlanInput,
    plan::{self, RolloutPlan, TargetAction, TargetState},
    target::{CurrentWork, Health, Phase, RolloutTarget, WorkPresence},
};

/// This is longer than the planner waits for more removals.
const STEP: SignedDuration = SignedDuration::from_secs(5);

/// Returns, for each target, what keeps it from the latest revision or from its removal.
pub fn holds(
    input: &PlanInput<'_>,
    mut targets: Vec<RolloutTarget>,
    mut history: History,
) -> Vec<Option<String>> {
    let (mut now, mut last) = (input.now, RolloutPlan::default());
    // Windows open by themselves, so the rollout is run without them.
    let is_closed = |target: &RolloutTarget| {
        let window = input.window_of(target, &history);
        target.stage.is_some()
            && target.work_at(history.latest()).is_none()
            && window > Some(WindowState::Open)
    };
    let closed = Vec::from_iter(targets.iter().map(is_closed));
    targets.iter_mut().for_each(|it| it.window = None);
    for target in targets.iter_mut().filter(|it| it.online && !it.paused) {
        if let WorkPresence::Present(work) = &mut target.presence
            && matches!(work.health, Health::Progressing(_) | Health::Waiting(_))
        {
            work.health = Health::Ready;
        }
    }
    // Each round but the last moves a cluster, at most twice, or ends a soak.
    for _ in 0..=2 * targets.len() + input.policy.stages.len() {
        now = now.checked_add(STEP).unwrap_or(now);
        last = plan::plan(&PlanInput { now, ..*input }, &targets, &mut history);
        let mut has_moved = false;
        for (target, action) in targets.iter_mut().zip(&last.actions) {
            if let Some(action) = action
                .as_ref()
                .filter(|it| target.work().is_some() || matches!(it, TargetAction::Revision(_)))
                && (action.changes(target) || target.stage.is_none())
            {
                target.presence = after(action, now);
                has_moved = true;
            }
        }
        match last.holds.iter().find_map(|it| it.ends()) {
            _ if has_moved => {}
            Some(until) => now = until,
            None => break,
        }
    }
    let hold = |(target, state): (&RolloutTarget, &TargetState)| {
        let is_done = match target.stage {
            Some(_) => target.work_at(history.latest()).is_some(),
            None => target.work().is_none(),
        };
        Some(match state {
            TargetState::Paused => "it is paused".to_owned(),
            _ if is_done => return (!target.online).then(|| OFFLINE.to_owned()),
            TargetState::RemovalHeld => "the removal passes removalLimit or takes the last cluster, and waits for `pennant rollout approve`".to_owned(),
            TargetState::Offline => OFFLINE.to_owned(),
            TargetState::Blocked(why) => why.message.clone(),
            _ => why_queued(input, &last, &history),
        })
    };
    let holds = targets.iter().zip(&last.states).map(hold).zip(closed);
    let or_window = |(hold, is_closed): (Option<String>, bool)| {
        hold.or(is_closed.then(|| "it waits for its window".to_owned()))
    };
    holds.map(or_window).collect()
}

const OFFLINE: &str = "its agent is not connected";

fn after(action: &TargetAction, now: Timestamp) -> WorkPresence {
    let TargetAction::Revision(revision) = action else {
        return WorkPresence::Absent;
    };
    WorkPresence::Present(CurrentWork {
        revision: revision.clone(),
        phase: Phase::Live,
        health: Health::Ready,
        since: now,
        updated: now,
        flaps: 0,
        is_drifted: false,
        attached: true,
    })
}

fn why_queued(input: &PlanInput<'_>, plan: &RolloutPlan, history: &History) -> String {
    if let Some(why) = &history.halt {
        return format!("this revision has halted, on {why}");
    }
    let stage = plan.stage.and_then(|n| input.policy.stages.get(n));
    let stage = stage.map_or("", |it| &it.name);
    match plan.holds.first() {
        Some(Hold::EmptyStage) => format!("the stage {stage} selects no cluster"),
        Some(Hold::Approval) => format!("the stage {stage} waits for an approval"),
        Some(Hold::Masked) => format!("patches hide the change in the stage {stage}"),
        Some(Hold::NoneReady) => format!("no cluster of the stage {stage} can become Ready"),
        Some(Hold::TooManyFailures) => {
            "more clusters have failed than maxFailures allows".to_owned()
        }
        Some(_) => format!("the stage {stage} does not pass by itself"),
        None => "other clusters keep every slot of maxConcurrency".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        super::{Evidence, Policy},
        *,
    };

    /// Forecasts a new revision for clusters in these stages. `None` deselects a cluster.
    fn held(stages: &[Option<usize>]) -> Vec<String> {
        let spec = json!({"rollout": {"maxConcurrency": 1, "stages": [{"name": "canary", "clusterSelector": {}, "soak": "2h"}]}});
        let policy = Policy::read(&serde_json::from_value(spec).unwrap()).unwrap();
        let (then, now) = (
            Timestamp::UNIX_EPOCH,
            Timestamp::from_second(1_000_000).unwrap(),
        );
        let mut history = History::default();
        history.begin("old".into(), String::new(), then);
        history.finish();
        history.begin("new".into(), String::new(), now);
        let target = |(n, stage): (usize, &Option<usize>)| RolloutTarget {
            name: format!("c{n}"),
            stage: *stage,
            online: true,
            online_changed_at: then,
            paused: false,
            in_review: false,
            patched: false,
            presence: after(&TargetAction::Revision("old".into()), then),
            render_error: None,
            is_recreated: false,
            deselected_at: stage.is_none().then_some(now),
            missing: None,
            evidence: Evidence::Valid,
            had_failed: false,
            window: None,
        };
        let input = PlanInput {
            policy: &policy,
            now,
            leading_since: then,
            promote: "",
            approve: "",
            approve_stage: "",
            ignore_windows: "",
            deleting: false,
        };
        let all = holds(
            &input,
            stages.iter().enumerate().map(target).collect(),
            history,
        );
        all.into_iter().flatten().collect()
    }

    #[test]
    fn soaks_and_slots_hold_nothing_and_guards_do() {
        assert_eq!(held(&[Some(0), Some(1), Some(1), Some(1), None]), [""; 0]);
        assert_eq!(held(&[Some(1)]), ["the stage canary selects no cluster"]);
        let removals = held(&[Some(0), None, None]);
        assert!(removals.len() == 2 && removals[0].contains("removalLimit"));
    }
}
