//! Objects that were stored under the CRDs of an earlier release.

use pennant_common::api::Side;
use pennant_lab::{ControlPlane, wait};
use serde_json::{Value, json};

use crate::support::{Work, own_fleet};

/// Installs a side's CRDs, with each status owned as a whole or field by field.
fn install(api: &ControlPlane, side: Side, is_current: bool) {
    for mut crd in side.crds() {
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let status = schema["properties"]["status"].as_object_mut().unwrap();
        status.retain(|name, _| is_current || name != "x-kubernetes-map-type");
        let path = pennant_common::client::crd_path(crd["metadata"]["name"].as_str().unwrap());
        let patch =
            json!([{"op": "replace", "path": "/spec/versions", "value": crd["spec"]["versions"]}]);
        api.json_patch(&path, &patch).unwrap();
    }
}

fn is_owned_by_field(object: &Value) -> bool {
    let mut managers = object["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter();
    managers.any(|entry| entry["fieldsV1"]["f:status"]["f:conditions"].is_object())
}

#[test]
fn works_whose_status_was_owned_field_by_field_go_on() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "older");
    // As from Git: without force, and with the status that an export leaves in a file.
    let apply = |value: &str| {
        let mut object = work.object(json!({"workload": {"manifests": [work.map("a", value)]}}));
        object["status"] = json!({"healthy": "0/9"});
        let args = ["apply", "--server-side", "--field-manager=git", "-f", "-"];
        (fleet.hub_api.kubectl_stdin(&args, &object.to_string())).unwrap();
    };
    // An API server takes a moment to follow a CRD, so the work changes until both have.
    let change_until = |by_field: bool| {
        let changes = std::cell::Cell::new(0);
        wait::holds("the schemas to take effect", || {
            let value = format!("{by_field} {}", changes.replace(changes.get() + 1));
            apply(&value);
            work.wait("Applied", "True");
            assert_eq!(work.data("a"), json!({"k": value}));
            // These are stored in the AppliedWork before they show on the hub.
            work.pause();
            work.resume();
            work.wait_reason("Paused", "NotPaused");
            let both = [work.get(), work.live(&work.applied_path())];
            Ok(both.iter().all(|it| is_owned_by_field(it) == by_field))
        })
        .unwrap();
    };
    let install_both = |is_current| {
        install(&fleet.hub_api, Side::Hub, is_current);
        install(work.api, Side::Agent, is_current);
    };
    install_both(false);
    change_until(true);
    let uid = work.uid(&work.map_path("a"));
    work.pause();
    let before = work.get()["status"].clone();

    install_both(true);
    apply("held back");
    work.wait_reason("Reconciling", "Paused");
    assert_eq!(work.get()["status"]["pauses"], before["pauses"]);
    assert_ne!(work.data("a"), json!({"k": "held back"}));
    work.resume();
    change_until(false);
    assert_eq!(work.get()["status"]["healthy"], "1/1");
    assert_eq!(work.uid(&work.map_path("a")), uid);
    work.delete();
    assert_eq!(work.data("a"), Value::Null);
}
