//! Turns an edit into patches that make it again on later versions of the manifest.

use serde_json::{Value, json};

use super::fields::{Difference, differences};
use crate::{
    api::options::{Patch, PatchKind, Target},
    merge,
    path::{Path, Step},
};

/// What becomes of values that were added to the end of a list such as `args`.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    /// They are appended, so that an upgrade's own change to the list still counts.
    Append,
    /// The list is replaced, so that the patches can be applied to the edited object too.
    Replace,
}

pub fn patches(target: &Target, before: &Value, after: &Value, growth: Growth) -> Vec<Patch> {
    let (mut before, after) = (without_nulls(before), without_nulls(after));
    let mut operations = Vec::new();
    for difference in differences(&before, &after) {
        if let Some((appends, grown)) =
            appends(&before, &difference).filter(|_| growth == Growth::Append)
        {
            operations.extend(appends);
            difference.path.replace(&mut before, grown);
        }
    }
    let mut all = Vec::new();
    if !operations.is_empty() {
        all.push((PatchKind::JsonPatch, operations.into()));
    }
    if before != after {
        all.push(match strategic(target, &before, &after) {
            Some(patch) => (PatchKind::StrategicMerge, patch),
            None => (
                PatchKind::JsonPatch,
                json!(json_patch::diff(&before, &after)),
            ),
        });
    }
    let patch = |(kind, patch)| Patch {
        target: target.clone(),
        kind,
        patch,
        ..Patch::default()
    };
    all.into_iter().map(patch).collect()
}

fn strategic(target: &Target, before: &Value, after: &Value) -> Option<Value> {
    let (group, kind) = (target.group.as_deref()?, target.kind.as_deref()?);
    let patch = merge::between(group, kind, before.as_object()?, after.as_object()?).into();
    let mut result = before.clone();
    merge::strategic(group, kind, &mut result, &patch).ok()?;
    (result == *after).then_some(patch)
}

/// The operations for a list of scalars that only grew at its end, and the list after them.
fn appends(object: &Value, difference: &Difference) -> Option<(Vec<Value>, Value)> {
    let (old, grown) = (
        difference.before.as_ref()?.as_array()?,
        difference.after.clone()?,
    );
    let new = grown.as_array()?;
    let added = new
        .strip_prefix(old.as_slice())
        .filter(|_| !old.is_empty())?;
    if new.iter().any(|item| item.is_object() || item.is_array()) {
        return None;
    }
    let (pointer, mut operations) = locate(object, &difference.path)?;
    operations.extend(
        (added.iter())
            .map(|value| json!({"op": "add", "path": format!("{pointer}/-"), "value": value})),
    );
    Some((operations, grown))
}

/// A JSON Pointer, and tests that stall the work if an item on the way has moved.
fn locate(object: &Value, path: &Path) -> Option<(String, Vec<Value>)> {
    let (mut here, mut pointer, mut tests) = (object, String::new(), Vec::new());
    for step in &path.0 {
        pointer += &match step {
            Step::Field(name) => format!("/{}", name.replace('~', "~0").replace('/', "~1")),
            _ => format!("/{}", step.position(here.as_array()?)?),
        };
        if let Step::Item(keys) = step {
            let test = |(key, value): (&String, &Value)| json!({"op": "test", "path": format!("{pointer}/{key}"), "value": value});
            tests.extend(keys.iter().map(test));
        }
        here = step.get(here)?;
    }
    Some((pointer, tests))
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(map) => {
            let present = map.iter().filter(|(_, field)| !field.is_null());
            Value::Object(
                present
                    .map(|(name, field)| (name.clone(), without_nulls(field)))
                    .collect(),
            )
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}
