//! A work's `patches`.

use pennant_common::{
    api::options::{Patch, PatchKind, Target},
    manifest, merge,
};
use serde_json::Value;

use super::Refusal;
use crate::{key::Key, wildcard};

enum Change {
    Merge(Value),
    Operations(json_patch::Patch),
}

struct Parsed<'a> {
    target: &'a Target,
    change: Change,
    matched: bool,
}

pub struct Patches<'a>(Vec<Parsed<'a>>);

fn refuse(n: usize, cause: impl std::fmt::Display) -> Refusal {
    Refusal::new("InvalidPatch", format!("spec.patches[{n}] {cause}"))
}

impl<'a> Patches<'a> {
    pub fn read(patches: &'a [Patch]) -> Result<Self, Refusal> {
        let parse = |(n, patch): (usize, &'a Patch)| {
            // The parsers' own messages quote the patch, which may be for a Secret.
            let body = match &patch.patch {
                Value::String(text) => {
                    serde_saphyr::from_str(text).map_err(|_| refuse(n, "is not valid YAML"))?
                }
                other => other.clone(),
            };
            let change = match patch.kind {
                PatchKind::StrategicMerge if body.is_object() => Change::Merge(body),
                PatchKind::StrategicMerge => {
                    return Err(refuse(
                        n,
                        "is not an object; for a list of operations, set type: JSONPatch",
                    ));
                }
                PatchKind::JsonPatch => Change::Operations(
                    serde_json::from_value(body)
                        .map_err(|_| refuse(n, "is not a list of JSON Patch operations"))?,
                ),
            };
            Ok(Parsed {
                target: &patch.target,
                change,
                matched: false,
            })
        };
        patches
            .iter()
            .enumerate()
            .map(parse)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Returns whether any patch was for this object.
    pub fn apply(&mut self, key: &Key, object: &mut Value) -> Result<bool, Refusal> {
        let mut changed = false;
        for (n, patch) in self
            .0
            .iter_mut()
            .enumerate()
            .filter(|(_, patch)| picks(patch.target, key))
        {
            let outcome = match &patch.change {
                Change::Merge(body) => {
                    merge::strategic(&key.group, &key.kind, object, body).map_err(|e| e.to_string())
                }
                Change::Operations(operations) => operate(object, operations),
            };
            outcome.map_err(|cause| {
                refuse(n, format!("fails on {} {}: {cause}", key.kind, key.name))
            })?;
            (patch.matched, changed) = (true, true);
        }
        Ok(changed)
    }

    pub fn check_all_matched(&self) -> Result<(), Refusal> {
        match self.0.iter().enumerate().find(|(_, patch)| !patch.matched) {
            Some((n, patch)) => Err(refuse(
                n,
                format!("matches no manifest: {}", serde_json::json!(patch.target)),
            )),
            None => Ok(()),
        }
    }
}

fn operate(object: &mut Value, operations: &json_patch::Patch) -> Result<(), String> {
    for (n, operation) in operations.iter().enumerate() {
        (json_patch::patch(object, std::slice::from_ref(operation)))
            .map_err(|error| format!("operation {n} at {}: {}", error.path, error.kind))?;
        // A copy can double the object, and a move can deepen it.
        if let Err(error) = manifest::canonical(object) {
            return Err(format!("after operation {n} the object {error}"));
        }
    }
    Ok(())
}

fn picks(target: &Target, key: &Key) -> bool {
    let fits = |pattern: &Option<String>, text: &str| {
        pattern.as_ref().is_none_or(|p| wildcard::matches(p, text))
    };
    fits(&target.group, &key.group)
        && fits(&target.kind, &key.kind)
        && fits(&target.namespace, &key.namespace)
        && fits(&target.name, &key.name)
}
