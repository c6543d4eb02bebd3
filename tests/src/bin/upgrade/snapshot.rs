//! Snapshots of the objects on the hub and the clusters, and their comparison.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use pennant_lab::{ControlPlane, condition};
use serde_json::{Value, json};

use crate::{
    installation::Installation,
    state::{CLUSTERS, NAMESPACE},
};

/// The prefix of the works that only test whether an agent is alive. Snapshots leave them out.
pub const PROBE_PREFIX: &str = "probe-";

/// The fields that must not change, by a key such as `edge-1 secrets db-password`.
#[derive(Clone, Default)]
pub struct Snapshot(BTreeMap<String, Value>);

impl Snapshot {
    /// Records the applied objects and the AppliedWorks.
    pub fn of_clusters(it: &Installation) -> Result<Self> {
        let mut snapshot = Self::default();
        for cluster in CLUSTERS {
            let api = it.cluster(cluster)?;
            for (group, resource) in [
                ("api/v1", "configmaps"),
                ("api/v1", "secrets"),
                ("api/v1", "services"),
                ("apis/apps/v1", "deployments"),
            ] {
                let path = format!("/{group}/namespaces/{NAMESPACE}/{resource}");
                snapshot.add(api, cluster, &path, |object| {
                    let metadata = &object["metadata"];
                    json!({"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]})
                })?;
            }
            let path = "/apis/pennant.dev/v1/appliedworks";
            snapshot.add(
                api,
                cluster,
                path,
                |it| json!({"uid": it["metadata"]["uid"]}),
            )?;
        }
        Ok(snapshot)
    }

    /// Records the works with their patches and pauses, and the Addons with their rollout progress.
    pub fn of_hub(it: &Installation) -> Result<Self> {
        let mut snapshot = Self::default();
        for cluster in CLUSTERS {
            let path = format!("/apis/pennant.dev/v1/namespaces/{cluster}/manifestworks");
            snapshot.add(it.hub(), cluster, &path, |work| {
                let is = |kind| condition(work, kind).map(|it| &it["status"]);
                json!({
                    "uid": work["metadata"]["uid"],
                    "generation": work["metadata"]["generation"],
                    "spec": work["spec"],
                    "pause": work["metadata"]["annotations"]["pennant.dev/paused"],
                    "Ready": is("Ready"),
                    "Paused": is("Paused"),
                    "Drifted": is("Drifted"),
                })
            })?;
        }
        snapshot.add(it.hub(), "hub", "/apis/pennant.dev/v1/addons", |addon| {
            let mut fields = json!({"uid": addon["metadata"]["uid"], "spec": addon["spec"]});
            for name in ["revision", "stage", "updated", "ready", "paused", "patched"] {
                fields[name] = addon["status"][name].clone();
            }
            fields
        })?;
        Ok(snapshot)
    }

    /// Returns the same objects with only these fields.
    pub fn only(&self, fields: &[&str]) -> Self {
        let pick = |all: &Value| Value::from_iter(fields.iter().map(|&it| (it, all[it].clone())));
        Self((self.0.iter().map(|(key, all)| (key.clone(), pick(all)))).collect())
    }

    /// Fails if `now` differs, and lists every field that does.
    pub fn ensure_same(&self, now: &Self) -> Result<()> {
        let mut changes = Vec::new();
        for key in BTreeSet::from_iter(self.0.keys().chain(now.0.keys())) {
            match (self.0.get(key), now.0.get(key)) {
                (Some(Value::Object(before)), Some(after)) => {
                    for (field, old) in before.iter().filter(|(field, old)| after[field] != **old) {
                        changes.push(format!("{key}: {field} was {old}, and is {}", after[field]));
                    }
                }
                (Some(_), _) => changes.push(format!("{key} is gone")),
                (None, _) => changes.push(format!("{key} is new")),
            }
        }
        ensure!(changes.is_empty(), "{}", changes.join("\n"));
        Ok(())
    }

    /// Copies the objects with these keys from `now`, after a step that was meant to change them.
    pub fn accept(&mut self, now: &Self, keys: &[String]) {
        let changed = now.0.iter().filter(|(key, _)| keys.contains(key));
        (self.0).extend(changed.map(|(key, fields)| (key.clone(), fields.clone())));
    }

    fn add(
        &mut self,
        api: &ControlPlane,
        place: &str,
        path: &str,
        fields: impl Fn(&Value) -> Value,
    ) -> Result<()> {
        let resource = path.rsplit('/').next().unwrap_or_default();
        for object in api.require(path)?["items"].as_array().into_iter().flatten() {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            if !name.starts_with(PROBE_PREFIX) {
                let key = format!("{place} {resource} {name}");
                self.0.insert(key, fields(object));
            }
        }
        Ok(())
    }
}
