//! Someone deletes the Secrets in which the hub keeps an Addon's history, revisions and content.

use pennant_lab::{Fleet, wait};
use serde_json::{Value, json};

use super::{Addon, fleet_with, map, named};
use crate::support::{SECRETS, items, manifest, with};

const KEY: &str = "pennant-digest-key";

fn data(fleet: &Fleet, secret: &str) -> Value {
    let found = wait::until(secret, || fleet.hub_api.get(&format!("{SECRETS}/{secret}")));
    found.unwrap()["data"].take()
}

fn delete(fleet: &Fleet, secret: &str) {
    let path = format!("{SECRETS}/{secret}");
    fleet.hub_api.delete(&path).unwrap();
}

/// Returns an Addon whose revision 1 reached both clusters, and whose revision 2 has halted.
fn halted<'a>(fleet: &'a Fleet, name: &str) -> Addon<'a> {
    let addon = Addon::on(fleet, name);
    addon.deliver(map("1"));
    let refused = manifest("v1", "ConfigMap", "b", json!({"data": {"not a key": ""}}));
    let mut spec = map("2");
    let manifests = spec["source"]["manifests"].as_array_mut().unwrap();
    manifests.push(refused);
    let stages = json!([{"name": "canary", "clusterSelector": named("canary")}]);
    addon.apply(with(spec, json!({"rollout": {"stages": stages}})));
    addon.wait("Stalled", "Halted");
    addon
}

fn assert_rolls_back(addon: &Addon) {
    addon.patch(json!({"rollout": {"onFailure": "Rollback"}}));
    addon.wait("Stalled", "RolledBack");
    addon.wait_values("1 1");
}

#[test]
fn a_running_hub_stores_the_key_the_history_and_the_last_good_revision_again() {
    let fleet = fleet_with(&["canary", "east"], &[]);
    let addon = halted(&fleet, "stored");
    let good = addon.get()["status"]["revisions"][0]["digest"].take();
    let good = (good.as_str().unwrap()).replace("hmac-sha256:", "pennant-content-");
    for secret in [KEY, "pennant-rollout-stored", &good] {
        let before = data(&fleet, secret);
        delete(&fleet, secret);
        assert_eq!(data(&fleet, secret), before, "{secret}");
    }
    fleet.hub.stop().unwrap();
    fleet.hub.start().unwrap();
    assert_rolls_back(&addon);
}

#[test]
fn a_history_that_was_lost_with_no_hub_comes_back_from_the_status_and_another_addons_key() {
    let fleet = fleet_with(&["canary", "east"], &[]);
    let (addon, held) = (halted(&fleet, "recalled"), Addon::on(&fleet, "held"));
    Addon::on(&fleet, "other").deliver(map("1"));
    held.deliver(with(map("1"), json!({"removalLimit": 1})));
    held.patch(json!({"clusterSelector": named("typo")}));
    held.wait("Stalled", "RemovalHeld");
    // One removal is within the limit, but east stays held because it was held with the canary.
    held.patch(json!({"clusterSelector": named("canary")}));
    held.wait_status(json!({"heldRemovals": {"clusters": ["east"]}}));
    let (key, revisions) = (data(&fleet, KEY), addon.get()["status"]["revisions"].take());

    fleet.hub.stop().unwrap();
    for secret in [KEY, "pennant-rollout-recalled", "pennant-rollout-held"] {
        delete(&fleet, secret);
    }
    // A new generation shows that the restarted hub wrote the status.
    held.patch(json!({"rollout": {"maxFailures": 1}}));
    fleet.hub.start().unwrap();
    assert_rolls_back(&addon);
    held.wait_status(json!({"heldRemovals": {"clusters": ["east"]}}));
    assert_eq!(addon.get()["status"]["revisions"], revisions);
    assert_eq!(data(&fleet, KEY), key);
}

#[test]
fn content_that_is_lost_on_both_sides_is_rendered_again_so_that_a_paused_edit_can_be_kept() {
    let fleet = fleet_with(&["east"], &[]);
    let addon = Addon::on(&fleet, "rebuilt");
    let mut spec = map("1");
    let secret = manifest("v1", "Secret", "s", json!({"stringData": {"k": "v"}}));
    (spec["source"]["manifests"].as_array_mut().unwrap()).push(secret);
    addon.deliver(spec);
    let (work, generation) = (addon.work("east"), addon.generations());
    work.pause();
    work.edit("a", json!({"k": "edited"}));

    fleet.hub.stop().unwrap();
    work.member.agent.stop().unwrap();
    let own = "labelSelector=pennant.dev/content=rendered,pennant.dev/cluster";
    let content = items(&fleet.hub_api, &format!("{SECRETS}?{own}")).remove(0);
    let name = content["metadata"]["name"].as_str().unwrap();
    delete(&fleet, name);
    (work.api.delete(&format!("{SECRETS}/pennant-work-rebuilt"))).unwrap();
    fleet.hub.start().unwrap();
    work.member.agent.start().unwrap();
    assert_eq!(data(&fleet, name), content["data"]);
    assert_eq!(addon.generations(), generation);

    wait::until("--keep", || work.pennant("resume", &["--keep"]).map(Some)).unwrap();
    addon.wait("Ready", "Ready");
    assert_eq!(addon.values(), "edited");
}
