use pennant_common::pause::{self, Scope};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::{
    key::key,
    order::fixtures::{config_map, order},
};

fn shared() -> Key {
    key("", "ConfigMap", "default", "shared")
}

fn holding() -> Arc<Inventory> {
    let mut inventory = Inventory::default();
    inventory.enter(&shared(), "configmaps");
    let entry = inventory.get_mut(&shared()).unwrap();
    (entry.uid, entry.digest) = (Some("uid".into()), Some("digest".into()));
    Arc::new(inventory)
}

/// Works at revision 1 that hold the shared object and no longer list it.
fn roster(works: &[(&str, Value)]) -> Arc<Roster> {
    let (roster, _) = Roster::new();
    for (name, options) in works {
        roster.deliver(1, order(name, &[config_map(name)], options.clone()));
        roster.record(name, holding());
    }
    roster.checkpoint();
    roster
}

fn pause_locally(roster: &Roster, work: &str) {
    let pause = Pause::read(
        Scope::AppliedWork,
        Some(&[(pause::PAUSED.into(), "true".into())].into()),
    );
    roster.on_local(
        work,
        Local {
            version: 1,
            pause,
            ..Local::default()
        },
    );
}

fn denial(roster: &Roster, work: &str, purpose: Purpose) -> Option<Denial> {
    roster.permit(work, 1, &shared(), purpose).err()
}

fn report(status: &'static str) -> Report {
    Report {
        status: status.into(),
        ..Report::default()
    }
}

#[test]
fn a_pause_stops_its_work_and_shields_what_it_shares() {
    let roster = roster(&[("a", json!({})), ("b", json!({}))]);
    let in_flight = roster.permit("b", 1, &shared(), Purpose::Write).unwrap();
    pause_locally(&roster, "a");
    assert_eq!(denial(&roster, "a", Purpose::Write), Some(Denial::Halted));
    assert_eq!(
        denial(&roster, "b", Purpose::Write),
        Some(Denial::Shielded("a".into()))
    );

    assert!(roster.read(|board| board.is_being_written("a")));
    drop(in_flight);
    assert!(!roster.read(|board| board.is_being_written("a")));
}

#[test]
fn nothing_is_pruned_while_it_may_be_on_its_way_into_another_work() {
    let roster = roster(&[("a", json!({}))]);
    assert_eq!(denial(&roster, "a", Purpose::Prune), None);

    let taker = order("b", &[config_map("shared")], json!({}));
    roster.announce(&taker.wire);
    assert_eq!(
        denial(&roster, "a", Purpose::Prune),
        Some(Denial::Unsettled)
    );
    roster.deliver(2, taker);
    roster.checkpoint();
    assert_eq!(
        roster.leave("a", 1, &shared()),
        Err(Denial::Wanted("b".into()))
    );
    roster.record("b", holding());
    assert_eq!(roster.leave("a", 1, &shared()), Ok(vec!["b".into()]));
}

#[test]
fn a_work_that_has_left_stays_gone_through_its_next_order() {
    let roster = roster(&[("a", json!({})), ("b", json!({}))]);
    roster.leave("a", 1, &shared()).unwrap();
    roster.deliver(2, order("a", &[config_map("other")], json!({})));
    assert_eq!(roster.leave("b", 1, &shared()), Ok(vec![]));
}

#[test]
fn a_reader_that_becomes_an_owner_holds_the_prune() {
    let roster = roster(&[("a", json!({})), ("b", json!({}))]);
    let mut reading = (*holding()).clone();
    reading.get_mut(&shared()).unwrap().prune = Some(pennant_common::api::applied::Prune::ReadOnly);
    roster.record("b", Arc::new(reading));
    roster.deliver(2, order("b", &[config_map("shared")], json!({})));
    assert_eq!(
        roster.leave("a", 1, &shared()),
        Err(Denial::Wanted("b".into()))
    );
}

#[test]
fn a_dependency_is_not_ready_while_its_next_bundle_may_be_coming() {
    let roster = roster(&[
        ("base", json!({})),
        ("top", json!({"dependsOn": [{"name": "base"}]})),
    ]);
    roster.publish("base", 1, true, report("ready"));
    assert_eq!(roster.read(|board| board.dependency("top")), None);
    roster.announce(&order("base", &[config_map("next")], json!({})).wire);
    assert_eq!(
        roster.read(|board| board.dependency("top")),
        Some(Waiting::For("base".into()))
    );
}

#[test]
fn a_newer_order_halts_the_pass_and_voids_its_report() {
    let roster = roster(&[("a", json!({}))]);
    roster.deliver(2, order("a", &[config_map("shared")], json!({})));
    assert_eq!(denial(&roster, "a", Purpose::Write), Some(Denial::Halted));
    roster.publish("a", 1, true, report("old"));
    assert_eq!(roster.next_report(), None);
    roster.publish("a", 2, true, report("new"));
    assert_eq!(roster.next_report().unwrap().serial, 2);
}

#[test]
fn a_cycle_is_named_and_does_not_block_removal() {
    let on = |name: &str| json!({"dependsOn": [{"name": name}]});
    let roster = roster(&[("a", on("b")), ("b", on("a")), ("c", on("b"))]);
    roster.read(|board| {
        assert_eq!(
            board.dependency("a"),
            Some(Waiting::Cycle(["a", "b", "a"].map(String::from).into()))
        );
        assert_eq!(board.dependency("c"), Some(Waiting::For("b".into())));
        assert_eq!(
            (board.dependent("a"), board.dependent("b")),
            (None, Some("c".into()))
        );
    });
}

#[test]
fn a_work_that_has_only_seen_an_object_does_not_hold_up_its_dependency() {
    let roster = roster(&[
        ("base", json!({})),
        ("top", json!({"dependsOn": [{"name": "base"}]})),
    ]);
    let mut seen = (*holding()).clone();
    seen.get_mut(&shared()).unwrap().digest = None;
    roster.record("top", Arc::new(seen));
    assert_eq!(roster.read(|board| board.dependent("base")), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn only_the_last_work_to_leave_may_prune(
        turns in Just(vec!["a", "b", "c", "d"]).prop_shuffle(),
        recorded in prop::array::uniform4(any::<bool>()),
    ) {
        let roster = roster(&["a", "b", "c", "d"].map(|name| (name, json!({}))));
        for (n, work) in turns.iter().enumerate() {
            let keepers = roster.leave(work, 1, &shared()).unwrap();
            prop_assert_eq!(keepers.len(), 3 - n);
            prop_assert_eq!(denial(&roster, work, Purpose::Prune).is_none(), n == 3);
            if recorded[n] {
                roster.record(work, Arc::default());
            }
        }
    }
}
