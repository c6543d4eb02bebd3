//! Reads the pause annotations and says what they mean.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Reason,
    condition::{self, Condition, ConditionStatus},
    digest::Digest,
    text::{self, clip},
};

pub const PAUSED: &str = "pennant.dev/paused";
pub const UNTIL: &str = "pennant.dev/paused-until";
pub const BY: &str = "pennant.dev/paused-by";
pub const REASON: &str = "pennant.dev/pause-reason";
/// This annotation says when the pause was set. It also tells a pause from an earlier one with the
/// same text.
pub const SINCE: &str = "pennant.dev/paused-at";
pub const ANNOTATIONS: [&str; 5] = [PAUSED, UNTIL, BY, REASON, SINCE];

/// [`BY`] has this value in the pause that a restore sets.
pub const RESTORER: &str = "pennant restore";
/// [`BY`] has this value on a work that an Addon with `createPaused` has created.
pub const CREATOR: &str = "pennant createPaused";

/// Returns the annotations of a pause that stops writes and has no end.
pub fn annotations_without_expiry(
    by: Option<&str>,
    reason: &str,
    now: Timestamp,
) -> BTreeMap<String, String> {
    let since = format!("{now:.0}");
    let all = [(PAUSED, "true"), (REASON, reason), (SINCE, &since)];
    (all.into_iter().chain(by.map(|by| (BY, by))))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// Returns the annotations of a work that starts paused.
pub fn at_creation(by: &str, now: Timestamp) -> BTreeMap<String, String> {
    annotations_without_expiry(Some(by), "read `pennant diff` before you resume", now)
}

/// The scope is the kind of object that has the pause annotations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Scope {
    ManifestWork,
    ManagedCluster,
    Addon,
    AppliedWork,
    Object,
}

impl Scope {
    pub fn is_on_hub(self) -> bool {
        matches!(
            self,
            Self::ManifestWork | Self::ManagedCluster | Self::Addon
        )
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ManifestWork => "ManifestWork",
            Self::ManagedCluster => "ManagedCluster",
            Self::Addon => "Addon",
            Self::AppliedWork => "AppliedWork",
            Self::Object => "Object",
        }
    }
}

/// Each entry is one pause, as its annotations state it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    /// An id that changes whenever one of the pause annotations does.
    pub id: String,
    /// The kind of object that has the pause annotations.
    pub scope: Scope,
    /// The paused object, if the scope is Object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// The value of the annotation pennant.dev/paused.
    pub value: String,
    /// The value of the annotation pennant.dev/paused-until.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// The value of the annotation pennant.dev/paused-by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The value of the annotation pennant.dev/pause-reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The value of the annotation pennant.dev/paused-at. On a managed cluster it defaults to the
    /// time when the pause was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
}

impl Pause {
    /// Returns the pause that these annotations set, even if it has expired.
    pub fn read(scope: Scope, annotations: Option<&BTreeMap<String, String>>) -> Option<Self> {
        let get = |key: &str| Some(annotations?.get(key)?.trim());
        let value = get(PAUSED).filter(|value| !value.eq_ignore_ascii_case("false"))?;
        let parts = ANNOTATIONS.map(|key| get(key).unwrap_or_default());
        let short = |key: &str, limit: usize| get(key).map(|text| clip(text, limit));
        Some(Self {
            id: Digest::of_parts(parts.into_iter().chain([scope.name()])).short(),
            scope,
            object: None,
            value: clip(value, 64),
            until: short(UNTIL, 64),
            by: short(BY, 128),
            reason: short(REASON, 400),
            since: short(SINCE, 64),
        })
    }

    /// Reads a pause as `read` does, and fills in when it began. A pause that was set with kubectl
    /// has no time of its own, so it gets the time of the last write by the annotation's field
    /// manager.
    pub fn read_dated(scope: Scope, metadata: &ObjectMeta) -> Option<Self> {
        let mut pause = Self::read(scope, metadata.annotations.as_ref())?;
        let owns_annotation = |set: &FieldsV1| {
            set.0["f:metadata"]["f:annotations"][format!("f:{PAUSED}")].is_object()
        };
        let mut entries = metadata.managed_fields.iter().flatten();
        pause.since = pause.since.or_else(|| {
            let writer =
                entries.find(|entry| entry.fields_v1.as_ref().is_some_and(owns_annotation))?;
            Some(writer.time.as_ref()?.0.to_string())
        });
        Some(pause)
    }

    /// Returns when the pause ends. A pause with an unreadable time never does.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.until.as_ref()?.parse().ok()
    }

    pub fn in_force(&self, now: Timestamp) -> bool {
        self.expiry().is_none_or(|end| now < end)
    }

    /// Returns whether the pause leaves the agent writing. Any value but `render` stops the agent,
    /// so that a typo cannot cost someone their edits.
    pub fn is_render_only(&self) -> bool {
        self.scope.is_on_hub() && self.value.eq_ignore_ascii_case("render")
    }

    /// Returns whether a restore set the pause. Such a pause stops the agent, but protects nobody's
    /// edits.
    pub fn is_from_restore(&self) -> bool {
        self.by.as_deref() == Some(RESTORER) && !self.is_render_only()
    }

    /// Returns whether the pause is there so that someone can read `pennant diff`. The hub has to
    /// keep such a work up to date.
    pub fn is_for_review(&self) -> bool {
        self.is_from_restore() || (self.by.as_deref() == Some(CREATOR) && !self.is_render_only())
    }

    pub fn stops_writes(&self, now: Timestamp) -> bool {
        self.in_force(now) && !self.is_render_only()
    }

    /// Says where the pause was set, by whom, why and until when.
    pub fn describe(&self) -> String {
        let mut out = match &self.object {
            Some(object) => format!("paused on {object}"),
            None => format!("paused on the {}", self.scope.name()),
        };
        if let Some(by) = &self.by {
            out += &format!(" by {by}");
        }
        match (&self.until, self.expiry()) {
            (_, Some(end)) => out += &format!(" until {end}"),
            (Some(text), None) => {
                out += &format!(" with no end, as paused-until {text:?} is not an RFC 3339 time");
            }
            (None, None) => {}
        }
        if !self.is_render_only() && !self.value.eq_ignore_ascii_case("true") {
            out += &format!(" (the value {:?} counts as \"true\")", self.value);
        }
        if let Some(reason) = &self.reason {
            out += &format!(": {reason}");
        }
        out
    }
}

/// Returns when the pause annotations should be cleared. They are cleared even if the pause was
/// lifted by hand, because the old time would cancel the next pause.
pub fn clear_at(annotations: Option<&BTreeMap<String, String>>) -> Option<Timestamp> {
    annotations?.get(UNTIL)?.trim().parse().ok()
}

/// Returns `metadata.annotations` for a merge patch that lifts a pause.
pub fn removal_patch() -> Map<String, Value> {
    (ANNOTATIONS.iter())
        .map(|key| ((*key).to_owned(), Value::Null))
        .collect()
}

/// Returns the first moment after `now` at which one of these pauses ends.
pub fn next_expiry<'a>(
    pauses: impl IntoIterator<Item = &'a Pause>,
    now: Timestamp,
) -> Option<Timestamp> {
    let ends = pauses.into_iter().filter_map(Pause::expiry);
    ends.filter(|end| *end > now).min()
}

pub fn describe_all<'a>(pauses: impl IntoIterator<Item = &'a Pause>) -> String {
    let each: Vec<String> = pauses.into_iter().map(Pause::describe).collect();
    each.join("; ")
}

/// Returns the `Paused` condition for the pauses that an agent has acknowledged.
pub fn condition(acknowledged: &[Pause]) -> Condition {
    let (objects, whole): (Vec<&Pause>, Vec<&Pause>) =
        (acknowledged.iter()).partition(|pause| pause.scope == Scope::Object);
    let (status, reason, message) = if !whole.is_empty() {
        (ConditionStatus::True, Reason::Paused, describe_all(whole))
    } else if !objects.is_empty() {
        let each: Vec<String> = objects.into_iter().map(Pause::describe).collect();
        (
            ConditionStatus::False,
            Reason::ObjectsPaused,
            text::first_of(&each),
        )
    } else {
        (ConditionStatus::False, Reason::NotPaused, String::new())
    };
    Condition::new(condition::PAUSED, status, reason, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: &str = "2030-01-01T12:00:00Z";

    fn read(scope: Scope, pairs: &[(&str, &str)]) -> Option<Pause> {
        let map = pairs.iter().map(|(k, v)| (k.to_string(), v.to_string()));
        Pause::read(scope, Some(&map.collect()))
    }

    #[test]
    fn only_false_and_render_let_the_agent_write() {
        let now = Timestamp::UNIX_EPOCH;
        let stops =
            |scope, value| read(scope, &[(PAUSED, value)]).is_some_and(|p| p.stops_writes(now));
        for value in ["true", " TRUE ", "yes", "ture", "", "0", "no"] {
            assert!(stops(Scope::ManifestWork, value), "{value:?}");
        }
        for value in ["false", " False\n", "render", "RENDER "] {
            assert!(!stops(Scope::ManagedCluster, value), "{value:?}");
        }
        assert!(stops(Scope::AppliedWork, "render") && stops(Scope::Object, "render"));
        assert_eq!(read(Scope::Object, &[(REASON, "left over")]), None);
    }

    #[test]
    fn it_ends_at_its_time_in_any_zone() {
        let pause = read(
            Scope::Object,
            &[(PAUSED, "true"), (UNTIL, "2030-01-01T14:00:00+02:00")],
        );
        let (pause, noon) = (pause.unwrap(), NOON.parse::<Timestamp>().unwrap());
        assert!(pause.in_force(noon - jiff::SignedDuration::from_secs(1)));
        assert!(!pause.in_force(noon));
    }

    #[test]
    fn odd_values_are_quoted_and_an_unreadable_time_never_comes() {
        let pause = read(Scope::ManifestWork, &[(PAUSED, "ture"), (UNTIL, "2h")]).unwrap();
        assert!(pause.in_force(Timestamp::MAX));
        let text = pause.describe();
        assert!(
            text.contains("\"ture\"") && text.contains("\"2h\""),
            "{text}"
        );
    }

    #[test]
    fn every_annotation_and_the_scope_change_the_id() {
        let plain = read(Scope::ManifestWork, &[(PAUSED, "true")]).unwrap();
        for key in [UNTIL, BY, REASON, SINCE] {
            let other = read(Scope::ManifestWork, &[(PAUSED, "true"), (key, NOON)]).unwrap();
            assert_ne!(other.id, plain.id, "{key}");
        }
        assert_ne!(
            read(Scope::ManagedCluster, &[(PAUSED, "true")]).unwrap().id,
            plain.id
        );
    }
}
