//! Plans of Addons that follow Git, or that have shared values.

use std::{fs, process::Command};

use pennant_lab::GitServer;
use serde_json::{Value, json};

use super::{Files, fleet};
use crate::support::{Work, manifest, run, with};

fn store(kind: &str, name: &str, fields: Value) {
    let path = format!(
        "/api/v1/namespaces/pennant-system/{}s/{name}",
        kind.to_lowercase()
    );
    let object = manifest("v1", kind, name, fields);
    fleet().hub_api.apply_as("test", &path, &object).unwrap();
}

fn chart(greeting: &str) -> [(&'static str, String); 2] {
    let map = format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{k: '{greeting} {{{{ .Values.site }}}}'}}}}"
    );
    let about = "{apiVersion: v2, name: app, version: 1.0.0}";
    [
        ("app/Chart.yaml", about.into()),
        ("app/templates/a.yaml", map),
    ]
}

#[test]
fn a_pull_request_to_a_followed_chart_is_planned_before_its_merge() {
    let (files, git) = (Files("plan-git"), GitServer::start(fleet().lab()).unwrap());
    let commit = |branch, greeting| {
        let chart = chart(greeting);
        git.commit(
            branch,
            &chart.each_ref().map(|(path, text)| (*path, text.as_str())),
        )
        .unwrap()
    };
    git.require_login("reader", "hunter2");
    store(
        "Secret",
        "plan-git",
        json!({"stringData": {"username": "reader", "password": "hunter2"}}),
    );
    commit("main", "hello");
    let source = json!({"url": git.plain_url(), "plainHttp": true, "path": "app", "interval": "1s", "secretRef": {"name": "plan-git"}});
    let spec = json!({"source": {"git": source}, "valuesTemplate": "site: {{ cluster.name }}"});
    let addon = [files.addon(spec.clone())];
    files
        .plan(&addon, &[])
        .expect(1, &["not rendered", "secretRef"]);
    assert_eq!(git.logins(), 0);
    files.deliver(&addon);
    files.plan(&addon, &[]).expect(0, &[]);

    let merged = commit("proposal", "welcome");
    let push = format!("{}#main={merged}", git.plain_url());
    let before = files.work("east");
    let plan = files.plan(&addon, &["--assume-push", &push]);
    plan.expect(
        1,
        &[
            "- hello east",
            "+ welcome east",
            "+ welcome west",
            "2 to change",
        ],
    );
    assert_eq!(files.work("east").unwrap()["spec"], before.unwrap()["spec"]);
    let typo = [files.addon(with(
        spec.clone(),
        json!({"source": {"git": {"path": "ap"}}}),
    ))];
    files.plan(&typo, &[]).expect(2, &["correct the path"]);

    let other = GitServer::start(fleet().lab()).unwrap();
    other.require_login("reader", "hunter2");
    let moved = [files.addon(with(
        spec,
        json!({"source": {"git": {"url": other.plain_url()}}}),
    ))];
    files.plan(&moved, &[]).expect(1, &["not rendered"]);
    assert_eq!(other.logins(), 0);

    git.force_push("main", &merged).unwrap();
    let member = fleet().cluster("east").unwrap();
    let (name, namespace) = (files.0.into(), files.0.into());
    let work = Work {
        fleet: fleet(),
        member,
        api: &member.api,
        name,
        namespace,
    };
    work.wait_data("a", json!({"k": "welcome east"}));
}

#[test]
fn a_plan_shows_shared_config_maps_and_never_a_shared_secret() {
    let files = Files("plan-shared");
    store(
        "Secret",
        "plan-shared",
        json!({"stringData": {"values.yaml": "key: hunter2"}}),
    );
    store(
        "ConfigMap",
        "plan-shared",
        json!({"data": {"values.yaml": "level: debug"}}),
    );
    let shared = json!({"name": "plan-shared", "shared": true});
    let addon = |text: &str| {
        let template =
            format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {text}}}");
        [files.addon(json!({"source": {"template": template}, "valuesFrom": [{"secretRef": shared}, {"configMapRef": shared}]}))]
    };
    let first = addon("{key: '{{ values.key }}'}");
    files.deliver(&first);
    files.plan(&first, &[]).expect(0, &[]);
    let greedy = addon(
        "{key: '{{ values.key }}', all: '{{ values | tojson }}', level: '{{ values.level }}'}",
    );
    let plan = files
        .plan(&greedy, &[])
        .expect(1, &["+ debug", "stand-ins"]);
    assert!(!plan.all.contains("hunter2"), "{}", plan.all);
}

#[test]
fn the_example_fleet_is_planned_without_a_fault() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples/fleet/.");
    let git = GitServer::start(fleet().lab()).unwrap();
    let copy = |folder: &std::path::Path| {
        let mut command = Command::new("cp");
        command.args(["-R", example]).arg(folder);
        pennant_lab::run(command, None).map(drop)
    };
    git.commit_with("main", copy).unwrap();
    let clone = tempfile::tempdir().unwrap();
    copy(clone.path()).unwrap();
    let (hub, ours) = (
        clone.path().join("hub"),
        format!("{}\n      plainHttp: true", git.plain_url()),
    );
    let welcome = hub.join("addons/welcome.yaml");
    let text = fs::read_to_string(&welcome).unwrap();
    fs::write(
        welcome,
        text.replace("https://git.example.com/platform/fleet.git", &ours),
    )
    .unwrap();
    let expected = ["would gain it", "ConfigMap welcome", "0 errors, 0 warnings"];
    run(fleet(), &["plan", "-f", hub.to_str().unwrap()]).expect(1, &expected);
}
