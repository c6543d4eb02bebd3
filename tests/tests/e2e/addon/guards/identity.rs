//! Tokens and identities on the wrong cluster.

use std::fs;

use pennant_lab::{Fleet, Member, Process, User, wait};
use serde_json::{Value, json};

use crate::{
    addon::{Addon, CLUSTERS, fleet_with, map},
    support::{PAUSED, SECRETS, assert_has, cluster_path, run, wait_cluster, wait_condition},
};

fn identity_path() -> String {
    format!("{SECRETS}/pennant-agent-identity")
}

fn keys(fleet: &Fleet, cluster: &str) -> Value {
    fleet.hub_api.require(&cluster_path(cluster)).unwrap()["spec"]["enrolledKeys"].clone()
}

fn hand_token(fleet: &Fleet, to: &Member, args: &[&str]) {
    fs::write(
        &to.token_file,
        fleet
            .pennant(&[&["token", "create"], args].concat())
            .unwrap(),
    )
    .unwrap();
}

#[test]
fn a_key_belongs_to_one_physical_cluster() {
    let fleet = fleet_with(&CLUSTERS, &[]);
    two_agents_with_one_identity_get_no_orders_and_no_pause_is_safe(&fleet);
    a_token_for_another_cluster_is_refused_unless_it_was_made_to_replace(&fleet);
}

fn a_token_for_another_cluster_is_refused_unless_it_was_made_to_replace(fleet: &Fleet) {
    let (addon, [_, _, west]) = (Addon::on(fleet, "named"), &fleet.clusters[..]) else {
        panic!()
    };
    addon.deliver(crate::addon::template("{{ cluster.name }}"));
    let before = (keys(fleet, "east"), addon.writes());

    fleet
        .hub_api
        .merge_patch(
            &cluster_path("west"),
            &json!({"spec": {"enrolledKeys": null}}),
        )
        .unwrap();
    hand_token(fleet, west, &["east"]);
    west.agent
        .wait_log("the token is for east, and this cluster has had another name")
        .unwrap();
    // With its identity deleted, the agent has no earlier name, but the hub still refuses it.
    west.agent.stop().unwrap();
    west.api.delete(&identity_path()).unwrap();
    west.agent.start().unwrap();
    assert!(!west.agent.wait_exit(wait::DEADLINE).unwrap().success());
    assert_has(
        west.agent.log(),
        &["another cluster is enrolled under that name", "--replace"],
    );

    hand_token(fleet, west, &["west"]);
    west.agent.start().unwrap();
    wait_cluster(fleet, "west", "Connected", "True");
    addon.wait("Ready", "Ready");
    assert_eq!((keys(fleet, "east"), addon.writes()), before);

    fleet
        .hub_api
        .merge_patch(
            &cluster_path("west"),
            &json!({"spec": {"enrolledKeys": null}}),
        )
        .unwrap();
    hand_token(fleet, west, &["east", "--replace"]);
    addon.wait_values("canary east east");
    assert_ne!(
        keys(fleet, "east")[0]["clusterId"],
        before.0[0]["clusterId"]
    );
}

/// Starts an agent with the identity of `of`, in its own namespace on the cluster of `on`. If those
/// are the same cluster, it imitates a clone, which has the same UIDs but its own Lease.
fn copy_agent(fleet: &Fleet, of: &Member, on: &Member) -> Process {
    crate::support::make_namespace(&on.api, "copy");
    let identity = of.api.require(&identity_path()).unwrap();
    let copy = json!({"metadata": {"name": "pennant-agent-identity"}, "type": identity["type"], "data": identity["data"]});
    on.api
        .create("/api/v1/namespaces/copy/secrets", &copy)
        .unwrap();
    let args = [
        format!(
            "--kubeconfig={}",
            on.api.kubeconfig_of(User::Agent).display()
        ),
        format!("--hub=https://{}", fleet.hub_addr),
    ];
    let args = [
        &args[0],
        &args[1],
        "--namespace=copy",
        "--admin-listen=127.0.0.1:0",
    ];
    fleet
        .spawn(&format!("copy-on-{}", on.name), "pennant-agent", &args)
        .unwrap()
}

fn two_agents_with_one_identity_get_no_orders_and_no_pause_is_safe(fleet: &Fleet) {
    let (addon, [_, east, west]) = (Addon::on(fleet, "cloned"), &fleet.clusters[..]) else {
        panic!()
    };
    addon.label("west", false);
    addon.deliver(map("1"));
    let work = addon.work("east");
    let wait_conflict = || {
        let is_conflict = |it: &Value| it["status"] == "True" && it["reason"] == "IdentityConflict";
        wait_condition(
            &fleet.hub_api,
            &cluster_path("east"),
            "Stalled",
            &is_conflict,
        )
        .unwrap()
    };
    work.pause();

    let copy = copy_agent(fleet, east, west);
    let advice = ["identity of east is in use on another cluster", "--replace"];
    assert_has(wait_conflict(), &advice);
    work.wait_reason("Paused", "IdentityConflict");
    assert_eq!(work.status_of("Paused"), "Unknown");
    run(fleet, &["cluster", "list", "-o", "wide"]).expect(0, &advice);
    run(fleet, &["doctor"]).expect(1, &advice);
    addon.run("why", &["--cluster=east"]).expect(0, &advice);
    addon
        .run("pause", &["--cluster=east"])
        .expect(1, &["is set, but"]);
    work.annotate(json!({PAUSED: null}));
    addon.apply(map("2"));
    addon.wait_status(json!({"updated": 2, "ready": 1}));
    east.agent.wait_log("identity of east is in use").unwrap();
    assert_eq!(addon.values(), "2 1 -");

    // Enrolling a new key for the real agent locks the copy out.
    hand_token(fleet, east, &["east", "--replace"]);
    addon.wait("Ready", "Ready");
    copy.wait_log("key is not enrolled").unwrap();
    assert_eq!(addon.values(), "2 2 -");

    let (clone, before) = (copy_agent(fleet, east, east), work.writes("a").len());
    wait_conflict();
    clone.wait_log("identity of east is in use").unwrap();
    clone.stop().unwrap();
    wait_cluster(fleet, "east", "Ready", "True");
    work.wait("Ready", "True");
    work.pause();
    assert_eq!(work.writes("a").len(), before);
}
