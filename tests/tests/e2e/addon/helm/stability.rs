//! A generated value changes only when Helm would change it.

use pennant_lab::wait;
use serde_json::{Value, json};

use super::{Addon, CLUSTER, fleet_with, install_crd, password, save_chart, start};
use crate::{
    addon::named,
    support::{SECRETS, Work, assert_has, items, manifest},
};

const SECRET: &str = "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: '{{ randAlphaNum 24 }}'}}";
const WORKLOAD: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: db
  labels: {monitored: "{{ .Capabilities.APIVersions.Has "monitors.example.com/v1" }}"}
spec:
  replicas: {{ .Values.replicas | default 1 }}
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db}
      annotations:
        checksum/secret: {{ include (print $.Template.BasePath "/secret.yaml") . | sha256sum | quote }}
        at: "{{ now | unixEpoch }}"
    spec: {containers: [{name: db, image: "db:1"}]}
{{- if .Capabilities.APIVersions.Has "tokens.example.com/v1" }}
---
{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {password: '{{ randAlphaNum 24 }}'}}
{{- end }}
"#;

/// Returns the password and the pod template, any change to which would restart the pods.
fn running(work: &Work, secret: &str) -> (String, Value) {
    let deployment = work.live(&work.at("apps/v1/deployments", "db"));
    (
        password(work, secret),
        deployment["spec"]["template"].clone(),
    )
}

#[test]
fn no_api_clock_restart_or_lost_secret_changes_a_generated_value() {
    let fleet = fleet_with(&[CLUSTER], &[]);
    let (addon, work) = start(&fleet, "steady");
    let chart = save_chart(
        &work,
        "1.0.0",
        &[
            ("templates/secret.yaml", SECRET),
            ("templates/db.yaml", WORKLOAD),
        ],
    );
    addon.deploy_chart(&chart, &[]);
    addon.wait_applied();
    let (first, generation) = (running(&work, "db"), addon.generations());
    addon.wait_apis(&install_crd(&work, "unrelated"));
    assert_eq!(addon.generations(), generation);

    addon.wait_apis(&install_crd(&work, "monitors"));
    let path = work.at("apps/v1/deployments", "db");
    work.wait_live(&path, "/metadata/labels/monitored", json!("true"));
    addon.wait_apis(&install_crd(&work, "tokens"));
    let warns = || {
        Ok(addon.get()["status"]["warnings"]
            .to_string()
            .contains("waits for the next revision"))
    };
    wait::holds("the warning", warns).unwrap();
    assert_eq!(running(&work, "db"), first);

    let (generation, revisions) = (
        addon.generations(),
        addon.get()["status"]["revisions"].take(),
    );
    let rendered =
        format!("{SECRETS}?labelSelector=pennant.dev/content=rendered,pennant.dev/cluster");
    let stored = || {
        Vec::from_iter(
            items(&fleet.hub_api, &rendered)
                .iter()
                .map(|it| it["data"].clone()),
        )
    };
    let (content, hub) = (stored(), &fleet.hub_api);
    let delete = |what: &[&str]| {
        hub.kubectl(&[&["delete", "secret", "-n", "pennant-system"], what].concat())
            .unwrap()
    };
    fleet.hub.kill().unwrap();
    delete(&["pennant-digest-key"]);
    delete(&[
        "--field-selector=type!=pennant.dev/history",
        "-l",
        "pennant.dev/content=rendered",
    ]);
    fleet.hub.start().unwrap();
    for _ in ["at the start", "while the hub runs"] {
        wait::holds("the content", || {
            Ok(stored().iter().any(|it| content.contains(it)))
        })
        .unwrap();
        delete(&["-l", "pennant.dev/content=rendered,pennant.dev/cluster"]);
    }
    addon.wait_apis(&install_crd(&work, "later"));
    addon.deploy_chart(&chart, &[]);
    addon.wait_applied();
    assert_eq!(
        (running(&work, "db"), addon.generations()),
        (first.clone(), generation)
    );
    assert_eq!(addon.get()["status"]["revisions"], revisions);

    // An upgrade makes a new password, as under Helm, and a rollback brings the old one back.
    addon.deploy_chart(&chart, &["--set=replicas=2"]);
    addon.wait_applied();
    assert!(password(&work, "db") != first.0 && work.exists(&work.at("v1/secrets", "token")));
    addon.pennant("rollout undo", &["--to-revision=1"]).unwrap();
    work.wait_live(&path, "/spec/replicas", json!(1));
    assert_eq!(running(&work, "db"), first);
}

#[test]
fn no_patch_and_no_removal_that_is_taken_back_changes_a_generated_value() {
    let fleet = fleet_with(&[CLUSTER], &["--content-retention=2s"]);
    let (addon, work) = start(&fleet, "patched");
    let chart = save_chart(&work, "1.0.0", &[("templates/secret.yaml", SECRET)]);
    let patch =
        json!({"target": {"kind": "Secret"}, "patch": {"metadata": {"labels": {"tier": "gold"}}}});
    addon.apply(json!({"overrides": [{"clusterSelector": {"matchLabels": {"gold": "yes"}}, "patches": [patch]}]}));
    addon.deploy_chart(&chart, &[]);
    addon.patch(json!({"clusterSelector": {"matchLabels": {"patched": "yes"}}}));
    addon.wait_applied();
    let first = password(&work, "db");
    Addon::on(&fleet, "gold");
    let path = work.at("v1/secrets", "db");
    work.wait_live(&path, "/metadata/labels/tier", json!("gold"));
    assert_eq!(password(&work, "db"), first);
    assert_eq!(
        work.live(&path)["metadata"]["annotations"]["pennant.dev/generated"],
        "true"
    );

    work.member.relay.cut().unwrap();
    addon.label(CLUSTER, false);
    wait::holds("the empty list", || {
        Ok(work.get()["spec"]["workload"] == json!({"manifests": []}))
    })
    .unwrap();
    // Once the hub collects this Secret, it has collected all content that was unused as long.
    let unused =
        json!({"metadata": {"name": "unused", "labels": {"pennant.dev/content": "rendered"}}});
    fleet.hub_api.create(SECRETS, &unused).unwrap();
    wait::holds("a collection", || {
        Ok(fleet.hub_api.get(&format!("{SECRETS}/unused"))?.is_none())
    })
    .unwrap();
    addon.label(CLUSTER, true);
    addon.wait_status(json!({"updated": 1}));
    work.member.relay.mend().unwrap();
    addon.wait_applied();
    assert_eq!(password(&work, "db"), first);
}

#[test]
fn lost_content_halts_no_rollout_and_with_the_agents_copy_gone_too_makes_no_new_password() {
    let fleet = fleet_with(&[CLUSTER], &[]);
    let (addon, work) = start(&fleet, "lost");
    let chart = save_chart(&work, "1.0.0", &[("templates/secret.yaml", SECRET)]);
    addon.deploy_chart(&chart, &[]);
    addon.wait("Ready", "Ready");
    // A second cluster, which has no agent, keeps the rollout from ending.
    let absent = manifest("pennant.dev/v1", "ManagedCluster", "absent", json!({}));
    (fleet
        .hub_api
        .create("/apis/pennant.dev/v1/managedclusters", &absent))
    .unwrap();
    addon.wait_status(json!({"desired": 2}));
    let stages = json!([{"name": "canary", "clusterSelector": named(CLUSTER), "soak": "1h"}]);
    addon.patch(json!({"values": {"step": 2}, "rollout": {"stages": stages}}));
    addon.wait("Reconciling", "Soaking");
    let first = password(&work, "db");

    let (hub, agent) = (&fleet.hub, &work.member.agent);
    let own = "--selector=pennant.dev/content=rendered,pennant.dev/cluster";
    let delete = ["delete", "secret", "--namespace=pennant-system", own];
    hub.stop().unwrap();
    agent.stop().unwrap();
    fleet.hub_api.kubectl(&delete).unwrap();
    (work.api.delete(&format!("{SECRETS}/pennant-work-lost"))).unwrap();
    hub.start().unwrap();
    agent.start().unwrap();
    addon.wait("Stalled", "GeneratedValuesLost");
    work.wait_reason("Stalled", "ContentUnavailable");
    assert_eq!(password(&work, "db"), first);
    assert!(!hub.log().contains("rollout halted"));

    addon.patch(json!({"values": {"step": 3}}));
    addon.wait("Reconciling", "Soaking");
    assert_ne!(password(&work, "db"), first);
}

#[test]
fn a_patch_keeps_the_generated_values_of_a_work_whose_stored_render_is_lost() {
    let fleet = fleet_with(&[CLUSTER], &[]);
    let (addon, work) = start(&fleet, "unrecorded");
    let chart = save_chart(&work, "1.0.0", &[("templates/secret.yaml", SECRET)]);
    addon.deploy_chart(&chart, &[]);
    addon.wait("Ready", "Ready");
    let first = password(&work, "db");

    fleet.hub.stop().unwrap();
    let secrets = items(&fleet.hub_api, SECRETS);
    let mut names = secrets
        .iter()
        .filter_map(|it| it["metadata"]["name"].as_str());
    let render = names
        .find(|name| name.starts_with("pennant-render-"))
        .unwrap();
    fleet
        .hub_api
        .delete(&format!("{SECRETS}/{render}"))
        .unwrap();
    let patch =
        json!({"target": {"kind": "Secret"}, "patch": {"metadata": {"labels": {"tier": "gold"}}}});
    addon.patch(json!({"overrides": [{"clusterSelector": {}, "patches": [patch]}]}));
    fleet.hub.start().unwrap();
    work.wait_live(
        &work.at("v1/secrets", "db"),
        "/metadata/labels/tier",
        json!("gold"),
    );
    assert_eq!(password(&work, "db"), first);
}

#[test]
fn a_paused_works_content_is_rebuilt_or_reported_and_no_patch_replaces_lost_values() {
    let fleet = fleet_with(&[CLUSTER], &[]);
    let (addon, work) = start(&fleet, "held");
    let chart = save_chart(&work, "1.0.0", &[("templates/secret.yaml", SECRET)]);
    addon.deploy_chart(&chart, &[]);
    addon.wait("Ready", "Ready");
    let (first, generation) = (password(&work, "db"), addon.generations());
    work.pause();

    let own = "labelSelector=pennant.dev/content=rendered,pennant.dev/cluster";
    let stored = || items(&fleet.hub_api, &format!("{SECRETS}?{own}"));
    let content = stored().remove(0);
    let path = format!(
        "{SECRETS}/{}",
        content["metadata"]["name"].as_str().unwrap()
    );
    fleet.hub_api.delete(&path).unwrap();
    let rebuilt = wait::until("the content", || fleet.hub_api.get(&path)).unwrap();
    assert_eq!(rebuilt["data"], content["data"]);
    assert_eq!(addon.generations(), generation);

    let (hub, agent) = (&fleet.hub, &work.member.agent);
    hub.stop().unwrap();
    agent.stop().unwrap();
    fleet.hub_api.delete(&path).unwrap();
    (work.api.delete(&format!("{SECRETS}/pennant-work-held"))).unwrap();
    let patch =
        json!({"target": {"kind": "Secret"}, "patch": {"metadata": {"labels": {"tier": "gold"}}}});
    addon.patch(json!({"overrides": [{"clusterSelector": {}, "patches": [patch]}]}));
    hub.start().unwrap();
    agent.start().unwrap();
    let warnings = || addon.get()["status"]["warnings"].to_string();
    let lost = "cannot rebuild the stored content of edge-1: the chart's generated values are lost";
    wait::holds("the warning", || Ok(warnings().contains(lost))).unwrap();

    work.resume();
    addon.wait("Stalled", "GeneratedValuesLost");
    assert_has(
        work.wait_reason("Stalled", "ContentUnavailable"),
        &["`pennant rollout status held` says why"],
    );
    assert_has(
        format!("{:#}", addon.pennant("rollout status", &[]).unwrap_err()),
        &[lost],
    );
    assert_eq!(password(&work, "db"), first);

    addon.patch(json!({"values": {"step": 2}}));
    addon.wait("Ready", "Ready");
    assert!(password(&work, "db") != first && !warnings().contains(lost));
}

#[test]
fn a_key_that_is_lost_with_every_history_is_found_in_a_render_or_missed_and_never_replaced() {
    let fleet = fleet_with(&[CLUSTER], &[]);
    let (addon, work) = start(&fleet, "keyless");
    let chart = save_chart(&work, "1.0.0", &[("templates/secret.yaml", SECRET)]);
    addon.deploy_chart(&chart, &[]);
    addon.wait("Ready", "Ready");
    let (hub, path) = (&fleet.hub_api, format!("{SECRETS}/pennant-digest-key"));
    let (first, key) = (password(&work, "db"), hub.require(&path).unwrap());
    let lose_key_and = |selector: &str, failures: u32| {
        fleet.hub.stop().unwrap();
        hub.delete(&path).unwrap();
        let delete = ["delete", "secret", "--namespace=pennant-system", selector];
        hub.kubectl(&delete).unwrap();
        // A new generation shows that the restarted hub wrote the status.
        addon.patch(json!({"rollout": {"maxFailures": failures}}));
        fleet.hub.start().unwrap();
    };
    lose_key_and("--field-selector=type=pennant.dev/history", 1);
    addon.wait("Ready", "Ready");
    assert_eq!(password(&work, "db"), first);

    lose_key_and("--selector=pennant.dev/content=rendered", 2);
    addon.wait("Stalled", "DigestKeyLost");
    let restored = json!({"metadata": {"name": "pennant-digest-key"}, "data": key["data"]});
    hub.create(SECRETS, &restored).unwrap();
    addon.wait("Ready", "Ready");
    assert_eq!(password(&work, "db"), first);
}

/// What the hub of 0.1.0 stored for the chart `database` with `cookie=true`, on `edge-1`.
const VERSION_1: &str = include_str!("../../../../fixtures/version-1-chart.json");

#[test]
fn a_chart_that_version_1_rendered_keeps_its_objects_and_its_password() {
    let fleet = fleet_with(&[CLUSTER], &[]);
    let stored: Value = serde_json::from_str(VERSION_1).unwrap();
    let spec = (stored["items"].as_array().unwrap().iter())
        .find(|it| it["kind"] == "ManifestWork")
        .map(|it| &it["spec"]);
    fleet.hub.kill().unwrap();
    fleet
        .hub_api
        .kubectl_stdin(&["create", "-f", "-"], VERSION_1)
        .unwrap();
    // To undo this edit, the hub must read the render that version 1 stored.
    let (addon, work) = start(&fleet, "released");
    let edit = json!({"spec": {"workload": {"manifests": null, "contentRefs": null}}});
    fleet.hub_api.merge_patch(&work.path(), &edit).unwrap();
    fleet.hub.start().unwrap();
    wait::holds("the work", || Ok(Some(&work.get()["spec"]) == spec)).unwrap();
    addon.wait_applied();
    let (first, cookie) = (running(&work, "kept"), password(&work, "cookie"));

    addon.wait_apis(&install_crd(&work, "unrelated"));
    assert_eq!(Some(&work.get()["spec"]), spec);
    addon.patch(json!({"values": {"replicas": 2}}));
    addon.wait_applied();
    assert!(running(&work, "kept") == first && password(&work, "cookie") != cookie);
}
