//! Defines conditions in the form that kstatus and `kubectl wait` read.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Reason, limits, text::clip_error};

pub const APPLIED: &str = "Applied";
pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const PAUSED: &str = "Paused";
pub const DRIFTED: &str = "Drifted";
pub const CONNECTED: &str = "Connected";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(value: bool) -> Self {
        if value { Self::True } else { Self::False }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The type of the condition, such as Ready.
    #[serde(rename = "type")]
    pub kind: String,
    /// Shows whether the condition holds.
    pub status: ConditionStatus,
    /// One word, for programs, that says why the condition has this status.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// An explanation of the reason, for people.
    #[serde(default)]
    pub message: String,
    /// The generation that the condition describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// The time when the condition's status last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: Option<String>,
}

impl Condition {
    pub fn new(
        kind: &str,
        status: impl Into<ConditionStatus>,
        reason: Reason,
        message: impl AsRef<str>,
    ) -> Self {
        Self {
            kind: clip_error(kind, 128),
            status: status.into(),
            reason: match reason {
                Reason::Other(text) => Reason::Other(clip_error(&text, 128)),
                known => known,
            },
            message: clip_error(message.as_ref(), limits::MESSAGE_BYTES),
            observed_generation: 0,
            last_transition_time: None,
        }
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

/// Returns the condition of this type if its status is True.
pub fn find_true<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    find(conditions, kind).filter(|condition| condition.status == ConditionStatus::True)
}

pub fn set(conditions: &mut Vec<Condition>, new: Condition) {
    match conditions.iter_mut().find(|old| old.kind == new.kind) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

/// Fills in generations and times. A time moves only when the status does, so an unchanged
/// status compares equal and is not written.
pub fn set_times_and_generation(
    conditions: &mut [Condition],
    before: &[Condition],
    generation: i64,
    now: Timestamp,
) {
    for condition in conditions {
        let same = find(before, &condition.kind).filter(|old| old.status == condition.status);
        let time = same.and_then(|old| old.last_transition_time.clone());
        condition.last_transition_time = time.or_else(|| Some(format!("{now:.0}")));
        condition.observed_generation = generation;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let stamped = |status: bool, before: &[Condition], second| {
            let mut now = [Condition::new(READY, status, Reason::Ready, "")];
            set_times_and_generation(&mut now, before, 1, Timestamp::new(second, 500).unwrap());
            now
        };
        let first = stamped(true, &[], 0);
        assert_eq!(stamped(true, &first, 60), first);
        let time = stamped(false, &first, 60)[0].last_transition_time.clone();
        assert_eq!(time.unwrap(), "1970-01-01T00:01:00Z");
    }
}
