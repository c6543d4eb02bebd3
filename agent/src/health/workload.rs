//! The health of the kinds that run pods.

use serde_json::Value;

use super::{Health, condition::Condition, waiting};

pub(super) fn deployment(object: &Value) -> Health {
    let wanted = wanted(object);
    // Nothing is left to roll out, whatever the conditions still say.
    if wanted == 0 {
        return ready_unless(surplus(object, wanted));
    }
    let lack = short(object, "updatedReplicas", wanted, "replicas updated")
        .or_else(|| short(object, "availableReplicas", wanted, "replicas available"))
        .or_else(|| surplus(object, wanted))
        .map(|lack| with_replica_failure(object, lack));
    let progress = Condition::find(object, "Progressing");
    match (progress.as_ref().map(Condition::reason), lack) {
        (Some("ProgressDeadlineExceeded"), lack) => Health::Failed(match lack {
            Some(lack) => format!("progress deadline exceeded: {lack}"),
            None => "progress deadline exceeded".to_owned(),
        }),
        (_, Some(lack)) => Health::Progressing(lack),
        (Some("NewReplicaSetCreated" | "FoundNewReplicaSet" | "ReplicaSetUpdated"), None) => {
            waiting("rollout not finished")
        }
        _ if let Some(stuck) = progress.as_ref().filter(|it| it.is_false()) => {
            Health::Progressing(stuck.explain("not progressing"))
        }
        _ => match Condition::find(object, "Available").filter(Condition::is_false) {
            Some(available) => Health::Progressing(available.explain("not available")),
            None => Health::Ready,
        },
    }
}

pub(super) fn stateful_set(object: &Value) -> Health {
    let wanted = wanted(object);
    let lack = short(object, "readyReplicas", wanted, "replicas ready")
        .or_else(|| surplus(object, wanted));
    if lack.is_some() || wanted == 0 || updates_on_delete(object) {
        return ready_unless(lack);
    }
    let partition = object["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_u64();
    let due = wanted.saturating_sub(partition.unwrap_or(0));
    if let Some(lack) = short(object, "updatedReplicas", due, "replicas updated") {
        return Health::Progressing(lack);
    }
    // With a partition, the two revisions never become equal.
    let status = &object["status"];
    if due == wanted && status["currentRevision"] != status["updateRevision"] {
        return waiting("rollout not finished");
    }
    Health::Ready
}

pub(super) fn daemon_set(object: &Value) -> Health {
    let wanted = count(object, "desiredNumberScheduled");
    let due = if updates_on_delete(object) { 0 } else { wanted };
    ready_unless(
        short(object, "currentNumberScheduled", wanted, "pods scheduled")
            .or_else(|| short(object, "updatedNumberScheduled", due, "pods updated"))
            .or_else(|| short(object, "numberAvailable", wanted, "pods available")),
    )
}

/// Also serves ReplicationControllers, whose status has the same fields.
pub(super) fn replica_set(object: &Value) -> Health {
    let wanted = wanted(object);
    ready_unless(
        short(object, "availableReplicas", wanted, "replicas available")
            .or_else(|| surplus(object, wanted))
            .map(|lack| with_replica_failure(object, lack)),
    )
}

/// A running Job is not ready: what depends on it usually needs its result.
pub(super) fn job(object: &Value) -> Health {
    let raised = |name| Condition::find(object, name).filter(Condition::is_true);
    if let Some(failed) = raised("Failed") {
        return Health::Failed(failed.explain("failed"));
    }
    if raised("Complete").is_some() {
        return Health::Ready;
    }
    if object["spec"]["suspend"] == true {
        return waiting("suspended");
    }
    let wanted = object["spec"]["completions"].as_u64().unwrap_or(1);
    let progress = format!("{} of {wanted} pods succeeded", count(object, "succeeded"));
    Health::Progressing(match count(object, "failed") {
        0 => progress,
        failed => format!("{progress}, {failed} failed"),
    })
}

fn wanted(object: &Value) -> u64 {
    object["spec"]["replicas"].as_u64().unwrap_or(1)
}

/// The API server leaves out counts of zero.
fn count(object: &Value, field: &str) -> u64 {
    object["status"][field].as_u64().unwrap_or(0)
}

/// With OnDelete, old pods stay until a person deletes them, so there is no rollout to wait for.
fn updates_on_delete(object: &Value) -> bool {
    object["spec"]["updateStrategy"]["type"] == "OnDelete"
}

fn short(object: &Value, field: &str, wanted: u64, what: &str) -> Option<String> {
    let found = count(object, field);
    (found < wanted).then(|| format!("{found} of {wanted} {what}"))
}

fn surplus(object: &Value, wanted: u64) -> Option<String> {
    match count(object, "replicas").saturating_sub(wanted) {
        0 => None,
        1 => Some("1 old replica remains".to_owned()),
        extra => Some(format!("{extra} old replicas remain")),
    }
}

/// Adds the ReplicaFailure message, the only sign that a quota or a policy refuses the pods.
fn with_replica_failure(object: &Value, lack: String) -> String {
    match Condition::find(object, "ReplicaFailure").filter(Condition::is_true) {
        Some(failure) => failure.explain(&lack),
        None => lack,
    }
}

fn ready_unless(lack: Option<String>) -> Health {
    lack.map_or(Health::Ready, Health::Progressing)
}
