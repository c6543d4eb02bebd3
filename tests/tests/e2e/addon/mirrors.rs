//! A cluster's `imageMirrors`. The rules for names have unit tests beside the renderer.

use pennant_lab::helm;
use serde_json::json;

use super::{Addon, fleet_with};
use crate::support::{Ran, assert_has, cluster_path, manifest, run};

const OBJECTS: &str = r#"
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 0 1 1 *"
  jobTemplate: {spec: {template: {spec: {
    restartPolicy: Never,
    initContainers: [{name: init, image: "busybox:1"}],
    containers: [{name: main, image: "quay.io/team/app:2@sha256:{{ repeat 64 "a" }}"}, {name: other, image: "quay.io/teams/app"}]
  }}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: hook, annotations: {helm.sh/hook: post-install}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: hook, image: "library/kubectl:3"}]}}}
"#;

#[test]
fn mirrors_rewrite_every_pod_template_and_cause_no_drift() {
    let fleet = fleet_with(&["edge-1"], &[]);
    let addon = Addon::on(&fleet, "mirrored");
    let work = addon.work("edge-1");
    let mirrors = |host: &str| {
        json!({"spec": {"imageMirrors": [
            {"source": "docker.io", "mirror": format!("{host}/hub")},
            {"source": "quay.io/team", "mirror": format!("{host}/quay")},
        ]}})
    };
    let set = |host| {
        fleet
            .hub_api
            .merge_patch(&cluster_path("edge-1"), &mirrors(host))
    };
    set("one.example.com").unwrap();
    work.save("chart/templates/objects.yaml", OBJECTS);
    let about = work.save(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: own, version: 1.0.0}",
    );
    let chart = about.trim_end_matches("/Chart.yaml");
    let flags = ["--chart", chart, "--all-clusters", "-n", "mirrored"];
    addon.pennant("deploy", &flags).unwrap();
    work.finish_job("hook", true);
    addon.wait("Ready", "Ready");

    let pinned = format!("one.example.com/quay/app:2@sha256:{}", "a".repeat(64));
    let images = [
        "one.example.com/hub/library/busybox:1",
        &pinned,
        "quay.io/teams/app",
        "one.example.com/hub/library/kubectl:3",
    ];
    let live = [
        "get",
        "cronjobs,jobs",
        "-n=mirrored",
        "-o=jsonpath={..image}",
    ];
    let live = work.api.kubectl(&live).unwrap();
    let mut live = Vec::from_iter(live.split(' '));
    live.sort_by_key(|found| images.iter().position(|it| it == found));
    assert_eq!(live, images);
    let mut render = fleet.pennant_command();
    render.env("PENNANT_HELM", helm().unwrap());
    Ran::of(render.args(["render", "mirrored", "--cluster=edge-1"])).expect(0, &images);
    run(&fleet, &["diff", "mirrored", "--cluster=edge-1"]).expect(0, &[]);
    assert_eq!(work.status_of("Drifted"), "False");
    assert_eq!(work.writes("nightly").len(), 1);

    let moved = mirrors("two.example.com");
    let moved = manifest("pennant.dev/v1", "ManagedCluster", "edge-1", moved);
    let plan = run(&fleet, &["plan", "-f", &work.save_bundle(&[moved])]);
    let after = "two.example.com/hub/library/busybox:1";
    assert_has(plan.all, &["CronJob nightly", images[0], after]);
    set("two.example.com").unwrap();
    let field = "/spec/jobTemplate/spec/template/spec/initContainers/0/image";
    work.wait_live(
        &work.at("batch/v1/cronjobs", "nightly"),
        field,
        json!(after),
    );
}
