//! Reads the agent's Deployment and the trial's pod, and builds that pod. It does no I/O.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use pennant_api::{instance::Instance, names};
use pennant_runtime::paths::escape;
use serde_json::{Value, json};

use super::decide::{Deployment, Promotion, Trial, Wanted};
use crate::health::{self, Health, failing_pods};

/// The trial sets this on its pod to the name of its process, once it has reached the hub.
pub const ANNOUNCED: &str = "pennant.dev/announced";
/// The old agent sets this on the trial's pod before it hands the Lease over.
pub const HANDED_OVER: &str = "pennant.dev/handed-over";
/// The trial sets this on its pod before it ends with nothing having failed.
pub const WITHDRAWN: &str = "pennant.dev/withdrawn";
/// The trial sets this on its pod to say why it cannot go on.
pub const PROBLEM: &str = "pennant.dev/problem";
/// A webhook may change the image in the pod's spec, so the annotation has it too.
const IMAGE: &str = "pennant.dev/image";
const PROMOTION: &str = "pennant.dev/promotion";
const DEADLINE: &str = "pennant.dev/deadline";
const CONTAINER: &str = "agent";
/// The kubelet ends the pod this long after the deadline, so that it can first undo its change.
const GRACE: SignedDuration = SignedDuration::from_secs(60);

pub fn deployment_path(namespace: &str, instance: &Instance) -> String {
    format!(
        "/apis/apps/v1/namespaces/{}/deployments/{}",
        escape(namespace),
        instance.agent_name()
    )
}

pub fn pods_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{}/pods", escape(namespace))
}

pub fn trial_path(namespace: &str, instance: &Instance) -> String {
    format!("{}/{}", pods_path(namespace), trial_name(instance))
}

fn trial_name(instance: &Instance) -> String {
    format!("{}-trial", instance.agent_name())
}

/// Returns the JSON Pointer to the agent's container, among any that were added beside it.
fn container_pointer(deployment: &Value) -> String {
    let all = deployment["spec"]["template"]["spec"]["containers"].as_array();
    let found = all.and_then(|all| all.iter().position(|it| it["name"] == CONTAINER));
    format!("/spec/template/spec/containers/{}", found.unwrap_or(0))
}

pub fn read_deployment(deployment: &Value) -> Deployment {
    let image = deployment.pointer(&format!("{}/image", container_pointer(deployment)));
    Deployment {
        image: image.and_then(Value::as_str).unwrap_or_default().to_owned(),
        is_rolled_out: health::assess("apps", "Deployment", deployment) == Health::Ready,
        promotion: (deployment["metadata"]["annotations"][PROMOTION].as_str())
            .and_then(|it| serde_json::from_str(it).ok()),
    }
}

/// Returns the operations that give the Deployment this image and this promotion.
pub fn set_image(deployment: &Value, image: &str, promotion: Option<&Promotion>) -> [Value; 2] {
    let mut annotations = deployment["metadata"]["annotations"].clone();
    let change = json!({PROMOTION: promotion.map(|it| json!(it).to_string())});
    json_patch::merge(&mut annotations, &change);
    let field = format!("{}/image", container_pointer(deployment));
    [
        json!({"op": "add", "path": "/metadata/annotations", "value": annotations}),
        json!({"op": "replace", "path": field, "value": image}),
    ]
}

fn annotation(pod: &Pod, name: &str) -> Option<String> {
    pod.metadata.annotations.as_ref()?.get(name).cloned()
}

pub fn read_trial(pod: &Pod, now: Timestamp) -> Trial {
    let created = pod.metadata.creation_timestamp.as_ref();
    let deadline = annotation(pod, DEADLINE).and_then(|it| it.parse().ok());
    let status = pod.status.clone().unwrap_or_default();
    let mut states = status
        .container_statuses
        .iter()
        .flatten()
        .filter_map(|it| it.state.as_ref());
    let code = states.find_map(|it| Some(it.terminated.as_ref()?.exit_code));
    let has_ended = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
    Trial {
        image: annotation(pod, IMAGE).unwrap_or_default(),
        deadline: deadline.map_or(SignedDuration::ZERO, |it: u32| {
            SignedDuration::from_secs(it.into())
        }),
        age: created.map_or(SignedDuration::ZERO, |it| now.duration_since(it.0)),
        ended: has_ended.then(|| match (status.reason, code) {
            (None, Some(code)) => format!("it exited with {code}"),
            (reason, _) => format!("its pod has ended ({})", reason.unwrap_or_default()),
        }),
        announced: annotation(pod, ANNOUNCED),
        was_given_the_lease: annotation(pod, HANDED_OVER).is_some(),
        has_withdrawn: annotation(pod, WITHDRAWN).is_some(),
        is_deleting: pod.metadata.deletion_timestamp.is_some(),
    }
}

/// Returns what the kubelet or the trial itself says is wrong.
pub fn trial_problem(pod: &Pod, now: Timestamp) -> Option<String> {
    let of_kubelet = || failing_pods::cause(pod.status.as_ref()?, true, now);
    annotation(pod, PROBLEM).or_else(of_kubelet)
}

/// Builds the trial's pod from the Deployment's template. It opens no port of the node's, so it can
/// run beside an agent that has `hostNetwork`.
pub fn trial_pod(deployment: &Value, instance: &Instance, wanted: &Wanted) -> Value {
    let mut deployment = deployment.clone();
    let pointer = container_pointer(&deployment);
    if let Some(container) = deployment.pointer_mut(&pointer) {
        let own = [
            ("PENNANT_TRIAL", "true"),
            ("PENNANT_ADMIN_LISTEN", "127.0.0.1:0"),
        ];
        let mut env = container["env"].as_array().cloned().unwrap_or_default();
        env.retain(|it| own.iter().all(|(name, _)| it["name"] != *name));
        env.extend(own.map(|(name, value)| json!({"name": name, "value": value})));
        let changes = json!({
            "image": wanted.image, "env": env,
            "ports": null, "readinessProbe": null, "livenessProbe": null, "startupProbe": null,
        });
        json_patch::merge(container, &changes);
    }
    let owner = &deployment["metadata"];
    let changes = json!({
        "metadata": {
            "name": trial_name(instance),
            "labels": {names::TRIAL_LABEL: "true"},
            "annotations": {IMAGE: wanted.image, DEADLINE: wanted.deadline.as_secs().to_string()},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": owner["name"], "uid": owner["uid"]}],
        },
        "spec": {"restartPolicy": "Never", "activeDeadlineSeconds": (wanted.deadline + GRACE).as_secs()},
    });
    let mut pod = deployment["spec"]["template"].take();
    json_patch::merge(&mut pod, &changes);
    pod
}
