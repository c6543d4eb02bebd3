use pennant_api::Problem;
use proptest::prelude::*;

use super::*;
use crate::addon::plan::Standing;

/// What an agent reports once it has had time. `bad` stalls, and `hang` never gets anywhere.
fn settle(world: &mut World, n: usize) {
    let (now, member) = (world.now, &mut world.members[n]);
    let (true, Holding::Work(held)) = (member.online, &mut member.holding) else {
        return;
    };
    let health = match held.revision.as_str() {
        // An engineer has mended it by hand.
        _ if member.paused => Health::Ready,
        "bad" => Health::Stalled("bad".into()),
        "hang" => starting(),
        _ => Health::Ready,
    };
    if held.health != health {
        (held.health, held.since, held.is_drifted) = (health, now, member.paused);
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
                7 => world.members[n].online ^= true,
                8 | 9 => {
                    // A resume undoes the edits, and the agent says so when it acknowledges that.
                    world.members[n].paused ^= true;
                    if world.members[n].held().is_some_and(|held| held.is_drifted) {
                        world.members[n].holding = held(&world.members[n].held().unwrap().revision, starting(), world.now);
                    }
                }
                11 => world.select(n, world.members[n].stage.xor(Some(usize::from(n >= canaries)))),
                10 => world.leading_since = world.now,
                _ => world.wait(400),
            }
            let fault = (world.history.target() == "typo").then(|| Problem::clipped(Reason::RenderFailed, ""));
            world.members.iter_mut().for_each(|member| member.fault = fault.clone());
            let before: Vec<Member> = world.members.clone();
            world.step();
            halted.extend(world.history.halt.as_ref().map(|_| world.history.target().to_owned()));
            for revision in ["bad", "hang"] {
                let has = |member: &&Member| member.on(revision).is_some();
                prop_assert!(world.members.iter().filter(has).count() <= concurrency + failures);
                let spread = before.iter().zip(&world.members).any(|(was, is)| !has(&was) && has(&is));
                prop_assert!(!spread || !halted.iter().any(|it| it == revision));
            }
        }
    }
}
