//! The health rule of each kind. To add one, write a function and name it in [`rule_for`].
//!
//! A rule sees only the object. A test that needs another object is a `Check`.

use serde_json::Value;

use super::{Health, condition::Condition, pod, waiting, workload};

/// Judges an object that is not being deleted, and whose status is not of an older generation.
pub type Rule = fn(&Value) -> Health;

/// A kind without a rule is judged by its Stalled, Reconciling and Ready conditions.
pub fn rule_for(group: &str, kind: &str) -> Option<Rule> {
    Some(match (group, kind) {
        ("apps", "Deployment") => |it| once_observed(it, workload::deployment),
        ("apps", "StatefulSet") => |it| once_observed(it, workload::stateful_set),
        ("apps", "DaemonSet") => |it| once_observed(it, workload::daemon_set),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workload::replica_set,
        ("batch", "Job") => workload::job,
        ("", "Pod") => pod::assess,
        ("", "PersistentVolumeClaim") => claim,
        ("", "Service") => service,
        ("", "Namespace") => namespace,
        // A budget that allows no disruption is still healthy.
        ("policy", "PodDisruptionBudget") => |_| Health::Ready,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition,
        ("apiregistration.k8s.io", "APIService") => |it| require(it, "Available", "not available"),
        _ => return None,
    })
}

/// The agent watches only the metadata of these kinds, unless they have a rule.
pub fn is_healthy_by_existing(group: &str, kind: &str) -> bool {
    matches!(
        (group, kind),
        (
            "",
            "ConfigMap"
                | "Endpoints"
                | "Event"
                | "LimitRange"
                | "PersistentVolume"
                | "PodTemplate"
                | "ResourceQuota"
                | "Secret"
                | "ServiceAccount"
        ) | ("apps", "ControllerRevision")
            | ("autoscaling", "HorizontalPodAutoscaler")
            | ("batch", "CronJob")
            | ("certificates.k8s.io", "ClusterTrustBundle")
            | (
                "networking.k8s.io",
                "Ingress" | "IngressClass" | "IPAddress" | "NetworkPolicy"
            )
            | (
                "resource.k8s.io",
                "DeviceClass" | "ResourceClaimTemplate" | "ResourceSlice"
            )
            | (
                "admissionregistration.k8s.io"
                    | "coordination.k8s.io"
                    | "discovery.k8s.io"
                    | "events.k8s.io"
                    | "flowcontrol.apiserver.k8s.io"
                    | "node.k8s.io"
                    | "rbac.authorization.k8s.io"
                    | "scheduling.k8s.io"
                    | "storage.k8s.io",
                _
            )
    )
}

/// Waits for an `observedGeneration`. Without one, the zeros in a workload's status mean nothing.
fn once_observed(object: &Value, rule: Rule) -> Health {
    match object["status"]["observedGeneration"] {
        Value::Null => waiting(super::UNOBSERVED),
        _ => rule(object),
    }
}

fn namespace(object: &Value) -> Health {
    match object["status"]["phase"].as_str() {
        Some("Terminating") => waiting("being deleted"),
        _ => Health::Ready,
    }
}

fn claim(object: &Value) -> Health {
    match object["status"]["phase"].as_str() {
        Some("Bound") => Health::Ready,
        Some("Lost") => Health::Failed("its volume is lost".to_owned()),
        _ => waiting("not bound to a volume"),
    }
}

/// An external address is not awaited: many clusters have nothing that would assign one.
fn service(object: &Value) -> Health {
    let spec = &object["spec"];
    if spec["type"] == "LoadBalancer" && spec["clusterIP"].as_str().is_none_or(str::is_empty) {
        return waiting("no cluster IP assigned");
    }
    Health::Ready
}

fn definition(object: &Value) -> Health {
    match Condition::find(object, "NamesAccepted") {
        Some(names) if names.is_false() => Health::Failed(names.explain("names not accepted")),
        _ => require(object, "Established", "not established"),
    }
}

fn require(object: &Value, condition: &str, otherwise: &str) -> Health {
    match Condition::find(object, condition) {
        Some(found) if found.is_true() => Health::Ready,
        Some(found) => Health::Progressing(found.explain(otherwise)),
        None => waiting(otherwise),
    }
}
