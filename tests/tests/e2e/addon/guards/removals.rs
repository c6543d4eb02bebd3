//! Guards against removals by a selector, a label or a deletion.

use pennant_lab::wait;
use serde_json::{Value, json};

use super::guarded;
use crate::{
    addon::{Addon, CLUSTERS, fleet_with, map, shared},
    replicas::Replica,
    support::{
        assert_has, cluster_path, delete_on_purpose, manifest, run, wait_cluster, wait_condition,
        wait_metric, with,
    },
};

/// Applies the Addon as a GitOps tool would, with a server-side apply that forces nothing.
fn apply_from_git(addon: &Addon<'_>, label: &str, spec: Value) -> anyhow::Result<String> {
    let spec = with(
        spec,
        json!({"clusterSelector": {"matchLabels": {&addon.name: label}}, "namespace": addon.name}),
    );
    let object = manifest(
        "pennant.dev/v1",
        "Addon",
        &addon.name,
        json!({"spec": spec}),
    );
    addon
        .fleet
        .hub_api
        .kubectl_stdin(&["apply", "--server-side", "-f", "-"], &object.to_string())
}

#[test]
fn a_typo_in_the_selector_is_held_and_undo_takes_back_only_that() {
    let addon = Addon::new("typo");
    for value in ["1", "2"] {
        apply_from_git(&addon, "yes", map(value)).unwrap();
        addon.wait("Ready", "Ready");
    }
    let before = addon.writes();
    apply_from_git(&addon, "yse", map("2")).unwrap();
    let advice = [
        "canary, east, west is held",
        "pennant rollout undo typo",
        "pennant rollout approve typo",
    ];
    assert_has(addon.wait("Stalled", "RemovalHeld"), &advice);
    addon.run("rollout status", &[]).expect(1, &advice);
    addon
        .run("why", &["--cluster=east"])
        .expect(0, &["RemovalHeld", "typo=yse"]);

    addon
        .run("rollout undo", &[])
        .expect(0, &["back to its earlier clusterSelector."]);
    addon.run("rollout status", &[]).expect(0, &["Revision 2"]);
    assert_eq!((addon.values(), addon.writes()), ("2 2 2".into(), before));

    // Git can change and remove what an undo has put back.
    apply_from_git(&addon, "yes", with(map("3"), json!({"values": {"a": 1}}))).unwrap();
    addon.wait("Ready", "Ready");
    apply_from_git(&addon, "yse", map("4")).unwrap();
    addon
        .run("rollout undo", &[])
        .expect(0, &["revision 3 and its earlier clusterSelector"]);
    addon.run("rollout status", &[]).expect(0, &[]);
    assert_eq!(addon.values(), "3 3 3");
    apply_from_git(&addon, "no", map("5")).unwrap();
    assert_eq!(addon.get()["spec"].get("values"), None);

    addon
        .run("rollout approve", &[])
        .expect(0, &["removed from canary, east, west"]);
    addon.wait_values("- - -");
    addon.wait("Ready", "NoClusters");
    addon
        .run("rollout status", &[])
        .expect(1, &["no cluster has revision 6"]);
}

#[test]
fn deploy_refuses_an_addons_own_file_and_does_not_pass_for_no_cluster() {
    let addon = Addon::new("own-file");
    let work = addon.work("east");
    let file = work.save_bundle(&[manifest(
        "pennant.dev/v1",
        "Addon",
        "own-file",
        json!({"spec": map("1")}),
    )]);
    addon
        .run("deploy", &["-f", &file, "--all-clusters"])
        .expect(1, &["bundle.json", "kubectl apply"]);
    assert_eq!(shared().hub_api.get(&addon.path()).unwrap(), None);
    let file = work.save_bundle(&[work.map("a", "1")]);
    addon
        .run("deploy", &["-f", &file, "-l", "env=prdo", "--wait"])
        .expect(1, &["no cluster has revision 1"]);
}

#[test]
fn deleting_an_addon_is_refused_past_its_limit_unless_it_is_meant() {
    let addon = Addon::new("deleted");
    let hub = &addon.fleet.hub_api;
    let delete = || hub.kubectl(&["delete", "addon", "deleted", "--dry-run=server"]);
    addon.deliver(guarded(map("1")));
    let advice = [
        "from 3 of your clusters",
        "allows 1",
        "pennant remove deleted --all-clusters",
        "pennant.dev/allow-delete",
    ];
    assert_has(hub.delete(&addon.path()).unwrap_err(), &advice);
    for (limit, goes) in [
        (json!(2), false),
        (json!(3), true),
        (json!("99%"), false),
        (json!("100%"), true),
    ] {
        addon.patch(json!({"removalLimit": limit}));
        assert_eq!(delete().is_ok(), goes, "{limit}");
    }
    // The Addon now selects nothing, but deleting it would still remove its works.
    addon.patch(json!({"removalLimit": null, "clusterSelector": null}));
    addon.wait("Ready", "NoSelector");
    assert_has(delete().unwrap_err(), &advice);
    assert_eq!(addon.values(), "1 1 1");
    addon
        .run("remove", &["--all-clusters"])
        .expect(0, &["is removed"]);
    assert_eq!(addon.values(), "- - -");

    addon.deliver(guarded(map("2")));
    delete_on_purpose(hub, &addon.path());
    addon.wait_gone();
    assert_eq!(addon.values(), "- - -");
}

#[test]
fn holds_outlive_the_leader_and_a_cluster_that_is_made_again_loses_nothing() {
    let fleet = fleet_with(&CLUSTERS, &[]);
    let (hub, addon) = (&fleet.hub_api, Addon::on(&fleet, "held"));
    addon.deliver(guarded(map("1")));
    let before = addon.writes();
    let held =
        |clusters: &[&str]| addon.wait_status(json!({"heldRemovals": {"clusters": clusters}}));

    hub.kubectl(&["label", "managedclusters", "--all", "held-"])
        .unwrap();
    held(&CLUSTERS);
    // One removal is within the limit, but west stays held because it was held with the others.
    addon.label("canary", true);
    addon.label("east", true);
    held(&["west"]);
    let other = Replica::start(&fleet);
    let is_still_held = |leader, failures: u32| {
        wait_metric(leader, "pennant_hub_leader", |it| it == 1);
        // A new generation shows that the current leader wrote the status.
        addon.patch(json!({"rollout": {"maxFailures": failures}}));
        held(&["west"]);
    };
    fleet.hub.stop().unwrap();
    is_still_held(other.admin, 1);
    other.process.stop().unwrap();
    fleet.hub.start().unwrap();
    is_still_held(fleet.hub_admin, 0);
    addon.label("west", true);
    addon.wait("Ready", "Ready");
    assert_eq!(addon.writes(), before);

    wait_cluster(&fleet, "west", "Connected", "True");
    let advice = [
        "connected agent of west",
        "pennant cluster remove west",
        "pennant.dev/allow-delete",
    ];
    assert_has(hub.delete(&cluster_path("west")).unwrap_err(), &advice);
    let keys = hub.require(&cluster_path("west")).unwrap()["spec"].clone();
    fleet.hub.stop().unwrap();
    delete_on_purpose(hub, &cluster_path("west"));
    hub.apply_as(
        "test",
        &cluster_path("west"),
        &manifest("pennant.dev/v1", "ManagedCluster", "west", json!({})),
    )
    .unwrap();
    fleet.hub.start().unwrap();
    assert_has(
        addon.wait("Stalled", "RemovalHeld"),
        &["west", "was made again"],
    );
    let is_refused = |it: &Value| {
        it["message"]
            .as_str()
            .unwrap()
            .contains("has refused its agent")
    };
    wait_condition(hub, &cluster_path("west"), "Ready", &is_refused).unwrap();
    run(&fleet, &["cluster", "list"])
        .expect(0, &["has refused its agent", "pennant cluster join west"]);
    hub.merge_patch(&cluster_path("west"), &json!({"spec": keys}))
        .unwrap();
    wait_cluster(&fleet, "west", "Connected", "True");
    held(&["west"]);
    addon.label("west", true);
    addon.wait("Ready", "Ready");
    assert_eq!(addon.writes(), before);

    // Once selected, west is treated as usual: one removal proceeds, and the hour's second waits.
    let uid = hub.require(&cluster_path("west")).unwrap()["metadata"]["uid"].clone();
    wait::holds("the work to name the new cluster", || {
        Ok(addon.work("west").get()["metadata"]["annotations"]["pennant.dev/cluster-uid"] == uid)
    })
    .unwrap();
    addon.label("west", false);
    addon.work("west").wait_gone();
    addon.label("east", false);
    held(&["east"]);
    assert_eq!(addon.values(), "1 1 -");
    run(&fleet, &["cluster", "remove", "east", "--yes"]).expect(0, &["detached"]);
    addon.wait("Ready", "Ready");
    assert_eq!(addon.values(), "1 1 -");
}
