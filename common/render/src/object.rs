//! Rendered objects. They are kept as text, since a parsed tree can be eighty times as large. Pure.

use std::{collections::HashMap, sync::Arc};

use pennant_api::{Problem, Reason, limits};
use pennant_manifest::{files, manifest, object_ref::ObjectRef, patch, patch::Patches};
use serde_json::Value;

use crate::{Inputs, problem};

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    key: ObjectRef,
    hook_events: String,
    json: Arc<str>,
}

impl Object {
    pub fn new(mut value: Value) -> Result<Self, Problem> {
        let key = ObjectRef::of(&value).unwrap_or_default();
        let json = manifest::canonical(&mut value).map_err(|error| {
            let kind = value["kind"].as_str().unwrap_or("object");
            Problem::clipped(
                Reason::InvalidManifest,
                format!("the {kind} {} {error}", key.name),
            )
        })?;
        Ok(Self {
            hook_events: manifest::hook_events(&value).to_owned(),
            json: String::from_utf8_lossy(&json).into(),
            key,
        })
    }

    pub fn key(&self) -> &ObjectRef {
        &self.key
    }

    pub(crate) fn runs_once(&self) -> bool {
        self.key.is_job() || !self.hook_events.is_empty()
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

/// Gathers a render's objects, patched and within the limits of a work.
pub struct Collector<'a> {
    home: &'a str,
    /// Each list with the index of its override.
    patches: Vec<(usize, Patches<'a>)>,
    objects: Vec<Object>,
    bytes: usize,
}

fn invalid_patch(n: usize) -> impl Fn(patch::Error) -> Problem {
    move |error| {
        Problem::clipped(
            Reason::InvalidPatch,
            format!("spec.overrides[{n}].patches{error}"),
        )
    }
}

impl<'a> Collector<'a> {
    pub fn new(inputs: &'a Inputs<'_>) -> Result<Self, Problem> {
        let lists = inputs.choice.patches.iter();
        let patches =
            lists.map(|(n, list)| Ok((*n, Patches::read(list).map_err(invalid_patch(*n))?)));
        Ok(Self {
            home: inputs.namespace(),
            patches: patches.collect::<Result<_, Problem>>()?,
            objects: Vec::new(),
            bytes: 0,
        })
    }

    pub fn push(&mut self, mut value: Value) -> Result<(), Problem> {
        for (n, patches) in &mut self.patches {
            patches
                .apply(&mut value, self.home)
                .map_err(invalid_patch(*n))?;
        }
        let object = Object::new(value)?;
        self.bytes += object.json.len();
        self.objects.push(object);
        if self.objects.len() > limits::BUNDLE_OBJECTS || self.bytes > limits::BUNDLE_BYTES {
            let (objects, size) = (limits::BUNDLE_OBJECTS, limits::BUNDLE_BYTES >> 20);
            let message =
                format!("a work takes at most {objects} objects and {size} MiB; split it");
            return Err(Problem::clipped(Reason::InvalidManifest, message));
        }
        Ok(())
    }

    /// Takes what `prepare` makes of each object in a program's output.
    pub fn read(
        &mut self,
        what: &str,
        text: &[u8],
        mut prepare: impl FnMut(Value) -> Option<Value>,
    ) -> Result<(), Problem> {
        let mut outcome = Ok(());
        let parsed = files::for_each(what, text, |document| {
            if outcome.is_ok() {
                outcome = prepare(document.object).map_or(Ok(()), |it| self.push(it));
            }
        });
        outcome.and(parsed.map_err(problem::failed))
    }

    pub fn finish(self) -> Result<Vec<Object>, Problem> {
        for (n, patches) in self.patches.iter().filter(|_| !self.objects.is_empty()) {
            patches.check_all_matched().map_err(invalid_patch(*n))?;
        }
        Ok(self.objects)
    }
}

/// What makes an object of one render the same as one of another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot<'a> {
    group: &'a str,
    kind: &'a str,
    hook_events: &'a str,
    /// `None` if no other render has its namespace and name, as when that is random.
    name: Option<(&'a str, &'a str)>,
    /// How many before it have the same of all that.
    turn: usize,
}

/// The objects of each of several renders, with their slots.
pub fn slots<'a>(renders: &[&'a [Object]]) -> Vec<Vec<(Slot<'a>, &'a Object)>> {
    let mut found_in: HashMap<&ObjectRef, Vec<usize>> = HashMap::new();
    for (n, render) in renders.iter().enumerate() {
        for object in *render {
            found_in.entry(&object.key).or_default().push(n);
        }
    }
    let of_one = |render: &&'a [Object]| {
        let mut turns: HashMap<Slot<'_>, usize> = HashMap::new();
        let place = |object: &'a Object| {
            let key = &object.key;
            let is_shared = found_in
                .get(key)
                .is_some_and(|all| all.first() != all.last());
            let first = Slot {
                group: &key.group,
                kind: &key.kind,
                hook_events: &object.hook_events,
                name: is_shared.then_some((&key.namespace, &key.name)),
                turn: 0,
            };
            let turn = *turns
                .entry(first.clone())
                .and_modify(|n| *n += 1)
                .or_default();
            (Slot { turn, ..first }, object)
        };
        render.iter().map(place).collect()
    };
    renders.iter().map(of_one).collect()
}

#[cfg(test)]
pub mod fixtures {
    use serde_json::json;

    use super::*;

    pub fn map(name: &str, data: Value) -> Object {
        Object::new(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})).unwrap()
    }
}
