//! What the three Addons hold.
//!
//! `web` has plain manifests and rolls back by itself. `db` is the chart in `tests/charts/faults`.
//! `pipeline` has an object of that chart's CRD, and drains for its own updates and for `db`'s.

use serde_json::{Value, json};

use crate::CLUSTERS;

pub const NAMES: [&str; 3] = ["web", "db", "pipeline"];
pub const NAMESPACE: &str = "addons";
/// The ConfigMap that `pipeline` always lists, and `web` in its odd revisions.
pub const SHARED: &str = "common";

/// The ConfigMap that every revision has.
pub fn settings(addon: &str) -> String {
    format!("{addon}-settings")
}

/// The ConfigMap that only this revision has.
pub fn object_of_revision(addon: &str, revision: u32) -> String {
    format!("{addon}-r{revision}")
}

pub fn revision_of_object(name: &str) -> Option<(&str, u32)> {
    let (addon, revision) = name.split_once("-r")?;
    Some((addon, revision.parse().ok()?))
}

/// Returns the names of an Addon's other ConfigMaps, Secrets and Jobs.
pub fn lasting_objects(addon: &str) -> &'static [&'static str] {
    match addon {
        "web" => &["web-token"],
        "db" => &["db-install", "db-migrate", "db-password", "db-cookie"],
        _ => &[SHARED],
    }
}

/// Returns the part of an Addon's spec that is the same in every revision.
pub fn base(addon: &str) -> Value {
    let stage = |name| json!({"name": name, "clusterSelector": {"matchLabels": {"pennant.dev/name": name}}});
    let mut spec = json!({"namespace": NAMESPACE, "rollout": {"stages": [stage(CLUSTERS[0]), stage(CLUSTERS[1])]}});
    match addon {
        "web" => spec["rollout"]["onFailure"] = "Rollback".into(),
        "db" => spec["work"] = json!({"drainPolicy": "PauseAndDrain"}),
        _ => {
            let rule = json!({
                "target": {"kind": "Pipeline"},
                "patch": {"spec": {"paused": true}},
                "until": "object.status.phase == 'Drained'",
            });
            spec["dependsOn"] = json!([{"name": "db"}]);
            spec["work"] = json!({"drainPolicy": "PauseAndDrain", "drain": [rule]});
        }
    }
    spec
}

/// Returns a revision as a merge patch of the spec. A broken one has an invalid ConfigMap.
pub fn revision(addon: &str, number: u32, is_broken: bool) -> Value {
    let key = if is_broken { "not a key" } else { "key" };
    if addon == "db" {
        return json!({"values": {"revision": number, "key": key}});
    }
    let plain = |name: &str, data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let labelled = |name: &str| json!({"name": name, "labels": {"revision": number.to_string()}});
    let mut manifests = vec![
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": labelled(&settings(addon)), "data": {"level": "info"}}),
        plain(&object_of_revision(addon, number), json!({key: ""})),
        match addon {
            "web" => {
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": labelled("web-token"), "data": {"token": "dA=="}})
            }
            _ => {
                json!({"apiVersion": "faults.example.com/v1", "kind": "Pipeline", "metadata": labelled("pipeline-main"), "spec": {"revision": number}})
            }
        },
    ];
    if addon == "pipeline" || number % 2 == 1 {
        manifests.push(plain(SHARED, json!({"level": "info"})));
    }
    json!({"source": {"manifests": manifests}})
}
