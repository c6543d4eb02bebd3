//! What changes once an Addon has many clusters. Only `east` has an agent.

use pennant_lab::{Fleet, helm, wait};
use serde_json::json;

use super::{Addon, content_path, fleet_with};
use crate::{
    replicas::Replica,
    support::{annotate, cluster_path, items, manifest, metric},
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

/// Edits the ConfigMap `a` in the work of `east`, which must have it inline.
fn edit_by_hand(addon: &Addon) {
    let east = addon.work("east");
    let edit =
        json!([{"op": "replace", "path": "/spec/workload/manifests/0/data/k", "value": "by hand"}]);
    east.fleet.hub_api.json_patch(&east.path(), &edit).unwrap();
    east.wait_data("a", json!({"k": "by hand"}));
}

/// Saves a chart with one template, and returns its folder.
fn save_chart(addon: &Addon, template: &str) -> String {
    let east = addon.work("east");
    east.save("chart/templates/objects.yaml", template);
    let about = east.save(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: own, version: 1.0.0}",
    );
    about.trim_end_matches("/Chart.yaml").to_owned()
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
    let content = content_path(&spec);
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
    edit_by_hand(&addon);
    east.resume();
    east.wait_data("a", objects[1]["data"].clone());
    assert_eq!(east.get()["spec"], spec);
}

#[test]
fn a_charts_render_is_kept_while_its_work_is_inline() {
    let fleet = fleet_with(&["east"], &["--content-retention=2s"]);
    add_clusters(&fleet, 80);
    let addon = Addon::on(&fleet, "inlined");
    let east = addon.work("east");
    let object = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: "{{ .Values.own }}{{ repeat 30000 "y" }}"}}"#;
    let chart = save_chart(&addon, object);
    let flags = ["--chart", &chart, "--all-clusters", "--namespace=inlined"];
    addon.pennant("deploy", &flags).unwrap();
    addon.wait_status(json!({"updated": 81, "ready": 1}));
    let spec = east.get()["spec"].take();

    east.pennant("pause", &["--render-only"]).unwrap();
    let is_inline = || Ok(east.get()["spec"]["workload"]["manifests"][0].is_object());
    wait::holds("the object", is_inline).unwrap();
    // The hub deletes content with so old a mark, unless it finds a use for it.
    let (content, mark) = (content_path(&spec), "pennant.dev/unused-since");
    annotate(
        &fleet.hub_api,
        &content,
        json!({mark: "2020-01-01T00:00:00Z"}),
    );
    wait::holds("the mark to go", || {
        Ok(fleet.hub_api.require(&content)?["metadata"]["annotations"][mark].is_null())
    })
    .unwrap();

    edit_by_hand(&addon);
    east.resume();
    east.wait_data("a", json!({"k": "y".repeat(30_000)}));
    assert_eq!(east.get()["spec"], spec);
}

#[test]
fn each_replica_renders_a_share_and_the_leader_does_the_share_of_a_dead_one() {
    const CLUSTERS: usize = 20;
    let fleet = fleet_with(&["east"], &[]);
    add_clusters(&fleet, CLUSTERS);
    let other = Replica::start_with(&fleet, &[&format!("--helm={}", helm().unwrap().display())]);
    let addon = Addon::on(&fleet, "shared");
    let objects = r#"
{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: "{{ .Values.own }} {{ .Values.text }} {{ .Release.Revision }}"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: generated}, data: {k: "{{ randAlpha 20 }}"}}"#;
    let chart = save_chart(&addon, objects);
    let roll_out = |text: &str| {
        let flags = [
            "--chart",
            &chart,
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
