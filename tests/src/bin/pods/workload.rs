//! An Addon from a chart, whose pod really runs.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use pennant_lab::wait;
use serde_json::{Value, json};

use crate::{
    cluster::is,
    step,
    world::{EDGE, TIMEOUT, World},
};

pub const ADDON: &str = "/apis/pennant.dev/v1/addons/greeter";
pub const WORK: &str = "/apis/pennant.dev/v1/namespaces/edge/manifestworks/greeter";
pub const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/greeter/deployments/greeter";

/// The name of the Addon, of its Deployment and of their namespace.
pub const NAME: &str = "greeter";
/// The pod can write here, and serves these files on port 8080.
pub const FOLDER: &str = "/data";

pub fn roll_out(world: &World) -> Result<()> {
    step("Rolling out a chart");
    world.write("greeter/Chart.yaml", include_str!("greeter/Chart.yaml"))?;
    world.write(
        "greeter/templates/deployment.yaml",
        include_str!("greeter/templates/deployment.yaml"),
    )?;
    let chart = ["--chart=greeter", "--set=text=hello", "--namespace", NAME];
    let rollout = ["deploy", NAME, "--all-clusters", "--wait", TIMEOUT];
    world.pennant(&[&rollout[..], &chart].concat())?;
    let pods = world.edge.pods(NAME)?;
    ensure!(
        pods.iter().any(|pod| is(pod, "Ready")),
        "the Addon is Ready before its pod"
    );
    wait_logging(world, "hello")
}

pub fn debug(world: &World) -> Result<()> {
    step("Pausing it, editing it and reading its logs");
    world.pennant(&["pause", NAME, "--cluster", EDGE, TIMEOUT])?;
    let edit = ["set", "env", "deploy", NAME, "-n", NAME, "TEXT=edited"];
    world.edge.api.kubectl(&edit)?;
    wait::holds("the agent to report the edit", || {
        Ok(is(&world.hub.api.require(WORK)?, "Drifted"))
    })?;
    wait_logging(world, "edited")?;

    step("Resuming it");
    world.pennant(&["resume", NAME, "--cluster", EDGE, "--yes", TIMEOUT])?;
    wait_logging(world, "hello")
}

pub fn pod(world: &World) -> Result<Value> {
    Ok(world.edge.settled(NAME, 1, |_| true)?.remove(0))
}

/// Returns the path at which the test itself reaches the pod's [`FOLDER`].
pub fn folder(world: &World, pod: &Value) -> Result<PathBuf> {
    Ok(world.edge.node.process(pod)?.join(format!("root{FOLDER}")))
}

/// Waits until the only pod is set to print this text, and `pennant logs` shows it.
pub fn wait_logging(world: &World, text: &str) -> Result<()> {
    let says = |pod: &Value| pod["spec"]["containers"][0]["env"][0]["value"] == text;
    world.edge.settled(NAME, 1, says)?;
    let line = format!("greeter says {text}");
    wait::holds(&format!("{line:?} from `pennant logs`"), || {
        Ok(world
            .pennant(&["logs", NAME, "--cluster", EDGE])?
            .contains(&line))
    })
}

/// Delivers a second Addon. That needs a hub leader, a stream and an agent that holds its Lease.
pub fn deliver_note(world: &World, text: &str) -> Result<()> {
    let note = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}, "data": {"text": text}});
    world.write("note.json", &note.to_string())?;
    world.pennant(&[
        "deploy",
        "note",
        "-f=note.json",
        "--all-clusters",
        "--wait",
        TIMEOUT,
    ])?;
    let live = world
        .edge
        .api
        .require("/api/v1/namespaces/default/configmaps/note")?;
    ensure!(live["data"] == note["data"], "the note is {}", live["data"]);
    Ok(())
}

/// The fields that would change if the workload were rewritten, replaced or restarted.
#[derive(Debug, PartialEq)]
pub struct Snapshot {
    uid: Value,
    generation: Value,
    container: Value,
}

impl Snapshot {
    pub fn take(world: &World) -> Result<Self> {
        let pods = world.edge.settled(NAME, 1, |_| true)?;
        let deployment = world.edge.api.require(DEPLOYMENT)?;
        Ok(Self {
            uid: deployment["metadata"]["uid"].clone(),
            generation: deployment["metadata"]["generation"].clone(),
            container: pods[0]["status"]["containerStatuses"][0]["containerID"].clone(),
        })
    }

    pub fn check_untouched(&self, world: &World) -> Result<()> {
        let now = Self::take(world)?;
        ensure!(*self == now, "the workload went from {self:?} to {now:?}");
        Ok(())
    }
}
