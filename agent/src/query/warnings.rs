//! Decides which Events are worth showing, and merges those that say the same. Pure.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Event;
use pennant_api::text::clip;
use pennant_manifest::{manifest, object_ref::ObjectRef};
use pennant_runtime::request::WarningEvent;
use serde_json::Value;

const RECENT: SignedDuration = SignedDuration::from_hours(1);
const MAX_PER_OWNER: usize = 5;
const RAW_MESSAGE_BYTES: usize = 2048;
/// Kubernetes puts this before the message once an object has had many similar Events.
const COMBINED: &str = "(combined from similar events): ";

/// One warning Event.
pub struct Warning {
    pub object: ObjectRef,
    uid: Option<String>,
    pub reason: String,
    pub message: String,
    count: u32,
    pub last_seen: Timestamp,
}

impl Warning {
    /// Returns `None` for an old or a normal Event, and for the agent's notes on its own writes.
    pub fn of(event: Event, now: Timestamp) -> Option<Self> {
        let series = event.series.unwrap_or_default();
        let last_seen = (series.last_observed_time.map(|it| it.0))
            .or(event.last_timestamp.map(|it| it.0))
            .or(event.event_time.map(|it| it.0))
            .or(event.metadata.creation_timestamp.map(|it| it.0))?;
        let is_own = event.source.and_then(|it| it.component).as_deref() == Some("pennant-agent");
        if event.type_.as_deref() != Some("Warning")
            || is_own
            || now.duration_since(last_seen) > RECENT
        {
            return None;
        }
        let (about, message) = (event.involved_object, event.message.unwrap_or_default());
        let api_version = about.api_version.unwrap_or_default();
        let message = message.strip_prefix(COMBINED).unwrap_or(&message);
        Some(Self {
            object: ObjectRef {
                group: manifest::group_and_version(&api_version).0.to_owned(),
                kind: about.kind?,
                namespace: about.namespace.unwrap_or_default(),
                name: about.name?,
            },
            uid: about.uid.filter(|uid| !uid.is_empty()),
            reason: clip(&event.reason.unwrap_or_default(), 128),
            message: first_words(message).to_owned(),
            count: series
                .count
                .or(event.count)
                .unwrap_or(1)
                .max(1)
                .unsigned_abs(),
            last_seen,
        })
    }

    /// An Event can outlive its object, and another object can then take the name.
    pub fn is_about(&self, live: &Value) -> bool {
        let metadata = &live["metadata"];
        match &self.uid {
            Some(uid) => metadata["uid"] == *uid,
            None => (metadata["creationTimestamp"].as_str())
                .and_then(|time| time.parse::<Timestamp>().ok())
                .is_some_and(|created| created <= self.last_seen),
        }
    }
}

/// Shortens a message between two words, so that each word of a secret can still be recognized.
fn first_words(message: &str) -> &str {
    if message.len() <= RAW_MESSAGE_BYTES {
        return message;
    }
    let start = &message[..message.floor_char_boundary(RAW_MESSAGE_BYTES)];
    start.trim_end_matches(char::is_alphanumeric)
}

/// A StatefulSet does not own its claims. It finds them by name, as TEMPLATE-SET-ORDINAL.
pub fn is_claim_of(object: &ObjectRef, key: &ObjectRef, set: &Value) -> bool {
    let Some((stem, ordinal)) = object.name.rsplit_once('-') else {
        return false;
    };
    let templates = set["spec"]["volumeClaimTemplates"].as_array().into_iter();
    let mut names = templates
        .flatten()
        .filter_map(|it| it["metadata"]["name"].as_str());
    object.kind == "PersistentVolumeClaim"
        && object.namespace == key.namespace
        && ordinal.parse::<u32>().is_ok()
        && names.any(|template| stem == format!("{template}-{}", key.name))
}

/// Merges each owner's warnings, and returns the newest few of each, newest first.
pub fn summarize(mut all: Vec<(&ObjectRef, Warning)>) -> Vec<WarningEvent> {
    all.sort_by_key(|(_, warning)| Reverse(warning.last_seen));
    let (mut merged, mut places) = (Vec::<WarningEvent>::new(), BTreeMap::new());
    for (owner, warning) in all {
        let kind = warning.object.kind.clone();
        let key = (
            owner,
            kind,
            warning.reason.clone(),
            pattern(owner, &warning),
        );
        if let Some(known) = places.get(&key).and_then(|at: &usize| merged.get_mut(*at)) {
            known.count = known.count.saturating_add(warning.count);
        } else if merged.iter().filter(|it| it.owner == *owner).count() < MAX_PER_OWNER {
            places.insert(key, merged.len());
            merged.push(WarningEvent {
                owner: owner.clone(),
                kind: warning.object.kind,
                name: warning.object.name,
                reason: warning.reason,
                message: warning.message,
                count: warning.count,
                last_seen: format!("{:.0}", warning.last_seen),
            });
        }
    }
    merged
}

/// Returns a message without numbers and generated names, which differ from one try to the next.
fn pattern(owner: &ObjectRef, warning: &Warning) -> String {
    let stems = [&owner.name, &warning.object.name].map(|name| format!("{name}-"));
    let words = warning.message.split_whitespace();
    let fixed = words.filter(|word| !stems.iter().any(|stem| word.contains(stem)));
    fixed
        .flat_map(str::chars)
        .filter(|c| !c.is_ascii_digit())
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_fixtures::key;

    fn warning(patch: Value) -> Option<Warning> {
        let mut event = json!({
            "metadata": {}, "type": "Warning", "reason": "Failed", "lastTimestamp": at("12:00"),
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "name": "app-x", "uid": "1"},
        });
        json_patch::merge(&mut event, &patch);
        Warning::of(
            serde_json::from_value(event).unwrap(),
            at("12:30").parse().unwrap(),
        )
    }

    fn at(time: &str) -> String {
        format!("2030-01-01T{time}:00Z")
    }

    #[test]
    fn only_others_recent_warnings_count_in_either_format() {
        let series = json!({"count": 9, "lastObservedTime": "2030-01-01T12:20:00.000000Z"});
        let first = "2030-01-01T09:00:00.000000Z";
        for (patch, wanted) in [
            (json!({"count": 4}), Some((4, at("12:00")))),
            (json!({"count": -4}), Some((1, at("12:00")))),
            (
                json!({"lastTimestamp": null, "eventTime": first, "series": series}),
                Some((9, at("12:20"))),
            ),
            (json!({"lastTimestamp": null, "eventTime": first}), None),
            (json!({"lastTimestamp": at("11:29")}), None),
            (json!({"type": "Normal"}), None),
            (json!({"source": {"component": "pennant-agent"}}), None),
        ] {
            let found = warning(patch.clone()).map(|it| (it.count, it.last_seen.to_string()));
            assert_eq!(found, wanted, "{patch}");
        }
    }

    #[test]
    fn an_event_of_an_earlier_object_is_not_about_this_one() {
        for (uid, created, wanted) in [
            (json!("new"), "12:10", true),
            (json!("old"), "11:00", false),
            (Value::Null, "11:00", true),
            (Value::Null, "12:10", false),
        ] {
            let live = json!({"metadata": {"uid": "new", "creationTimestamp": at(created)}});
            let warning = warning(json!({"involvedObject": {"uid": uid}})).unwrap();
            assert_eq!(warning.is_about(&live), wanted, "{uid} {created}");
        }
    }

    #[test]
    fn a_long_message_ends_between_words() {
        let message = format!("bad key {}", "é".repeat(RAW_MESSAGE_BYTES));
        assert_eq!(first_words(&message), "bad key ");
    }

    #[test]
    fn a_stateful_set_has_the_claims_that_its_templates_name() {
        let set = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}});
        for (namespace, name, wanted) in [
            ("a", "data-db-0", true),
            ("b", "data-db-0", false),
            ("a", "data-db-x", false),
            ("a", "data-other-db-0", false),
        ] {
            let claim = key("", "PersistentVolumeClaim", namespace, name);
            let owner = key("apps", "StatefulSet", "a", "db");
            assert_eq!(is_claim_of(&claim, &owner, &set), wanted, "{claim}");
        }
    }

    #[test]
    fn repeats_are_merged_and_each_owner_keeps_its_newest_few() {
        let [app, db] = ["app", "db"].map(|name| key("apps", "Deployment", "a", name));
        let said = |time: &str, message: &str| {
            warning(json!({"lastTimestamp": at(time), "message": message, "count": 2})).unwrap()
        };
        let mut all = vec![
            (&db, said("11:40", "no quota")),
            (&app, said("12:10", r#"pods "app-bc" is over 3"#)),
            (
                &app,
                said("12:20", &format!(r#"{COMBINED}pods "app-df" is over 4"#)),
            ),
        ];
        all.extend(
            ('a'..='f')
                .zip(1..)
                .map(|(c, n)| (&app, said(&format!("12:0{n}"), &c.to_string()))),
        );
        let shown = summarize(all)
            .into_iter()
            .map(|it| format!("{} x{}", it.message, it.count));
        assert_eq!(
            Vec::from_iter(shown),
            [
                r#"pods "app-df" is over 4 x4"#,
                "f x2",
                "e x2",
                "d x2",
                "c x2",
                "no quota x2"
            ]
        );
    }
}
