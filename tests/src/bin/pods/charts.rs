//! Installing, upgrading and uninstalling both charts with helm.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use pennant_lab::{in_parallel, wait};
use serde_json::{Value, json};

use crate::{
    cluster::{CRDS, Cluster, name},
    release::{DESCRIPTION, OLD_VERSION, VERSION},
    step, tunnel, workload,
    world::{EDGE, NAMESPACE, NODE_PORT, TIMEOUT, World},
};

/// Each of these names a chart, its release and its service account.
pub const HUB: &str = "pennant-hub";
pub const AGENT: &str = "pennant-agent";

const WAIT: [&str; 2] = ["--wait", TIMEOUT];

struct Side<'a> {
    cluster: &'a Cluster,
    chart: &'static str,
    replicas: usize,
}

impl Side<'_> {
    fn both(world: &World) -> [Side<'_>; 2] {
        [(&world.hub, HUB, 2), (&world.edge, AGENT, 1)].map(|(cluster, chart, replicas)| Side {
            cluster,
            chart,
            replicas,
        })
    }

    fn wait_running(&self, version: &str) -> Result<()> {
        let image = format!("pennant:{version}");
        let current = |pod: &Value| pod["spec"]["containers"][0]["image"] == image;
        self.cluster.settled(NAMESPACE, self.replicas, current)?;
        self.cluster
            .check_never_forbidden(NAMESPACE, self.chart, Timestamp::MIN)
    }

    /// Returns whether each live CRD matches the release's. A missing CRD is an error.
    fn crds_are_current(&self, world: &World) -> Result<Vec<bool>> {
        let is_current = |crd: &Value| {
            let live = self.cluster.api.require(&format!("{CRDS}/{}", name(crd)))?;
            ensure!(
                live["metadata"]["deletionTimestamp"].is_null(),
                "{} is being deleted",
                name(crd)
            );
            Ok(live.pointer(DESCRIPTION) == crd.pointer(DESCRIPTION))
        };
        world
            .release
            .crds(self.chart)?
            .iter()
            .map(is_current)
            .collect()
    }
}

pub fn install(
    cluster: &Cluster,
    release: &str,
    chart: &str,
    namespace: &str,
    values: &Value,
) -> Result<()> {
    let values = format!("--set-json={values}");
    let args = ["install", release, chart, "--namespace", namespace, &values];
    cluster.helm(&[&args[..], &WAIT].concat()).map(drop)
}

pub fn install_hub(world: &World) -> Result<()> {
    step("Installing the hub");
    world.hub.namespace(NAMESPACE, "restricted")?;
    let chart = world.release.old_chart(&world.lab, HUB)?;
    let values = json!({"service": {"type": "NodePort", "nodePort": NODE_PORT}});
    install(&world.hub, HUB, &chart, NAMESPACE, &values)
}

pub fn install_agent(world: &World) -> Result<()> {
    step("Installing the agent");
    world.edge.namespace(NAMESPACE, "restricted")?;
    let chart = world.release.old_chart(&world.lab, AGENT)?;
    let token = world.pennant(&["token", "create", EDGE])?;
    let values = json!({"hub": {"url": world.hub_url(), "token": token}, "allowLogs": true, "access": "debug"});
    install(&world.edge, AGENT, &chart, NAMESPACE, &values)?;
    world.wait_connected(EDGE)
}

pub fn upgrade(world: &World) -> Result<()> {
    step("Upgrading both charts");
    let before = workload::Snapshot::take(world)?;
    in_parallel(Side::both(world), |side| {
        side.wait_running(OLD_VERSION)?;
        let chart = side.chart;
        ensure!(
            !side.crds_are_current(world)?.contains(&true),
            "the CRDs of {chart} are not old"
        );
        let new = world.release.chart(chart);
        let args = ["upgrade", chart, &new, "--namespace", NAMESPACE];
        side.cluster.helm(&[&args[..], &WAIT].concat())?;
        ensure!(
            !side.crds_are_current(world)?.contains(&false),
            "the upgrade of {chart} left a CRD as it was"
        );
        side.wait_running(VERSION)
    })?;
    // After a delivery, the new pods have had their chance to disturb the workload.
    workload::deliver_note(world, "upgraded")?;
    world.doctor()?;
    before.check_untouched(world)
}

pub fn uninstall(world: &World) -> Result<()> {
    step("Uninstalling both charts");
    let before = workload::Snapshot::take(world)?;
    let hub = &world.hub;
    ensure!(
        !finalized(hub)?.is_empty(),
        "the hub should hold finalizers"
    );
    // The hub is uninstalled first, to show that the agent removes nothing when the hub goes.
    for side in Side::both(world) {
        // Check before the uninstall, since helm removes a pod's rights while it is terminating.
        side.wait_running(VERSION)?;
        let args = ["uninstall", side.chart, "--namespace", NAMESPACE];
        side.cluster.helm(&[&args[..], &WAIT].concat())?;
        wait::holds(&format!("the pods of {} to go", side.chart), || {
            Ok(side.cluster.pods(NAMESPACE)?.is_empty())
        })?;
        ensure!(
            !side.crds_are_current(world)?.contains(&false),
            "uninstalling {} changed a CRD",
            side.chart
        );
    }
    tunnel::wait_for_no_service(world)?;
    hub.check_never_forbidden(NAMESPACE, "pennant-hub-cleanup", Timestamp::MIN)?;
    hub.api.require(workload::ADDON)?;
    hub.api.require(workload::WORK)?;
    for cluster in [hub, &world.edge] {
        let stranded = finalized(cluster)?;
        ensure!(stranded.is_empty(), "finalizers are left on {stranded:?}");
    }
    before.check_untouched(world)
}

/// Returns the objects of Pennant's kinds that have a finalizer.
fn finalized(cluster: &Cluster) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for crd in cluster.items(CRDS)? {
        let plural = crd["spec"]["names"]["plural"].as_str().unwrap_or_default();
        for object in cluster.items(&format!("/apis/pennant.dev/v1/{plural}"))? {
            if !object["metadata"]["finalizers"][0].is_null() {
                found.push(format!("{plural}/{}", name(&object)));
            }
        }
    }
    Ok(found)
}
