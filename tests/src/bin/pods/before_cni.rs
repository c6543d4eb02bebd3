//! The agent runs on a node that has no CNI, and delivers one.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use pennant_lab::{condition, wait};
use serde_json::json;

use crate::{
    charts::{self, AGENT},
    cluster::{is, name},
    node::{BUSYBOX, CNI_CONFIG},
    step,
    world::{TIMEOUT, World},
};

/// This agent's cluster name and namespace. The later install uses others, so it starts clean.
const BARE: &str = "bare";

pub fn deliver_the_cni(world: &World) -> Result<()> {
    step("Installing an agent on a node with no CNI");
    let edge = &world.edge;
    // Only this Pod Security level allows `hostNetwork`.
    edge.namespace(BARE, "privileged")?;
    let token = world.pennant(&["token", "create", BARE])?;
    let values = json!({"hub": {"url": world.hub_url(), "token": token}, "hostNetwork": true});
    charts::install(edge, AGENT, &world.release.chart(AGENT), BARE, &values)?;
    world.wait_connected(BARE)?;
    let node = edge.api.require(&edge.node.path())?;
    let why = condition(&node, "Ready").and_then(|ready| ready["message"].as_str());
    ensure!(
        !is(&node, "Ready") && why.is_some_and(|why| why.contains("NetworkPluginNotReady")),
        "the node should be waiting for a CNI, but says {why:?}"
    );

    step("Delivering the CNI through it");
    let labels = json!({"app": "cni"});
    let installer = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "cni", "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels},
            "spec": {
                "hostNetwork": true,
                "tolerations": [{"operator": "Exists"}],
                "containers": [{
                    "name": "install",
                    "image": BUSYBOX,
                    "securityContext": {"runAsUser": 0},
                    "command": ["sh", "-c", "echo \"$CONFIG\" >/cni/pods.conflist && sleep 86400"],
                    "env": [{"name": "CONFIG", "value": edge.node.site.cni().to_string()}],
                    "volumeMounts": [{"name": "cni", "mountPath": "/cni"}],
                }],
                "volumes": [{"name": "cni", "hostPath": {"path": CNI_CONFIG}}],
            },
        }},
    });
    world.write("cni.json", &installer.to_string())?;
    world.pennant(&[
        "deploy",
        "cni",
        "-f=cni.json",
        "--cluster",
        BARE,
        "--wait",
        TIMEOUT,
    ])?;
    edge.check_never_forbidden(BARE, AGENT, Timestamp::MIN)?;

    world.pennant(&["cluster", "remove", BARE, "--yes"])?;
    edge.helm(&["uninstall", AGENT, "--namespace", BARE])?;
    let crds = world.release.crds(AGENT)?;
    let mut delete = vec!["delete", TIMEOUT, "crd"];
    delete.extend(crds.iter().map(name));
    edge.api.kubectl(&delete)?;
    wait::holds("the node to be Ready", || {
        Ok(is(&edge.api.require(&edge.node.path())?, "Ready"))
    })
}
