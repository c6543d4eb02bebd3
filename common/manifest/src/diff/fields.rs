//! Finds the fields in which two versions of an object differ.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use crate::path::{Path, Step};

/// These fields can tell the items of a list apart. The likeliest comes first.
const IDENTITIES: [&str; 7] = [
    "mountPath",
    "name",
    "containerPort",
    "port",
    "key",
    "type",
    "ip",
];

#[derive(Debug, PartialEq)]
pub struct Difference {
    pub path: Path,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// A null counts as absent. A list whose items moved shows as the list of their names.
pub fn differences(before: &Value, after: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk(before, after, &Path::default(), &mut found);
    found
}

fn walk(before: &Value, after: &Value, path: &Path, found: &mut Vec<Difference>) {
    // Near the top, a new map is compared key by key, so that a Secret's first key or an object's
    // first label shows by its name.
    let by_key = path.0.len() == 1 || (path.0.len() == 2 && path.starts_with(&["metadata"]));
    match (before, after) {
        _ if before == after => {}
        (Value::Object(_), Value::Object(_)) => walk_maps(before, after, path, found),
        (Value::Object(_), Value::Null) | (Value::Null, Value::Object(_)) if by_key => {
            walk_maps(before, after, path, found)
        }
        (Value::Array(old), Value::Array(new)) if let Some(key) = identity(old, new) => {
            walk_lists(old, new, key, path, found)
        }
        _ => found.push(Difference {
            path: path.clone(),
            before: (!before.is_null()).then(|| before.clone()),
            after: (!after.is_null()).then(|| after.clone()),
        }),
    }
}

fn walk_maps(before: &Value, after: &Value, path: &Path, found: &mut Vec<Difference>) {
    let maps = [before, after].into_iter().filter_map(Value::as_object);
    for name in maps.flat_map(Map::keys).collect::<BTreeSet<_>>() {
        walk(
            &before[name],
            &after[name],
            &path.join(Step::Field(name.clone())),
            found,
        );
    }
}

fn walk_lists(old: &[Value], new: &[Value], key: &str, path: &Path, found: &mut Vec<Difference>) {
    let (before, after) = (index(old, key), index(new, key));
    let order = |list: &[Value]| -> Value {
        let all = list.iter().map(|item| &item[key]);
        all.filter(|id| before.contains_key(id) && after.contains_key(id))
            .cloned()
            .collect()
    };
    walk(&order(old), &order(new), path, found);
    let added = new.iter().filter(|item| !before.contains_key(&item[key]));
    for id in old.iter().chain(added).map(|item| &item[key]) {
        let [was, now] =
            [&before, &after].map(|items| items.get(id).copied().unwrap_or(&Value::Null));
        let step = Step::Item(Map::from_iter([(key.to_owned(), id.clone())]));
        walk(was, now, &path.join(step), found);
    }
}

fn index<'a>(list: &'a [Value], key: &str) -> HashMap<&'a Value, &'a Value> {
    let named = list
        .iter()
        .filter(|item| item[key].is_string() || item[key].is_number());
    named.map(|item| (&item[key], item)).collect()
}

/// Returns a field that every item of both lists has, with a value that is unique in its list.
pub fn identity(a: &[Value], b: &[Value]) -> Option<&'static str> {
    (IDENTITIES.into_iter()).find(|key| {
        [a, b]
            .iter()
            .all(|list| index(list, key).len() == list.len())
    })
}
