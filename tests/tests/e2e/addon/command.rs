//! The commands for Addons, and the examples.

use std::{fs, path::Path};

use pennant_lab::{helm, in_parallel};
use pennant_render::chart;
use serde_json::json;

use super::{Addon, fleet_with, repository::Repository};
use crate::support::{Ran, assert_has, manifest};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples");

fn words(text: String) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn deploy_makes_an_addon_and_a_dry_run_says_what_would_change() {
    let addon = Addon::new("by-command");
    let east = addon.work("east");
    let deploy = |value: &str, args: &[&str]| {
        let secret = manifest("v1", "Secret", "s", json!({"stringData": {"k": "hunter2"}}));
        let file = east.save("bundle.json", format!("{}\n{secret}", east.map("a", value)));
        addon.pennant(
            "deploy",
            &[&["-f", &file, "-n", "by-command"], args].concat(),
        )
    };
    let first = ["--selector", "pennant.dev/name in (canary,east)"];
    assert_has(
        words(deploy("1", &[&first[..], &["--dry-run"]].concat()).unwrap()),
        &["created", "canary gain it east gain it"],
    );
    assert!(addon.fleet.hub_api.get(&addon.path()).unwrap().is_none());
    assert_has(
        deploy("1", &[&first[..], &["--wait"]].concat()).unwrap(),
        &["2 of 2 clusters Ready"],
    );
    assert_eq!(addon.values(), "1 1 -");
    assert!(east.exists(&east.at("v1/secrets", "s")));
    let shown = addon.pennant("render", &["--cluster", "east"]).unwrap();
    assert_has(&shown, &["kind: Secret", "k: (hidden)"]);
    assert!(
        [shown, addon.get().to_string(), east.get().to_string()]
            .iter()
            .all(|text| !text.contains("hunter2"))
    );

    addon.patch(json!({"rollout": {"maxConcurrency": 1}}));
    let second = ["--selector", "pennant.dev/name!=canary", "--dry-run"];
    assert_has(
        words(deploy("2", &second).unwrap()),
        &["canary lose it east change west gain it"],
    );
    assert_has(
        words(deploy("1", &second).unwrap()),
        &["canary lose it west gain it 1 cluster would keep it unchanged"],
    );
    assert_has(deploy("1", &first).unwrap(), &["unchanged"]);
    deploy("2", &["--all-clusters", "--wait"]).unwrap();
    assert_eq!(
        (
            addon.values(),
            &addon.get()["spec"]["rollout"]["maxConcurrency"]
        ),
        ("2 2 2".into(), &json!(1))
    );
    assert_has(
        words(addon.pennant("status", &[]).unwrap()),
        &["by-command 2 Ready 3/3", "west by-command Ready"],
    );

    assert_has(
        deploy("3", &["--cluster", "east"]).unwrap_err(),
        &["would undo the change"],
    );
    assert_has(
        addon.pennant("remove", &["--cluster", "east"]).unwrap_err(),
        &["would make this work again"],
    );
    assert_has(
        deploy("3", &["--selector", ""]).unwrap_err(),
        &["--all-clusters"],
    );
    addon
        .pennant("remove", &["--all-clusters", "--keep"])
        .unwrap();
    assert_eq!(addon.values(), "2 2 2");
    assert!(addon.fleet.hub_api.get(&east.path()).unwrap().is_none());
}

#[test]
fn deploy_uploads_a_local_chart_with_its_values() {
    let addon = Addon::new("local-chart");
    let (west, chart) = (addon.work("west"), format!("{EXAMPLES}/motd-chart"));
    let deploy = |args: &[&str]| {
        addon.pennant(
            "deploy",
            &[
                &[
                    "--chart",
                    &chart,
                    "--all-clusters",
                    "-n",
                    "local-chart",
                    "--wait",
                ],
                args,
            ]
            .concat(),
        )
    };
    deploy(&[
        "--values",
        &west.save("values.yaml", "\u{feff}text: from a file\r\n"),
    ])
    .unwrap();
    let version = west.api.require("/version").unwrap()["gitVersion"].clone();
    assert_eq!(
        west.data("local-chart"),
        json!({"text": "from a file", "kubernetes": version})
    );
    assert_has(deploy(&[]).unwrap(), &["unchanged"]);
    deploy(&["--set", "text=1.10"]).unwrap();
    assert_eq!(west.data("local-chart")["text"], "1.10");
    assert_has(
        deploy(&["--values", &west.save("list.yaml", "# a list\n- 1")]).unwrap_err(),
        &["list.yaml:2", "one map"],
    );

    let mut render = addon.fleet.pennant_command();
    render.env("PENNANT_HELM", helm().unwrap()).args([
        "render",
        "local-chart",
        "--cluster",
        "west",
        "--revision",
        "1",
    ]);
    assert_has(
        Ran::of(&mut render).expect(0, &[]).out,
        &["text: from a file"],
    );
}

#[test]
fn deploys_of_one_addon_at_once_all_get_through() {
    let addon = Addon::new("at-once");
    let east = addon.work("east");
    let deploy = |n: usize| {
        let file = east.save(
            &format!("{n}.json"),
            east.map("a", &n.to_string()).to_string(),
        );
        addon.pennant("deploy", &["-f", &file, "--selector", "no=one"])
    };
    deploy(0).unwrap();
    in_parallel(1..5, deploy).unwrap();
    assert_eq!(addon.get()["metadata"]["generation"], 5);
}

#[test]
fn every_example_becomes_ready() {
    let fleet = fleet_with(&["east"], &[]);
    let repository = Repository::start(&fleet);
    repository.publish(
        "motd",
        "1.0.0",
        chart::pack(&Path::new(EXAMPLES).join("motd-chart")).unwrap(),
    );
    fleet
        .hub_api
        .kubectl(&["label", "pmc", "east", "env=dev", "ring=canary"])
        .unwrap();
    for file in fs::read_dir(EXAMPLES)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
    {
        let ours = format!(
            "repo: http://{}\n      secretRef: {{name: repository}}",
            repository.addr
        );
        let text = fs::read_to_string(file)
            .unwrap()
            .replace("repo: https://charts.example.com", &ours);
        fleet
            .hub_api
            .kubectl_stdin(&["apply", "-f", "-"], &text)
            .unwrap();
    }
    fleet
        .hub_api
        .kubectl(&[
            "wait",
            "--for=condition=Ready",
            "addon",
            "--all",
            "--timeout=90s",
        ])
        .unwrap();
    let data = |namespace: &str, name: &str| {
        fleet.clusters[0]
            .api
            .require(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}"))
            .unwrap()["data"]
            .take()
    };
    assert_eq!(data("banner", "banner"), json!({"motd": "Welcome to east"}));
    assert_eq!(
        data("logging", "settings"),
        json!({"level": "debug", "format": "{{ time }} {{ message }}"})
    );
    assert_eq!(data("motd", "motd")["text"], "Maintenance is on Fridays.");
}
