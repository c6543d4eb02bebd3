//! Installs and removes Pennant with the CLI alone, starting from what the charts left behind.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use pennant_lab::wait;
use serde_json::json;

use crate::{
    charts::{AGENT, HUB},
    cluster::{CRDS, is},
    release::VERSION,
    step, tunnel, workload,
    world::{EDGE, NAMESPACE, TIMEOUT, World},
};

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";

pub fn install_and_purge(world: &World) -> Result<()> {
    step("Installing the hub with `pennant install`");
    let (started, before) = (Timestamp::now(), workload::Snapshot::take(world)?);
    let image = format!("--image=pennant:{VERSION}");
    world.pennant(&["install", "hub", &image, "--service-type=NodePort", TIMEOUT])?;

    step("Joining, leaving, and joining with a new key");
    let on_edge = |verb| ["cluster", verb, EDGE, "--context", EDGE, TIMEOUT];
    let agreed = |args: &[&str]| world.pennant(&[args, &["--yes"]].concat());
    world.pennant(&on_edge("join"))?;
    agreed(&on_edge("leave"))?;
    world.edge.settled(NAMESPACE, 0, |_| true)?;
    world.pennant(&on_edge("join"))?;
    world.doctor()?;
    wait::holds("the new agent to take the workload over", || {
        Ok(is(&world.hub.api.require(workload::WORK)?, "Ready"))
    })?;
    workload::deliver_note(world, "joined")?;

    step("Joining with --access");
    tunnel::check_join_with_access(world, &on_edge("join"))?;
    before.check_untouched(world)?;

    step("Backing it up, and trying to delete too much");
    world.write("passphrase", "correct horse\n")?;
    let backup = ["hub.backup", "--passphrase-file=passphrase"];
    world.pennant(&[&["backup"], &backup[..]].concat())?;
    check_deletions_are_refused(world)?;

    step("Purging");
    agreed(&["uninstall", "hub", "--purge", TIMEOUT])?;
    ensure!(
        world.edge.api.get(workload::DEPLOYMENT)?.is_none(),
        "the workload stayed"
    );
    agreed(&[&on_edge("leave")[..], &["--purge"]].concat())?;
    for (cluster, account) in [(&world.hub, HUB), (&world.edge, AGENT)] {
        wait::holds(&format!("the pods and CRDs of {account} to go"), || {
            Ok(cluster.pods(NAMESPACE)?.is_empty() && cluster.items(CRDS)?.is_empty())
        })?;
        cluster.check_never_forbidden(NAMESPACE, account, started)?;
    }
    ensure!(world.hub.items(POLICIES)?.is_empty(), "a policy stayed");
    tunnel::wait_for_no_service(world)?;

    step("Restoring it, and deleting its CRDs");
    world.pennant(&["install", "hub", &image, "--service-type=NodePort", TIMEOUT])?;
    world.pennant(&[&["restore"], &backup[..]].concat())?;
    agreed(&on_edge("join"))?;
    world.pennant(&["resume", "--cluster", EDGE, "--yes", TIMEOUT])?;
    world.pennant(&["rollout", "status", "greeter", TIMEOUT])?;
    let before = workload::Snapshot::take(world)?;
    check_deletions_are_refused(world)?;
    let crds = world.pennant(&["crds", "hub"])?;
    world
        .hub
        .api
        .kubectl_stdin(&["delete", TIMEOUT, "-f", "-"], &crds)?;
    ensure!(world.hub.items(CRDS)?.is_empty(), "a CRD stayed");
    before.check_untouched(world)
}

fn check_deletions_are_refused(world: &World) -> Result<()> {
    let hub = &world.hub.api;
    hub.merge_patch(workload::ADDON, &json!({"spec": {"removalLimit": 0}}))?;
    for object in ["addon/greeter", &format!("managedcluster/{EDGE}")] {
        let refusal = hub
            .kubectl(&["delete", object])
            .err()
            .map(|it| format!("{it:#}"));
        ensure!(
            refusal
                .as_ref()
                .is_some_and(|it| it.contains("pennant.dev/allow-delete")),
            "deleting {object} got {refusal:?}"
        );
    }
    Ok(())
}
