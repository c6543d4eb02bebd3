//! Tests of stages, soaks, halts and rollbacks.

use pennant_api::{Problem, Reason};

use super::*;
use crate::controller::addon::rollout::plan::TargetState;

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
    assert!(matches!(world.plan().1, Summary::Reconciling(..)));
    (0..4).for_each(|n| world.report(n, Health::Ready));
    assert!(matches!(world.plan().1, Summary::Ready(..)));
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
    (world.targets[0].online, world.targets[0].online_changed_at) = (false, world.now);
    world.wait(299);
    assert_eq!(world.step(), "new g1");
    world.wait(1);
    assert!(
        matches!(world.plan().1, Summary::Stalled(Reason::Halted, why) if why.contains("is being rolled back"))
    );
    assert_eq!(world.step(), "g1 g1");
    assert!(
        matches!(world.plan().1, Summary::Stalled(Reason::RolledBack, why) if why.contains("c0") && why.contains("silent"))
    );
}

#[test]
fn a_halt_lasts_until_a_retry_and_newcomers_get_the_good_revision() {
    let mut world = World::new(2, 2, json!({"maxConcurrency": 1}));
    world.targets[3].presence = WorkPresence::Absent;
    world.targets[3].online = false;
    world.step();
    world.report(0, Health::Stalled("bad".into()));
    assert_eq!(world.step(), "new g1 g1 -");
    world.report(0, Health::Ready);
    world.targets[3].online = true;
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
        world.targets[0].paused,
        world.targets[1].online,
        world.targets[2].online,
    ) = (true, false, false);
    world.wait(3600);
    assert_eq!(world.step(), "g1 g1 g1 g1");
    world.targets[2].online = true;
    world.step();
    world.report(2, Health::Ready);
    world.wait(60);
    assert_eq!(world.step(), "g1 g1 new new");
    world.report(3, Health::Ready);
    assert!(matches!(
        world.plan().1,
        Summary::Reconciling(Reason::AwaitingClusters, _)
    ));
    (world.targets[0].paused, world.targets[1].online) = (false, true);
    assert_eq!(world.step(), "new new new new");
}

#[test]
fn a_restored_work_follows_its_addon_out_of_turn_but_not_into_a_halt() {
    let step = |on_failure: &str, halted: bool| {
        let mut world = World::new(1, 3, json!({"maxConcurrency": 1, "onFailure": on_failure}));
        for (n, target) in world.targets.iter_mut().enumerate() {
            (target.paused, target.in_review) = (true, n > 0);
        }
        world.targets[2].presence = WorkPresence::Absent;
        world.targets[3].presence = present("new", starting(), world.now);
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
    world.targets[0].render_error = Some(Problem::clipped(Reason::RenderFailed, "typo"));
    let (plan, summary) = world.plan();
    assert_eq!(
        (plan.actions, summary),
        (
            vec![None, None],
            Summary::Stalled(Reason::RenderFailed, "c0: typo".into())
        )
    );
    world.targets[0].render_error = None;
    assert_eq!(world.step(), "new g1");
}

#[test]
fn waiting_for_a_dependency_is_no_failure() {
    let mut world = World::new(1, 1, json!({}));
    world.step();
    world.report(0, Health::Waiting("cert-manager".into()));
    world.wait(86400);
    assert_eq!(
        world.plan().0.states,
        [
            TargetState::Updating("cert-manager".into()),
            TargetState::Queued
        ]
    );
}

#[test]
fn removals_take_turns_and_only_a_deletion_passes_a_pause() {
    let mut world = World::new(0, 3, json!({"maxConcurrency": 1}));
    world.limit_removals(json!("100%"));
    (0..3).for_each(|n| world.select(n, None));
    world.targets[0].paused = true;
    assert_eq!(
        (world.step(), world.step()),
        ("g1 - g1".into(), "g1 - g1".into())
    );
    world.report(1, Health::Ready);
    assert_eq!(
        world.plan().0.actions,
        [None, Some(TargetAction::Delete), None]
    );
    world.targets.remove(1);
    world.deleting = true;
    assert_eq!(world.plan().0.actions, [Some(TargetAction::Delete), None]);
}

#[test]
fn selecting_a_cluster_again_calls_off_its_removal_even_under_a_pause() {
    let mut world = World::new(0, 1, json!({}));
    world.limit_removals(json!("100%"));
    world.select(0, None);
    assert_eq!(world.step(), "-");
    (world.targets[0].stage, world.targets[0].paused) = (Some(1), true);
    assert_eq!(world.step(), "g1");
}

#[test]
fn clusters_that_never_left_the_good_revision_do_not_hold_up_the_way_back() {
    let mut world = World::new(1, 2, json!({"maxConcurrency": 1}));
    world.report(1, Health::Stalled("for reasons of its own".into()));
    world.targets[2].online = false;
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
    (world.targets[1].paused, world.targets[2].paused) = (true, true);
    world.step();
    world.report(0, Health::Ready);
    world.wait(60);
    world.step();
    (world.targets[1].paused, world.targets[2].paused) = (false, false);
    world.step();
    world.report(1, Health::Stalled("bad".into()));
    assert_eq!(world.step(), "new new g1");
}

#[test]
fn a_crash_loop_fails_and_a_stage_of_failures_halts_whatever_the_budget() {
    let mut world = World::new(1, 3, json!({"maxFailures": 2, "onFailure": "Rollback"}));
    world.step();
    if let WorkPresence::Present(work) = &mut world.targets[0].presence {
        work.flaps = 3;
    }
    assert_eq!(world.step(), "g1 g1 g1 g1");
}

#[test]
fn a_cluster_whose_apis_are_unknown_keeps_its_work_as_it_is() {
    let mut world = World::new(0, 1, json!({}));
    (world.targets[0].online, world.targets[0].render_error) =
        (false, Some(Problem::clipped(Reason::AwaitingAgent, "")));
    assert_eq!(world.plan().0.actions, [None]);
}
