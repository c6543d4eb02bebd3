//! Undoing hand edits, and health.

use pennant_lab::wait;
use serde_json::{Value, json};

use crate::support::{Work, assert_has, with};

#[test]
fn every_kind_of_hand_edit_is_undone_and_leaves_an_event() {
    let work = Work::new("hand-edits");
    let container = json!({
        "args": ["serve"],
        "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
        "ports": [{"containerPort": 80}],
        "readinessProbe": {"httpGet": {"port": 80}},
        "resources": {"requests": {"cpu": "0.5"}},
    });
    let volumes =
        json!({"spec": {"template": {"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}}});
    work.deliver(&[with(work.deployment("app", 1, container), volumes)]);
    let path = work.at("apps/v1/deployments", "app");
    let (spec, labels) = (
        work.live(&path)["spec"].clone(),
        work.live(&path)["metadata"]["labels"].clone(),
    );

    let at = |rest: &str| format!("/spec/template/spec/{rest}");
    let set = |rest: &str, value: Value| json!([{"op": "add", "path": at(rest), "value": value}]);
    let swap =
        |rest: &str, value: Value| json!([{"op": "replace", "path": at(rest), "value": value}]);
    let patches = [
        set("containers/0/image", json!("debug")),
        set("containers/0/args/-", json!("-v")),
        set("containers/0/command", json!(["sleep"])),
        set("containers/0/ports/-", json!({"containerPort": 6060})),
        set("containers/-", json!({"name": "sidecar", "image": "shell"})),
        set("nodeSelector", json!({"disk": "ssd"})),
        swap(
            "containers/0/env/0",
            json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        ),
        swap(
            "containers/0/readinessProbe",
            json!({"exec": {"command": ["true"]}}),
        ),
        swap(
            "volumes/0",
            json!({"name": "v", "hostPath": {"path": "/tmp"}}),
        ),
        json!([{"op": "remove", "path": at("containers/0/env/1")}]),
        json!([{"op": "remove", "path": at("containers/0/resources")}]),
        json!([{"op": "move", "from": at("containers/0/env/0"), "path": at("containers/0/env/1")}]),
        json!([{"op": "replace", "path": "/spec/strategy", "value": {"type": "Recreate"}}]),
        json!([{"op": "remove", "path": "/metadata/labels"}]),
        json!([{"op": "add", "path": "/metadata/labels/debug", "value": "1"}]),
    ];
    let restored = || {
        work.wait_live(&path, "/spec", spec.clone());
        work.wait_live(&path, "/metadata/labels", labels.clone());
    };
    for patch in &patches {
        work.api.json_patch(&path, patch).unwrap();
        restored();
    }
    for command in [
        &["scale", "--replicas=4"][..],
        &["set", "env", "C=3"],
        &["delete"],
    ] {
        let (verb, flags) = command.split_at(if command[0] == "set" { 2 } else { 1 });
        work.api
            .kubectl(&[&["-n", "hand-edits"], verb, &["deployment/app"], flags].concat())
            .unwrap();
        restored();
    }

    work.wait("Drifted", "False");
    let events = work.live(&work.at("v1/events", ""));
    assert_has(
        events,
        &[
            "DriftRepaired",
            "containers[app].image changed by kubectl-patch",
            "appliedwork hand-edits pennant.dev/paused=true",
        ],
    );
}

#[test]
fn a_port_with_the_default_protocol_is_told_from_another_of_its_number() {
    let work = Work::new("two-ports");
    let ports = |field: &str| json!([{"name": "tcp", field: 53}, {"name": "udp", field: 53, "protocol": "UDP"}]);
    let service = work.manifest(
        "v1",
        "Service",
        "dns",
        json!({"spec": {"ports": ports("port")}}),
    );
    work.deliver(&[
        service,
        work.deployment("dns", 0, json!({"ports": ports("containerPort")})),
    ]);
    let places = [
        (work.at("v1/services", "dns"), "/spec/ports"),
        (
            work.at("apps/v1/deployments", "dns"),
            "/spec/template/spec/containers/0/ports",
        ),
    ];
    for n in [0, 1] {
        work.pause();
        let before = places
            .each_ref()
            .map(|(path, list)| work.live(path).pointer(list).unwrap().clone());
        for (path, list) in &places {
            work.api
                .json_patch(
                    path,
                    &json!([{"op": "remove", "path": format!("{list}/{n}")}]),
                )
                .unwrap();
        }
        work.wait("Drifted", "True");
        let gone = ["tcp", "udp"][n];
        let diff = crate::support::run(work.fleet, &["diff", "two-ports", "--cluster=edge-1"]);
        assert_eq!(
            diff.expect(1, &["Service", "Deployment"])
                .out
                .matches(&format!("[{gone}]"))
                .count(),
            2
        );
        work.resume();
        for ((path, list), before) in places.iter().zip(before) {
            work.wait_live(path, list, before);
        }
    }
}

#[test]
fn a_restart_namespace_labels_and_what_was_there_before_all_stay() {
    let work = Work::new("spared");
    work.api
        .create(
            &work.map_path(""),
            &with(work.map("a", "old"), json!({"data": {"legacy": "1"}})),
        )
        .unwrap();
    let uid = work.uid(&work.map_path("a"));
    let bundle = |value| {
        [
            work.namespace_manifest(),
            work.deployment("app", 1, json!({})),
            work.map("a", value),
        ]
    };
    work.deliver(&bundle("1"));
    assert_eq!(
        (work.data("a"), work.uid(&work.map_path("a"))),
        (json!({"k": "1", "legacy": "1"}), uid)
    );

    let path = work.at("apps/v1/deployments", "app");
    work.api
        .kubectl(&["-n", "spared", "rollout", "restart", "deployment/app"])
        .unwrap();
    work.api
        .kubectl(&["label", "namespace", "spared", "team=a"])
        .unwrap();
    work.api
        .merge_patch(&path, &json!({"spec": {"minReadySeconds": 5}}))
        .unwrap();
    work.edit("a", json!({"legacy": "2", "added": "1"}));
    work.wait_data("a", json!({"k": "1", "legacy": "2"}));
    work.wait_live(&path, "/spec/minReadySeconds", Value::Null);

    work.deliver(&bundle("2"));
    assert_eq!(work.data("a"), json!({"k": "2", "legacy": "2"}));
    assert_has(&work.live(&path)["spec"]["template"], &["restartedAt"]);
    assert_eq!(
        work.live(&work.namespace_path())["metadata"]["labels"]["team"],
        "a"
    );
}

#[test]
fn a_field_that_was_changed_back_by_hand_is_still_guarded() {
    let work = Work::new("changed-back");
    work.deliver(&[work.map("a", "1")]);
    work.pause();
    work.edit("a", json!({"k": "2"}));
    work.wait("Drifted", "True");
    work.edit("a", json!({"k": "1"}));
    work.wait("Drifted", "False");
    work.pennant("resume", &[]).unwrap();
    work.edit("a", json!({"k": "3"}));
    work.wait_data("a", json!({"k": "1"}));
}

#[test]
fn kubectl_wait_returns_only_once_this_generation_has_rolled_out() {
    let work = Work::new("rollout");
    let path = work.at("apps/v1/deployments", "app");
    let roll = |updated: i64, total: i64| {
        let generation = &work.live(&path)["metadata"]["generation"];
        let counts = json!({"replicas": total, "updatedReplicas": updated, "readyReplicas": total, "availableReplicas": total});
        work.set_status(
            &path,
            with(counts, json!({"observedGeneration": generation})),
        );
    };
    work.deliver(&[work.deployment("app", 2, json!({}))]);
    roll(2, 2);
    work.wait("Ready", "True");

    // The old Ready=True is still there when kubectl starts.
    work.apply(&[work.deployment("app", 2, json!({"image": "app:2"}))]);
    let mut kubectl = work.fleet.hub_api.kubectl_command();
    kubectl.args([
        "wait",
        "--for=condition=Ready",
        "-n",
        "edge-1",
        "manifestwork/rollout",
        "--timeout=90s",
    ]);
    let mut waiting = kubectl.stdout(std::process::Stdio::null()).spawn().unwrap();
    work.wait("Applied", "True");
    let mut last = work.wait("Reconciling", "True");
    for (updated, total) in [(1, 3), (2, 3)] {
        roll(updated, total);
        last = wait::until("the next message", || {
            Ok(Some(work.wait("Reconciling", "True")).filter(|now| *now != last))
        })
        .unwrap();
        assert_eq!(waiting.try_wait().unwrap(), None, "returned at: {last}");
    }
    roll(2, 2);
    assert!(waiting.wait().unwrap().success());

    let stuck =
        json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    work.set_status(
        &path,
        json!({"conditions": [stuck], "availableReplicas": 1}),
    );
    assert_has(work.wait("Stalled", "True"), &["Deployment rollout/app"]);
}

#[test]
fn no_replicas_is_healthy_and_standard_conditions_count() {
    let work = Work::new("health");
    let (widget, path) = work.widget("w");
    work.deliver(&[work.deployment("app", 0, json!({})), work.crd().0, widget]);
    work.set_status(
        &work.at("apps/v1/deployments", "app"),
        json!({"observedGeneration": 1}),
    );
    work.wait("Ready", "True");

    for (kind, status, shows) in [
        ("Ready", "False", "Reconciling"),
        ("Stalled", "True", "Stalled"),
    ] {
        work.set_status(
            &path,
            json!({"conditions": [{"type": kind, "status": status, "message": "no disk"}]}),
        );
        assert_has(work.wait(shows, "True"), &["Widget health/w", "no disk"]);
    }
    work.set_status(
        &path,
        json!({"conditions": [{"type": "Ready", "status": "True"}]}),
    );
    work.wait("Ready", "True");
    let table = work
        .fleet
        .hub_api
        .kubectl(&["get", "pmw", "-n", "edge-1", "health"])
        .unwrap();
    assert_has(table, &["APPLIED", "PAUSED", "3/3"]);
}
