//! Windows and approvals. The planner's own tests cover midnight, summer time and time zones.

use jiff::{SignedDuration, Timestamp};
use pennant_lab::wait;
use serde_json::{Value, json};

use super::{Addon, fleet_with, map, named};
use crate::support::{Ran, assert_has, cluster_path, manifest, run, with};

fn set_windows(addon: &Addon, cluster: &str, windows: Value) -> anyhow::Result<Value> {
    let patch = json!({"spec": {"windows": windows}});
    (addon.fleet.hub_api).merge_patch(&cluster_path(cluster), &patch)
}

/// Returns a daily window of an hour, and the whole minute in which it next opens.
fn opening_in(time: SignedDuration) -> (Value, String) {
    let opens = Timestamp::now() + time;
    let window = json!({"start": opens.strftime("%H:%M").to_string(), "duration": "1h"});
    let time = opens.strftime("%Y-%m-%dT%H:%M:00Z");
    (json!([window]), time.to_string())
}

#[test]
fn a_closed_window_holds_only_the_start_of_an_update() {
    let fleet = fleet_with(&["east", "west"], &[]);
    let addon = Addon::on(&fleet, "nightly");
    let west = addon.work("west");
    for (change, cause) in [
        (json!({"start": "25:00"}), "start"),
        (json!({"duration": "0h"}), "above zero"),
        (json!({"duration": "4"}), "duration"),
        (json!({"days": ["Caturday"]}), "days"),
        (json!({"days": []}), "days"),
        (json!({"timeZone": "Europe/Berlni"}), "Europe/Berl"),
    ] {
        let window = with(json!({"start": "02:00", "duration": "4h"}), change);
        let refusal = set_windows(&addon, "west", json!([window])).unwrap_err();
        assert_has(refusal, &[cause]);
    }

    let (closed, opens) = opening_in(SignedDuration::from_hours(6));
    set_windows(&addon, "west", closed).unwrap();
    let spec = |value| with(map(value), json!({"rollout": {"progressDeadline": "5s"}}));
    addon.deliver(spec("1"));

    let file = manifest("pennant.dev/v1", "Addon", "nightly", json!({}));
    let spec_2 = with(addon.get()["spec"].take(), spec("2"));
    let file = west.save(
        "addon.json",
        with(file, json!({"spec": spec_2})).to_string(),
    );
    let plan = run(&fleet, &["plan", "--field-manager=test", "-f", &file]);
    assert_has(plan.all, &["west", "waits for its window"]);

    addon.apply(spec("2"));
    assert_has(addon.wait("Ready", "AwaitingWindow"), &["west", &opens]);
    let why = run(&fleet, &["why", "nightly", "--cluster=west"]);
    assert_has(why.all, &[&opens, "pennant rollout promote --now nightly"]);
    west.edit("a", json!({"k": "by hand"}));
    addon.wait_values("2 1");
    addon.pennant("rollout promote", &["--now"]).unwrap();
    addon.wait("Ready", "Ready");

    // Nothing but the time wakes the hub for this opening.
    let (soon, _) = opening_in(SignedDuration::from_secs(70));
    set_windows(&addon, "west", soon).unwrap();
    addon.apply(spec("3"));
    addon.wait("Ready", "AwaitingWindow");
    addon.wait_values("3 3");
    addon.wait_status(json!({"ready": 2, "failed": 0}));
    assert_has(run(&fleet, &["doctor"]).all, &["time zone is known"]);
}

#[test]
fn a_stage_waits_for_an_approval_in_a_name_that_cannot_be_forged() {
    let addon = Addon::new("approved");
    addon.deliver(map("1"));
    let stages = json!([
        {"name": "canary", "clusterSelector": named("canary")},
        {"name": "prod", "clusterSelector": {}, "approval": true},
    ]);
    let spec = |value| with(map(value), json!({"rollout": {"stages": stages}}));
    addon.apply(spec("2"));
    let command = "pennant rollout approve approved --stage prod";
    assert_has(addon.wait("Ready", "AwaitingApproval"), &[command]);
    assert_eq!(addon.values(), "2 1 1");
    let refusal = addon.pennant("rollout promote", &[]).unwrap_err();
    assert_has(refusal, &["has not started"]);
    let why = run(addon.fleet, &["why", "approved", "--cluster=east"]);
    assert_has(why.all, &[command]);

    let mut forge = addon.fleet.hub_api.kubectl_command();
    let forged = "pennant.dev/approve-stage=2/prod/someone-else";
    forge.args(["annotate", "addon", "approved", forged]);
    Ran::of(&mut forge).expect(1, &["must be REVISION/STAGE/admin"]);

    let approved = addon.pennant("rollout approve", &[]).unwrap();
    assert_has(approved, &["admin has approved the stage prod"]);
    addon.wait("Ready", "Ready");
    let history = addon.pennant("rollout history", &[]).unwrap();
    assert_has(history, &["APPROVED", "prod by admin"]);
    wait::holds("the Event", || {
        let events = addon.pennant("events", &[])?;
        Ok(events.contains("admin approved the stage prod of revision 2"))
    })
    .unwrap();

    // An approval is for one revision.
    addon.apply(spec("3"));
    addon.wait("Ready", "AwaitingApproval");
    assert_eq!(addon.values(), "3 2 2");
}
