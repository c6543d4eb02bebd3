//! Objects that were stored under the CRDs of an earlier release.

use pennant_api::Side;
use pennant_lab::{ControlPlane, wait};
use serde_json::{Value, json};

use crate::support::{Work, own_fleet};

/// Installs a side's CRDs, with each status owned as a whole or field by field.
fn install(api: &ControlPlane, side: Side, is_current: bool) {
    for mut crd in side.crds() {
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let status = schema["properties"]["status"].as_object_mut().unwrap();
        status.retain(|name, _| is_current || name != "x-kubernetes-map-type");
        let path = pennant_runtime::paths::crd_path(crd["metadata"]["name"].as_str().unwrap());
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
    let changes = std::cell::Cell::new(0);
    let until_owned = |by_field: bool, settle: &dyn Fn(&str)| {
        wait::holds("the schemas to take effect", || {
            let value = changes.replace(changes.get() + 1).to_string();
            apply(&value);
            settle(&value);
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
    until_owned(true, &|value| work.wait_data("a", json!({"k": value})));
    work.pause();
    let (uid, data) = (work.uid(&work.map_path("a")), work.data("a"));
    let pauses = work.get()["status"]["pauses"].clone();

    install_both(true);
    until_owned(false, &|_| {
        work.wait_reason("Reconciling", "Paused");
    });
    assert_eq!(work.get()["status"]["pauses"], pauses);
    assert_eq!(work.data("a"), data);
    work.resume();
    apply("last");
    work.wait("Ready", "True");
    assert_eq!(work.data("a"), json!({"k": "last"}));
    assert_eq!(work.get()["status"]["healthy"], "1/1");
    assert_eq!(work.uid(&work.map_path("a")), uid);
    work.delete();
    assert_eq!(work.data("a"), Value::Null);
}
