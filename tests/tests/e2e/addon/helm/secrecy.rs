//! Only the fields that a secret reaches are hidden, and those are hidden everywhere.

use pennant_lab::helm;
use serde_json::json;

use super::{CLUSTER, chart, fleet, password, save_chart, start};
use crate::support::{Ran, Work, assert_has, manifest};

fn pennant(work: &Work, command: &str, args: &[&str], editor: &str) -> Ran {
    let mut pennant = work.fleet.pennant_command();
    pennant
        .env("PENNANT_HELM", helm().unwrap())
        .env("KUBE_EDITOR", editor);
    Ran::of(
        pennant
            .args([command, &work.name])
            .args(args)
            .args(["--cluster", CLUSTER]),
    )
}

#[track_caller]
fn assert_hidden(work: &Work, shown: &[Ran], secrets: &[&str]) {
    let stored = work
        .fleet
        .hub_api
        .kubectl(&["get", "manifestworks,addons", "-A", "-o", "json"])
        .unwrap();
    let events = work.live(&work.at("v1/events", "")).to_string();
    let shown: String = shown.iter().map(|ran| ran.all.as_str()).collect();
    for text in [
        stored,
        events,
        shown,
        work.fleet.hub.log(),
        work.member.agent.log(),
    ] {
        for secret in secrets {
            assert!(!text.contains(secret), "{secret} is in: {text}");
        }
    }
}

#[test]
fn a_workload_with_a_checksum_of_a_secret_can_be_debugged() {
    let ((addon, work), chart) = (start(fleet(), "checksum"), chart("database"));
    addon.deploy_chart(&chart, &[]);
    addon.wait_applied();
    let path = work.at("apps/v1/deployments", "db");
    let sum =
        work.live(&path)["spec"]["template"]["metadata"]["annotations"]["checksum/secret"].take();
    let sum = sum.as_str().unwrap();
    let edit = |spec| {
        work.api
            .merge_patch_as("kubectl-edit", &path, &json!({"spec": spec}))
            .unwrap()
    };
    let annotate = |value: &str| {
        edit(json!({"template": {"metadata": {"annotations": {"checksum/secret": value}}}}))
    };
    let run = |command, args: &[&str]| pennant(&work, command, args, "sed -i s/db:1/db:2/");

    work.pause();
    edit(json!({"replicas": 3}));
    annotate(&sum[1..]);
    let mut shown =
        vec![run("diff", &[]).expect(1, &["spec.replicas", "3", "checksum/secret", "not shown"])];
    shown.push(run("resume", &["--keep"]).expect(1, &["secret"]));
    annotate(sum);
    shown.push(run("resume", &["--keep"]).expect(0, &["replicas: 3"]));
    shown.push(run("edit", &["deployment/db"]).expect(0, &["db:2"]));
    shown.push(
        pennant(&work, "edit", &["deployment/db"], "cat").expect(0, &["checksum/secret: (hidden)"]),
    );
    shown.push(run("render", &[]).expect(
        0,
        &[
            "checksum/secret: (hidden)",
            "password: (hidden)",
            "memory: 512Mi",
        ],
    ));

    addon.deploy_chart(&chart, &["--set=memory=512MB"]);
    work.wait_message("Applied", "quantities must match");
    addon.deploy_chart(&chart, &["--set=memory=1Gi"]);
    addon.wait_applied();
    let spec = work.live(&path)["spec"].take();
    assert_eq!(
        (
            &spec["replicas"],
            &spec["template"]["spec"]["containers"][0]["image"]
        ),
        (&json!(3), &json!("db:2"))
    );
    assert_hidden(&work, &shown, &[&sum[1..], &password(&work, "kept")]);
}

const USERS: &str = r#"
{{- range list "ConfigMap" "Secret" }}
---
apiVersion: v1
kind: {{ . }}
metadata:
  name: users
  labels: {team: {{ $.Values.team }} }
data:
  open: b3Blbg==
  {{- range $name, $_ := $.Values.users }}
  {{ $name }}: dXNlcg==
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hook
  annotations: {helm.sh/hook: post-install, pennant.dev/hook-timeout: {{ .Values.timeout }} }
"#;

#[test]
fn a_key_or_a_value_from_a_values_secret_shows_nowhere() {
    let (addon, work) = start(fleet(), "keys");
    let store = |values: &str| {
        let secret = manifest(
            "v1",
            "Secret",
            "keys",
            json!({"stringData": {"values.yaml": values}}),
        );
        work.fleet
            .hub_api
            .apply_as("test", "/api/v1/namespaces/edge-1/secrets/keys", &secret)
            .unwrap();
    };
    store("{users: {zelda: 1}, team: blue, timeout: quokka}");
    addon.apply(json!({"valuesFrom": [{"secretRef": {"name": "keys"}}]}));
    addon.deploy_chart(
        &save_chart(&work, "1.0.0", &[("templates/all.yaml", USERS)]),
        &[],
    );
    addon.wait_status(json!({"updated": 1}));
    assert_has(
        work.wait("Stalled", "True"),
        &["hook-timeout must be a duration"],
    );
    store("{users: {zelda: 1}, team: not a wombat, timeout: 1m}");
    work.wait_message("Stalled", "(hidden)");
    store("{users: {zelda: 1}, team: numbat, timeout: 1m}");
    addon.wait("Ready", "Ready");

    work.pause();
    for path in [work.map_path("users"), work.at("v1/secrets", "users")] {
        let edit = json!({"metadata": {"labels": {"team": null}}, "data": {"zelda": null}});
        work.api
            .merge_patch_as("kubectl-edit", &path, &edit)
            .unwrap();
    }
    work.wait("Drifted", "True");
    let shown = [
        pennant(&work, "diff", &[], "").expect(1, &["data.(hidden)", "labels.team"]),
        pennant(&work, "render", &[], "").expect(0, &["open: b3Blbg==", "(hidden): (hidden)"]),
    ];
    let secrets = ["zelda", "quokka", "wombat", "numbat"];
    assert_hidden(&work, &shown, &secrets);
    work.resume();
    work.wait_data("users", json!({"open": "b3Blbg==", "zelda": "dXNlcg=="}));
    work.wait("Drifted", "False");
    assert_hidden(&work, &[], &secrets);
}
