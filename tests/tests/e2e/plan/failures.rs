//! A plan and a dry run fail for what applying would fail for.

use std::fs;

use serde_json::json;

use super::{Files, fleet};
use crate::{
    addon::repository::archive,
    support::{manifest, run},
};

#[test]
fn files_are_checked_as_the_api_server_checks_them() {
    let files = Files("invalid");
    let fails = |spec, part| files.plan(&[files.addon(spec)], &[]).expect(2, &[part]);
    fails(json!({"valeus": {}}), "valeus");
    fails(
        json!({"source": {"helm": {"repo": "http://127.0.0.1:1", "chart": "a"}}}),
        "needs a version",
    );
    fails(
        json!({"values": {"text": "x".repeat(2 << 20)}}),
        "is too large",
    );
    let source = |kind| json!({"source": {"manifests": [manifest("v1", kind, "a", json!({}))]}});
    fails(source("configmap"), "did you mean v1/ConfigMap?");
    fails(source("ConfigMaps"), "is not served");

    let file = files.save(&[files.addon(source("ConfigMap"))]);
    run(fleet(), &["render", "-f", &file, "--cluster", "east"]).expect(0, &["kind: ConfigMap"]);
    run(fleet(), &["rollout", "status", "absent", "-f", &file])
        .expect(1, &["not rolled out: absent, invalid"]);
}

#[test]
fn a_dry_run_of_deploy_is_the_plan() {
    let save = |name: &str, bytes: &[u8]| {
        let file = fleet().dir().join(name);
        fs::write(&file, bytes).unwrap();
        file.display().to_string()
    };
    let chart = [
        (
            "values.schema.json",
            r#"{"properties": {"size": {"type": "integer"}}}"#,
        ),
        (
            "templates/a.yaml",
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}",
        ),
    ];
    let chart = save("dry.tgz", &archive("dry", "1.0.0", &chart));
    let deploy = |args: &[&str]| {
        run(
            fleet(),
            &[&["deploy", "dry", "-l", "pennant.dev/name=east"], args].concat(),
        )
    };
    deploy(&["--dry-run", "--chart", &chart, "--set", "size=1"])
        .expect(0, &["gain it", "+ ConfigMap a"]);
    deploy(&["--dry-run", "--chart", &chart, "--set", "size=big"])
        .expect(1, &["it would fail", "size"]);
    let large = save(
        "large.yaml",
        format!("text: {}", "x".repeat(2 << 20)).as_bytes(),
    );
    deploy(&["--chart", &chart, "--values", &large])
        .expect(1, &["is too large for the API server"]);
    for kind in ["ConfigMap.", "Configmap"] {
        let file = save(
            "kind.json",
            manifest("v1", kind, "a", json!({})).to_string().as_bytes(),
        );
        deploy(&["--dry-run", "-f", &file]).expect(1, &["is not served"]);
        run(
            fleet(),
            &[
                "deploy",
                "dry",
                "--cluster",
                "east",
                "--dry-run",
                "-f",
                &file,
            ],
        )
        .expect(1, &["is not served"]);
    }
}
