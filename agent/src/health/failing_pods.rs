//! Why a workload's pods cannot run. Its own status says only how many are missing.
//!
//! A cause names no pod and quotes no message of the kubelet's, so it stays the same while the
//! kubelet retries, and cannot hold a Secret's value.

use std::collections::BTreeMap;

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
/// The kubelet waits at most five minutes before it starts a container again.
const CRASH_AGE: SignedDuration = SignedDuration::from_mins(10);
const REVISION_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];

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

/// Collects the causes of a workload's pods. Only the newest pod's revision counts, since a broken
/// pod stays until the one that replaces it is ready.
#[derive(Default)]
pub struct Causes {
    newest: Option<(Option<Timestamp>, String)>,
    by_revision: BTreeMap<String, String>,
}

impl Causes {
    pub fn add(&mut self, pod: &ObjectMeta, cause: Option<String>) {
        let label = |name| pod.labels.as_ref()?.get(name).cloned();
        let revision = REVISION_LABELS
            .into_iter()
            .find_map(label)
            .unwrap_or_default();
        let created = pod.creation_timestamp.as_ref().map(|it| it.0);
        self.newest = self.newest.take().max(Some((created, revision.clone())));
        if let Some(cause) = cause {
            self.by_revision.entry(revision).or_insert(cause);
        }
    }

    pub fn finish(mut self) -> Option<String> {
        self.by_revision.remove(&self.newest?.1)
    }
}

/// An image's name can come from a Secret, so `names_image` is false for an object that has one.
pub fn cause(status: &PodStatus, names_image: bool, now: Timestamp) -> Option<String> {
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
    (containers.find_map(|it| of_container(it, names_image, now)))
        .or_else(|| is_unschedulable.then(|| "Unschedulable: no node can take a pod".to_owned()))
}

fn of_container(container: &ContainerStatus, names_image: bool, now: Timestamp) -> Option<String> {
    let (name, state) = (&container.name, container.state.as_ref()?);
    let image = if names_image {
        &container.image
    } else {
        "its image"
    };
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
            // The restarts may be from reboots of the node, weeks ago.
            last.finished_at
                .as_ref()
                .filter(|at| now.duration_since(at.0) < CRASH_AGE)?;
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
        cause(&serde_json::from_value(status).unwrap(), true, now).unwrap_or_default()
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
            let last = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": "2030-01-01T00:05:00Z", "message": "hunter2"}});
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
    fn neither_an_old_crash_nor_an_old_revision_counts() {
        let last = json!({"terminated": {"exitCode": 255, "finishedAt": "2029-12-01T00:00:00Z"}});
        let container = json!({"state": {"running": {}}, "lastState": last, "restartCount": 2});
        assert_eq!(cause_of(json!({"containerStatuses": [container]})), "");

        let mut causes = Causes::default();
        for (revision, year, cause) in [("fix", 2031, None), ("bad", 2030, Some("pull".to_owned()))]
        {
            let pod = json!({"labels": {"pod-template-hash": revision}, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            causes.add(&serde_json::from_value(pod).unwrap(), cause);
        }
        assert_eq!(causes.finish(), None);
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
