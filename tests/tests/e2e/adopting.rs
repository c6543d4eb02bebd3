//! Taking over what Helm or Open Cluster Management has installed.

use std::path::Path;

use pennant_lab::{Fleet, Options, helm, run, wait};
use serde_json::{Value, json};

use crate::support::{Work, assert_has, manifest, with};

const DEPLOYMENT: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: app, labels: {app.kubernetes.io/managed-by: {{ .Release.Service }} }}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      containers:
        - name: app
          image: app:1
          ports: [{containerPort: 80}]
          resources: {}
          {{- if .Values.debug }}
          env: [{name: DEBUG, value: "1"}]
          {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {kept: "1"{{ if .Values.extra }}, extra: "1"{{ end }} }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: first-run
  annotations: {helm.sh/hook: pre-install}
"#;

fn diff(work: &Work) -> String {
    crate::support::run(work.fleet, &["diff", &work.name, "--cluster", "edge-1"]).all
}

#[test]
fn a_helm_release_is_adopted_with_no_rollout_and_its_fields_can_then_be_removed() {
    let hub_args = vec![format!("--helm={}", helm().unwrap().display())];
    let fleet = Fleet::start_with(
        &["edge-1"],
        Options {
            hub_args,
            ..Options::default()
        },
    )
    .unwrap();
    // Helm 4 uses server-side apply. Helm 3 did not, and so its manager owns the defaults too.
    for (name, server_side) in [("applied", "true"), ("updated", "false")] {
        let work = Work::on(&fleet, "edge-1", name);
        work.save("templates/all.yaml", DEPLOYMENT);
        let about = work.save("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
        let chart = Path::new(&about).parent().unwrap().to_str().unwrap();
        let helm = |args: &[&str]| {
            let mut command = fleet.lab().command(helm().unwrap());
            command
                .env("HOME", fleet.dir())
                .env("KUBECONFIG", work.api.kubeconfig());
            command.args(args).args(["--namespace", name]);
            run(command, None)
        };
        helm(&[
            "install",
            name,
            chart,
            "--set=debug=true,extra=true",
            &format!("--server-side={server_side}"),
        ])
        .unwrap();
        work.edit("settings", json!({"by-hand": "1"}));
        let (path, secret) = (work.at("apps/v1/deployments", "app"), |name: &str| {
            work.at("v1/secrets", name)
        });
        let pods = || json!([work.uid(&path), work.live(&path)["spec"]]);
        let record = format!("sh.helm.release.v1.{name}.v1");
        let (before, stored, hook) = (
            pods(),
            work.live(&secret(&record))["data"].take(),
            work.uid(&work.map_path("first-run")),
        );

        let deploy = |flags: &[&str]| {
            let args = [
                "deploy",
                name,
                "--chart",
                chart,
                "--all-clusters",
                "-n",
                name,
                "--adopt=helm",
            ];
            fleet.pennant(&[&args, flags].concat())
        };
        deploy(&["--paused"]).unwrap();
        wait::holds("the work", || {
            Ok(fleet.hub_api.get(&work.path())?.is_some())
        })
        .unwrap();
        work.wait("Paused", "True");
        assert_has(diff(&work), &["DEBUG", "data.extra"]);
        deploy(&["--paused", "--set=debug=true"]).unwrap();
        wait::holds("the work to follow", || {
            Ok(work.get()["metadata"]["generation"] == 2)
        })
        .unwrap();
        let shown = diff(&work);
        assert!(
            shown.contains("data.extra")
                && !shown.contains("Deployment")
                && !shown.contains("by-hand"),
            "{shown}"
        );
        assert!(work.writes("app").is_empty() && work.exists(&secret(&record)));

        fleet.pennant(&["resume", name, "--all-clusters"]).unwrap();
        work.wait("Applied", "True");
        assert_eq!(
            (pods(), work.uid(&work.map_path("first-run"))),
            (before.clone(), hook)
        );
        assert_eq!(work.data("settings"), json!({"kept": "1", "by-hand": "1"}));
        assert_eq!(
            work.live(&secret(&format!("pennant-adopted.{record}")))["data"],
            stored
        );
        assert_has(helm(&["uninstall", name]).unwrap_err(), &["not found"]);
        assert_eq!(pods(), before);

        assert_has(deploy(&["--paused"]).unwrap_err(), &["runs on edge-1"]);
        deploy(&["--set=debug=false"]).unwrap();
        work.wait_live(&path, "/spec/template/spec/containers/0/env", Value::Null);
    }
}

#[test]
fn what_is_adopted_from_ocm_outlives_its_applied_manifest_work() {
    let work = Work::new("from-ocm");
    let names = json!({"kind": "AppliedManifestWork", "plural": "appliedmanifestworks"});
    let group = "work.open-cluster-management.io";
    let crd = json!({"metadata": {"name": format!("appliedmanifestworks.{group}")}, "spec": {"group": group, "scope": "Cluster", "names": names}});
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    work.api.create(crds, &with(work.crd().0, crd)).unwrap();
    let (version, all) = (
        format!("{group}/v1"),
        format!("/apis/{group}/v1/appliedmanifestworks"),
    );
    let object = manifest(&version, "AppliedManifestWork", "hub-app", json!({}));
    let owner = wait::until("its kind", || work.api.create(&all, &object).map(Some)).unwrap();
    let owner = json!({"apiVersion": version, "kind": "AppliedManifestWork", "name": "hub-app", "uid": owner["metadata"]["uid"]});
    let hold = json!({"metadata": {"ownerReferences": [owner]}});
    let map = with(work.map("taken", "1"), json!({"data": {"old": "1"}}));
    work.api
        .apply_as("work-agent", &work.map_path("taken"), &map)
        .unwrap();
    work.api
        .merge_patch_as("registration-operator", &work.map_path("taken"), &hold)
        .unwrap();
    let (path, bundle) = (work.map_path("taken"), [work.map("taken", "1")]);
    let uid = work.uid(&path);

    work.deploy(&bundle, &["--paused", "--adopt", "ocm"])
        .unwrap();
    work.wait("Paused", "True");
    assert_has(diff(&work), &["data.old"]);
    assert!(work.writes("taken").is_empty());
    work.pennant("resume", &[]).unwrap();
    work.wait_data("taken", json!({"k": "1"}));
    // If OCM's agent still runs, it adds its owner reference again.
    work.api
        .merge_patch_as("registration-operator", &path, &hold)
        .unwrap();
    work.wait_live(&path, "/metadata/ownerReferences", Value::Null);

    work.api.delete(&format!("{all}/hub-app")).unwrap();
    // The garbage collector is slow to learn a new kind, and backs off from objects it saw earlier.
    let mut tries = 0;
    let collected = wait::holds("an object that OCM still holds to be collected", || {
        tries += 1;
        let held = with(work.map(&format!("held-{tries}"), "1"), hold.clone());
        work.api.create(&work.map_path(""), &held)?;
        Ok(tries > 1 && !work.exists(&work.map_path(&format!("held-{}", tries - 1))))
    });
    collected.unwrap();
    assert_eq!(work.uid(&path), uid);
}
