//! Which instance runs a work, and the handover from one instance to another.

use pennant_lab::{User, wait};
use serde_json::{Value, json};

use super::{LABEL, Pair, apply_on, move_to, wait_on, writers};
use crate::{
    replicas::Replica,
    support::{Ran, Work, assert_has, manifest, wait_cluster, wait_condition},
};

#[test]
fn each_instance_keeps_to_its_own_works_and_a_move_rewrites_nothing() {
    let mut replica = None;
    let pair = Pair::start_with(|fleet| replica.insert(Replica::start(fleet)).addr);
    let one = pair.work("one");
    let two = one.sibling("two");
    let path = one.at("apps/v1/deployments", "app");
    let bundle = |value| {
        [
            one.map("a", value),
            one.map("shared", "1"),
            one.deployment("app", 1, json!({})),
        ]
    };
    apply_on(&one, "a", &bundle("1"), json!({}));
    wait_on(&one, "a", "Applied");
    apply_on(
        &two,
        "b",
        &[one.map("b", "1"), one.map("shared", "1")],
        json!({}),
    );
    wait_on(&two, "b", "Applied");
    for name in ["a", "b"] {
        one.edit(name, json!({"k": "edited"}));
        one.wait_data(name, json!({"k": "1"}));
    }
    assert_eq!(
        (writers(&one, "a"), writers(&one, "b")),
        (vec!["a"], vec!["b"])
    );
    for name in ["a", "b"] {
        let own = format!("namespaces/pennant-system/leases/pennant-agent-{name}");
        one.live(&format!("/apis/coordination.k8s.io/v1/{own}"));
        one.live(&format!(
            "/api/v1/namespaces/pennant-system/secrets/pennant-agent-{name}-identity"
        ));
    }
    two.delete();
    assert_eq!(
        (one.data("shared"), one.data("b")),
        (json!({"k": "1"}), Value::Null)
    );

    // A paused work keeps its hand edit when it moves.
    let identity = || ["uid", "generation"].map(|field| one.live(&path)["metadata"][field].clone());
    let before = (identity(), one.writes("app").len());
    one.pause();
    one.edit("a", json!({"k": "edited"}));
    move_to(&one, "b");
    one.wait_live(&one.applied_path(), "/metadata/labels", json!({LABEL: "b"}));
    wait_on(&one, "b", "Drifted");
    let mut local = pair.fleet.pennant_command();
    local
        .env("KUBECONFIG", one.api.kubeconfig())
        .args(["diff", "one", "--local"]);
    assert_has(Ran::of(&mut local).expect(1, &[]).out, &["edited"]);
    one.resume();
    one.wait_data("a", json!({"k": "1"}));

    // Move the work in the middle of updates.
    for (n, instance) in ["a", "b"].repeat(5).into_iter().enumerate() {
        let value = n.to_string();
        let mut bundle = bundle("").to_vec();
        bundle[0] = one.map("a", &value);
        bundle.extend((0..20).map(|m| one.map(&format!("m{m}"), &value)));
        apply_on(&one, instance, &bundle, json!({}));
        one.wait_data("a", json!({"k": value}));
    }
    wait_on(&one, "b", "Applied");
    assert_eq!((identity(), one.writes("app").len()), before);
    assert_eq!(writers(&one, "a").len(), 12);
    let mut all = one.api.audit().unwrap();
    all.retain(|it| it.is_write() && it.namespace == one.namespace && it.name.starts_with('m'));
    for (n, write) in all.iter().enumerate() {
        let mut others = all[..n].iter().filter(|it| it.user != write.user);
        assert!(others.all(|it| it.completed.unwrap() < write.received));
    }

    nobody_takes(&one);
    an_addon_picks_by_cluster(&pair);
}

fn nobody_takes(one: &Work) {
    let plain = one.sibling("plain");
    plain.apply(&[plain.map("never", "1")]);
    assert_has(
        plain.wait_reason("Stalled", "NoSuchInstance"),
        &["instance default", "has: a, b"],
    );
    plain.delete();

    move_to(one, "typo");
    assert_has(
        one.wait_reason("Stalled", "NoSuchInstance"),
        &["instance typo", "has: a, b"],
    );
    assert_has(one.pennant("why", &[]).unwrap(), &["NoSuchInstance"]);
    one.wait_live(
        &one.applied_path(),
        "/metadata/labels",
        json!({LABEL: "Released"}),
    );
    one.delete();
    assert_eq!(
        (one.data("a"), one.exists(&one.applied_path())),
        (Value::Null, false)
    );
}

fn an_addon_picks_by_cluster(pair: &Pair) {
    let (work, hub) = (pair.work("picked"), &pair.fleet.hub_api);
    let spec = json!({"spec": {
        "clusterSelector": {},
        "source": {"manifests": [work.map("a", "1")]},
        "work": {"instance": "a"},
        "overrides": [{"clusterSelector": {"matchLabels": {"agent": "new"}}, "instance": "b"}],
    }});
    let path = "/apis/pennant.dev/v1/addons/picked";
    hub.apply_as(
        "test",
        path,
        &manifest("pennant.dev/v1", "Addon", "picked", spec),
    )
    .unwrap();
    wait_condition(hub, path, "Ready", &|it| it["status"] == "True").unwrap();
    wait_on(&work, "a", "Ready");
    hub.kubectl(&["label", "managedcluster", "edge-1", "agent=new"])
        .unwrap();
    wait_on(&work, "b", "Ready");
    move_to(&work, "a");
    wait::holds("the Addon's label", || {
        Ok(work.get()["metadata"]["labels"][LABEL] == "b")
    })
    .unwrap();
    wait_on(&work, "b", "Ready");
    assert_eq!(work.writes("a").len(), 1);
}

#[test]
fn a_dead_instances_work_is_taken_once_its_lease_has_run_out() {
    let pair = Pair::start();
    let work = pair.work("left");
    apply_on(
        &work,
        "a",
        &[work.map("a", "1"), work.map("old", "1")],
        json!({}),
    );
    wait_on(&work, "a", "Ready");
    let uid = work.uid(&work.map_path("a"));

    // The frozen instance will wake up believing that it still runs the work.
    pair.a.freeze().unwrap();
    apply_on(&work, "b", &[work.map("a", "2")], json!({}));
    assert_has(
        work.wait_reason("Reconciling", "HandingOver"),
        &["the instance a"],
    );
    wait_on(&work, "b", "Ready");
    assert_eq!(
        (work.data("a"), work.data("old")),
        (json!({"k": "2"}), Value::Null)
    );
    let renewals = work.api.audit().unwrap().into_iter();
    let last = renewals
        .rev()
        .find(|it| it.resource == "leases" && it.user == User::Agent.name())
        .unwrap();
    let taken = work.writes("a").pop().unwrap();
    assert!(taken.received.duration_since(last.received).as_secs() >= 6);
    pair.a.thaw().unwrap();
    assert_eq!(pair.a.wait_exit(wait::DEADLINE).unwrap().code(), Some(1));
    pair.wait_connected(json!([["a", false], ["b", true]]));
    assert_has(
        wait_cluster(&pair.fleet, "edge-1", "Ready", "False"),
        &["the instance a of edge-1 is offline"],
    );

    pair.a.start().unwrap();
    pair.wait_connected(json!([["a", true], ["b", true]]));
    work.edit("a", json!({"k": "edited"}));
    work.wait_data("a", json!({"k": "2"}));
    assert_eq!(
        (writers(&work, "a"), work.uid(&work.map_path("a"))),
        (vec!["a", "b"], uid)
    );
}
