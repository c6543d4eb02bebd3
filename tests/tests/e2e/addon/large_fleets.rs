//! What changes once an Addon has many clusters. Only `east` has an agent.

use pennant_lab::{Fleet, helm, wait};
use serde_json::json;

use super::{Addon, fleet_with};
use crate::{
    replicas::Replica,
    support::{SECRETS, cluster_path, items, manifest, metric},
};

const RENDERS: &str = "pennant_hub_chart_renders_total";

/// Adds clusters that have the APIs of `east`, and a value of their own.
fn add_clusters(fleet: &Fleet, count: usize) {
    let hub = &fleet.hub_api;
    let status = wait::until("the APIs of east", || {
        let status = hub.require(&cluster_path("east"))?["status"].take();
        Ok(status["apisDigest"].is_string().then_some(status))
    });
    let status = status.unwrap();
    let known = json!({"status": {"apisDigest": status["apisDigest"], "kubernetesVersion": status["kubernetesVersion"]}});
    for name in (0..count).map(|n| format!("c{n}")) {
        let spec = json!({"spec": {"values": {"shared": {"own": name}}}});
        let cluster = manifest("pennant.dev/v1", "ManagedCluster", &name, spec);
        hub.create("/apis/pennant.dev/v1/managedclusters", &cluster)
            .unwrap();
        hub.merge_patch(&format!("{}/status", cluster_path(&name)), &known)
            .unwrap();
    }
}

#[test]
fn works_only_refer_to_their_objects_until_their_rendering_is_paused() {
    let fleet = fleet_with(&["east"], &[]);
    add_clusters(&fleet, 80);
    let addon = Addon::on(&fleet, "wide");
    let east = addon.work("east");
    let objects = [
        east.map("large", &"x".repeat(40_000)),
        east.map("a", &"y".repeat(30_000)),
    ];
    addon
        .apply(json!({"clusterSelector": {"matchLabels": null}, "source": {"manifests": objects}}));
    addon.wait_status(json!({"updated": 81, "ready": 1}));
    let spec = east.get()["spec"].take();
    assert!(spec.to_string().len() < 300, "{spec}");

    // The lost content comes back from a render, as no agent but that of east has a copy.
    east.member.agent.stop().unwrap();
    let digest = spec["workload"]["contentRefs"][0]["digest"]
        .as_str()
        .unwrap();
    let content = format!(
        "{SECRETS}/{}",
        digest.replace("sha256:", "pennant-content-")
    );
    addon.annotate(json!({"pennant.dev/paused": "render"}));
    fleet.hub_api.delete(&content).unwrap();
    wait::holds("the content", || Ok(fleet.hub_api.get(&content)?.is_some())).unwrap();
    addon.annotate(json!({"pennant.dev/paused": null}));
    east.member.agent.start().unwrap();

    east.pennant("pause", &["--render-only"]).unwrap();
    let inline = || east.get()["spec"]["workload"]["manifests"].take();
    wait::holds("the small object", || Ok(inline() == json!([objects[1]]))).unwrap();
    east.wait("Ready", "True");
    assert_eq!(["a", "large"].map(|it| east.writes(it).len()), [1, 1]);
    let edit =
        json!([{"op": "replace", "path": "/spec/workload/manifests/0/data/k", "value": "by hand"}]);
    fleet.hub_api.json_patch(&east.path(), &edit).unwrap();
    east.wait_data("a", json!({"k": "by hand"}));
    east.resume();
    east.wait_data("a", objects[1]["data"].clone());
    assert_eq!(east.get()["spec"], spec);
}

#[test]
fn each_replica_renders_a_share_and_the_leader_does_the_share_of_a_dead_one() {
    const CLUSTERS: usize = 20;
    let fleet = fleet_with(&["east"], &[]);
    add_clusters(&fleet, CLUSTERS);
    let other = Replica::start_with(&fleet, &[&format!("--helm={}", helm().unwrap().display())]);
    let addon = Addon::on(&fleet, "shared");
    let east = addon.work("east");
    let objects = r#"
{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: "{{ .Values.own }} {{ .Values.text }} {{ .Release.Revision }}"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: generated}, data: {k: "{{ randAlpha 20 }}"}}"#;
    east.save("chart/templates/objects.yaml", objects);
    let about = east.save(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: own, version: 1.0.0}",
    );
    let roll_out = |text: &str| {
        let chart = about.trim_end_matches("/Chart.yaml");
        let flags = [
            "--chart",
            chart,
            "--all-clusters",
            "--set",
            &format!("text={text}"),
        ];
        addon.pennant("deploy", &flags).unwrap();
        addon.wait_status(json!({"updated": CLUSTERS + 1, "ready": 1}));
        let works = items(&fleet.hub_api, "/apis/pennant.dev/v1/manifestworks");
        for work in works
            .iter()
            .filter(|it| it["metadata"]["namespace"] != "east")
        {
            // The generated value is in stored content, wherever it was rendered.
            let [only] = &work["spec"]["workload"]["manifests"].as_array().unwrap()[..] else {
                panic!("{work}")
            };
            let cluster = work["metadata"]["namespace"].as_str().unwrap();
            assert_eq!(only["data"]["k"], format!("{cluster} {text} 1"));
        }
    };
    roll_out("one");
    let counts = [fleet.hub_admin, other.admin].map(|it| metric(it, RENDERS).unwrap());
    assert!(counts.iter().all(|it| *it >= 4), "{counts:?}");
    assert_eq!(counts.iter().sum::<i64>(), CLUSTERS as i64 + 1);

    other.process.kill().unwrap();
    roll_out("two");
}
