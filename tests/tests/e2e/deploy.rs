//! `pennant deploy`, `remove` and `status`.

use std::{fs::File, process::Stdio};

use serde_json::{Value, json};

use crate::support::{Ran, Work, assert_has};

const TWO_MAPS: &str = "\
# nothing here
---
apiVersion: v1
kind: ConfigMap
metadata: {name: a}
data: &data {k: é}
---
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: b
data:
  <<: {k: merged}
";

#[test]
fn files_are_read_as_people_save_them() {
    let work = Work::new("saved").elsewhere("made");
    let utf16: Vec<u8> = format!("\u{feff}{}", TWO_MAPS.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    work.save("dir/maps.yaml", utf16);
    work.save("dir/notes.txt", "not a manifest");
    let volume = "spec: {replicas: 0, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: \
                  {containers: [{name: c, image: i}], volumes: [{name: v, configMap: {name: a, defaultMode: 0644}}]}}}";
    let file = work.save(
        "dir/app.yml",
        format!(
            "\u{feff}apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: app}}\n{volume}\n"
        ),
    );
    let dir = file.trim_end_matches("/app.yml");
    assert_has(
        work.pennant("deploy", &["-f", dir, "--namespace", "saved-made"])
            .unwrap(),
        &["created, with 3 objects"],
    );
    work.wait("Applied", "True");
    assert_eq!(
        (work.data("a"), work.data("b")),
        (json!({"k": "é"}), json!({"k": "merged"}))
    );
    assert_has(
        work.live(&work.at("apps/v1/deployments", "app")),
        &["\"defaultMode\": 420"],
    );

    // With no --namespace, the work keeps the one it has.
    let mut command = work.fleet.pennant_command();
    command
        .args([
            "deploy",
            "saved",
            "--cluster",
            "edge-1",
            "--wait",
            "-f",
            "-",
        ])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    assert!(
        command
            .stdin(File::open(work.save("in", TWO_MAPS)).unwrap())
            .status()
            .unwrap()
            .success()
    );
    assert!(
        work.exists(&work.map_path("a")) && !work.exists(&work.at("apps/v1/deployments", "app"))
    );
    assert_has(
        work.pennant("status", &[]).unwrap(),
        &["saved on edge-1", "Ready", "ConfigMap", "saved-made"],
    );

    work.pennant("remove", &[]).unwrap();
    assert!(!work.exists(&work.namespace_path()));
    assert_has(
        work.pennant("remove", &[]).unwrap_err(),
        &["there is no work saved on edge-1"],
    );
}

#[test]
fn bad_or_empty_input_writes_nothing() {
    let work = Work::new("bad-input");
    work.deliver(&[work.map("a", "1")]);
    let good = work.save("good.yaml", TWO_MAPS);
    let bad = work.save(
        "bad.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  a: hunter2\n b: 1\n",
    );
    let error = format!(
        "{:#}",
        work.pennant("deploy", &["-f", &good, &bad]).unwrap_err()
    );
    assert!(
        error.contains("bad.yaml:6:") && !error.contains("hunter2"),
        "{error}"
    );
    let empty = work.save("empty.yaml", "# all commented out\n---\n");
    assert_has(
        work.pennant("deploy", &["-f", &empty]).unwrap_err(),
        &["no objects", "--empty"],
    );
    assert_has(
        work.fleet
            .pennant(&["deploy", "x", "-f", &good, "--cluster", "typo"])
            .unwrap_err(),
        &["no cluster typo"],
    );

    let printed = work
        .pennant("deploy", &["-f", &good, "--dry-run", "-o", "yaml"])
        .unwrap();
    let read = work
        .fleet
        .hub_api
        .kubectl_stdin(
            &["create", "--dry-run=client", "-o", "json", "-f", "-"],
            &printed,
        )
        .unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&read).unwrap()["spec"]["workload"]["manifests"][1]["data"]["k"],
        "merged"
    );
    assert_eq!(work.get()["metadata"]["generation"], 1);

    work.pennant("deploy", &["-f", &empty, "--empty", "--wait"])
        .unwrap();
    assert_eq!(work.data("a"), Value::Null);
}

#[test]
fn a_kustomization_is_built_and_wait_fails_on_a_stall() {
    let work = Work::new("kustomized");
    work.save("maps.yaml", TWO_MAPS);
    let file = work.save(
        "kustomization.yaml",
        "namespace: kustomized\nnamePrefix: k-\nresources: [maps.yaml]\n",
    );
    let kubectl = std::path::PathBuf::from(work.api.kubectl_command().get_program());
    let mut command = work.fleet.pennant_command();
    command.env("PATH", kubectl.parent().unwrap());
    command.args([
        "deploy",
        "kustomized",
        "--cluster",
        "edge-1",
        "--wait",
        "-k",
        file.trim_end_matches("/kustomization.yaml"),
    ]);
    Ran::of(&mut command).expect(0, &[]);
    assert_eq!(work.data("k-b"), json!({"k": "merged"}));

    let invalid = work.manifest("v1", "ConfigMap", "Not Valid", json!({}));
    assert_has(
        work.deploy(&[invalid], &["--wait"]).unwrap_err(),
        &["has stalled", "Not Valid"],
    );
}
