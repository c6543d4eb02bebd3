//! `pennant why`.

use jiff::Timestamp;
use pennant_lab::{Controllers, Fleet, Options, wait};
use serde_json::{Value, json};

use super::{Ran, kubelet::Kubelet, work};
use crate::support::{Work, annotated, cluster_path, items, with};

fn reasons(work: &Work) -> Vec<String> {
    let answer = work.run("why", &["-o", "json"]).expect(0, &[]).json();
    answer["causes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cause| cause["reason"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn it_names_the_failing_object_and_its_pods_reason() {
    let work = work("why-pod");
    let refused = work.manifest(
        "v1",
        "ConfigMap",
        "refused",
        json!({"data": {"bad key": ""}}),
    );
    work.apply(&[
        work.deployment("app", 1, json!({})),
        work.map("fine", "1"),
        refused,
    ]);
    work.wait("Stalled", "True");
    let waiting = json!({"state": {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image \"app:1\""}}});
    Kubelet::start(&work).pod("app-x", "app", true, waiting);
    let pod = "\n  pod app-x, container app: ImagePullBackOff: Back-off pulling image \"app:1\"";
    work.run("why", &[]).expect(
        0,
        &[
            "Failed: ConfigMap why-pod/refused: ",
            "Progressing: Deployment why-pod/app: ",
            pod,
        ],
    );
    assert_eq!(reasons(&work), ["Failed", "Progressing"]);
}

#[test]
fn it_shows_the_failing_objects_warning_events_and_no_secret() {
    let options = Options {
        cluster_controllers: Controllers::All,
        ..Options::default()
    };
    let fleet = Fleet::start_with(&["edge-1"], options).unwrap();
    let work = Work::on(&fleet, "edge-1", "events");
    let quota = json!({"spec": {"hard": {"pods": "1"}}});
    let quota = work.manifest("v1", "ResourceQuota", "one", quota);
    work.api
        .create(&work.at("v1/resourcequotas", ""), &quota)
        .unwrap();
    let mark =
        json!({"spec": {"template": {"spec": {"containers": {"name=app": {"args": true}}}}}});
    let app = work.deployment("app", 2, json!({"args": ["hunter2"]}));
    let storage = json!({"spec": {"storageClassName": "none", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    work.apply(&[
        annotated(app, json!({pennant_api::names::SECRET: mark.to_string()})),
        work.manifest("v1", "PersistentVolumeClaim", "data", storage),
    ]);
    let why = || work.run("why", &[]).expect(0, &[]);
    let real = [
        "event on ReplicaSet app-",
        "FailedCreate: ",
        "exceeded quota",
        "event on PersistentVolumeClaim data",
        "ProvisioningFailed: ",
    ];
    wait::holds("the controllers' Events", || {
        let shown = why().all;
        Ok(real.iter().all(|part| shown.contains(part)))
    })
    .unwrap();

    let pod = wait::until("a pod", || {
        Ok(items(work.api, &work.at("v1/pods", "")).pop())
    })
    .unwrap();
    let record = |reason: &str, message: &str, patch: Value| {
        let about = json!({"apiVersion": "v1", "kind": "Pod", "namespace": work.namespace, "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        let event = json!({
            "metadata": {"generateName": "test-"}, "involvedObject": about, "type": "Warning", "count": 2,
            "reason": reason, "message": message, "lastTimestamp": format!("{:.0}", Timestamp::now()),
        });
        work.api
            .create(&work.at("v1/events", ""), &with(event, patch))
            .unwrap();
    };
    record("FailedMount", "no hunter2\u{1b}[31m", json!({}));
    record("FailedMount", "no hunter2\u{1b}[31m", json!({}));
    record("Unhealthy", "Readiness probe failed: printed", json!({}));
    record("Earlier", "", json!({"involvedObject": {"uid": "another"}}));
    record(
        "DriftRepaired",
        "",
        json!({"source": {"component": "pennant-agent"}}),
    );
    let theirs = work
        .api
        .create(&work.at("v1/configmaps", ""), &work.map("app-theirs", "1"))
        .unwrap();
    let about =
        json!({"kind": "ConfigMap", "name": "app-theirs", "uid": theirs["metadata"]["uid"]});
    record("Foreign", "", json!({"involvedObject": about}));

    let mount = "s ago, 4 times): FailedMount: no (hidden)\\u{1b}[31m";
    let text = why().expect(0, &[mount, "Unhealthy: Readiness probe (the output needs"]);
    let data = work
        .run("why", &["-o", "json"])
        .expect(0, &["lastSeen", "FailedMount"]);
    for absent in ["hunter2", "printed", "Earlier", "DriftRepaired", "Foreign"] {
        assert!(
            !text.all.contains(absent) && !data.all.contains(absent),
            "{text:?}"
        );
    }
    let refusals = text
        .all
        .lines()
        .filter(|it| it.starts_with("  event") && it.contains("exceeded quota"));
    assert_eq!(refusals.count(), 1, "{text:?}");
}

#[test]
fn it_tells_not_selected_from_waiting_its_turn_paused_and_ready() {
    let fleet = Fleet::start(&["canary", "edge-1"]).unwrap();
    let work = Work::on(&fleet, "edge-1", "why");
    Work::on(&fleet, "canary", "why");
    let label = |cluster| {
        fleet
            .hub_api
            .merge_patch(
                &cluster_path(cluster),
                &json!({"metadata": {"labels": {"env": "prod"}}}),
            )
            .unwrap()
    };
    let stages = json!([{"name": "first", "clusterSelector": {"matchLabels": {"pennant.dev/name": "canary"}}, "soak": "1h"}]);
    let spec =
        json!({"clusterSelector": {"matchLabels": {"env": "prod"}}, "rollout": {"stages": stages}});
    label("canary");
    work.addon(&[work.map("a", "1")], spec.clone());
    super::run(&fleet, &["rollout", "status", "why"]).expect(0, &[]);
    work.run("why", &[]).expect(
        0,
        &["NotSelected: the Addon selects env=prod, and edge-1 has no labels"],
    );

    label("edge-1");
    work.wait("Ready", "True");
    assert_eq!(reasons(&work), ["Ready"]);
    work.addon(&[work.map("a", "2")], spec);
    work.run("why", &[]).expect(
        0,
        &["WaitingItsTurn: edge-1 is in the stage rest, and revision 2 has yet to reach it"],
    );

    work.run("pause", &["--reason", "looking"]).expect(0, &[]);
    work.run("why", &[]).expect(
        0,
        &[
            "Paused: paused on the ManifestWork by admin: looking",
            "revision 2 waits for the resume",
        ],
    );
    Ran::of(
        fleet
            .pennant_command()
            .args(["why", "wy", "--cluster", "edge-1"]),
    )
    .expect(1, &["did you mean why?"]);
}
