//! Applies a strategic merge patch as `kubectl patch` does.
//!
//! Maps merge field by field, and a null deletes. A list is replaced, unless [`schema`] says how to
//! tell its items apart. Keys that start with `$` may be directives, which are never stored.

mod between;
mod list;
mod schema;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, fmt};

pub use between::between;
use pennant_api::limits::INPUT_DEPTH as MAX_DEPTH;
use schema::Strategy;
pub use schema::is_built_in;
use serde_json::{Map, Value};

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder/";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";

/// The error says where a patch is malformed and how. It never quotes a value, which may be a
/// secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {cause}")]
pub struct Error {
    path: String,
    cause: MergeCause,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum MergeCause {
    #[error("must be {0}")]
    Expected(&'static str),
    #[error("lacks `{0}`, by which the list is merged")]
    NoMergeKey(&'static str),
    #[error("is set by the patch but missing from `$retainKeys`")]
    NotRetained,
    #[error("has items that its `$setElementOrder` lacks or orders differently")]
    OrderMismatch,
    #[error("can't be deleted with `$patch`; use a JSON Patch")]
    NotDeletable,
    #[error("works only on built-in kinds; use a JSON Patch")]
    CustomResource,
    #[error("nests more than {MAX_DEPTH} levels")]
    TooDeep,
}

/// Applies `patch` to `object`, which an error leaves as it was.
///
/// Custom resources declare no merge keys, so they get a JSON Merge Patch.
pub fn strategic(group: &str, kind: &str, object: &mut Value, patch: &Value) -> Result<(), Error> {
    let root = Location::Root(kind);
    let Value::Object(fields) = patch else {
        return Err(root.error(MergeCause::Expected("a map")));
    };
    let built_in = schema::is_built_in(group);
    check(patch, &root, built_in, 0)?;
    if !built_in {
        json_patch::merge(object, patch);
    } else if action(fields, &root)? == Action::Delete {
        return Err(root.error(MergeCause::NotDeletable));
    } else {
        *object = merge_map(object.clone(), fields, &root)?;
    }
    Ok(())
}

/// A location in the patch decides the merge strategy and names the place in errors.
enum Location<'a> {
    /// The root holds the object's kind.
    Root(&'a str),
    Field(&'a Location<'a>, &'a str),
    Item(&'a Location<'a>, usize),
}

impl Location<'_> {
    fn error(&self, cause: MergeCause) -> Error {
        let path = self.to_string();
        Error { path, cause }
    }
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Root(_) => f.write_str("the patch"),
            Location::Field(Location::Root(_), name) => f.write_str(name),
            Location::Field(parent, name) => write!(f, "{parent}.{name}"),
            Location::Item(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// Bounds the depth, and refuses directives that a JSON Merge Patch would store as data.
fn check(patch: &Value, path: &Location, built_in: bool, depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(path.error(MergeCause::TooDeep));
    }
    for (name, field) in patch.as_object().into_iter().flatten() {
        let path = Location::Field(path, name);
        if !built_in && is_directive(name) {
            return Err(path.error(MergeCause::CustomResource));
        }
        check(field, &path, built_in, depth + 1)?;
    }
    for (index, item) in patch.as_array().into_iter().flatten().enumerate() {
        check(item, &Location::Item(path, index), built_in, depth + 1)?;
    }
    Ok(())
}

fn is_directive(name: &str) -> bool {
    matches!(name, PATCH | RETAIN_KEYS)
        || name.starts_with(SET_ORDER)
        || name.starts_with(DELETE_FROM)
}

/// A map's `$patch` asks for one of these.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    Merge,
    Replace,
    Delete,
}

fn action(patch: &Map<String, Value>, path: &Location) -> Result<Action, Error> {
    match patch.get(PATCH).map(Value::as_str) {
        None => Ok(Action::Merge),
        Some(Some("replace")) => Ok(Action::Replace),
        Some(Some("delete")) => Ok(Action::Delete),
        Some(_) => {
            Err(Location::Field(path, PATCH).error(MergeCause::Expected("`delete` or `replace`")))
        }
    }
}

/// Null stands for an absent value, in the arguments and in the result.
fn merge(original: Value, patch: &Value, path: &Location) -> Result<Value, Error> {
    match patch {
        Value::Object(fields) => merge_map(original, fields, path),
        Value::Array(items) => list::merge(original, items, None, path),
        scalar => Ok(scalar.clone()),
    }
}

fn merge_map(original: Value, patch: &Map<String, Value>, path: &Location) -> Result<Value, Error> {
    let mut merged = match (action(patch, path)?, original) {
        // kubectl empties the map; only a null removes the field.
        (Action::Delete, Value::Object(_)) => return Ok(Map::new().into()),
        (Action::Delete, _) => return Ok(Value::Null),
        (Action::Merge, Value::Object(fields)) if schema::strategy(path) != Strategy::Replace => {
            fields
        }
        _ => Map::new(),
    };
    if let Some(retained) = directive(patch, RETAIN_KEYS, path)? {
        retain_keys(&mut merged, retained, patch, path)?;
    }
    for (name, value) in patch.iter().filter(|(name, _)| !is_directive(name)) {
        let original = merged.remove(name).unwrap_or_default();
        let field = Location::Field(path, name);
        let value = match value {
            Value::Array(items) => {
                let order = directive(patch, &format!("{SET_ORDER}{name}"), path)?;
                list::merge(original, items, order, &field)?
            }
            _ => merge(original, value, &field)?,
        };
        if !value.is_null() {
            merged.insert(name.clone(), value);
        }
    }
    apply_list_directives(&mut merged, patch, path)?;
    Ok(merged.into())
}

/// Returns the list that the directive `key` holds, if the patch has one.
fn directive<'a>(
    patch: &'a Map<String, Value>,
    key: &str,
    path: &Location,
) -> Result<Option<&'a [Value]>, Error> {
    match patch.get(key) {
        None => Ok(None),
        Some(Value::Array(items)) => Ok(Some(items)),
        Some(_) => Err(Location::Field(path, key).error(MergeCause::Expected("a list"))),
    }
}

fn retain_keys(
    merged: &mut Map<String, Value>,
    retained: &[Value],
    patch: &Map<String, Value>,
    path: &Location,
) -> Result<(), Error> {
    let retained: HashSet<&str> = retained.iter().filter_map(Value::as_str).collect();
    for (name, value) in patch {
        if !value.is_null() && !is_directive(name) && !retained.contains(name.as_str()) {
            return Err(Location::Field(path, name).error(MergeCause::NotRetained));
        }
    }
    merged.retain(|name, _| retained.contains(name.as_str()));
    Ok(())
}

/// Deletes from lists, and orders those that the patch names in no other way.
fn apply_list_directives(
    merged: &mut Map<String, Value>,
    patch: &Map<String, Value>,
    path: &Location,
) -> Result<(), Error> {
    for key in patch.keys() {
        if let Some(name) = key.strip_prefix(DELETE_FROM)
            && let Some(unwanted) = directive(patch, key, path)?
            && let Some(Value::Array(items)) = merged.get_mut(name)
        {
            let unwanted: HashSet<&Value> = unwanted.iter().collect();
            items.retain(|item| !unwanted.contains(item));
        } else if let Some(name) = key.strip_prefix(SET_ORDER)
            && let Some(order) = directive(patch, key, path)?
            && !patch.contains_key(name)
            && let Some(Value::Array(items)) = merged.get_mut(name)
        {
            list::reorder(items, order, &Location::Field(path, name))?;
        }
    }
    Ok(())
}
