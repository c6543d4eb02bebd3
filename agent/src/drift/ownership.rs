//! Which manager owns which field of a live object at the time of an apply. Pure.

use std::{borrow::Cow, collections::BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde_json::Value;

use super::{
    Drift, Fields, Subject, added, edits, fields,
    path::{Path, Step},
    union,
};
use crate::{
    labels,
    live_object::{is_status, manager},
};

pub struct Ownership<'a> {
    subject: &'a Subject<'a>,
    entries: Cow<'a, [ManagedFieldsEntry]>,
    taken: Fields,
}

impl<'a> Ownership<'a> {
    pub fn now(subject: &'a Subject<'a>) -> Self {
        Self {
            subject,
            entries: subject.live.managers().into(),
            taken: Fields::new(),
        }
    }

    /// Returns the ownership as it will be after the drift's takeover.
    pub fn after(subject: &'a Subject<'a>, drift: &'a Drift) -> Self {
        let entries = drift.takeover.as_deref().unwrap_or(subject.live.managers());
        Self {
            entries: entries.into(),
            ..Self::now(subject)
        }
    }

    pub fn live(&self) -> &'a Value {
        &self.subject.live.value
    }

    /// Returns the managers that own the field, or something below it.
    pub fn holders<'s>(&'s self, path: &'s Path) -> impl Iterator<Item = &'s ManagedFieldsEntry> {
        self.entries.iter().filter(|entry| {
            let set = fields(entry).filter(|set| !set.is_empty() && !is_status(entry));
            set.is_some_and(|set| edits::names(set, self.live(), &path.0))
        })
    }

    pub fn is_ours(&self, path: &Path) -> bool {
        self.holders(path).any(|entry| self.subject.is_ours(entry))
    }

    pub fn is_nobodys(&self, path: &Path) -> bool {
        self.holders(path).next().is_none()
    }

    /// Whether another work's manifest has the field.
    pub fn is_another_works(&self, path: &Path) -> bool {
        self.holders(path).any(|entry| {
            labels::work_of_manager(manager(entry)).is_some_and(|work| work != self.subject.work)
        })
    }

    fn is_shared(&self, path: &Path) -> bool {
        let is_theirs =
            |entry: &&ManagedFieldsEntry| !self.subject.is_ours(entry) && !is_status(entry);
        let mut sets = self.entries.iter().filter(is_theirs).filter_map(fields);
        sets.any(|set| !set.is_empty() && edits::holds(set, self.live(), &path.0))
    }

    /// Makes the work the only owner of a field.
    pub fn take(&mut self, path: &Path) {
        let keys: Vec<String> = path.0.iter().map(key_of).collect();
        for entry in self.entries.to_mut() {
            if let Some(FieldsV1(Value::Object(set))) = &mut entry.fields_v1 {
                remove(set, &keys);
            }
        }
        let nest = |below: Fields, key: &String| Fields::from_iter([(key.clone(), below.into())]);
        union(
            &mut self.taken,
            &keys.iter().rev().fold(Fields::new(), nest),
        );
    }

    pub fn into_entries(self) -> Vec<ManagedFieldsEntry> {
        self.subject
            .with_taken_fields(self.entries.into_owned(), self.taken)
    }

    /// Returns the intended result of the apply, if `manifest` empties a map or a list. Server-side
    /// apply would turn that map or list into null. Fields that other managers own are kept.
    pub fn emptied(&self, manifest: &Value) -> Option<Value> {
        let set = fields(
            self.entries
                .iter()
                .find(|entry| self.subject.is_ours(entry))?,
        )?;
        let mut found = Vec::new();
        find_emptied(set, manifest, self.live(), &Path::default(), &mut found);
        found.retain(|path| !path.starts_with(&["metadata"]) && !self.is_shared(path));
        found.first()?;
        let mut object = self.live().clone();
        self.overlay(set, &mut object, manifest, &Path::default());
        Some(object)
    }

    fn overlay(&self, ours: &Fields, here: &mut Value, wanted: &Value, path: &Path) {
        let (Value::Object(here), Value::Object(map)) = (here, wanted) else {
            return;
        };
        let names: BTreeSet<String> = here.keys().chain(map.keys()).cloned().collect();
        for name in names {
            let (below, value) = (path.join(Step::Field(name.clone())), &wanted[&name]);
            if below.starts_with(&["metadata"]) || below.starts_with(&["status"]) {
                continue;
            }
            match here.get_mut(&name) {
                Some(field) if field.is_object() && value.is_object() => {
                    self.overlay(ours, field, value, &below)
                }
                _ if self.is_shared(&below) => {}
                _ if !value.is_null() => drop(here.insert(name, value.clone())),
                _ if edits::holds(ours, self.live(), &below.0) => drop(here.remove(&name)),
                _ => {}
            }
        }
    }
}

/// Whether the value is an empty list, or a map with nothing but nulls.
pub fn is_empty_value(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.values().all(Value::is_null),
        _ => false,
    }
}

fn find_emptied(set: &Fields, wanted: &Value, live: &Value, path: &Path, found: &mut Vec<Path>) {
    for (key, below) in set {
        let below = below
            .as_object()
            .filter(|set| set.keys().any(|key| key != "."));
        if let Some((step, below)) = added::step(key, live).zip(below)
            && let Some((wanted, live)) = step.get(wanted).zip(step.get(live))
        {
            match is_empty_value(wanted) {
                true => found.push(path.join(step)),
                false => find_emptied(below, wanted, live, &path.join(step), found),
            }
        }
    }
}

fn key_of(step: &Step) -> String {
    match step {
        Step::Field(name) => format!("f:{name}"),
        Step::Item(keys) => format!("k:{}", Value::Object(keys.clone())),
        Step::Index(index) => format!("i:{index}"),
    }
}

/// Removes a field, and any parent left empty, since an empty set means that all of it is owned.
fn remove(set: &mut Fields, keys: &[String]) {
    let Some((key, rest)) = keys.split_first() else {
        return;
    };
    let Some(Value::Object(below)) = set.get_mut(key) else {
        return;
    };
    let was_empty = below.is_empty();
    remove(below, rest);
    if rest.is_empty() || (below.is_empty() && !was_empty) {
        set.remove(key);
    }
}
