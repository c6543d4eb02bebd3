//! Tests of the planner against a simulated fleet.

mod guards;
mod properties;
mod schedule;
mod stages;

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Reason,
    window::{self, Window},
};
use serde_json::{Value, json};

use super::{
    history::History,
    input::PlanInput,
    plan::{self, RolloutPlan, TargetAction},
    policy::Policy,
    progress::Progress,
    summary::Summary,
    target::{CurrentWork, Evidence, Health, Phase, RolloutTarget, WorkPresence},
};

/// A fleet whose works change as the plan says. All start Ready on `g1`, and `new` is next.
struct World {
    policy: Policy,
    history: History,
    targets: Vec<RolloutTarget>,
    now: Timestamp,
    leading_since: Timestamp,
    promote: &'static str,
    approve: String,
    approve_stage: &'static str,
    ignore_windows: &'static str,
    /// By the index of the target.
    windows: HashMap<usize, Vec<Window>>,
    deleting: bool,
}

fn present(revision: &str, health: Health, since: Timestamp) -> WorkPresence {
    WorkPresence::Present(CurrentWork {
        revision: revision.into(),
        phase: Phase::Live,
        health,
        since,
        updated: since,
        flaps: 0,
        is_drifted: false,
        attached: true,
    })
}

fn starting() -> Health {
    Health::Progressing("starting".into())
}

impl World {
    /// The first `canaries` clusters are a stage with a soak of one minute.
    fn new(canaries: usize, others: usize, mut rollout: Value) -> Self {
        rollout["stages"] = json!([{"name": "canary", "clusterSelector": {}, "soak": "1m", "optional": canaries == 0}]);
        let now = Timestamp::UNIX_EPOCH;
        let target = |n| RolloutTarget {
            name: format!("c{n}"),
            stage: Some(usize::from(n >= canaries)),
            online: true,
            online_changed_at: now,
            paused: false,
            in_review: false,
            patched: false,
            presence: present("g1", Health::Ready, now),
            render_error: None,
            is_recreated: false,
            deselected_at: Some(now),
            missing: None,
            evidence: Evidence::Valid,
            had_failed: false,
            window: None,
        };
        Self {
            policy: Policy::read(&serde_json::from_value(json!({"rollout": rollout})).unwrap())
                .unwrap(),
            history: History::of(&["g1", "new"]),
            targets: (0..canaries + others).map(target).collect(),
            now,
            promote: "",
            approve: String::new(),
            approve_stage: "",
            ignore_windows: "",
            windows: HashMap::new(),
            leading_since: now,
            deleting: false,
        }
    }

    fn plan(&mut self) -> (RolloutPlan, Summary) {
        for (n, windows) in &self.windows {
            self.targets[*n].window = window::state(windows, self.now);
        }
        let input = PlanInput {
            policy: &self.policy,
            now: self.now,
            leading_since: self.leading_since,
            promote: self.promote,
            approve: &self.approve,
            approve_stage: self.approve_stage,
            ignore_windows: self.ignore_windows,
            deleting: self.deleting,
        };
        let plan = plan::plan(&input, &self.targets, &mut self.history);
        let progress = Progress {
            name: "app",
            input: &input,
            targets: &self.targets,
            history: &self.history,
            plan: &plan,
        };
        let (_, summary) = progress.summarize();
        (plan, summary)
    }

    /// Plans and writes. Returns each cluster's revision, or `-` for an emptied or absent work.
    fn step(&mut self) -> String {
        let (plan, _) = self.plan();
        for (target, action) in self.targets.iter_mut().zip(plan.actions) {
            match (
                action.filter(|action| action.changes(target)),
                &mut target.presence,
            ) {
                (Some(TargetAction::Revision(revision)), presence) => {
                    *presence = present(&revision, starting(), self.now)
                }
                (Some(removal), WorkPresence::Present(work)) => {
                    let phase = if removal == TargetAction::Empty {
                        Phase::Emptied
                    } else {
                        Phase::Deleting
                    };
                    *work = CurrentWork {
                        phase,
                        health: starting(),
                        since: self.now,
                        ..work.clone()
                    };
                }
                _ => {}
            }
        }
        let live = |target: &RolloutTarget| {
            target
                .work()
                .filter(|work| work.phase == Phase::Live)
                .map_or("-".into(), |work| work.revision.clone())
        };
        self.targets.iter().map(live).collect::<Vec<_>>().join(" ")
    }

    fn report(&mut self, n: usize, health: Health) {
        if let WorkPresence::Present(work) = &mut self.targets[n].presence {
            (work.health, work.since) = (health, self.now);
        }
    }

    fn push(&mut self, revision: &str) {
        if self.history.latest() != revision {
            self.history.begin(revision.into(), String::new(), self.now);
        }
    }

    fn select(&mut self, n: usize, stage: Option<usize>) {
        let target = &mut self.targets[n];
        (target.stage, target.deselected_at) = (stage, stage.is_none().then_some(self.now));
    }

    fn limit_removals(&mut self, limit: Value) {
        self.policy.removal_limit = serde_json::from_value(limit).unwrap();
    }

    fn stall(&mut self) -> Option<Reason> {
        match self.plan().1 {
            Summary::Stalled(reason, _) => Some(reason),
            _ => None,
        }
    }

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }
}
