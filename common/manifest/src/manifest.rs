//! Reads and checks the parts of a manifest that the hub, the agent and the CLI all need.

use pennant_api::{limits, text};
use serde_json::Value;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("has no {0}")]
    Lacks(&'static str),
    #[error("has an unusable {0}")]
    Unusable(&'static str),
    #[error("nests deeper than {} levels", limits::OBJECT_DEPTH)]
    TooDeep,
    #[error("is larger than {} MiB", limits::OBJECT_BYTES >> 20)]
    TooLarge,
}

/// These fields say which object a manifest describes.
#[derive(Debug, PartialEq)]
pub struct Head<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub kind: &'a str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> Head<'a> {
    pub fn of(object: &'a Value) -> Result<Self, Error> {
        let api_version = required(&object["apiVersion"], "apiVersion")?;
        let (group, version) = group_and_version(api_version);
        let metadata = &object["metadata"];
        let namespace = match &metadata["namespace"] {
            Value::Null => None,
            Value::String(name) if name.is_empty() => None,
            Value::String(name) if pennant_api::names::is_label(name) => Some(name.as_str()),
            _ => return Err(Error::Unusable("metadata.namespace")),
        };
        let head = Self {
            group,
            version,
            kind: required(&object["kind"], "kind")?,
            namespace,
            name: required(&metadata["name"], "metadata.name")?,
        };
        // The name becomes a segment of a URL.
        if matches!(head.name, "." | "..") || head.name.contains(['/', '%']) {
            return Err(Error::Unusable("metadata.name"));
        }
        Ok(head)
    }

    pub fn is_secret(&self) -> bool {
        self.group.is_empty() && self.kind == "Secret"
    }

    /// Returns `Kind name`, for messages.
    pub fn label(&self) -> String {
        text::clip(&format!("{} {}", self.kind, self.name), 320)
    }
}

pub fn group_and_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

pub fn is_secret(object: &Value) -> bool {
    Head::of(object).is_ok_and(|head| head.is_secret())
}

/// Returns the events of a Helm hook as its manifest spells them, or an empty string for any other
/// object.
pub fn hook_events(object: &Value) -> &str {
    let events = object["metadata"]["annotations"][pennant_api::names::HELM_HOOK].as_str();
    events.unwrap_or_default().trim()
}

/// Returns whether the object is a Secret, or is marked as secret in whole or in part.
pub fn holds_secrets(object: &Value) -> bool {
    let mark = object["metadata"]["annotations"][pennant_api::names::SECRET].as_str();
    mark.is_some_and(|value| !value.trim().eq_ignore_ascii_case("false")) || is_secret(object)
}

fn required<'a>(value: &'a Value, field: &'static str) -> Result<&'a str, Error> {
    match value {
        Value::Null => Err(Error::Lacks(field)),
        Value::String(text) if (1..=320).contains(&text.len()) => Ok(text),
        _ => Err(Error::Unusable(field)),
    }
}

/// Encodes the manifest as JSON with sorted keys, so that equal objects have equal digests.
pub fn canonical(object: &mut Value) -> Result<Vec<u8>, Error> {
    Head::of(object)?;
    if deeper_than(object, limits::OBJECT_DEPTH) {
        return Err(Error::TooDeep);
    }
    object.sort_all_objects();
    let bytes = object.to_string().into_bytes();
    if bytes.len() > limits::OBJECT_BYTES {
        return Err(Error::TooLarge);
    }
    Ok(bytes)
}

fn deeper_than(value: &Value, levels: usize) -> bool {
    let below = |child: &Value| levels == 0 || deeper_than(child, levels - 1);
    match value {
        Value::Object(map) => map.values().any(below),
        Value::Array(items) => items.iter().any(below),
        _ => false,
    }
}

/// Returns whether the value only holds other objects. A custom kind may end in "List" too, but
/// then it has a name.
pub fn is_list(value: &Value) -> bool {
    let kind = value["kind"].as_str().unwrap_or_default();
    kind == "List"
        || (kind.ends_with("List")
            && value["metadata"]["name"].is_null()
            && value.get("items").is_some())
}

/// Appends `value` to `out`, or its items if it is a List.
pub fn flatten(mut value: Value, out: &mut Vec<Value>) {
    let is_list = is_list(&value);
    match value.get_mut("items").filter(|_| is_list) {
        Some(Value::Array(items)) => items.drain(..).for_each(|item| flatten(item, out)),
        Some(Value::Null) => {}
        _ => out.push(value),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn named(name: &str) -> Value {
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}})
    }

    #[test]
    fn a_name_cannot_leave_its_url_segment() {
        for name in ["..", "a/b", "a%2Fb", ""] {
            let refused = Err(Error::Unusable("metadata.name"));
            assert_eq!(Head::of(&named(name)), refused, "{name}");
        }
        assert_eq!(Head::of(&named("system:a b")).unwrap().group, "apps");
        assert_eq!(Head::of(&json!(7)), Err(Error::Lacks("apiVersion")));
    }

    #[test]
    fn lists_flatten_but_a_kind_that_only_sounds_like_one_stays() {
        let allow = json!({"kind": "AllowList", "metadata": {"name": "x"}, "items": ["a"]});
        let inner = json!({"kind": "DeploymentList", "items": [named("a")]});
        let mut out = Vec::new();
        flatten(json!({"kind": "List", "items": [inner, allow]}), &mut out);
        assert_eq!(out, [named("a"), allow]);
    }

    #[test]
    fn deep_nesting_is_refused() {
        let mut object = named("a");
        object["spec"] = (0..limits::OBJECT_DEPTH).fold(json!(1), |inner, _| json!([inner]));
        assert_eq!(canonical(&mut object), Err(Error::TooDeep));
    }
}
