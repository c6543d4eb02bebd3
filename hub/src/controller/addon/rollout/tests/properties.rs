//! Tests of limits that hold whatever the order of events.

use pennant_api::Problem;
use proptest::prelude::*;

use super::*;
use crate::controller::addon::rollout::plan::TargetState;

/// Simulates an agent's final report. `bad` stalls, and `hang` never becomes Ready.
fn settle(world: &mut World, n: usize) {
    let (now, target) = (world.now, &mut world.targets[n]);
    let (true, WorkPresence::Present(work)) = (target.online, &mut target.presence) else {
        return;
    };
    let health = match work.revision.as_str() {
        // An engineer has fixed the paused cluster by hand.
        _ if target.paused => Health::Ready,
        "bad" => Health::Stalled("bad".into()),
        "hang" => starting(),
        _ => Health::Ready,
    };
    if work.health != health {
        (work.health, work.since, work.is_drifted) = (health, now, target.paused);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn no_order_of_events_breaks_a_limit(events in prop::collection::vec((0..6usize, 0..8u8), 0..60), limit in 1..4usize) {
        let mut world = World::new(2, 4, json!({"maxConcurrency": limit}));
        let mut canary_was_ready = false;
        for (n, event) in events {
            match event {
                0..3 => world.report(n, Health::Ready),
                3 => world.targets[n].online ^= true,
                4 => world.targets[n].paused ^= true,
                5 if n == 0 => world.report(n, Health::Stalled("bad".into())),
                _ => world.wait(40),
            }
            canary_was_ready |= world.targets[..2].iter().any(|m| m.work_at("new").is_some_and(|work| work.health == Health::Ready));
            let (plan, summary) = world.plan();
            let starts = |(target, action): &(&RolloutTarget, &Option<TargetAction>)| action.as_ref().is_some_and(|action| action.changes(target));
            let started: Vec<_> = world.targets.iter().zip(&plan.actions).filter(starts).map(|(target, _)| target).collect();
            let busy = plan.states.iter().filter(|state| matches!(state, TargetState::Updating(_))).count();
            prop_assert!(started.is_empty() || (busy + started.len() <= limit && world.history.halt.is_none()));
            prop_assert!(started.iter().all(|m| m.online && !m.paused && (m.stage == Some(0) || canary_was_ready)));
            let all_ready = world.targets.iter().all(|m| m.work_at("new").is_some_and(|work| work.health == Health::Ready));
            prop_assert!(all_ready || !matches!(summary, Summary::Ready(..)));
            world.step();
        }
    }

    #[test]
    fn a_failing_revision_reaches_no_more_clusters_than_the_budget_allows(
        events in prop::collection::vec((0..6usize, 0..13u8), 0..80),
        (canaries, concurrency, failures) in (0..3usize, 1..3usize, 0..2usize),
        on_failure in prop::sample::select(&["Halt", "Rollback"][..]),
    ) {
        let rollout = json!({"maxConcurrency": concurrency, "maxFailures": failures, "onFailure": on_failure});
        let mut world = World::new(canaries, 6 - canaries, rollout);
        world.limit_removals(json!(0));
        let mut halted = Vec::new();
        for (n, event) in events {
            world.wait(1);
            match event {
                0..3 => world.push(["bad", "bad", "hang", "typo", "fix", "g1"][n]),
                3..7 => settle(&mut world, n),
                7 => world.targets[n].online ^= true,
                8 | 9 => {
                    // A resume undoes the edits, and the agent says so when it acknowledges that.
                    world.targets[n].paused ^= true;
                    if world.targets[n].work().is_some_and(|work| work.is_drifted) {
                        world.targets[n].presence = present(&world.targets[n].work().unwrap().revision, starting(), world.now);
                    }
                }
                11 => world.select(n, world.targets[n].stage.xor(Some(usize::from(n >= canaries)))),
                10 => world.leading_since = world.now,
                _ => world.wait(400),
            }
            let render_error = (world.history.latest() == "typo").then(|| Problem::clipped(Reason::RenderFailed, ""));
            world.targets.iter_mut().for_each(|target| target.render_error = render_error.clone());
            let before: Vec<RolloutTarget> = world.targets.clone();
            world.step();
            halted.extend(world.history.halt.as_ref().map(|_| world.history.latest().to_owned()));
            for revision in ["bad", "hang"] {
                let has = |target: &&RolloutTarget| target.work_at(revision).is_some();
                prop_assert!(world.targets.iter().filter(has).count() <= concurrency + failures);
                let spread = before.iter().zip(&world.targets).any(|(was, is)| !has(&was) && has(&is));
                prop_assert!(!spread || !halted.iter().any(|it| it == revision));
            }
        }
    }
}
