//! Setting a pause, and seeing it acknowledged.

use jiff::Timestamp;
use pennant_lab::ControlPlane;
use serde_json::{Value, json};

/// The time from when the test saw a pause acknowledged until just before the test lifted it.
#[derive(Clone, Debug)]
pub struct Window {
    pub cluster: String,
    pub reason: String,
    /// The pause covers the objects whose names start with one of these prefixes.
    pub prefixes: Vec<String>,
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Window {
    pub fn open(cluster: &str, reason: &str, prefixes: Vec<String>) -> Self {
        Self {
            cluster: cluster.to_owned(),
            reason: reason.to_owned(),
            prefixes,
            start: Timestamp::now(),
            end: Timestamp::MAX,
        }
    }

    pub fn close(self) -> Self {
        let end = Timestamp::now();
        Self { end, ..self }
    }

    pub fn covers(&self, object: &str) -> bool {
        self.prefixes.iter().any(|it| object.starts_with(it))
    }
}

/// Sets a pause, and returns false if the object is missing. `reason` must identify this pause.
pub fn set(api: &ControlPlane, path: &str, reason: &str) -> bool {
    let annotations = json!({"pennant.dev/paused": "true", "pennant.dev/pause-reason": reason});
    api.merge_patch(path, &json!({"metadata": {"annotations": annotations}}))
        .is_ok()
}

pub fn lift(api: &ControlPlane, path: &str) {
    let patch = json!({"metadata": {"annotations": {"pennant.dev/paused": null}}});
    if let Err(error) = api.merge_patch(path, &patch) {
        assert!(api.get(path).unwrap().is_none(), "{error:#}");
    }
}

/// Returns the object's status, if the status lists the pause with this reason.
pub fn acknowledgement(api: &ControlPlane, path: &str, reason: &str) -> Option<Value> {
    let status = api.get(path).unwrap()?["status"].take();
    let is_listed = (status["pauses"].as_array()?.iter()).any(|it| it["reason"] == reason);
    is_listed.then_some(status)
}
