use jiff::{SignedDuration, Timestamp};
use pennant_render::Error;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    history::History,
    member::{Health, Held, Holding, Member, Phase},
    plan::{self, Plan, Setting, Standing, Wish},
    policy::Policy,
    status::{self, Headline},
};

/// A fleet whose works change as the plan wishes. All start Ready on `g1`, and `new` is next.
struct World {
    policy: Policy,
    history: History,
    members: Vec<Member>,
    now: Timestamp,
    leading_since: Timestamp,
    promote: &'static str,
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
        attached: true,
    })
}

fn starting() -> Health {
    Health::Progressing("starting".into())
}

impl World {
    /// The first `canaries` clusters are a stage with a soak of one minute.
    fn new(canaries: usize, others: usize, mut rollout: Value) -> Self {
        rollout["stages"] = json!([{"name": "canary", "clusterSelector": {}, "soak": "1m"}]);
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
        };
        Self {
            policy: Policy::read(&serde_json::from_value(json!({"rollout": rollout})).unwrap())
                .unwrap(),
            history: History::of(&["g1", "new"]),
            members: (0..canaries + others).map(member).collect(),
            now,
            promote: "",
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
            deleting: self.deleting,
        };
        let plan = plan::plan(&setting, &self.members, &mut self.history);
        let (_, headline) = status::progress(&setting, &self.members, &self.history, &plan);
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

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }
}

#[test]
fn stages_soak_and_then_go_a_few_at_a_time() {
    let mut world = World::new(1, 3, json!({"maxConcurrency": "50%"}));
    assert_eq!(world.step(), "new g1 g1 g1");
    world.wait(30);
    world.report(0, Health::Ready);
    world.wait(59);
    assert_eq!(world.step(), "new g1 g1 g1");
    assert_eq!(
        world.plan().0.wake,
        Some(world.now + SignedDuration::from_secs(1))
    );
    world.wait(1);
    assert_eq!(world.step(), "new new new g1");
    world.report(2, Health::Ready);
    assert_eq!(world.step(), "new new new new");
    assert!(matches!(world.plan().1, Headline::Reconciling(..)));
    (0..4).for_each(|n| world.report(n, Health::Ready));
    assert!(matches!(world.plan().1, Headline::Ready(..)));
    assert_eq!(world.history.good.as_deref(), Some("new"));
}

#[test]
fn a_canary_that_was_ready_and_goes_silent_fails_and_is_rolled_back() {
    let mut world = World::new(
        1,
        1,
        json!({"onFailure": "Rollback", "progressDeadline": "5m"}),
    );
    world.step();
    world.report(0, Health::Ready);
    world.wait(10);
    (world.members[0].online, world.members[0].link_since) = (false, world.now);
    world.wait(299);
    assert_eq!(world.step(), "new g1");
    world.wait(1);
    assert!(
        matches!(world.plan().1, Headline::Stalled("Halted", why) if why.contains("is being rolled back"))
    );
    assert_eq!(world.step(), "g1 g1");
    assert!(
        matches!(world.plan().1, Headline::Stalled("RolledBack", why) if why.contains("c0") && why.contains("silent"))
    );
}

#[test]
fn a_halt_lasts_until_a_retry_and_newcomers_get_the_good_revision() {
    let mut world = World::new(2, 2, json!({"maxConcurrency": 1}));
    world.members[3].holding = Holding::Nothing;
    world.members[3].online = false;
    world.step();
    world.report(0, Health::Stalled("bad".into()));
    assert_eq!(world.step(), "new g1 g1 -");
    world.report(0, Health::Ready);
    world.members[3].online = true;
    world.wait(3600);
    assert_eq!(world.step(), "new g1 g1 g1");
    assert!(world.history.retry("1", world.now) && !world.history.retry("1", world.now));
    assert_eq!(world.step(), "new new g1 g1");
}

#[test]
fn failures_within_the_budget_free_their_slots() {
    let mut world = World::new(0, 3, json!({"maxConcurrency": 1, "maxFailures": 1}));
    world.step();
    world.report(0, Health::Stalled("bad".into()));
    assert_eq!(world.step(), "new new g1");
    world.report(1, Health::Stalled("bad".into()));
    assert_eq!(world.step(), "new new g1");
    assert!(world.history.halt.is_some());
}

#[test]
fn paused_and_offline_clusters_block_nothing_but_prove_nothing() {
    let mut world = World::new(3, 1, json!({}));
    (
        world.members[0].paused,
        world.members[1].online,
        world.members[2].online,
    ) = (true, false, false);
    world.wait(3600);
    assert_eq!(world.step(), "g1 g1 g1 g1");
    world.members[2].online = true;
    world.step();
    world.report(2, Health::Ready);
    world.wait(60);
    assert_eq!(world.step(), "g1 g1 new new");
    world.report(3, Health::Ready);
    assert!(matches!(
        world.plan().1,
        Headline::Reconciling("AwaitingClusters", _)
    ));
    (world.members[0].paused, world.members[1].online) = (false, true);
    assert_eq!(world.step(), "new new new new");
}

#[test]
fn a_restored_work_follows_its_addon_out_of_turn_but_not_into_a_halt() {
    let step = |on_failure: &str, halted: bool| {
        let mut world = World::new(1, 3, json!({"maxConcurrency": 1, "onFailure": on_failure}));
        for (n, member) in world.members.iter_mut().enumerate() {
            (member.paused, member.in_review) = (true, n > 0);
        }
        world.members[2].holding = Holding::Nothing;
        world.members[3].holding = held("new", starting(), world.now);
        if halted {
            world.history.fail(String::new());
        }
        world.step()
    };
    assert_eq!(step("Halt", false), "g1 new new new");
    assert_eq!(step("Halt", true), "g1 g1 - new");
    assert_eq!(step("Rollback", true), "g1 g1 - g1");
}

#[test]
fn a_promotion_is_for_one_stage_of_one_revision() {
    let mut world = World::new(1, 1, json!({}));
    world.promote = "1/canary";
    assert_eq!(world.step(), "new g1");
    world.promote = "2/canary/once";
    assert_eq!(world.step(), "new new");
    world.history.fail(String::new());
    world.history.retry("1", world.now);
    assert_eq!(world.plan().0.stage, Some(0));
}

#[test]
fn a_failed_render_touches_nothing_and_halts_nothing() {
    let mut world = World::new(1, 1, json!({"onFailure": "Rollback"}));
    world.members[0].fault = Some(Error::new("RenderFailed", "typo"));
    let (plan, headline) = world.plan();
    assert_eq!(
        (plan.wishes, headline),
        (
            vec![None, None],
            Headline::Stalled("RenderFailed", "c0: typo".into())
        )
    );
    world.members[0].fault = None;
    assert_eq!(world.step(), "new g1");
}

#[test]
fn waiting_for_a_dependency_is_no_failure() {
    let mut world = World::new(1, 1, json!({}));
    world.step();
    world.report(0, Health::Waiting("cert-manager".into()));
    world.wait(86400);
    assert_eq!(
        world.plan().0.standings,
        [Standing::Updating("cert-manager".into()), Standing::Queued]
    );
}

#[test]
fn removals_take_turns_and_only_a_deletion_passes_a_pause() {
    let mut world = World::new(0, 3, json!({"maxConcurrency": 1}));
    world
        .members
        .iter_mut()
        .for_each(|member| member.stage = None);
    world.members[0].paused = true;
    assert_eq!(
        (world.step(), world.step()),
        ("g1 - g1".into(), "g1 - g1".into())
    );
    world.report(1, Health::Ready);
    assert_eq!(world.plan().0.wishes, [None, Some(Wish::Delete), None]);
    world.members.remove(1);
    world.deleting = true;
    assert_eq!(world.plan().0.wishes, [Some(Wish::Delete), None]);
}

#[test]
fn selecting_a_cluster_again_calls_off_its_removal_even_under_a_pause() {
    let mut world = World::new(0, 1, json!({}));
    world.members[0].stage = None;
    assert_eq!(world.step(), "-");
    (world.members[0].stage, world.members[0].paused) = (Some(1), true);
    assert_eq!(world.step(), "g1");
}

#[test]
fn clusters_that_never_left_the_good_revision_do_not_hold_up_the_way_back() {
    let mut world = World::new(1, 2, json!({"maxConcurrency": 1}));
    world.report(1, Health::Stalled("for reasons of its own".into()));
    world.members[2].online = false;
    world.step();
    world.wait(3600);
    world.history.begin("g1".into(), String::new(), world.now);
    assert_eq!(world.step(), "g1 g1 g1");
    world.wait(3600);
    world.report(0, Health::Ready);
    world.step();
    assert_eq!(world.history.halt, None);
}

#[test]
fn a_new_leader_hears_from_the_canary_before_it_ends_a_soak() {
    let mut world = World::new(1, 1, json!({}));
    world.step();
    world.report(0, Health::Ready);
    world.wait(3600);
    world.leading_since = world.now;
    assert_eq!(world.step(), "new g1");
    world.wait(30);
    assert_eq!(world.step(), "new new");
}

#[test]
fn a_last_stage_that_is_all_paused_is_still_guarded_when_it_resumes() {
    let mut world = World::new(1, 2, json!({"maxConcurrency": 1}));
    (world.members[1].paused, world.members[2].paused) = (true, true);
    world.step();
    world.report(0, Health::Ready);
    world.wait(60);
    world.step();
    (world.members[1].paused, world.members[2].paused) = (false, false);
    world.step();
    world.report(1, Health::Stalled("bad".into()));
    assert_eq!(world.step(), "new new g1");
}

#[test]
fn a_crash_loop_fails_and_a_stage_of_failures_halts_whatever_the_budget() {
    let mut world = World::new(1, 3, json!({"maxFailures": 2, "onFailure": "Rollback"}));
    world.step();
    if let Holding::Work(held) = &mut world.members[0].holding {
        held.relapses = 3;
    }
    assert_eq!(world.step(), "g1 g1 g1 g1");
}

#[test]
fn a_cluster_whose_apis_are_unknown_keeps_its_work_as_it_is() {
    let mut world = World::new(0, 1, json!({}));
    (world.members[0].online, world.members[0].fault) =
        (false, Some(Error::new(Error::AWAITING_AGENT, "")));
    assert_eq!(world.plan().0.wishes, [None]);
}

proptest! {
    #[test]
    fn no_order_of_events_breaks_a_limit(events in prop::collection::vec((0..6usize, 0..8u8), 0..60), limit in 1..4usize) {
        let mut world = World::new(2, 4, json!({"maxConcurrency": limit}));
        let mut canary_was_ready = false;
        for (n, event) in events {
            match event {
                0..3 => world.report(n, Health::Ready),
                3 => world.members[n].online ^= true,
                4 => world.members[n].paused ^= true,
                5 if n == 0 => world.report(n, Health::Stalled("bad".into())),
                _ => world.wait(40),
            }
            canary_was_ready |= world.members[..2].iter().any(|m| m.on("new").is_some_and(|held| held.health == Health::Ready));
            let (plan, headline) = world.plan();
            let starts = |(member, wish): &(&Member, &Option<Wish>)| wish.as_ref().is_some_and(|wish| wish.changes(member));
            let started: Vec<_> = world.members.iter().zip(&plan.wishes).filter(starts).map(|(member, _)| member).collect();
            let busy = plan.standings.iter().filter(|standing| matches!(standing, Standing::Updating(_))).count();
            prop_assert!(started.is_empty() || (busy + started.len() <= limit && world.history.halt.is_none()));
            prop_assert!(started.iter().all(|m| m.online && !m.paused && (m.stage == Some(0) || canary_was_ready)));
            let all_ready = world.members.iter().all(|m| m.on("new").is_some_and(|held| held.health == Health::Ready));
            prop_assert!(all_ready || !matches!(headline, Headline::Ready(..)));
            world.step();
        }
    }
}
