//! Health that depends on more than the object's own status.

use serde_json::json;

use crate::support::{Work, assert_has, manifest, with};

#[test]
fn a_custom_resource_with_a_ready_column_waits_for_its_operator_and_so_do_its_dependents() {
    let work = Work::new("ready-column");
    let (mut crd, (widget, path)) = (work.crd().0, work.widget("w"));
    work.apply(&[crd.clone(), widget.clone()]);
    work.wait("Ready", "True");

    let column = json!({"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"});
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = json!([column]);
    work.deliver(&[crd, widget]);
    assert_has(
        work.wait("Ready", "False"),
        &["Widget", "its operator has yet to say"],
    );
    let dependent = work.sibling("dependent");
    dependent.apply_with(
        &[work.map("a", "1")],
        json!({"dependsOn": [{"name": work.name}]}),
    );
    dependent.wait_reason("Reconciling", "DependencyNotReady");
    work.set_status(
        &path,
        json!({"conditions": [{"type": "Ready", "status": "True"}]}),
    );
    dependent.wait("Ready", "True");
}

#[test]
fn a_claim_that_waits_for_a_pod_and_a_job_that_is_shipped_suspended_are_ready() {
    let work = Work::new("idle");
    let class = |name: &str, mode: &str| {
        manifest(
            "storage.k8s.io/v1",
            "StorageClass",
            name,
            json!({"provisioner": "example.com/none", "volumeBindingMode": mode}),
        )
    };
    let claim = |class: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": class});
        work.manifest("v1", "PersistentVolumeClaim", class, json!({"spec": spec}))
    };
    let suspended = with(work.job("j", "v1"), json!({"spec": {"suspend": true}}));
    let idle = [
        class("idle-late", "WaitForFirstConsumer"),
        claim("idle-late"),
        suspended,
    ];
    work.apply(&idle);
    work.wait("Ready", "True");
    // The Job has not run, so the agent recreates it, unlike a Job that has succeeded.
    let job = work.at("batch/v1/jobs", "j");
    work.api
        .delete(&format!("{job}?propagationPolicy=Background"))
        .unwrap();
    work.wait_live(&job, "/spec/suspend", json!(true));

    work.deliver(
        &[
            &idle[..],
            &[class("idle-early", "Immediate"), claim("idle-early")],
        ]
        .concat(),
    );
    assert_has(work.wait("Ready", "False"), &["idle-early", "not bound"]);

    work.deliver(&[work.job("queued", "v1")]);
    work.api
        .merge_patch_as(
            "queue",
            &work.at("batch/v1/jobs", "queued"),
            &json!({"spec": {"suspend": true}}),
        )
        .unwrap();
    work.wait_message("Ready", "suspended");
    assert_eq!(work.status_of("Ready"), "False");
}
