//! Healthy objects for tests, each changed by a JSON Merge Patch.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Fleet, row_map};

fn patched(mut object: Value, patch: Value) -> Value {
    object["metadata"]["generation"] = 1.into();
    object["status"]["observedGeneration"] = 1.into();
    json_patch::merge(&mut object, &patch);
    object
}

pub fn condition(kind: &str, holds: bool, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": kind, "status": status, "reason": kind, "message": message})
}

pub fn cluster(name: &str, patch: Value) -> Value {
    let status = json!({"agentVersion": "1", "conditions": [condition("Connected", true, "")]});
    patched(
        json!({"metadata": {"name": name}, "spec": {}, "status": status}),
        patch,
    )
}

pub fn addon(name: &str, patch: Value) -> Value {
    let revision =
        json!({"number": 1, "digest": "one", "created": "", "source": "", "outcome": "Good"});
    let status = json!({"revision": 1, "revisions": [revision], "conditions": [condition("Ready", true, "")]});
    let spec = json!({"clusterSelector": {}, "source": {"template": "a"}});
    patched(
        json!({"metadata": {"name": name}, "spec": spec, "status": status}),
        patch,
    )
}

pub fn work(cluster: &str, name: &str, patch: Value) -> Value {
    let metadata = json!({
        "name": name, "namespace": cluster,
        "labels": {"pennant.dev/addon": name}, "annotations": {"pennant.dev/revision": "one"},
    });
    let conditions = [condition("Ready", true, ""), condition("Paused", false, "")];
    patched(
        json!({"metadata": metadata, "status": {"conditions": conditions}}),
        patch,
    )
}

pub fn stalled(message: &str) -> Value {
    json!({"status": {"conditions": [condition("Stalled", true, message)]}})
}

pub fn fleet(clusters: &[Value], addons: &[Value], works: &[Value]) -> Fleet {
    fn decode<T: DeserializeOwned>(all: &[Value]) -> Vec<T> {
        serde_json::from_value(json!(all)).unwrap()
    }
    Fleet {
        clusters: row_map(&decode(clusters)),
        addons: row_map(&decode(addons)),
        works: row_map(&decode(works)),
        ..Fleet::default()
    }
}
