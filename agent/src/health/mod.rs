//! Whether a live object is healthy, after the rules of kstatus.
//!
//! An object must first be current: not terminating, and observed at its latest generation. It is
//! then judged by its kind's rule in [`kinds`], where new rules go, or else by its conditions.

mod check;
mod condition;
pub mod failing_pods;
mod kinds;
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
    /// The object does what its spec asks.
    Ready,
    /// The object may still become ready without help.
    Progressing(String),
    /// The object's controller has given up.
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
    kinds::rule_for(group, kind).unwrap_or(standard)(object)
}

/// False for built-in kinds that are healthy by existing, so that their metadata is enough.
pub fn has_status(group: &str, kind: &str) -> bool {
    kinds::rule_for(group, kind).is_some() || !kinds::is_healthy_by_existing(group, kind)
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

/// Judges by the Stalled, Reconciling and Ready conditions. An object with none is ready.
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
