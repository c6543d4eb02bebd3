//! Turns an edit into patches that make it again on later versions of the manifest.

use pennant_api::options::{Patch, PatchKind, Target};
use serde_json::{Value, json};

use super::fields::{Difference, differences};
use crate::{
    merge, patch,
    path::{Path, Step},
};

/// This decides how a patch keeps values that were added to the end of a list such as `args`.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    /// They are appended, so that an upgrade's own change to the list still counts.
    Append,
    /// The list is replaced, so that the patches can be applied to the edited object too.
    Replace,
}

/// Returns patches that turn `before` into `after`. Applied to the edited object, they change
/// nothing.
pub fn patches(target: &Target, before: &Value, after: &Value, growth: Growth) -> Vec<Patch> {
    let (before, mut after) = (without_nulls(before), without_nulls(after));
    let mut operations = Vec::new();
    for difference in differences(&before, &after) {
        if let Some((appends, old)) =
            appends(&after, &difference).filter(|_| growth == Growth::Append)
        {
            operations.extend(appends);
            difference.path.replace(&mut after, old);
        }
    }
    let mut all = Vec::new();
    if before != after {
        let repeats = |patch: &Value| merged(target, &after, patch).as_ref() == Some(&after);
        all.push(match strategic(target, &before, &after).filter(repeats) {
            Some(patch) => (PatchKind::StrategicMerge, patch),
            None => (
                PatchKind::JsonPatch,
                assignments(&before, &after, "").into(),
            ),
        });
    }
    // These go last, since they name items by their places in the edited object.
    if !operations.is_empty() {
        all.push((PatchKind::JsonPatch, operations.into()));
    }
    let patch = |(kind, patch)| Patch {
        target: target.clone(),
        kind,
        patch,
        ..Patch::default()
    };
    all.into_iter().map(patch).collect()
}

/// Returns `base` with the edit from `before` to `after`, unless it has that edit already. Returns
/// `None` if the edit cannot be applied to it.
pub fn rebase(target: &Target, before: &Value, after: &Value, base: &Value) -> Option<Value> {
    let (mut before, after, mut result) = (
        without_nulls(before),
        without_nulls(after),
        without_nulls(base),
    );
    for difference in differences(&before, &after) {
        let (Some((old, added)), Some(Value::Array(list))) =
            (appended_items(&difference), difference.path.get(&result))
        else {
            continue;
        };
        let extra = without_each(list, old);
        let list = [list.clone(), without_each(added, &extra)].concat();
        difference.path.replace(&mut result, list.into());
        difference
            .path
            .replace(&mut before, difference.after.clone()?);
    }
    // Merging an item into itself would join its ports that share a number.
    let others = differences(&after, &result);
    let overlap = |a: &Path, b: &Path| a.0.starts_with(&b.0) || b.0.starts_with(&a.0);
    let is_made = |edit: &Difference| !others.iter().any(|other| overlap(&edit.path, &other.path));
    if differences(&before, &after).iter().all(is_made) {
        return Some(result);
    }
    merged(target, &result, &strategic(target, &before, &after)?)
}

/// Returns operations that use no list index, so that they do the same when applied twice.
fn assignments(before: &Value, after: &Value, pointer: &str) -> Vec<Value> {
    let add = |value: &Value| json!({"op": "add", "path": pointer, "value": value});
    match (before, after) {
        _ if before == after => Vec::new(),
        (Value::Object(old), Value::Object(new)) => {
            let names = old
                .keys()
                .chain(new.keys().filter(|name| !old.contains_key(*name)));
            let below = |name: &String| {
                assignments(
                    &before[name],
                    &after[name],
                    &format!("{pointer}/{}", crate::path::token(name)),
                )
            };
            names.flat_map(below).collect()
        }
        (_, Value::Null) => vec![add(after), json!({"op": "remove", "path": pointer})],
        _ => vec![add(after)],
    }
}

/// Removes one equal item from `list` for each of `others`.
fn without_each(list: &[Value], others: &[Value]) -> Vec<Value> {
    let mut left = list.to_vec();
    for other in others {
        if let Some(n) = left.iter().position(|item| item == other) {
            left.remove(n);
        }
    }
    left
}

fn strategic(target: &Target, before: &Value, after: &Value) -> Option<Value> {
    let (group, kind) = (target.group.as_deref()?, target.kind.as_deref()?);
    let patch = merge::between(group, kind, before.as_object()?, after.as_object()?).into();
    (merged(target, before, &patch)? == *after).then_some(patch)
}

fn merged(target: &Target, object: &Value, patch: &Value) -> Option<Value> {
    let (group, kind) = (target.group.as_deref()?, target.kind.as_deref()?);
    let mut result = object.clone();
    merge::strategic(group, kind, &mut result, patch).ok()?;
    Some(result)
}

/// Returns the old items and the added ones, if a list of scalars only grew at its end.
fn appended_items(difference: &Difference) -> Option<(&[Value], &[Value])> {
    let (old, new) = (
        difference.before.as_ref()?.as_array()?,
        difference.after.as_ref()?.as_array()?,
    );
    let scalars = new.iter().all(|item| !item.is_object() && !item.is_array());
    Some((old.as_slice(), new.strip_prefix(old.as_slice())?)).filter(|_| scalars && !old.is_empty())
}

/// Returns the operations that append the added items, and the list as it was before them.
fn appends(object: &Value, difference: &Difference) -> Option<(Vec<Value>, Value)> {
    let (old, added) = appended_items(difference)?;
    // A kept patch skips values that the list already has, so it could not add a second `-v`.
    if patch::contains_sequence(old, added) {
        return None;
    }
    let (pointer, mut operations) = locate(object, &difference.path)?;
    operations.extend(
        (added.iter())
            .map(|value| json!({"op": "add", "path": format!("{pointer}/-"), "value": value})),
    );
    Some((operations, old.into()))
}

/// Returns the JSON Pointer for `path`, and `test` operations that stall the work if an item on the
/// way has moved.
fn locate(object: &Value, path: &Path) -> Option<(String, Vec<Value>)> {
    let (mut here, mut pointer, mut tests) = (object, String::new(), Vec::new());
    for step in &path.0 {
        pointer += &match step {
            Step::Field(name) => format!("/{}", crate::path::token(name)),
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
