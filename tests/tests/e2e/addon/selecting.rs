//! Gaining and losing an Addon.

use pennant_lab::wait;
use serde_json::json;

use super::{Addon, fleet_with, map};
use crate::support::{Work, assert_has, cluster_path, delete_on_purpose, manifest, with};

#[test]
fn a_label_brings_and_takes_the_addon_and_dependencies_come_first_and_go_last() {
    let (base, app) = (Addon::new("base"), Addon::new("on-base"));
    for cluster in ["east", "west"] {
        base.label(cluster, false);
        app.label(cluster, false);
    }
    base.deliver(map("base"));
    app.deliver(with(map("app"), json!({"dependsOn": [{"name": "base"}]})));
    assert_eq!(app.values(), "app - -");

    app.label("east", true);
    wait::holds("the work", || {
        Ok(app.fleet.hub_api.get(&app.work("east").path())?.is_some())
    })
    .unwrap();
    app.work("east")
        .wait_reason("Reconciling", "DependencyNotReady");
    assert_eq!(app.values(), "app - -");
    base.label("east", true);
    app.wait_values("app app -");

    base.label("east", false);
    base.work("east")
        .wait_reason("Reconciling", "DependentsRemain");
    base.wait_status(json!({"desired": 1, "removing": 1, "percent": 50}));
    assert_eq!(base.values(), "base base -");
    app.label("east", false);
    [&app, &base]
        .iter()
        .for_each(|addon| addon.work("east").wait_gone());
    assert_eq!(
        (base.values(), app.values()),
        ("base - -".into(), "app - -".into())
    );

    base.fleet.hub_api.delete(&base.path()).unwrap();
    base.work("canary")
        .wait_reason("Reconciling", "DependentsRemain");
    app.delete();
    base.wait_gone();
    assert_eq!(base.values(), "- - -");
}

#[test]
fn a_server_side_apply_can_widen_the_selector_to_all() {
    let addon = Addon::new("widened");
    for selector in [json!({"matchLabels": {"env": "none"}}), json!({})] {
        let spec = json!({"spec": {"clusterSelector": selector}});
        let object = manifest("pennant.dev/v1", "Addon", "widened", spec);
        let stored = addon.fleet.hub_api.apply_as("test", &addon.path(), &object);
        assert_eq!(stored.unwrap()["spec"]["clusterSelector"], selector);
    }
}

#[test]
fn a_hand_written_work_is_never_taken_over_and_a_deleted_one_is_made_again() {
    let addon = Addon::new("taken");
    let own = Work::on(addon.fleet, "east", "taken");
    own.deliver(&[own.map("a", "mine")]);
    addon.apply(map("1"));
    assert_has(
        addon.wait("Stalled", "NameTaken"),
        &["east", "hand-written"],
    );
    addon.wait_values("1 mine 1");

    let west = addon.work("west");
    let uid = west.get()["metadata"]["uid"].clone();
    west.start_delete();
    wait::holds("a new work", || {
        Ok(addon.fleet.hub_api.require(&west.path())?["metadata"]["uid"] != uid)
    })
    .unwrap();
    addon.wait_values("1 mine 1");
    addon.delete();
    assert_eq!(addon.values(), "- mine -");
}

#[test]
fn deleting_a_managed_cluster_or_the_addon_crd_removes_nothing() {
    let fleet = fleet_with(&["east", "west"], &[]);
    let addon = Addon::on(&fleet, "stays");
    addon.deliver(with(map("1"), json!({"removalLimit": 0})));
    delete_on_purpose(&fleet.hub_api, &cluster_path("west"));
    addon.work("west").wait_gone();
    addon.wait_status(json!({"desired": 1, "removing": 0}));

    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/addons.pennant.dev";
    fleet.hub_api.delete(crd).unwrap();
    wait::holds("the CRD to go", || Ok(fleet.hub_api.get(crd)?.is_none())).unwrap();
    assert!(addon.work("east").get()["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(addon.values(), "1 1");
}
