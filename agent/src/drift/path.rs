//! Finds fields in an object, such as those that are left to other managers.

pub use pennant_manifest::path::{Path, Step};
use pennant_manifest::{diff, object_ref::ObjectRef};
use serde_json::Value;

/// Returns the `caBundle` fields of `object` that an injector may fill in.
pub fn ca_bundles(key: &ObjectRef, object: &Value) -> Vec<Path> {
    let pointers = match key.group.as_str() {
        "admissionregistration.k8s.io" => (0..object["webhooks"].as_array().map_or(0, Vec::len))
            .map(|n| format!("/webhooks/{n}/clientConfig/caBundle"))
            .collect(),
        "apiextensions.k8s.io" => vec!["/spec/conversion/webhook/clientConfig/caBundle".to_owned()],
        "apiregistration.k8s.io" => vec!["/spec/caBundle".to_owned()],
        _ => Vec::new(),
    };
    pointers
        .iter()
        .filter_map(|pointer| Path::from_pointer(pointer, object))
        .collect()
}

pub fn replicas() -> Path {
    Path::fields(&["spec", "replicas"])
}

/// The fields whose value is an empty string.
pub fn blanks(object: &Value) -> Vec<Path> {
    fn walk(value: &Value, steps: &mut Vec<Step>, found: &mut Vec<Path>) {
        let mut below = |step, value| {
            steps.push(step);
            walk(value, steps, found);
            steps.pop();
        };
        match value {
            Value::Object(map) => map
                .iter()
                .for_each(|(name, value)| below(Step::Field(name.clone()), value)),
            Value::Array(items) => {
                (items.iter().enumerate()).for_each(|(n, item)| below(Step::to(items, n), item))
            }
            _ if value == "" => found.push(Path(steps.clone())),
            _ => {}
        }
    }
    let mut found = Vec::new();
    walk(object, &mut Vec::new(), &mut found);
    found
}

/// Returns the fields that differ between `last` and `next`, and already match `next` in `live`.
pub fn reached(last: &Value, next: &Value, live: &Value) -> Vec<Path> {
    let is_reached = |path: &Path| match path.get(next).filter(|value| !value.is_null()) {
        Some(wanted) => covers(path.get(live), wanted),
        None => path.get(live).is_none(),
    };
    let changes = diff::differences(last, next).into_iter().map(|it| it.path);
    changes.filter(is_reached).collect()
}

/// Whether `live` has every value that `wanted` sets.
pub fn covers(live: Option<&Value>, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Null) => true,
        (Some(Value::Object(live)), Value::Object(map)) => {
            map.iter().all(|(k, v)| covers(live.get(k), v))
        }
        (Some(Value::Array(live)), Value::Array(items)) => {
            live.len() == items.len()
                && live
                    .iter()
                    .zip(items)
                    .all(|(live, item)| covers(Some(live), item))
        }
        (Some(live), _) => live == wanted,
        (None, Value::Array(items)) => items.is_empty(),
        (None, _) => false,
    }
}
