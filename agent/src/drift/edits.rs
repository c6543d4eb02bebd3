//! Carries drift over to a manifest, so that the two compare without the server's defaults.

use pennant_manifest::diff::{self, Author};
use serde_json::{Map, Value};

use super::{
    Drift, Fields, fields,
    path::{Path, Step},
};
use crate::{
    labels,
    live_object::{LiveObject, manager},
};

/// `manifest` with the live values of the fields that have drifted.
pub fn edited(manifest: &Value, live: &Value, drift: &Drift) -> Value {
    let (mut edited, mut live) = (manifest.clone(), live.clone());
    for field in ["labels", "annotations"] {
        if let Some(Value::Object(map)) = live.pointer_mut(&format!("/metadata/{field}")) {
            map.retain(|name, _| !labels::is_reserved(name));
        }
    }
    let paths = drift.paths().into_iter();
    for path in paths.filter(|path| !drift.reordered.contains(path)) {
        copy(&mut edited, &live, &path.0, |here, live| {
            here.clone_from(live)
        });
    }
    for path in &drift.reordered {
        copy(&mut edited, &live, &path.0, reorder);
    }
    edited
}

/// Follows `steps` in both values and calls `finish` at the end. Removes what `live` lacks.
fn copy(here: &mut Value, live: &Value, steps: &[Step], finish: fn(&mut Value, &Value)) {
    let Some((step, rest)) = steps.split_first() else {
        return finish(here, live);
    };
    let source = step.get(live);
    if here.is_null() && source.is_some() {
        *here = if live.is_array() {
            Value::Array(Vec::new())
        } else {
            Map::new().into()
        };
    }
    match (here, step, source) {
        (Value::Object(map), Step::Field(name), None) => drop(map.remove(name)),
        (Value::Object(map), Step::Field(name), Some(source)) => {
            copy(map.entry(name).or_insert(Value::Null), source, rest, finish)
        }
        (Value::Array(list), Step::Item(keys), None) => {
            let found = step.position(list).or_else(|| {
                list.iter()
                    .position(|item| fits(keys, item, &keys.clone().into()))
            });
            drop(found.map(|n| list.remove(n)));
            // A manifest may repeat a variable.
            list.retain(|item| step.position(std::slice::from_ref(item)).is_none());
        }
        (Value::Array(list), Step::Item(keys), Some(source)) => {
            let all = live.as_array().map_or(&[][..], Vec::as_slice);
            let twin = |item: &Value| all.iter().position(|other| fits(keys, item, other));
            let place = step.position(all);
            // If a variable is repeated, its last value counts.
            let n = list
                .iter()
                .rposition(|item| twin(item) == place)
                .unwrap_or_else(|| {
                    let n = list
                        .iter()
                        .position(|item| twin(item) > place)
                        .unwrap_or(list.len());
                    list.insert(n, keys.clone().into());
                    n
                });
            copy(&mut list[n], source, rest, finish);
        }
        (Value::Array(set), Step::Index(_), Some(value)) if !set.contains(value) => {
            set.push(value.clone())
        }
        _ => {}
    }
}

/// A key that the manifest leaves out has a default, such as a port's protocol.
fn fits(keys: &Map<String, Value>, item: &Value, live: &Value) -> bool {
    keys.keys()
        .all(|key| item[key].is_null() || item[key] == live[key])
}

fn reorder(here: &mut Value, live: &Value) {
    if let (Value::Array(list), Value::Array(all)) = (&mut *here, live)
        && let Some(key) = diff::identity(list, all)
    {
        return list
            .sort_by_cached_key(|item| all.iter().position(|other| other[key] == item[key]));
    }
    here.clone_from(live);
}

/// Returns `live`, reduced to the fields that `manifest` names.
pub fn project(live: &Value, manifest: &Value) -> Value {
    match (live, manifest) {
        (Value::Object(live), Value::Object(map)) => {
            let shared = map
                .iter()
                .filter_map(|(name, field)| Some((name.clone(), project(live.get(name)?, field))));
            Value::Object(shared.collect())
        }
        (Value::Array(all), Value::Array(list)) => match diff::identity(all, list) {
            Some(key) => {
                let twin = |item: &Value| list.iter().find(|wanted| wanted[key] == item[key]);
                all.iter()
                    .filter_map(|item| Some(project(item, twin(item)?)))
                    .collect()
            }
            None if all.len() == list.len() => all
                .iter()
                .zip(list)
                .map(|(item, wanted)| project(item, wanted))
                .collect(),
            None => live.clone(),
        },
        _ => live.clone(),
    }
}

/// Returns the manager that wrote last among those that own the field, ignoring works. A field that
/// was removed has no author.
pub fn author(live: &LiveObject, path: &Path) -> Author {
    let others = (live.writers()).filter(|entry| labels::work_of_manager(manager(entry)).is_none());
    let holders =
        others.filter(|entry| fields(entry).is_some_and(|set| holds(set, &live.value, &path.0)));
    let last = holders.max_by_key(|entry| entry.time.as_ref().map(|time| time.0));
    Author {
        by: last.map(|entry| manager(entry).to_owned()),
        at: last.and_then(|entry| Some(entry.time.as_ref()?.0.to_string())),
    }
}

/// Whether the set owns the field. An empty set along the path owns everything below it.
pub fn holds(set: &Fields, live: &Value, steps: &[Step]) -> bool {
    reaches(set, live, steps, true)
}

/// Whether the set has this very field, or something below it.
pub fn names(set: &Fields, live: &Value, steps: &[Step]) -> bool {
    reaches(set, live, steps, false)
}

fn reaches(set: &Fields, live: &Value, steps: &[Step], whole: bool) -> bool {
    let Some((step, rest)) = steps.split_first().filter(|_| !(whole && set.is_empty())) else {
        return true;
    };
    let Some(value) = step.get(live) else {
        return false;
    };
    let is_its = |key: &str| match (key.split_once(':'), step) {
        (Some(("f", field)), Step::Field(name)) => field == name,
        (Some(("k", keys)), Step::Item(_) | Step::Index(_)) => {
            serde_json::from_str::<Map<String, Value>>(keys)
                .is_ok_and(|keys| keys.iter().all(|(k, v)| value[k] == *v))
        }
        _ => false,
    };
    let below = set
        .iter()
        .find(|(key, _)| is_its(key))
        .and_then(|(_, below)| below.as_object());
    below.is_some_and(|below| reaches(below, value, rest, whole))
}
