//! Whether a live object is healthy, after the rules of kstatus.
//!
//! Every kind must first be current: not terminating, and seen by its controller at this
//! generation. Built-in kinds then have a rule each, and all others are read by their conditions.

mod check;
mod condition;
mod pod;
#[cfg(test)]
mod tests;
mod workload;

pub use check::{Check, Reported};
use condition::Condition;
use serde_json::Value;

const UNOBSERVED: &str = "waiting for its controller to see this generation";

/// The verdict on one object. Messages hold no times, so they change only when the object does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// It does what its spec asks.
    Ready,
    /// It may yet get there unaided.
    Progressing(String),
    /// Its controller has given up.
    Failed(String),
}

/// Judges `object`. The group and kind are passed because items of a list may lack them.
pub fn assess(group: &str, kind: &str, object: &Value) -> Health {
    if !object["metadata"]["deletionTimestamp"].is_null() {
        return waiting("being deleted");
    }
    if is_behind(&object["status"], object) {
        return waiting(UNOBSERVED);
    }
    match (group, kind) {
        // Their controllers always report a generation, so without one the zeros mean nothing.
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet")
            if object["status"]["observedGeneration"].is_null() =>
        {
            waiting(UNOBSERVED)
        }
        ("apps", "Deployment") => workload::deployment(object),
        ("apps", "StatefulSet") => workload::stateful_set(object),
        ("apps", "DaemonSet") => workload::daemon_set(object),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workload::replica_set(object),
        ("batch", "Job") => workload::job(object),
        ("", "Pod") => pod::assess(object),
        ("", "PersistentVolumeClaim") => claim(object),
        ("", "Service") => service(object),
        ("", "Namespace") if object["status"]["phase"] == "Terminating" => waiting("being deleted"),
        // A budget that allows no disruption is doing its job.
        ("", "Namespace") | ("policy", "PodDisruptionBudget") => Health::Ready,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition(object),
        ("apiregistration.k8s.io", "APIService") => require(object, "Available", "not available"),
        _ => standard(object),
    }
}

/// False for built-in kinds that are healthy by existing, so that their metadata is enough.
pub fn has_status(group: &str, kind: &str) -> bool {
    !matches!(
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

fn waiting(message: &str) -> Health {
    Health::Progressing(message.to_owned())
}

/// Whether `report`, a status or a condition, says that it describes an older generation.
fn is_behind(report: &Value, object: &Value) -> bool {
    let observed = &report["observedGeneration"];
    // Argo Rollouts writes the number as a string.
    let observed = observed
        .as_i64()
        .or_else(|| observed.as_str()?.parse().ok());
    observed
        .zip(object["metadata"]["generation"].as_i64())
        .is_some_and(|(observed, generation)| observed < generation)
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

/// A resource with none of the three conditions has no way to say that it is unwell.
fn standard(object: &Value) -> Health {
    let raised = |name| Condition::find(object, name).filter(Condition::is_true);
    if let Some(stalled) = raised("Stalled") {
        // The new generation may be the fix.
        if stalled.is_stale() {
            return waiting(UNOBSERVED);
        }
        return Health::Failed(stalled.explain("stalled"));
    }
    if let Some(reconciling) = raised("Reconciling") {
        return Health::Progressing(reconciling.explain("reconciling"));
    }
    match Condition::find(object, "Ready") {
        Some(ready) if ready.is_stale() => waiting(UNOBSERVED),
        Some(ready) if !ready.is_true() => Health::Progressing(ready.explain("not ready")),
        _ => Health::Ready,
    }
}
