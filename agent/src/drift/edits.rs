//! Turns drift into a patch that would make the same edits to the manifest.

use pennant_common::api::options::{Patch, PatchKind, Target};
use serde_json::{Map, Value};

use super::{
    Drift,
    path::{Path, Step},
};
use crate::key::Key;

pub fn patch(key: &Key, live: &Value, drift: &Drift) -> Option<Patch> {
    let mut paths: Vec<Path> = (drift.paths().into_iter())
        .map(|path| {
            // Only built-in kinds merge lists by key. Any other list is given whole.
            let mergeable = |step: &&Step| match step {
                Step::Field(_) => true,
                Step::Item(_) => key.is_built_in(),
                Step::Index(_) => false,
            };
            Path(path.0.iter().take_while(mergeable).cloned().collect())
        })
        .filter(|path| !path.ends_with("kubectl.kubernetes.io/last-applied-configuration"))
        .collect();
    paths.sort_by_key(|path| path.0.len());
    let mut body = Value::Null;
    for path in &paths {
        insert(&mut body, &path.0, path.get(live));
    }
    (!body.is_null()).then(|| Patch {
        target: Target {
            group: Some(key.group.clone()),
            kind: Some(key.kind.clone()),
            namespace: Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(key.name.clone()),
        },
        kind: PatchKind::StrategicMerge,
        patch: body,
    })
}

fn insert(here: &mut Value, steps: &[Step], value: Option<&Value>) {
    let Some((step, rest)) = steps.split_first() else {
        *here = value.cloned().unwrap_or_default();
        return;
    };
    if here.is_null() {
        *here = match step {
            Step::Field(_) => Map::new().into(),
            _ => Value::Array(Vec::new()),
        };
    }
    match (here, step) {
        (Value::Object(map), Step::Field(name)) => {
            insert(map.entry(name).or_insert(Value::Null), rest, value)
        }
        (Value::Array(list), Step::Item(keys)) => {
            let position = step.position(list).unwrap_or_else(|| {
                list.push(keys.clone().into());
                list.len() - 1
            });
            match list.get_mut(position) {
                Some(Value::Object(item)) if rest.is_empty() && value.is_none() => {
                    item.insert("$patch".to_owned(), "delete".into());
                }
                Some(item) => insert(item, rest, value),
                None => {}
            }
        }
        _ => {}
    }
}
