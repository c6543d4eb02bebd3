//! The health of a bare Pod.

use serde_json::Value;

use super::{
    Health,
    condition::{Condition, explain, quote},
    waiting,
};

pub(super) fn assess(pod: &Value) -> Health {
    let status = &pod["status"];
    let phase = status["phase"].as_str();
    match phase {
        Some("Succeeded") => return Health::Ready,
        Some("Failed") => {
            let cause = container_in(status, "terminated", "Completed");
            return Health::Failed(cause.unwrap_or_else(|| explain("failed", status)));
        }
        Some("Running") if Condition::find(pod, "Ready").is_some_and(|ready| ready.is_true()) => {
            return Health::Ready;
        }
        _ => {}
    }
    // The kubelet keeps retrying, and a crash loop often ends once a dependency is up.
    if let Some(cause) = container_in(status, "waiting", "PodInitializing") {
        return Health::Progressing(cause);
    }
    match Condition::find(pod, "PodScheduled").filter(Condition::is_false) {
        Some(scheduled) => Health::Progressing(scheduled.explain("not scheduled")),
        None if phase == Some("Running") => waiting("running but not ready"),
        None => waiting("not running yet"),
    }
}

/// Names the first container that is in `state` for a reason other than the `harmless` one.
fn container_in(status: &Value, state: &str, harmless: &str) -> Option<String> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .filter_map(|field| status[field].as_array())
        .flatten()
        .find_map(|container| {
            let name = container["name"].as_str()?;
            let reason = container["state"][state]["reason"].as_str()?;
            (reason != harmless).then(|| quote(&format!("container {name} {state}: {reason}")))
        })
}
