use pennant_api::{pause, pause::Scope};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    key::key,
    order::fixtures::{config_map, order},
};

fn shared() -> ObjectRef {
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
    let (roster, _) = Roster::new(Instance::default());
    for (name, options) in works {
        roster.deliver(1, order(name, &[config_map(name)], options.clone()));
        roster.record(name, holding(), Dependencies::default());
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
            holder: Some(Instance::default()),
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
    roster.record("b", holding(), Dependencies::default());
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
    reading.get_mut(&shared()).unwrap().prune = Some(pennant_api::applied::Prune::ReadOnly);
    roster.record("b", Arc::new(reading), Dependencies::default());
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
    roster.record("top", Arc::new(seen), Dependencies::default());
    assert_eq!(roster.read(|board| board.dependent("base")), None);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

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
                roster.record(work, Arc::default(), Dependencies::default());
            }
        }
    }
}

/// An AppliedWork of the instance b that has the shared object.
fn of_b(work: &str, version: u64, spec: Value) -> AppliedWork {
    let mut object = json!({
        "metadata": {"name": work, "resourceVersion": version.to_string(), "labels": {"pennant.dev/instance": "b"}},
        "spec": spec,
    });
    object["spec"]["inventory"] = json!(holding().shelves());
    serde_json::from_value(object).unwrap()
}

#[test]
fn another_instances_work_keeps_its_objects_until_it_is_seen_to_go() {
    let roster = roster(&[("own", json!({}))]);
    roster.on_foreign(of_b("theirs", 5, json!({})));
    roster.drop_foreign("theirs", 4);
    assert_eq!(
        denial(&roster, "own", Purpose::Prune),
        Some(Denial::Wanted("theirs".into()))
    );
    roster.drop_foreign("theirs", 5);
    assert_eq!(denial(&roster, "own", Purpose::Prune), None);

    roster.on_local("own", Local::of(&of_b("own", 6, json!({})).metadata, false));
    assert_eq!(denial(&roster, "own", Purpose::Write), Some(Denial::Halted));
}

#[test]
fn drains_reach_over_instances_and_through_works_with_no_rules() {
    let needs = |name: &str| json!({"dependsOn": [{"name": name}]});
    let roster = roster(&[("middle", needs("base")), ("own", needs("middle"))]);
    roster.on_foreign(of_b(
        "base",
        1,
        json!({"drain": {"update": {"id": "x", "phase": "Draining"}}}),
    ));
    roster.on_foreign(of_b(
        "top",
        1,
        json!({"dependsOn": ["own"], "drain": {"timeoutSeconds": 1}}),
    ));
    roster.on_foreign(of_b("apart", 1, json!({"drain": {"timeoutSeconds": 1}})));
    let found = roster.read(|board| board.neighbours("own", Timestamp::now()));
    assert_eq!((found.requests.len(), found.dependents.len()), (1, 1));
    assert_eq!(
        (&*found.requests[0].work, &*found.dependents[0].work),
        ("base", "top")
    );
}
