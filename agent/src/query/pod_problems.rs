//! Why a pod is not running. Pure.

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use pennant_api::text::clip;
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::request::PodProblem;
use serde_json::Value;

use super::{
    pods::{self, Pod},
    redact::Redactor,
};
use crate::cluster::owners::Root;

const MAX_PODS: usize = 100;

pub fn of_all(pods: &[(ObjectRef, Pod)], redactor: &Redactor) -> Vec<PodProblem> {
    let problem = |(owner, pod): &(ObjectRef, Pod)| {
        let (container, reason, message) = of(&pod.status)?;
        let root = Root {
            key: owner.clone(),
            secrets: Default::default(),
        };
        let message = redactor
            .for_object(&root, &Value::Null)
            .message(&reason, &message);
        Some(PodProblem {
            owner: owner.clone(),
            pod: pod.metadata.name.clone()?,
            container,
            reason: clip(&reason, 128),
            message,
        })
    };
    pods.iter().filter_map(problem).take(MAX_PODS).collect()
}

/// Returns the container at fault, if any, a reason and a message.
fn of(status: &PodStatus) -> Option<(Option<String>, String, String)> {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    if status.phase.as_deref() == Some("Succeeded") {
        return None;
    }
    let mut containers = pods::containers(status);
    let in_container = containers.find_map(|container| {
        let (reason, message) = of_container(container)?;
        Some((Some(container.name.clone()), reason, message))
    });
    let unscheduled = (status.conditions.iter().flatten())
        .find(|it| it.type_ == "PodScheduled" && it.status == "False");
    match (&status.reason, unscheduled) {
        (Some(reason), _) => Some((None, reason.clone(), text(&status.message))),
        (_, Some(found)) => Some((None, text(&found.reason), text(&found.message))),
        _ if status.phase.as_deref() == Some("Pending") => in_container.or(Some((
            None,
            "Pending".to_owned(),
            "it has not started".to_owned(),
        ))),
        _ => in_container,
    }
}

/// Leaves out the termination message, which is the container's own output, like its log.
fn of_container(container: &ContainerStatus) -> Option<(String, String)> {
    let state = container.state.as_ref()?;
    let last = container
        .last_state
        .as_ref()
        .and_then(|last| last.terminated.as_ref());
    match (&state.waiting, &state.terminated) {
        (Some(waiting), _) => {
            let reason = waiting
                .reason
                .clone()
                .filter(|reason| reason != "PodInitializing")?;
            let crash = last.map(|last| {
                format!(
                    "it last exited with {} ({})",
                    last.exit_code,
                    last.reason.as_deref().unwrap_or("Error")
                )
            });
            Some((
                reason,
                crash.or(waiting.message.clone()).unwrap_or_default(),
            ))
        }
        (_, Some(ended)) => (ended.exit_code != 0).then(|| {
            (
                ended.reason.clone().unwrap_or("Error".to_owned()),
                format!("it exited with {}", ended.exit_code),
            )
        }),
        _ => (!container.ready).then(|| {
            (
                "NotReady".to_owned(),
                "it runs, and is not ready".to_owned(),
            )
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn said(status: Value) -> String {
        let found = of(&serde_json::from_value(status).unwrap());
        found.map_or(String::new(), |(container, reason, message)| {
            format!("{} {reason}: {message}", container.unwrap_or_default())
        })
    }

    #[test]
    fn the_first_cause_is_named_and_a_healthy_pod_has_none() {
        let container = |name: &str, state: Value| json!({"name": name, "ready": state["running"].is_object(), "state": state});
        let waiting = |reason: &str| json!({"waiting": {"reason": reason, "message": "detail"}});
        let done = container("init", json!({"terminated": {"exitCode": 0}}));
        let mut crashing = container("app", waiting("CrashLoopBackOff"));
        crashing["lastState"] =
            json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "hunter2"}});
        for (status, expected) in [
            (
                json!({"phase": "Running", "initContainerStatuses": [done], "containerStatuses": [container("app", json!({"running": {}}))]}),
                "",
            ),
            (
                json!({"phase": "Running", "containerStatuses": [crashing]}),
                "app CrashLoopBackOff: it last exited with 137 (OOMKilled)",
            ),
            (
                json!({"phase": "Pending", "initContainerStatuses": [container("init", waiting("ErrImagePull"))], "containerStatuses": [container("app", waiting("PodInitializing"))]}),
                "init ErrImagePull: detail",
            ),
            (
                json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no nodes"}]}),
                " Unschedulable: no nodes",
            ),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "low on memory"}),
                " Evicted: low on memory",
            ),
        ] {
            assert_eq!(said(status), expected);
        }
    }
}
