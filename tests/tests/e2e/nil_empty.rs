//! Every row of the nil and empty table, through each way of writing a work.

use serde_json::{Value, json};

use crate::support::{Work, assert_has, cluster_path, own_fleet, shared};

/// Takes a work through list, nil, shorter list, nil, empty and deletion.
fn walk(name: &str, write: impl Fn(&Work, Value)) {
    let work = Work::new(name);
    let list = |manifests: &[Value]| json!({"workload": {"manifests": manifests}});
    let nils = [
        json!({"workload": {"manifests": null}}),
        json!({"workload": {}}),
        json!({}),
    ];
    for nil in nils {
        write(&work, list(&[work.map("a", "1"), work.map("b", "1")]));
        work.wait("Applied", "True");
        let uid = work.uid(&work.map_path("a"));

        write(&work, nil);
        work.wait_reason("Applied", "NoManifests");
        assert_eq!(
            (work.status_of("Applied"), work.status_of("Ready")),
            (json!("Unknown"), json!("True"))
        );
        work.edit("a", json!({"k": "edited"}));
        work.wait("Drifted", "True");
        assert_eq!(
            (work.data("a"), work.data("b")),
            (json!({"k": "edited"}), json!({"k": "1"}))
        );

        // The inventory outlived the nil, so what left the list is pruned.
        write(&work, list(&[work.map("a", "1")]));
        work.wait("Applied", "True");
        assert_eq!(
            (work.data("a"), work.data("b")),
            (json!({"k": "1"}), Value::Null)
        );
        assert_eq!(work.uid(&work.map_path("a")), uid);
    }

    write(&work, list(&[]));
    work.wait("Applied", "True");
    assert_eq!(
        (work.data("a"), work.status_of("Ready")),
        (Value::Null, json!("True"))
    );

    write(&work, list(&[work.map("a", "2")]));
    work.wait("Applied", "True");
    work.delete();
    assert_eq!(work.data("a"), Value::Null);
    assert!(!work.exists(&work.applied_path()));
    assert!(!work.exists(&format!(
        "/api/v1/namespaces/pennant-system/secrets/pennant-work-{name}"
    )));
}

fn kubectl_apply(work: &Work, spec: Value, flags: &[&str]) {
    let args = [&["apply", "-f", "-"], flags].concat();
    work.fleet
        .hub_api
        .kubectl_stdin(&args, &work.object(spec).to_string())
        .unwrap();
}

#[test]
fn through_kubectl_apply() {
    walk("client-side", |work, spec| kubectl_apply(work, spec, &[]));
}

#[test]
fn through_server_side_apply() {
    walk("server-side", |work, spec| {
        kubectl_apply(work, spec, &["--server-side"])
    });
}

#[test]
fn through_merge_patch() {
    walk("merge-patch", |work, spec| {
        let hub = &work.fleet.hub_api;
        if hub.get(&work.path()).unwrap().is_none() {
            return work.apply(&[work.map("a", "1"), work.map("b", "1")]);
        }
        // In a merge patch, leaving a field out takes a null at that level.
        let patch = match spec.get("workload") {
            None => json!({"spec": null}),
            Some(workload) if *workload == json!({}) => json!({"spec": {"workload": null}}),
            Some(_) => json!({"spec": spec}),
        };
        hub.merge_patch(&work.path(), &patch).unwrap();
    });
}

#[test]
fn nil_still_reports_health_and_a_nil_work_can_be_deleted() {
    let work = Work::new("nil-health");
    work.deliver(&[work.map("a", "1"), work.map("b", "1")]);
    work.fleet
        .hub_api
        .merge_patch(&work.path(), &json!({"spec": {"workload": null}}))
        .unwrap();
    work.wait_reason("Applied", "NoManifests");
    work.api.delete(&work.map_path("a")).unwrap();
    assert_has(
        work.wait("Ready", "False"),
        &["ConfigMap nil-health/a", "does not exist"],
    );
    assert_eq!(work.data("a"), Value::Null);
    work.delete();
    assert_eq!(work.data("b"), Value::Null);
}

#[test]
fn a_list_that_flattens_to_nothing_stalls_and_removes_nothing() {
    let work = Work::new("hollow");
    let list = |items: &[Value]| json!({"apiVersion": "v1", "kind": "List", "items": items});
    work.deliver(&[list(&[work.map("a", "1")])]);
    work.apply(&[list(&[])]);
    work.wait_reason("Stalled", "NoObjects");
    assert_eq!(work.data("a"), json!({"k": "1"}));
}

#[test]
fn a_work_with_no_trace_is_an_orphan_until_one_of_its_name_comes() {
    let fleet = own_fleet();
    let work = Work::on(&fleet, "edge-1", "orphan");
    work.deliver(&[work.map("a", "1"), work.map("b", "1")]);
    let uid = work.uid(&work.map_path("a"));
    let lose = || {
        fleet.hub.stop().unwrap();
        work.start_delete();
        fleet
            .hub_api
            .merge_patch(&work.path(), &json!({"metadata": {"finalizers": null}}))
            .unwrap();
        fleet.hub.start().unwrap();
    };
    let wait_orphans = |orphans: Value| {
        let read = || {
            Ok(
                fleet.hub_api.require(&cluster_path("edge-1"))?["status"]["orphanedWorks"]
                    == orphans,
            )
        };
        pennant_lab::wait::holds("the list of orphans", read).unwrap();
    };
    let wait_local = |kind, reason: &str| {
        crate::support::wait_condition(work.api, &work.applied_path(), kind, &|found| {
            found["reason"] == reason
        })
        .unwrap();
    };

    lose();
    wait_orphans(json!(["orphan"]));
    wait_local("Applied", "Orphaned");
    work.edit("a", json!({"k": "edited"}));
    wait_local("Drifted", "Drifted");
    assert_eq!(
        (work.data("a"), work.data("b")),
        (json!({"k": "edited"}), json!({"k": "1"}))
    );

    work.deliver(&[work.map("a", "1")]);
    assert_eq!(
        (work.data("a"), work.data("b")),
        (json!({"k": "1"}), Value::Null)
    );
    assert_eq!(work.uid(&work.map_path("a")), uid);
    wait_orphans(Value::Null);

    // Deleting an orphan's AppliedWork drops the record, and nothing else.
    lose();
    wait_local("Applied", "Orphaned");
    work.api.delete(&work.applied_path()).unwrap();
    wait_orphans(Value::Null);
    assert_eq!(work.data("a"), json!({"k": "1"}));
}

#[test]
fn the_schema_refuses_what_cannot_work_and_a_new_work_is_not_finished() {
    let hub = &shared().hub_api;
    let create = |name: &str, spec: Value| {
        let work = json!({"apiVersion": "pennant.dev/v1", "kind": "ManifestWork", "metadata": {"name": name}, "spec": spec});
        hub.create(
            "/apis/pennant.dev/v1/namespaces/default/manifestworks",
            &work,
        )
    };
    let strategy = |settings: Value| {
        let identifier = json!({"resource": "configmaps", "name": "a"});
        json!({"manifestConfigs": [{"resourceIdentifier": identifier, "updateStrategy": {"serverSideApply": settings}}]})
    };
    for (spec, why) in [
        (json!({"workload": {"contentRefs": []}}), "contentRefs"),
        (
            json!({"deleteOption": {"ttlSecondsAfterFinished": 5}}),
            "not supported",
        ),
        (
            json!({"deleteOption": {"selectivelyOrphans": {}}}),
            "needs propagationPolicy",
        ),
        (
            strategy(json!({"fieldManager": "work-agent-2"})),
            "not supported",
        ),
        (
            strategy(json!({"ignoreFields": [{"jqPathExpressions": [".a"]}]})),
            "not supported",
        ),
    ] {
        assert_has(create("refused", spec).unwrap_err(), &[why]);
    }
    assert_has(
        create(&"a".repeat(64), json!({})).unwrap_err(),
        &["63 characters"],
    );

    assert_eq!(
        create("stray", json!({})).unwrap()["status"]["observedGeneration"],
        -1
    );
    let path = "/apis/pennant.dev/v1/namespaces/default/manifestworks/stray";
    let stalled =
        crate::support::wait_condition(hub, path, "Stalled", &|found| found["status"] == "True");
    assert_has(stalled.unwrap(), &["there is no ManagedCluster default"]);
}
