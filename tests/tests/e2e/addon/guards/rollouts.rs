//! Revisions that must not get past the canary.

use serde_json::{Value, json};

use crate::{
    addon::{Addon, map, named, template},
    support::{Work, assert_has, manifest, with},
};

fn staged(spec: Value, stage: &str) -> Value {
    with(
        spec,
        json!({"rollout": {"stages": [{"name": "canary", "clusterSelector": named(stage)}]}}),
    )
}

#[test]
fn a_stage_with_no_cluster_stalls_unless_it_is_optional_or_promoted() {
    let addon = Addon::new("canray");
    addon.deliver(map("1"));
    let before = addon.writes();
    addon.apply(staged(map("2"), "canray"));
    let advice = [
        "stage canary has none",
        "optional: true",
        "pennant rollout promote canray",
    ];
    assert_has(addon.wait("Stalled", "EmptyStage"), &advice);
    addon.run("rollout status", &[]).expect(1, &advice);
    addon.run("rollout undo", &[]).expect(0, &["revision 1."]);
    addon.wait("Ready", "Ready");
    assert_eq!(addon.writes(), before);

    addon.apply(staged(map("2"), "canray"));
    addon.run("rollout promote", &[]).expect(0, &[]);
    addon.wait_values("2 2 2");
    let mut spec = staged(map("3"), "canray");
    spec["rollout"]["stages"][0]["optional"] = json!(true);
    addon.deliver(spec);
    assert_eq!(addon.values(), "3 3 3");
}

#[test]
fn a_canary_whose_patch_hides_the_change_proves_nothing() {
    let addon = Addon::new("masked");
    let canary = addon.work("canary");
    let spec = |k: &str, other: &str| {
        let map = manifest(
            "v1",
            "ConfigMap",
            "a",
            json!({"data": {"k": k, "other": other}}),
        );
        staged(json!({"source": {"manifests": [map]}}), "canary")
    };
    addon.deliver(spec("1", "1"));
    canary.pennant("pause", &["--reason=hot fix"]).unwrap();
    canary.edit("a", json!({"k": "fixed"}));
    canary.pennant("resume", &["--keep"]).unwrap();
    addon.deliver(spec("1", "2"));

    let others = addon.writes().0.split_off(1);
    let patch = [
        "patches[0] of its work",
        "hot fix",
        "overrides data.k of ConfigMap",
    ];
    // The second revision still has the change that no canary has tried.
    for other in ["2", "3"] {
        addon.apply(spec("bad", other));
        assert_has(addon.wait("Stalled", "MaskedByPatch"), &patch);
    }
    addon
        .run("rollout status", &[])
        .expect(1, &patch)
        .expect(1, &["pennant rollout promote masked"]);
    addon.run("why", &["--cluster=canary"]).expect(0, &patch);
    addon.run("render", &["--cluster=canary"]).expect(0, &patch);
    addon.run("rollout undo", &[]).expect(0, &[]);
    addon.wait("Ready", "Ready");
    assert_eq!(
        (addon.values(), addon.writes().0.split_off(1)),
        ("fixed 1 1".into(), others)
    );

    addon.apply(spec("2", "2"));
    addon.wait("Stalled", "MaskedByPatch");
    addon.run("rollout promote", &[]).expect(0, &[]);
    addon
        .run("rollout status", &[])
        .expect(0, &["canary proved nothing"]);
    assert_eq!(addon.values(), "fixed 2 2");

    // The patch also masks the change from inside the Addon, where `resume --keep` says to put it.
    let patches = canary.get()["spec"]["patches"].clone();
    canary
        .fleet
        .hub_api
        .merge_patch(&canary.path(), &json!({"spec": {"patches": null}}))
        .unwrap();
    addon.apply(with(
        spec("3", "2"),
        json!({"overrides": [{"clusterSelector": named("canary"), "patches": patches}]}),
    ));
    assert_has(
        addon.wait("Stalled", "MaskedByPatch"),
        &["overrides[0].patches[0] of the Addon"],
    );
    addon.deliver(spec("3", "2"));
    assert_eq!(addon.values(), "3 3 3");
}

#[test]
fn a_halted_revision_halts_again_when_it_comes_back() {
    let addon = Addon::new("comes-back");
    let gradual = |spec| with(spec, json!({"rollout": {"maxConcurrency": 1}}));
    let mut bad = gradual(map("bad"));
    let greedy = addon.work("east").deployment(
        "d",
        1,
        json!({"resources": {"limits": {"memory": "512MB"}}}),
    );
    bad["source"]["manifests"]
        .as_array_mut()
        .unwrap()
        .push(greedy);
    addon.deliver(gradual(map("1")));
    addon.apply(bad.clone());
    assert_has(
        addon.wait("Stalled", "Halted"),
        &["canary", "quantities must match"],
    );
    let before = addon.writes().0;

    addon.apply(gradual(template("{{ cluster.labels.ring | tojson }}")));
    assert_has(
        addon.wait("Stalled", "RenderFailed"),
        &["undefined", "cluster.labels.ring"],
    );
    addon.apply(bad);
    assert_has(
        addon.wait("Stalled", "Halted"),
        &["revision 4 is halted", "quantities must match"],
    );
    addon
        .run("rollout status", &[])
        .expect(1, &["pennant rollout retry comes-back"]);
    assert_eq!(
        (addon.values(), addon.writes().0),
        ("bad 1 1".into(), before)
    );
    addon
        .run("rollout retry", &[])
        .expect(0, &["Trying revision 4"]);
    addon.deliver(gradual(map("2")));
}

#[test]
fn a_dependency_that_does_not_exist_stalls_and_one_that_is_on_its_way_does_not() {
    let (addon, patient, base) = (
        Addon::new("manger"),
        Addon::new("patient"),
        Addon::new("slow-base"),
    );
    let depending = |spec, name: &str| with(spec, json!({"dependsOn": [{"name": name}]}));
    base.apply(staged(map("1"), "nobody"));
    patient.apply(depending(map("1"), "slow-base"));
    patient.works().for_each(|work| {
        pennant_lab::wait::holds("the work", || {
            Ok(work.fleet.hub_api.get(&work.path())?.is_some())
        })
        .unwrap();
        work.wait_reason("Reconciling", "DependencyNotReady");
    });
    addon.deliver(map("1"));
    let by_hand = Work::on(addon.fleet, "west", "by-hand");
    by_hand.apply_with(
        &[by_hand.map("a", "1")],
        json!({"dependsOn": [{"name": "cert-manger"}]}),
    );
    addon.apply(depending(staged(map("2"), "canary"), "cert-manger"));

    let advice = ["depends on cert-manger", "mend dependsOn"];
    assert_has(addon.wait("Stalled", "Halted"), &advice);
    assert_has(by_hand.wait_reason("Stalled", "DependencyMissing"), &advice);
    addon.run("why", &["--cluster=canary"]).expect(0, &advice);
    assert!(
        patient
            .works()
            .all(|work| work.status_of("Stalled") == "False")
    );
    assert_eq!(addon.values(), "1 1 1");

    addon.run("rollout undo", &[]).expect(0, &[]);
    addon.wait("Ready", "Ready");
    assert_eq!(addon.writes().1, [1, 1, 1]);
    base.run("rollout promote", &[]).expect(0, &[]);
    patient.wait("Ready", "Ready");
    Work {
        name: "cert-manger".into(),
        ..by_hand.clone()
    }
    .deliver(&[]);
    by_hand.wait("Ready", "True");
}
