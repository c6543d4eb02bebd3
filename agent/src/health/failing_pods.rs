//! Why a workload's pods cannot run. Its own status says only how many are missing.
//!
//! A cause names no pod and quotes no message of the kubelet's, so it stays the same while the
//! kubelet retries, and cannot hold a Secret's value.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{ContainerStatus, PodStatus},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{api::ObjectMeta, core::Selector};
use serde::Deserialize;
use serde_json::Value;

use super::Health;

/// An autoscaler usually has a node ready by then.
const SCHEDULING_TIME: SignedDuration = SignedDuration::from_mins(3);
/// A container often exits once, while what it connects to is starting.
const RESTARTS: i32 = 2;

/// A query for the pods of a workload that is not ready.
#[derive(Clone, Debug, PartialEq)]
pub struct PodQuery {
    /// `None` if the object is itself a pod.
    pub selector: Option<String>,
    pub generation: i64,
}

impl PodQuery {
    pub fn of(group: &str, kind: &str, object: &Value, health: &Health) -> Option<Self> {
        if *health == Health::Ready || object["spec"]["suspend"] == true {
            return None;
        }
        let selector = match (group, kind, health) {
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet", _)
            | ("batch", "Job", Health::Progressing(_)) => {
                let given = LabelSelector::deserialize(&object["spec"]["selector"]).ok()?;
                Some(Selector::try_from(given).ok()?.to_string())
            }
            ("", "Pod", Health::Progressing(_)) => None,
            _ => return None,
        };
        let generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
        Some(Self {
            selector,
            generation,
        })
    }
}

/// Whether the pod is the workload's own. Selectors can overlap, but a controller's name is the
/// workload's, or starts with it.
pub fn belongs_to(pod: &ObjectMeta, workload: &str) -> bool {
    let mut owners = pod.owner_references.iter().flatten();
    let is_named = |name: &str| name.rsplit_once('-').is_some_and(|it| it.0 == workload);
    pod.deletion_timestamp.is_none()
        && (pod.name.as_deref() == Some(workload)
            || owners.any(|owner| owner.name == workload || is_named(&owner.name)))
}

pub fn cause(status: &PodStatus, now: Timestamp) -> Option<String> {
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }
    let is_unschedulable = status.conditions.iter().flatten().any(|it| {
        let since = it.last_transition_time.as_ref();
        it.reason.as_deref() == Some("Unschedulable")
            && since.is_some_and(|since| now.duration_since(since.0) >= SCHEDULING_TIME)
    });
    let init = status.init_container_statuses.iter();
    let mut containers = init.chain(&status.container_statuses).flatten();
    (containers.find_map(of_container))
        .or_else(|| is_unschedulable.then(|| "Unschedulable: no node can take a pod".to_owned()))
}

fn of_container(container: &ContainerStatus) -> Option<String> {
    let (name, image, state) = (&container.name, &container.image, container.state.as_ref()?);
    let waiting = state.waiting.as_ref().and_then(|it| it.reason.as_deref());
    match waiting {
        // The kubelet goes back and forth between these two.
        Some("ErrImagePull" | "ImagePullBackOff") => Some(format!(
            "ImagePullBackOff: the container {name} cannot pull {image}"
        )),
        Some(reason @ ("InvalidImageName" | "ErrImageNeverPull")) => {
            Some(format!("{reason}: the container {name} cannot use {image}"))
        }
        Some(reason @ ("CreateContainerConfigError" | "CreateContainerError")) => {
            Some(format!("{reason}: the container {name} cannot be created"))
        }
        _ if container.ready || container.restart_count < RESTARTS => None,
        _ => {
            let last = container.last_state.as_ref()?.terminated.as_ref()?;
            let (code, why) = (last.exit_code, last.reason.as_deref().unwrap_or("Error"));
            Some(format!(
                "CrashLoopBackOff: the container {name} keeps exiting with {code} ({why})"
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cause_of(status: Value) -> String {
        let now = "2030-01-01T00:10:00Z".parse().unwrap();
        cause(&serde_json::from_value(status).unwrap(), now).unwrap_or_default()
    }

    #[test]
    fn a_cause_stays_the_same_while_the_kubelet_retries_and_quotes_nothing() {
        let waiting = |reason| json!({"waiting": {"reason": reason, "message": "hunter2"}});
        let pulling = "ImagePullBackOff: the container app cannot pull app:2";
        let crashing = "CrashLoopBackOff: the container app keeps exiting with 137 (OOMKilled)";
        for (state, restarts, ready, wanted) in [
            (waiting("ContainerCreating"), 0, false, ""),
            (waiting("ErrImagePull"), 0, false, pulling),
            (waiting("ImagePullBackOff"), 0, false, pulling),
            (waiting("CrashLoopBackOff"), 1, false, ""),
            (waiting("CrashLoopBackOff"), 2, false, crashing),
            (json!({"running": {}}), 3, false, crashing),
            (json!({"running": {}}), 3, true, ""),
        ] {
            let last = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "hunter2"}});
            let container = json!({"name": "app", "image": "app:2", "state": state, "lastState": last, "restartCount": restarts, "ready": ready});
            assert_eq!(cause_of(json!({"containerStatuses": [container]})), wanted);
        }
    }

    #[test]
    fn a_pod_may_wait_a_while_for_a_node() {
        let since = |minute| {
            let time = format!("2030-01-01T00:0{minute}:00Z");
            cause_of(
                json!({"conditions": [{"reason": "Unschedulable", "lastTransitionTime": time}]}),
            )
        };
        assert!(since(8).is_empty() && since(7).starts_with("Unschedulable"));
    }

    #[test]
    fn the_pod_of_another_workload_does_not_count() {
        let owned_by = |owner| {
            let pod = json!({"name": "x", "ownerReferences": [{"name": owner}]});
            belongs_to(&serde_json::from_value(pod).unwrap(), "web")
        };
        assert_eq!(
            ["web", "web-5d4f", "web-db-5d4f"].map(owned_by),
            [true, true, false]
        );
    }
}
