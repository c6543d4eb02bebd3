//! Several agents on one cluster.

mod draining;
mod handover;

use std::net::SocketAddr;

use pennant_lab::{Fleet, Process, User, wait};
use serde_json::{Value, json};

use crate::support::{Work, cluster_path, fleet_with_no_agent, with};

const LABEL: &str = "pennant.dev/instance";

/// A cluster with only the instances `a` and `b`, which are different users in the audit log.
struct Pair {
    a: Process,
    b: Process,
    fleet: Fleet,
}

impl Pair {
    fn start() -> Self {
        Self::start_with(|fleet| fleet.hub_addr)
    }

    fn start_with(hub_of_b: impl FnOnce(&Fleet) -> SocketAddr) -> Self {
        let fleet = fleet_with_no_agent();
        let start = |name: &str, user, hub: SocketAddr| {
            let token = fleet.dir().join(format!("{name}.token"));
            std::fs::write(
                &token,
                fleet.pennant(&["token", "create", "edge-1"]).unwrap(),
            )
            .unwrap();
            let args = [
                &format!("--instance={name}"),
                &format!(
                    "--kubeconfig={}",
                    fleet.clusters[0].api.kubeconfig_of(user).display()
                ),
                &format!("--token-file={}", token.display()),
                &format!("--hub=https://{hub}"),
                "--admin-listen=127.0.0.1:0",
                "--lease-duration=6s",
            ];
            fleet.spawn(name, "pennant-agent", &args).unwrap()
        };
        let (a, b) = (
            start("a", User::Agent, fleet.hub_addr),
            start("b", User::Hub, hub_of_b(&fleet)),
        );
        let pair = Self { a, b, fleet };
        pair.wait_connected(json!([["a", true], ["b", true]]));
        pair
    }

    fn work(&self, name: &str) -> Work<'_> {
        Work::on(&self.fleet, "edge-1", name)
    }

    fn wait_connected(&self, expected: Value) {
        let listed = wait::holds(&format!("the instances {expected}"), || {
            let cluster = self.fleet.hub_api.require(&cluster_path("edge-1"))?;
            let all = cluster["status"]["instances"]
                .as_array()
                .into_iter()
                .flatten();
            Ok(Value::from_iter(all.map(|it| json!([it["name"], it["connected"]]))) == expected)
        });
        listed.unwrap();
    }
}

/// Writes the instance label and the spec in one request, as a Git commit would.
fn apply_on(work: &Work, instance: &str, manifests: &[Value], mut spec: Value) {
    spec["workload"] = json!({"manifests": manifests});
    let object = with(
        work.object(spec),
        json!({"metadata": {"labels": {LABEL: instance}}}),
    );
    work.fleet
        .hub_api
        .apply_as("test", &work.path(), &object)
        .unwrap();
}

fn move_to(work: &Work, instance: &str) {
    let patch = json!({"metadata": {"labels": {LABEL: instance}}});
    work.fleet
        .hub_api
        .merge_patch_as("test", &work.path(), &patch)
        .unwrap();
}

/// Waits for the instance and then the condition, since a label change keeps the generation.
#[track_caller]
fn wait_on(work: &Work, instance: &str, kind: &str) {
    wait::holds("its status", || {
        Ok(work.get()["status"]["instance"] == instance)
    })
    .unwrap();
    work.wait(kind, "True");
}

/// Returns the instances that wrote an object, in turn. Asserts that no two turns overlap.
fn writers(work: &Work, name: &str) -> Vec<&'static str> {
    let writes = work.writes(name);
    let turns: Vec<_> = writes.chunk_by(|a, b| a.user == b.user).collect();
    for pair in turns.windows(2) {
        assert!(
            pair[0]
                .iter()
                .all(|it| it.completed.unwrap() < pair[1][0].received)
        );
    }
    let instance = |user: &str| if user == User::Agent.name() { "a" } else { "b" };
    turns.iter().map(|turn| instance(&turn[0].user)).collect()
}
