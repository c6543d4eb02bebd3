//! Agents upgrade through the hub alone, and an image that does not work leaves the old agent.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use pennant_lab::{AuditEvent, condition, run, wait};
use serde_json::{Value, json};

use crate::{
    bad_image,
    charts::{AGENT, HUB},
    cluster::{Cluster, is},
    node::BUSYBOX,
    release::{CRASHING, VERSION},
    step, workload,
    world::{EDGE, NAMESPACE, TIMEOUT, World},
};

/// The hub's own cluster joins under this name as the canary, with its agent in `CANARY_NAMESPACE`.
const CANARY: &str = "home";
const CANARY_NAMESPACE: &str = "agent";
const NEXT: &str = "pennant:next";
const ADDON: &str = "/apis/pennant.dev/v1/addons/agents";
const UPGRADE: &str = "/apis/pennant.dev/v1/agentupgrades/default";
const NOTE: &str = "/api/v1/namespaces/default/configmaps/note";
/// Each image comes with what the status has to say about it.
const BAD: [(&str, &str); 3] = [
    (bad_image::IMAGE, "cannot pull"),
    (CRASHING, "exited with 3"),
    (BUSYBOX, "did not connect within"),
];
const SHORT_DEADLINE: &str = "12s";

pub fn through_the_hub(world: &World) -> Result<()> {
    join_the_canary(world)?;
    upgrade_canary_first(world)?;
    halt_on_bad_images(world)?;

    step("Deleting the agents' Addon");
    world.pennant(&["remove", "agents", "--all-clusters", "--yes"])?;
    wait::holds("the Addon to go", || {
        Ok(world.hub.api.get(ADDON)?.is_none())
    })?;
    wait_running(&world.hub, CANARY_NAMESPACE, NEXT)?;
    wait_running(&world.edge, NAMESPACE, NEXT)?;
    workload::deliver_note(world, "still running")?;
    let leave = [
        "cluster",
        "leave",
        CANARY,
        "--context=hub",
        "--purge",
        "--yes",
    ];
    world.pennant(
        &[
            &leave[..],
            &["--agent-namespace", CANARY_NAMESPACE, TIMEOUT],
        ]
        .concat(),
    )?;

    survive_a_killed_trial(world)?;
    stay_with_the_hub_down(world)?;

    step("Upgrading the agent's chart afterwards");
    let chart = world.release.chart(AGENT);
    (world.edge).helm(&["upgrade", AGENT, &chart, "-n", NAMESPACE, "--wait", TIMEOUT])?;
    wait_running(&world.edge, NAMESPACE, &format!("pennant:{VERSION}"))?;
    workload::deliver_note(world, "helm again")
}

fn join_the_canary(world: &World) -> Result<()> {
    step("Joining a second cluster with a group's token and one `kubectl apply`");
    let create = [
        "token",
        "create",
        "--group=first",
        "--max=1",
        "--label=ring=canary",
    ];
    world.write("first.token", &world.pennant(&create)?)?;
    let manifest = ["cluster", "manifest", CANARY, "--token-file=first.token"];
    let manifest =
        world.pennant(&[&manifest[..], &["--agent-namespace", CANARY_NAMESPACE]].concat())?;
    world
        .hub
        .api
        .kubectl_stdin(&["apply", "-f", "-"], &manifest)?;
    world.wait_connected(CANARY)
}

fn upgrade_canary_first(world: &World) -> Result<()> {
    step("Upgrading the agents through the hub");
    for cluster in [&world.hub, &world.edge] {
        cluster.node.tag(&format!("pennant:{VERSION}"), NEXT)?;
    }
    world.pennant(&["pause", "note", "--cluster", EDGE, TIMEOUT])?;
    let edited = json!({"text": "by hand"});
    world.edge.api.merge_patch(NOTE, &json!({"data": edited}))?;
    let (started, before) = (Timestamp::now(), workload::Snapshot::take(world)?);

    apply_addon(world, NEXT, "80s")?;
    world.pennant(&["rollout", "status", "agents", "--timeout=170s"])?;
    wait_running(&world.hub, CANARY_NAMESPACE, NEXT)?;
    wait_running(&world.edge, NAMESPACE, NEXT)?;

    let [of_canary, of_edge] = [&world.hub, &world.edge].map(|it| agents_writes(it, started));
    let (of_canary, of_edge) = (of_canary?, of_edge?);
    let first = |writes: &[AuditEvent], resource: &str, name: &str| {
        let found = writes
            .iter()
            .find(|it| it.resource == resource && it.name == name);
        found
            .map(|it| it.received)
            .with_context(|| format!("no write to {resource}"))
    };
    ensure!(
        first(&of_canary, "deployments", AGENT)? < first(&of_edge, "agentupgrades", "default")?,
        "the other cluster did not wait for the canary"
    );
    let rewritten = (of_edge.iter()).find(|it| {
        [workload::NAME, "note"].contains(&&*it.name) && !it.resource.starts_with("applied")
    });
    ensure!(rewritten.is_none(), "the upgrade made {rewritten:?}");
    before.check_untouched(world)?;
    let work = format!("/apis/pennant.dev/v1/namespaces/{EDGE}/manifestworks/note");
    wait::holds("the pause", || {
        Ok(is(&world.hub.api.require(&work)?, "Paused"))
    })?;
    ensure!(
        world.edge.api.require(NOTE)?["data"] == edited,
        "the edit is lost"
    );
    world
        .pennant(&["resume", "note", "--cluster", EDGE, "--yes", TIMEOUT])
        .map(drop)
}

fn halt_on_bad_images(world: &World) -> Result<()> {
    for (image, cause) in BAD {
        step(&format!("Upgrading to {image}"));
        apply_addon(world, image, SHORT_DEADLINE)?;
        let failure = world
            .pennant(&["rollout", "status", "agents", TIMEOUT])
            .err();
        let failure = format!("{:#}", failure.context("the rollout went through")?);
        let parts = ["is halted", CANARY, "pennant:next stays", cause];
        ensure!(parts.iter().all(|it| failure.contains(it)), "{failure}");
        let asked = world.edge.api.require(UPGRADE)?["spec"]["image"].take();
        ensure!(asked == NEXT, "the other cluster was sent {asked}");
        check_repairs(&world.hub, CANARY_NAMESPACE)?;
    }
    Ok(())
}

fn survive_a_killed_trial(world: &World) -> Result<()> {
    step("Killing a new agent after it has taken over");
    ask_by_hand(world, &format!("pennant:{VERSION}"), "80s")?;
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{AGENT}-trial");
    let process = wait::until("the handover", || {
        let pod = world.edge.api.require(&path)?;
        let has_the_lease = pod["metadata"]["annotations"]["pennant.dev/handed-over"] == "true";
        has_the_lease
            .then(|| world.edge.node.process(&pod))
            .transpose()
    })?;
    let mut kill = world.lab.command("sh");
    kill.args(["-c", "kill -KILL $0"]).args(process.file_name());
    run(kill, None)?;
    wait_failed(world, "exited with 137")?;
    check_repairs(&world.edge, NAMESPACE)
}

fn stay_with_the_hub_down(world: &World) -> Result<()> {
    step("Trying bad images with the hub down");
    let scale = |count| {
        let replicas = format!("--replicas={count}");
        (world.hub.api).kubectl(&["-n", NAMESPACE, "scale", "deploy", HUB, &replicas])?;
        world.hub.settled(NAMESPACE, count, |_| true)
    };
    scale(0)?;
    let good = format!("pennant:{VERSION}");
    for (image, cause) in [
        BAD[0],
        BAD[1],
        (&good, "cannot open a connection to the hub"),
    ] {
        ask_by_hand(world, image, SHORT_DEADLINE)?;
        wait_failed(world, cause)?;
        check_repairs(&world.edge, NAMESPACE)?;
    }
    world.edge.api.delete(UPGRADE)?;
    scale(2)?;
    wait_running(&world.edge, NAMESPACE, NEXT)
}

fn apply_addon(world: &World, image: &str, deadline: &str) -> Result<()> {
    let stage = json!({"name": "canary", "clusterSelector": {"matchLabels": {"ring": "canary"}}});
    let addon = json!({"apiVersion": "pennant.dev/v1", "kind": "Addon", "metadata": {"name": "agents"}, "spec": {
        "clusterSelector": {},
        "source": {"agent": {"image": image, "deadline": deadline}},
        "rollout": {"stages": [stage]},
    }});
    world.hub.api.apply_as("test", ADDON, &addon).map(drop)
}

/// Writes what an Addon would have delivered, which needs no hub.
fn ask_by_hand(world: &World, image: &str, deadline: &str) -> Result<()> {
    let spec = json!({"image": image, "deadline": deadline});
    let upgrade = json!({"apiVersion": "pennant.dev/v1", "kind": "AgentUpgrade", "metadata": {"name": "default"}, "spec": spec});
    world.edge.api.apply_as("test", UPGRADE, &upgrade).map(drop)
}

fn wait_failed(world: &World, cause: &str) -> Result<()> {
    wait::holds(cause, || {
        let upgrade = world.edge.api.require(UPGRADE)?;
        let stalled = condition(&upgrade, "Stalled").context("it has no status")?;
        let is_current = stalled["observedGeneration"] == upgrade["metadata"]["generation"];
        ensure!(
            is_current && stalled["status"] == "True" && stalled.to_string().contains(cause),
            "{stalled}"
        );
        Ok(true)
    })
}

/// Fails unless the Deployment still has the last good image, and its agent repairs drift.
fn check_repairs(cluster: &Cluster, namespace: &str) -> Result<()> {
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{AGENT}");
    let template = cluster.api.require(&path)?["spec"]["template"].take();
    ensure!(has_image(&template, NEXT), "the Deployment has {template}");
    let edit = json!({"data": {"text": "drifted"}});
    cluster.api.merge_patch(NOTE, &edit)?;
    wait::holds("the repair", || {
        Ok(cluster.api.require(NOTE)?["data"] != edit["data"])
    })
}

fn has_image(pod: &Value, image: &str) -> bool {
    pod["spec"]["containers"][0]["image"] == image
}

/// Waits until the agent's only pod has this image.
fn wait_running(cluster: &Cluster, namespace: &str, image: &str) -> Result<()> {
    cluster
        .settled(namespace, 1, |pod| has_image(pod, image))
        .map(drop)
}

fn agents_writes(cluster: &Cluster, since: Timestamp) -> Result<Vec<AuditEvent>> {
    let mut all = cluster.api.audit()?;
    all.retain(|it| it.is_write() && it.received >= since && it.user.ends_with(AGENT));
    Ok(all)
}
