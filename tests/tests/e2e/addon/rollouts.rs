//! Stages, failures and going back.

use pennant_lab::{condition, wait};
use serde_json::{Value, json};

use super::{Addon, fleet_with, map, staged};
use crate::support::{assert_has, manifest, wait_cluster};

/// Returns the spec of [`map`], plus a ConfigMap that the API server refuses.
fn bad(value: &str) -> Value {
    plus(
        value,
        manifest("v1", "ConfigMap", "b", json!({"data": {"not a key": ""}})),
    )
}

/// Returns the spec of [`map`], plus a Job that runs until the test ends it.
fn gated(addon: &Addon, value: &str) -> Value {
    plus(
        value,
        addon.work("canary").job(&format!("job-{value}"), "job:1"),
    )
}

fn plus(value: &str, object: Value) -> Value {
    let mut spec = map(value);
    spec["source"]["manifests"]
        .as_array_mut()
        .unwrap()
        .push(object);
    spec
}

#[test]
fn a_bad_revision_stops_at_the_canary_and_going_back_skips_the_soak() {
    let addon = Addon::new("halts");
    addon.deliver(map("1"));
    let before = addon.generations();
    addon.apply(staged(bad("2"), "1h", json!({})));
    assert_has(
        addon.wait("Stalled", "Halted"),
        &["revision 2", "canary: ConfigMap halts/b"],
    );
    assert_eq!(addon.values(), "2 1 1");
    assert_has(
        addon.pennant("rollout status", &[]).unwrap_err(),
        &["is halted", "rollout undo"],
    );
    assert_has(
        addon.pennant("rollout promote", &[]).unwrap_err(),
        &["halted"],
    );

    // A newly selected cluster gets the last good revision.
    addon.label("west", false);
    addon.work("west").wait_gone();
    addon.label("west", true);
    addon.wait_values("2 1 1");

    assert_has(
        addon.pennant("rollout undo", &[]).unwrap(),
        &["back to revision 1"],
    );
    assert_has(
        addon.pennant("rollout status", &[]).unwrap(),
        &["Revision 3 of halts is rolled out"],
    );
    assert_eq!(
        (addon.values(), &addon.generations()[1]),
        ("1 1 1".into(), &before[1])
    );
    let history = addon.pennant("rollout history", &[]).unwrap();
    let outcomes: Vec<_> = history
        .lines()
        .map(|line| {
            line.split_whitespace()
                .step_by(2)
                .take(2)
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect();
    assert_eq!(outcomes, ["REVISION OUTCOME", "2 Failed", "3 Good"]);
}

#[test]
fn a_rollback_restores_the_canary_and_a_retry_tries_again() {
    let addon = Addon::new("rolls-back");
    addon.deliver(map("1"));
    let (before, canary) = (addon.generations(), addon.work("canary"));
    addon.apply(staged(
        gated(&addon, "2"),
        "0s",
        json!({"onFailure": "Rollback"}),
    ));
    canary.finish_job("job-2", false);
    assert_has(
        addon.wait("Stalled", "RolledBack"),
        &["revision 2 is rolled back to 1"],
    );
    addon.wait_values("1 1 1");
    canary.wait("Ready", "True");
    assert_eq!(addon.generations()[1..], before[1..]);

    addon.pennant("rollout retry", &[]).unwrap();
    addon
        .works()
        .for_each(|work| work.finish_job("job-2", true));
    addon.wait("Ready", "Ready");
    assert_eq!(addon.values(), "2 2 2");
}

#[test]
fn reconciling_holds_from_the_change_until_the_last_cluster_is_ready() {
    let addon = Addon::new("follows");
    addon.deliver(map("1"));
    let version = addon.get()["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .to_owned();
    addon.apply(staged(
        gated(&addon, "2"),
        "1h",
        json!({"maxConcurrency": 1}),
    ));
    let hub = &addon.fleet.hub_api;
    assert!(
        hub.kubectl(&[
            "wait",
            "--for=condition=Ready",
            "addon/follows",
            "--timeout=0"
        ])
        .is_err()
    );
    addon.work("canary").finish_job("job-2", true);
    addon.wait("Reconciling", "Soaking");
    assert_has(
        addon
            .pennant("rollout status", &["--timeout", "1s"])
            .unwrap_err(),
        &["gave up", " 33% stage canary: soaking"],
    );
    assert_eq!(addon.values(), "2 1 1");

    addon.pennant("rollout promote", &[]).unwrap();
    addon.wait_values("2 2 1");
    addon.work("east").wait("Applied", "True");
    addon.wait_status(json!({"stage": "rest", "updated": 2, "ready": 1, "unready": 1}));
    addon.work("east").finish_job("job-2", true);
    addon.wait_status(json!({"updated": 3, "ready": 2, "percent": 66}));
    let table = hub.kubectl(&["get", "addon", "follows"]).unwrap();
    assert_has(
        table.split_whitespace().collect::<Vec<_>>().join(" "),
        &["PERCENT", "follows 3 3 2 0 66 RollingOut"],
    );
    addon.work("west").finish_job("job-2", true);
    hub.kubectl(&[
        "wait",
        "--for=condition=Ready",
        "addon/follows",
        "--timeout=90s",
    ])
    .unwrap();

    // Check every version that the Addon went through, as kstatus would read it.
    let watch = format!(
        "/apis/pennant.dev/v1/addons?watch=1&timeoutSeconds=2&fieldSelector=metadata.name=follows&resourceVersion={version}"
    );
    let events = hub.kubectl(&["get", "--raw", &watch]).unwrap();
    let mut verdicts: Vec<&str> = (events
        .lines()
        .map(|line| line.parse::<Value>().unwrap()["object"].take()))
    .map(|seen| {
        match (
            &condition(&seen, "Reconciling").unwrap()["status"],
            &condition(&seen, "Ready").unwrap()["status"],
        ) {
            _ if seen["status"]["observedGeneration"] != seen["metadata"]["generation"] => {
                "unobserved"
            }
            (reconciling, ready) if reconciling == "True" && ready == "False" => "reconciling",
            (_, ready)
                if ready == "True"
                    && seen["status"]["ready"] == 3
                    && seen["status"]["revision"] == 2 =>
            {
                "ready"
            }
            _ => panic!("{seen:#}"),
        }
    })
    .collect();
    verdicts.dedup();
    assert_eq!(verdicts, ["unobserved", "reconciling", "ready"]);
}

#[test]
fn a_silent_canary_fails_at_the_deadline_and_progress_survives_the_hub() {
    let fleet = fleet_with(&["canary", "east"], &[]);
    let addon = Addon::on(&fleet, "silent");
    let (relay, restart) = (&fleet.cluster("canary").unwrap().relay, || {
        fleet.hub.kill().unwrap();
        fleet.hub.start().unwrap();
    });
    addon.deliver(map("1"));
    let before = addon.generations();

    // The canary gets Ready, and then loses its network as if the new revision had cut it.
    addon.apply(staged(map("2"), "1h", json!({"onFailure": "Rollback"})));
    addon.wait("Reconciling", "Soaking");
    relay.cut().unwrap();
    wait_cluster(&fleet, "canary", "Connected", "False");
    addon.patch(json!({"rollout": {"progressDeadline": "3s"}}));
    assert_has(
        addon.wait("Stalled", "RolledBack"),
        &["canary", "gone silent"],
    );
    wait::holds("the rollback to be written", || {
        Ok(addon.work("canary").get()["spec"]["workload"] == map("1")["source"])
    })
    .unwrap();

    // The halt survives a restart and the loss of the status.
    restart();
    fleet
        .hub_api
        .merge_patch(
            &format!("{}/status", addon.path()),
            &json!({"status": null}),
        )
        .unwrap();
    addon.wait("Stalled", "RolledBack");
    relay.mend().unwrap();
    addon.wait_values("1 1");
    assert_eq!(addon.generations()[1], before[1]);

    // The record of a passed stage also survives a restart.
    addon.apply(staged(gated(&addon, "3"), "1h", json!({})));
    addon.work("canary").finish_job("job-3", true);
    addon.wait("Reconciling", "Soaking");
    addon.pennant("rollout promote", &[]).unwrap();
    addon.annotate(json!({"pennant.dev/promote": null}));
    restart();
    addon.patch(json!({"rollout": {"maxFailures": 0}}));
    addon.wait_status(json!({"stage": "rest", "revision": 3}));
    addon.work("east").finish_job("job-3", true);
    addon.wait("Ready", "Ready");
}
