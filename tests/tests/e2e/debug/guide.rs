//! Runs the commands of `docs/debugging.md`, as they are written and in their order.

use std::env;

use pennant_lab::{Tools, binary};
use serde_json::{Value, json};

use super::{
    APP, Ran, fleet_with,
    kubelet::{Kubelet, crashing},
};
use crate::support::{Work, with};

const GUIDE: &str = include_str!("../../../../docs/debugging.md");

/// The text that each `pennant` command in the guide must print, in order.
const PRINTED: [&str; 16] = [
    "Reconciling",
    "CrashLoopBackOff: it last exited with 137 (OOMKilled)",
    "collector-1/collector out of memory",
    "Patched Deployment logging/collector",
    "Paused logging on edge-1",
    "name: BUFFER",
    "pennant.dev/name: edge-1",
    "Paused logging on edge-1",
    "Discarding",
    "spec.replicas",
    "logging",
    "Paused logging on this cluster",
    "+ collector:hotfix",
    "Resumed logging on this cluster",
    "more detail",
    "Resumed logging on edge-1",
];

#[test]
fn the_debugging_guide_works_as_written() {
    let fleet = fleet_with(true);
    let work = Work::on(&fleet, "edge-1", "logging");
    let container = json!({"name": "collector", "image": "collector:1", "args": ["--level=info"]});
    work.addon(
        &[work.deployment("collector", 1, container.clone())],
        json!({}),
    );
    work.wait("Applied", "True");
    let kubelet = Kubelet::start(&work);
    kubelet.pod("collector-1", "collector", true, crashing());
    kubelet.write("collector-1 previous", ["out of memory"]);

    let [hub, managed] = [&fleet.hub_api, work.api].map(|api| api.kubeconfig().display());
    let kubeconfig = format!("{hub}:{managed}");
    let folders = [
        binary("pennant").unwrap(),
        Tools::get().unwrap().kubectl.clone(),
    ]
    .map(|program| program.parent().unwrap().to_owned());
    let path = env::join_paths(
        folders
            .into_iter()
            .chain(env::split_paths(&env::var_os("PATH").unwrap())),
    )
    .unwrap();
    let live = || {
        work.live(&work.at("apps/v1/deployments", "collector"))
            .pointer(APP)
            .unwrap()
            .clone()
    };

    let blocks = GUIDE
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0);
    let mut printed = PRINTED.into_iter();
    for line in blocks.flat_map(str::lines) {
        if line == "pennant pauses" {
            // Wait for the agent to catch up, as it would while a person types the command.
            work.wait_message("Paused", "AppliedWork");
            work.wait_live(
                &work.applied_path(),
                "/metadata/annotations/pennant.dev~1kept",
                Value::Null,
            );
            let all = json!({"image": "collector:hotfix", "args": ["--level=debug"], "env": [{"name": "BUFFER", "value": "8m"}]});
            assert_eq!(with(live(), all), live());
        }
        let mut shell = fleet.lab().command("sh");
        shell
            .args(["-c", line])
            .env("PATH", &path)
            .env("KUBECONFIG", &kubeconfig)
            .env("KUBE_EDITOR", "sed -i.bak s/=info/=debug/")
            .env("TMPDIR", fleet.dir());
        let expected: Vec<&str> = line
            .starts_with("pennant")
            .then(|| printed.next().unwrap())
            .into_iter()
            .collect();
        println!("$ {line}");
        println!(
            "{}",
            Ran::of(&mut shell)
                .expect(line.contains("# exits with 1").into(), &expected)
                .all
        );
    }
    assert_eq!(printed.next(), None);
    work.wait_live(
        &work.at("apps/v1/deployments", "collector"),
        &format!("{APP}/env"),
        Value::Null,
    );
    assert_eq!(with(live(), container), live());
}
