//! Tests of the rules between works.

use pennant_api::pause::{self, Scope};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::test_fixtures::{config_map, key, order};

fn shared() -> ObjectRef {
    key("", "ConfigMap", "default", "shared")
}

fn holding() -> Arc<Inventory> {
    let mut inventory = Inventory::default();
    inventory.insert(&shared(), "configmaps");
    let entry = inventory.get_mut(&shared()).unwrap();
    (entry.uid, entry.digest) = (Some("uid".into()), Some("digest".into()));
    Arc::new(inventory)
}

/// Works at revision 1 that hold the shared object and no longer list it.
fn registry(works: &[(&str, Value)]) -> Arc<WorkRegistry> {
    let (registry, _) = WorkRegistry::new(Instance::default());
    for (name, options) in works {
        registry.deliver(1, order(name, &[config_map(name)], options.clone()));
        registry.record(name, holding(), Dependencies::default());
    }
    registry.checkpoint();
    registry
}

fn pause_locally(registry: &WorkRegistry, work: &str) {
    let pause = Pause::read(
        Scope::AppliedWork,
        Some(&[(pause::PAUSED.into(), "true".into())].into()),
    );
    registry.on_applied_work(
        work,
        AppliedWorkMeta {
            version: 1,
            holder: Some(Instance::default()),
            pause,
            ..AppliedWorkMeta::default()
        },
    );
}

fn denial(registry: &WorkRegistry, work: &str, purpose: Purpose) -> Option<Denial> {
    registry.permit(work, 1, &shared(), purpose).err()
}

fn report(status: &'static str) -> Report {
    Report {
        status: status.into(),
        ..Report::default()
    }
}

#[test]
fn a_pause_stops_its_work_and_protects_what_it_shares() {
    let registry = registry(&[("a", json!({})), ("b", json!({}))]);
    let in_flight = registry.permit("b", 1, &shared(), Purpose::Write).unwrap();
    pause_locally(&registry, "a");
    assert_eq!(denial(&registry, "a", Purpose::Write), Some(Denial::Halted));
    assert_eq!(
        denial(&registry, "b", Purpose::Write),
        Some(Denial::PausedBy("a".into()))
    );

    assert!(registry.read(|state| state.is_being_written("a")));
    drop(in_flight);
    assert!(!registry.read(|state| state.is_being_written("a")));
}

#[test]
fn a_session_writes_only_under_a_stored_pause_and_a_resume_waits_for_it() {
    use futures::FutureExt;
    let registry = registry(&[("a", json!({}))]);
    assert!(registry.edit_permit("a").is_none());
    pause_locally(&registry, "a");
    assert!(registry.edit_permit("a").is_none());
    registry.allow_edits("a");
    let in_flight = registry.edit_permit("a").unwrap();

    assert_eq!(registry.end_edits("a").now_or_never(), None);
    assert!(registry.edit_permit("a").is_none());
    drop(in_flight);
    assert_eq!(registry.end_edits("a").now_or_never(), Some(true));
    assert_eq!(registry.end_edits("a").now_or_never(), Some(false));
}

#[test]
fn nothing_is_pruned_while_it_may_be_on_its_way_into_another_work() {
    let registry = registry(&[("a", json!({}))]);
    assert_eq!(denial(&registry, "a", Purpose::Prune), None);

    let taker = order("b", &[config_map("shared")], json!({}));
    registry.order_arriving(&taker.wire);
    assert_eq!(
        denial(&registry, "a", Purpose::Prune),
        Some(Denial::AwaitingCheckpoint)
    );
    registry.deliver(2, taker);
    registry.checkpoint();
    assert_eq!(
        registry.leave("a", 1, &shared()),
        Err(Denial::ClaimedBy("b".into()))
    );
    registry.record("b", holding(), Dependencies::default());
    assert_eq!(registry.leave("a", 1, &shared()), Ok(vec!["b".into()]));
}

#[test]
fn a_work_that_has_left_stays_gone_through_its_next_order() {
    let registry = registry(&[("a", json!({})), ("b", json!({}))]);
    registry.leave("a", 1, &shared()).unwrap();
    registry.deliver(2, order("a", &[config_map("other")], json!({})));
    assert_eq!(registry.leave("b", 1, &shared()), Ok(vec![]));
}

#[test]
fn a_reader_that_becomes_an_owner_holds_the_prune() {
    let registry = registry(&[("a", json!({})), ("b", json!({}))]);
    let mut reading = (*holding()).clone();
    reading.get_mut(&shared()).unwrap().prune = Some(pennant_api::applied::Prune::ReadOnly);
    registry.record("b", Arc::new(reading), Dependencies::default());
    registry.deliver(2, order("b", &[config_map("shared")], json!({})));
    assert_eq!(
        registry.leave("a", 1, &shared()),
        Err(Denial::ClaimedBy("b".into()))
    );
}

#[test]
fn a_dependency_is_not_ready_while_its_next_bundle_may_be_coming() {
    let registry = registry(&[
        ("base", json!({})),
        ("top", json!({"dependsOn": [{"name": "base"}]})),
    ]);
    registry.publish("base", 1, true, report("ready"));
    assert_eq!(registry.read(|state| state.dependency("top")), None);
    registry.order_arriving(&order("base", &[config_map("next")], json!({})).wire);
    assert_eq!(
        registry.read(|state| state.dependency("top")),
        Some(Waiting::For("base".into()))
    );
}

#[test]
fn a_newer_order_halts_the_run_and_voids_its_report() {
    let registry = registry(&[("a", json!({}))]);
    registry.deliver(2, order("a", &[config_map("shared")], json!({})));
    assert_eq!(denial(&registry, "a", Purpose::Write), Some(Denial::Halted));
    registry.publish("a", 1, true, report("old"));
    assert_eq!(registry.next_report(), None);
    registry.publish("a", 2, true, report("new"));
    assert_eq!(registry.next_report().unwrap().serial, 2);
}

#[test]
fn a_cycle_is_named_and_does_not_block_removal() {
    let on = |name: &str| json!({"dependsOn": [{"name": name}]});
    let registry = registry(&[("a", on("b")), ("b", on("a")), ("c", on("b"))]);
    registry.read(|state| {
        assert_eq!(
            state.dependency("a"),
            Some(Waiting::Cycle(["a", "b", "a"].map(String::from).into()))
        );
        assert_eq!(state.dependency("c"), Some(Waiting::For("b".into())));
        assert_eq!(
            (state.dependent("a"), state.dependent("b")),
            (None, Some("c".into()))
        );
    });
}

#[test]
fn a_work_that_has_only_seen_an_object_does_not_hold_up_its_dependency() {
    let registry = registry(&[
        ("base", json!({})),
        ("top", json!({"dependsOn": [{"name": "base"}]})),
    ]);
    let mut seen = (*holding()).clone();
    seen.get_mut(&shared()).unwrap().digest = None;
    registry.record("top", Arc::new(seen), Dependencies::default());
    assert_eq!(registry.read(|state| state.dependent("base")), None);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn only_the_last_work_to_leave_may_prune(
        limits in Just(vec!["a", "b", "c", "d"]).prop_shuffle(),
        recorded in prop::array::uniform4(any::<bool>()),
    ) {
        let registry = registry(&["a", "b", "c", "d"].map(|name| (name, json!({}))));
        for (n, work) in limits.iter().enumerate() {
            let claimants = registry.leave(work, 1, &shared()).unwrap();
            prop_assert_eq!(claimants.len(), 3 - n);
            prop_assert_eq!(denial(&registry, work, Purpose::Prune).is_none(), n == 3);
            if recorded[n] {
                registry.record(work, Arc::default(), Dependencies::default());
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
    object["spec"]["inventory"] = json!(holding().groups());
    serde_json::from_value(object).unwrap()
}

#[test]
fn another_instances_work_keeps_its_objects_until_it_is_seen_to_go() {
    let registry = registry(&[("own", json!({}))]);
    registry.on_foreign(of_b("theirs", 5, json!({})));
    registry.drop_foreign("theirs", 4);
    assert_eq!(
        denial(&registry, "own", Purpose::Prune),
        Some(Denial::ClaimedBy("theirs".into()))
    );
    registry.drop_foreign("theirs", 5);
    assert_eq!(denial(&registry, "own", Purpose::Prune), None);

    registry.on_applied_work(
        "own",
        AppliedWorkMeta::of(&of_b("own", 6, json!({})).metadata, false),
    );
    assert_eq!(
        denial(&registry, "own", Purpose::Write),
        Some(Denial::Halted)
    );
}

#[test]
fn drains_reach_over_instances_and_through_works_with_no_rules() {
    let needs = |name: &str| json!({"dependsOn": [{"name": name}]});
    let registry = registry(&[("middle", needs("base")), ("own", needs("middle"))]);
    registry.on_foreign(of_b(
        "base",
        1,
        json!({"drain": {"update": {"id": "x", "phase": "Draining"}}}),
    ));
    registry.on_foreign(of_b(
        "top",
        1,
        json!({"dependsOn": ["own"], "drain": {"timeoutSeconds": 1}}),
    ));
    registry.on_foreign(of_b("apart", 1, json!({"drain": {"timeoutSeconds": 1}})));
    let found = registry.read(|state| state.neighbours("own", Timestamp::now()));
    assert_eq!((found.requests.len(), found.dependents.len()), (1, 1));
    assert_eq!(
        (&*found.requests[0].work, &*found.dependents[0].work),
        ("base", "top")
    );
}
