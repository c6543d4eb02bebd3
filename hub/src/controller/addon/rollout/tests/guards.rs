//! Tests of the guards against one mistake reaching the fleet.

use pennant_api::{Problem, Reason};

use super::*;
use crate::model::MissingDependency;

/// Twenty clusters, of which two may lose the Addon in an hour. No rollout is under way.
fn fleet() -> World {
    let mut world = World::new(0, 20, json!({}));
    world.history = History::of(&["g1"]);
    world
}

/// How many clusters have lost the Addon, once the planner has had time to act.
fn lost(world: &mut World) -> usize {
    world.step();
    world.wait(2);
    world.step().matches('-').count()
}

fn approve(world: &mut World, attempt: u32) {
    world.approve = format!("{}/{attempt}", world.history.removals.status().unwrap().id);
}

#[test]
fn labels_that_change_one_by_one_are_held_together_and_stay_held_while_they_are_mended() {
    let mut world = fleet();
    for n in 0..5 {
        world.select(n, None);
        assert!(!world.step().contains('-'));
        world.wait(1);
    }
    for n in 0..5 {
        world.wait(7200);
        assert_eq!(
            (lost(&mut world), world.stall()),
            (0, Some(Reason::RemovalHeld))
        );
        world.select(n, Some(1));
    }
    assert!(matches!(world.plan().1, Summary::Ready(..)));
}

#[test]
fn the_limit_is_for_an_hour_and_counts_the_clusters_that_are_gone() {
    for (seconds, expected) in [(3000, 0), (3600, 1)] {
        let mut world = fleet();
        (0..2).for_each(|n| world.select(n, None));
        assert_eq!(lost(&mut world), 2);
        world.targets.drain(..2);
        world.wait(seconds);
        world.select(0, None);
        assert_eq!(lost(&mut world), expected);
    }
}

#[test]
fn an_approval_is_for_exactly_the_clusters_that_were_held_and_counts_once() {
    let mut world = fleet();
    (0..3).for_each(|n| world.select(n, None));
    world.step();
    let of_three = world.history.removals.status().unwrap().id;
    world.select(3, None);
    world.step();
    world.approve = of_three;
    assert_eq!(lost(&mut world), 0);
    world.select(3, Some(1));
    assert_eq!(lost(&mut world), 0);

    approve(&mut world, 2);
    (3..6).for_each(|n| world.select(n, None));
    assert_eq!(
        (lost(&mut world), world.stall()),
        (3, Some(Reason::RemovalHeld))
    );
}

#[test]
fn a_higher_limit_lets_held_removals_go_but_only_100_percent_takes_the_last_cluster() {
    let mut world = fleet();
    (0..20).for_each(|n| world.select(n, None));
    world.limit_removals(json!(1000));
    assert_eq!(lost(&mut world), 0);
    world.select(0, Some(1));
    assert_eq!(lost(&mut world), 0);
    world.limit_removals(json!(19));
    assert_eq!(lost(&mut world), 19);
    world.select(0, None);
    assert_eq!(lost(&mut world), 19);
    world.limit_removals(json!("100%"));
    assert_eq!(lost(&mut world), 20);
}

#[test]
fn a_cluster_that_was_made_again_loses_nothing_unasked_whatever_the_limit() {
    let mut world = fleet();
    world.limit_removals(json!("100%"));
    world.select(0, None);
    world.targets[0].is_recreated = true;
    assert_eq!(
        (lost(&mut world), world.stall()),
        (0, Some(Reason::RemovalHeld))
    );
    approve(&mut world, 1);
    assert_eq!(lost(&mut world), 1);
}

#[test]
fn clusters_that_have_been_approved_to_go_do_not_raise_the_limit() {
    let mut world = World::new(0, 40, json!({"maxConcurrency": 1}));
    world.history = History::of(&["g1"]);
    (0..30).for_each(|n| world.select(n, None));
    world.step();
    approve(&mut world, 1);
    world.step();
    (30..33).for_each(|n| world.select(n, None));
    world.step();
    assert_eq!(world.history.removals.status().unwrap().count, 3);
}

#[test]
fn a_typo_that_leaves_only_the_canary_neither_ends_a_halt_nor_a_soak() {
    for halts in [true, false] {
        let mut world = World::new(1, 3, json!({"maxConcurrency": 1}));
        world.step();
        world.report(0, Health::Ready);
        if halts {
            world.wait(60);
            world.step();
            world.report(1, Health::Stalled("bad".into()));
        }
        let before = world.step();
        for stage in [None, Some(1)] {
            (1..4).for_each(|n| world.select(n, stage));
            assert_eq!(world.step(), before);
        }
        assert_eq!(
            (world.history.halt.is_some(), world.history.good.as_deref()),
            (halts, Some("g1"))
        );
    }
}

#[test]
fn an_empty_stage_stalls_until_it_is_promoted_but_not_on_the_way_back() {
    let mut world = World::new(1, 1, json!({}));
    world.select(0, Some(1));
    assert_eq!(
        (world.step(), world.stall()),
        ("g1 g1".into(), Some(Reason::EmptyStage))
    );
    world.promote = "2/canary";
    assert_eq!(world.step(), "new new");
    world.push("g1");
    assert_eq!(world.step(), "g1 g1");
}

#[test]
fn a_canary_with_a_masking_patch_passes_no_stage_and_is_named_if_another_does() {
    let mut world = World::new(2, 1, json!({}));
    world.targets[1].online = false;
    world.step();
    world.report(0, Health::Ready);
    world.wait(3600);
    world.targets[0].evidence = Evidence::Unchecked;
    assert_eq!((world.step(), world.stall()), ("new g1 g1".into(), None));
    world.targets[0].evidence = Evidence::Masked("patches[0]".into());
    assert_eq!(
        (world.step(), world.stall()),
        ("new g1 g1".into(), Some(Reason::MaskedByPatch))
    );

    world.targets[1].online = true;
    world.step();
    world.report(1, Health::Ready);
    world.wait(60);
    assert_eq!(world.step(), "new new new");
    assert_eq!(
        world.history.warnings,
        ["c0 proved nothing for the stage canary: patches[0]"]
    );
}

#[test]
fn a_promotion_waits_for_the_check_of_patches_and_keeps_its_warning() {
    let mut world = World::new(1, 1, json!({}));
    world.step();
    world.report(0, Health::Ready);
    world.targets[0].evidence = Evidence::Unchecked;
    world.promote = "2/canary";
    assert_eq!(world.step(), "new g1");
    world.targets[0].evidence = Evidence::Masked("patches[0]".into());
    assert_eq!(world.step(), "new new");
    assert_eq!(
        world.history.warnings,
        ["c0 proved nothing for the stage canary: patches[0]"]
    );
}

#[test]
fn a_failing_revision_that_comes_back_goes_no_further_whether_or_not_it_had_halted() {
    for health in [Health::Stalled("bad".into()), starting()] {
        let mut world = World::new(0, 3, json!({"maxConcurrency": 1}));
        world.step();
        world.report(0, health);
        world.step();
        world.wait(10);
        world.push("typo");
        world.wait(10);
        world.push("new");
        assert_eq!(world.step(), "new g1 g1");
        world.wait(600);
        assert_eq!(
            (world.step(), world.stall()),
            ("new g1 g1".into(), Some(Reason::Halted))
        );
    }
}

#[test]
fn a_render_that_waits_for_a_dependency_that_does_not_exist_fails_after_half_a_minute() {
    let mut world = World::new(1, 1, json!({}));
    world.targets[0].render_error = Some(Problem::clipped(Reason::DependencyNotReady, ""));
    world.targets[0].missing = MissingDependency::next(None, Some("cert-manger"), world.now);
    world.wait(29);
    assert_eq!(world.stall(), None);
    world.wait(1);
    assert!(
        matches!(world.plan().1, Summary::Stalled(Reason::Halted, why) if why.contains("cert-manger"))
    );
}
