//! The paths of Pennant's objects, and ways to read them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use pennant_lab::{ControlPlane, condition};
use serde_json::Value;

pub fn work_path(cluster: &str, work: &str) -> String {
    format!("/apis/pennant.dev/v1/namespaces/{cluster}/manifestworks/{work}")
}

pub fn applied_path(work: &str) -> String {
    format!("/apis/pennant.dev/v1/appliedworks/{work}")
}

pub fn names(objects: &[Value]) -> BTreeSet<String> {
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    objects.iter().map(name).collect()
}

/// Returns the condition, if it describes the object's current generation.
pub fn current<'v>(object: &'v Value, kind: &str) -> Option<&'v Value> {
    condition(object, kind)
        .filter(|it| it["observedGeneration"] == object["metadata"]["generation"])
}

pub fn ensure_settled(hub: &ControlPlane, path: &str) -> Result<()> {
    let work = hub.require(path)?;
    for (kind, status) in [("Ready", "True"), ("Paused", "False"), ("Drifted", "False")] {
        let holds = current(&work, kind).is_some_and(|it| it["status"] == status);
        ensure!(holds, "{path} is not {kind}={status}: {}", work["status"]);
    }
    Ok(())
}
