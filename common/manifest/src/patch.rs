//! Applies a list of `patches` to manifests.

use std::collections::HashMap;

use json_patch::PatchOperation;
use pennant_api::options::{Patch, PatchKind, Target};
use serde_json::Value;

use crate::{
    files,
    manifest::{self, Head},
    merge, wildcard,
};

/// The message is meant to follow the name of the field that holds the list, as in `spec.patches[0]
/// is not valid YAML`. It never quotes a patch.
#[derive(Debug, thiserror::Error)]
#[error("[{index}] {cause}")]
pub struct Error {
    index: usize,
    cause: String,
}

/// Returns JSON Patch operations that append `patches` to a work's own. `any` says that the work
/// has some already.
pub fn append(patches: &[Patch], any: bool) -> impl Iterator<Item = Value> {
    let add =
        |path: &str, value: Value| serde_json::json!({"op": "add", "path": path, "value": value});
    let list = (!any).then(|| add("/spec/patches", Value::Array(Vec::new())));
    let items = patches
        .iter()
        .map(move |patch| add("/spec/patches/-", serde_json::json!(patch)));
    list.into_iter().chain(items)
}

enum PatchBody {
    Merge(Value),
    Operations(json_patch::Patch),
}

struct ParsedPatch<'a> {
    target: &'a Target,
    change: PatchBody,
    /// The patch records a hand edit, which its `at` shows.
    is_kept: bool,
    matched: bool,
}

pub struct Patches<'a>(Vec<ParsedPatch<'a>>);

fn refuse(index: usize, cause: impl Into<String>) -> Error {
    Error {
        index,
        cause: cause.into(),
    }
}

impl<'a> Patches<'a> {
    pub fn read(patches: &'a [Patch]) -> Result<Self, Error> {
        let parse = |(n, patch): (usize, &'a Patch)| {
            let body = match &patch.patch {
                Value::String(text) => {
                    files::patch(text).ok_or_else(|| refuse(n, "is not valid YAML"))?
                }
                other => other.clone(),
            };
            let change = match patch.kind {
                PatchKind::StrategicMerge if body.is_object() => PatchBody::Merge(body),
                PatchKind::StrategicMerge => {
                    return Err(refuse(
                        n,
                        "is not an object; for a list of operations, set type: JSONPatch",
                    ));
                }
                // serde's message quotes the patch, which may be for a Secret.
                PatchKind::JsonPatch => PatchBody::Operations(
                    serde_json::from_value(body)
                        .map_err(|_| refuse(n, "is not a list of JSON Patch operations"))?,
                ),
            };
            Ok(ParsedPatch {
                target: &patch.target,
                change,
                is_kept: patch.at.is_some(),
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

    /// Returns whether any patch was for this object. `default_namespace` is its namespace if it names none.
    pub fn apply(&mut self, object: &mut Value, default_namespace: &str) -> Result<bool, Error> {
        let identify = |object: &Value| {
            let head = Head::of(object).ok()?;
            Some(
                [
                    head.group,
                    head.kind,
                    head.namespace.unwrap_or(default_namespace),
                    head.name,
                ]
                .map(str::to_owned),
            )
        };
        let Some(identity) = identify(object) else {
            return Ok(false);
        };
        let [group, kind, _, name] = &identity;
        let mut changed = false;
        for (n, patch) in self
            .0
            .iter_mut()
            .enumerate()
            .filter(|(_, patch)| picks(patch.target, &identity))
        {
            let outcome = match &patch.change {
                PatchBody::Merge(body) => {
                    merge::strategic(group, kind, object, body).map_err(|e| e.to_string())
                }
                PatchBody::Operations(operations) => {
                    apply_operations(object, operations, patch.is_kept)
                }
            };
            outcome.map_err(|cause| refuse(n, format!("fails on {kind} {name}: {cause}")))?;
            if identify(object).as_ref() != Some(&identity) {
                return Err(refuse(
                    n,
                    format!("changes the kind, name or namespace of {kind} {name}"),
                ));
            }
            (patch.matched, changed) = (true, true);
        }
        Ok(changed)
    }

    pub fn check_all_matched(&self) -> Result<(), Error> {
        match self.0.iter().enumerate().find(|(_, patch)| !patch.matched) {
            Some((n, patch)) => Err(refuse(
                n,
                format!("matches no manifest: {}", serde_json::json!(patch.target)),
            )),
            None => Ok(()),
        }
    }
}

/// A kept patch does not append values that the list already has. That happens once the edit is in
/// Git too.
fn apply_operations(
    object: &mut Value,
    operations: &json_patch::Patch,
    is_kept: bool,
) -> Result<(), String> {
    let mut additions: HashMap<&str, Vec<Value>> = HashMap::new();
    for (list, value) in operations.iter().filter(|_| is_kept).filter_map(addition) {
        additions.entry(list).or_default().push(value.clone());
    }
    additions.retain(|list, values| {
        let items = object.pointer(list).and_then(Value::as_array);
        items.is_some_and(|items| contains_sequence(items, values))
    });
    for (n, operation) in operations.iter().enumerate() {
        if addition(operation).is_some_and(|(list, _)| additions.contains_key(list)) {
            continue;
        }
        (json_patch::patch(object, std::slice::from_ref(operation)))
            .map_err(|error| format!("operation {n} at {}: {}", error.path, error.kind))?;
        // A copy can double the object, and a move can deepen it.
        if let Err(error) = manifest::canonical(object) {
            return Err(format!("after operation {n} the object {error}"));
        }
    }
    Ok(())
}

/// Returns the list that an operation appends to, and the value.
fn addition(operation: &PatchOperation) -> Option<(&str, &Value)> {
    match operation {
        PatchOperation::Add(add) => Some((add.path.as_str().strip_suffix("/-")?, &add.value)),
        _ => None,
    }
}

/// Returns whether the items of `run` appear in `list` one after another.
pub(crate) fn contains_sequence(list: &[Value], run: &[Value]) -> bool {
    (0..list.len()).any(|start| list[start..].starts_with(run))
}

/// Returns whether `target` selects the object with this group, kind, namespace and name.
pub fn picks(target: &Target, identity: &[String; 4]) -> bool {
    let patterns = [&target.group, &target.kind, &target.namespace, &target.name];
    (patterns.into_iter().zip(identity))
        .all(|(pattern, text)| pattern.as_ref().is_none_or(|p| wildcard::matches(p, text)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_in_text_has_the_types_that_kubectl_would_give_it() {
        let patch = json!({"target": {}, "type": "StrategicMerge", "patch": "spec: {mode: 0644, size: 2.0}"});
        let patches = [serde_json::from_value(patch).unwrap()];
        let mut object = json!({"apiVersion": "a.io/v1", "kind": "A", "metadata": {"name": "a"}});
        let mut read = Patches::read(&patches).unwrap();
        assert!(read.apply(&mut object, "default").unwrap());
        assert_eq!(object["spec"], json!({"mode": 420, "size": 2}));
    }
}
