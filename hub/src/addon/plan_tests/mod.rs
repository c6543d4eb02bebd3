//! The planner, against a fleet that does as it wishes.

mod guards;
mod properties;
mod stages;

use jiff::{SignedDuration, Timestamp};
use pennant_api::Reason;
use serde_json::{Value, json};

use super::{
    history::History,
    member::{Health, Held, Holding, Member, Phase, Proof},
    plan,
    plan::{Plan, Setting, Wish},
    policy::Policy,
    status,
    status::Headline,
};

/// A fleet whose works change as the plan wishes. All start Ready on `g1`, and `new` is next.
struct World {
    policy: Policy,
    history: History,
    members: Vec<Member>,
    now: Timestamp,
    leading_since: Timestamp,
    promote: &'static str,
    approve: String,
    deleting: bool,
}

fn held(revision: &str, health: Health, since: Timestamp) -> Holding {
    Holding::Work(Held {
        revision: revision.into(),
        phase: Phase::Live,
        health,
        since,
        updated: since,
        relapses: 0,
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
        let member = |n| Member {
            name: format!("c{n}"),
            stage: Some(usize::from(n >= canaries)),
            online: true,
            link_since: now,
            paused: false,
            in_review: false,
            patched: false,
            holding: held("g1", Health::Ready, now),
            fault: None,
            is_remade: false,
            deselected_at: Some(now),
            missing: None,
            proof: Proof::Counts,
        };
        Self {
            policy: Policy::read(&serde_json::from_value(json!({"rollout": rollout})).unwrap())
                .unwrap(),
            history: History::of(&["g1", "new"]),
            members: (0..canaries + others).map(member).collect(),
            now,
            promote: "",
            approve: String::new(),
            leading_since: now,
            deleting: false,
        }
    }

    fn plan(&mut self) -> (Plan, Headline) {
        let setting = Setting {
            policy: &self.policy,
            now: self.now,
            leading_since: self.leading_since,
            promote: self.promote,
            approve: &self.approve,
            deleting: self.deleting,
        };
        let plan = plan::plan(&setting, &self.members, &mut self.history);
        let (_, headline) = status::progress("app", &setting, &self.members, &self.history, &plan);
        (plan, headline)
    }

    /// Plans and writes. Gives each cluster's revision, or `-` for a work that is going or gone.
    fn step(&mut self) -> String {
        let (plan, _) = self.plan();
        for (member, wish) in self.members.iter_mut().zip(plan.wishes) {
            match (
                wish.filter(|wish| wish.changes(member)),
                &mut member.holding,
            ) {
                (Some(Wish::Revision(revision)), holding) => {
                    *holding = held(&revision, starting(), self.now)
                }
                (Some(removal), Holding::Work(held)) => {
                    let phase = if removal == Wish::Empty {
                        Phase::Emptied
                    } else {
                        Phase::Deleting
                    };
                    *held = Held {
                        phase,
                        health: starting(),
                        since: self.now,
                        ..held.clone()
                    };
                }
                _ => {}
            }
        }
        let live = |member: &Member| {
            member
                .held()
                .filter(|held| held.phase == Phase::Live)
                .map_or("-".into(), |held| held.revision.clone())
        };
        self.members.iter().map(live).collect::<Vec<_>>().join(" ")
    }

    fn report(&mut self, n: usize, health: Health) {
        if let Holding::Work(held) = &mut self.members[n].holding {
            (held.health, held.since) = (health, self.now);
        }
    }

    fn push(&mut self, revision: &str) {
        if self.history.target() != revision {
            self.history.begin(revision.into(), String::new(), self.now);
        }
    }

    fn select(&mut self, n: usize, stage: Option<usize>) {
        let member = &mut self.members[n];
        (member.stage, member.deselected_at) = (stage, stage.is_none().then_some(self.now));
    }

    fn limit_removals(&mut self, limit: Value) {
        self.policy.removal_limit = serde_json::from_value(limit).unwrap();
    }

    fn stall(&mut self) -> Option<Reason> {
        match self.plan().1 {
            Headline::Stalled(reason, _) => Some(reason),
            _ => None,
        }
    }

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }
}
