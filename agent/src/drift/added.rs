//! Finds the fields that were added by hand, and works out how to take them over.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use pennant_api::pause;
use serde_json::Value;

use super::{
    Drift, Fields, Subject, below, fields,
    path::{self, Path, Step},
    union,
};
use crate::{
    labels,
    live_object::{is_status, manager},
};

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

struct Splitter<'a> {
    /// The live values that never count as added, nor does anything below them.
    exempt: Vec<&'a Value>,
    added: Vec<Path>,
}

pub fn find(subject: &Subject<'_>, drift: &mut Drift) {
    let live = subject.live;
    let adopted: Fields = match live.annotation(labels::ADOPTED).map(serde_json::from_str) {
        // People and platforms label namespaces all the time.
        _ if subject.key.is_namespace() => return,
        // Either everything was adopted or the record is damaged, so nothing can be called added.
        Some(Err(_)) => return,
        Some(Ok(fields)) => fields,
        None => Fields::new(),
    };
    // A departed work's entry, or the Update entry of this work's merge patch, would keep its
    // fields alive after the manifest has dropped them.
    let is_stray = |entry: &ManagedFieldsEntry| {
        labels::work_of_manager(manager(entry)).is_some_and(|work| {
            subject.departed.contains(&work) || (work == subject.work && !subject.is_ours(entry))
        })
    };
    let is_manual = |entry: &ManagedFieldsEntry| {
        !is_status(entry) && (subject.manual.include(manager(entry)) || is_stray(entry))
    };
    let rest = live
        .managers()
        .iter()
        .filter(|entry| !is_manual(entry))
        .filter_map(fields);
    let wanted: Vec<&Fields> = rest.chain([&adopted]).collect();
    let bundles = path::ca_bundles(subject.key, &live.value);
    let mut splitter = Splitter {
        exempt: subject
            .ignored
            .iter()
            .chain(&bundles)
            .filter_map(|path| path.get(&live.value))
            .collect(),
        added: Vec::new(),
    };

    let mut taken = Fields::new();
    let mut entries = Vec::new();
    for entry in live.managers() {
        let Some(set) = fields(entry).filter(|_| is_manual(entry)) else {
            entries.push(entry.clone());
            continue;
        };
        let listed = splitter.added.len();
        let (moved, stays) = splitter.split(set, &live.value, &wanted, &Path::default());
        union(&mut taken, &moved);
        if is_stray(entry) {
            splitter.added.truncate(listed);
        } else if !moved.is_empty() {
            drift.adders.push(manager(entry).to_owned());
        }
        if !stays.is_empty() && !is_stray(entry) {
            entries.push(ManagedFieldsEntry {
                fields_v1: Some(FieldsV1(stays.into())),
                ..entry.clone()
            });
        }
    }
    if taken.is_empty() && !live.managers().iter().any(is_stray) {
        return;
    }
    drift.added = splitter.added;
    drift.takeover = Some(subject.with_taken_fields(entries, taken));
}

/// The fields of `set` that none of `others` has.
pub fn held_alone(set: &Fields, live: &Value, others: &[&Fields]) -> Vec<Path> {
    let mut splitter = Splitter {
        exempt: Vec::new(),
        added: Vec::new(),
    };
    splitter.split(set, live, others, &Path::default());
    splitter.added
}

impl Subject<'_> {
    /// Returns `entries` with the `taken` fields added to this work's entry.
    pub(super) fn with_taken_fields(
        &self,
        mut entries: Vec<ManagedFieldsEntry>,
        mut taken: Fields,
    ) -> Vec<ManagedFieldsEntry> {
        let ours = entries.iter().position(|entry| self.is_ours(entry));
        let ours = ours.map(|n| entries.remove(n));
        if let Some(set) = ours.as_ref().and_then(fields) {
            union(&mut taken, set);
        }
        let fresh = || ManagedFieldsEntry {
            manager: Some(labels::manager(self.work)),
            operation: Some("Apply".to_owned()),
            api_version: self.live.value["apiVersion"].as_str().map(str::to_owned),
            fields_type: Some("FieldsV1".to_owned()),
            ..ManagedFieldsEntry::default()
        };
        entries.push(ManagedFieldsEntry {
            fields_v1: Some(FieldsV1(taken.into())),
            ..ours.unwrap_or_else(fresh)
        });
        entries
    }
}

impl Splitter<'_> {
    /// Splits a manual manager's fields into those to take over and those that it keeps. `wanted`
    /// holds the other managers' field sets at this path.
    fn split(
        &mut self,
        set: &Fields,
        live: &Value,
        wanted: &[&Fields],
        path: &Path,
    ) -> (Fields, Fields) {
        let (mut moved, mut stays) = (Fields::new(), Fields::new());
        for (key, child) in set.iter().filter(|(key, _)| *key != ".") {
            let found = step(key, live).and_then(|step| Some((step.get(live)?, path.join(step))));
            let Some(((value, path), children)) = found
                .zip(child.as_object())
                .filter(|((v, p), _)| !self.is_exempt(v, p))
            else {
                stays.insert(key.clone(), child.clone());
                continue;
            };
            let wanted: Vec<&Fields> = wanted
                .iter()
                .filter_map(|set| below(Some(set), key))
                .collect();
            if children.is_empty() {
                let side = if wanted.is_empty() {
                    &mut moved
                } else {
                    &mut stays
                };
                side.insert(key.clone(), child.clone());
                self.added.extend(wanted.is_empty().then_some(path));
                continue;
            }
            let listed = self.added.len();
            let (mut gone, mut kept) = self.split(children, value, &wanted, &path);
            if let Some(itself) = children.get(".") {
                if kept.is_empty() && wanted.is_empty() {
                    gone.insert(".".to_owned(), itself.clone());
                    self.added.truncate(listed);
                    self.added.push(path);
                } else {
                    kept.insert(".".to_owned(), itself.clone());
                }
            }
            for (side, part) in [(&mut moved, gone), (&mut stays, kept)] {
                if !part.is_empty() {
                    side.insert(key.clone(), part.into());
                }
            }
        }
        (moved, stays)
    }

    fn is_exempt(&self, value: &Value, path: &Path) -> bool {
        self.exempt
            .iter()
            .any(|exempt| std::ptr::eq(*exempt, value))
            || path.ends_with(RESTARTED_AT)
            || pause::ANNOTATIONS.iter().any(|name| path.ends_with(name))
    }
}

pub fn step(key: &str, live: &Value) -> Option<Step> {
    match key.split_once(':')? {
        ("f", name) => Some(Step::Field(name.to_owned())),
        ("k", keys) => serde_json::from_str(keys).ok().map(Step::Item),
        ("v", text) => {
            let value: Value = serde_json::from_str(text).ok()?;
            live.as_array()?
                .iter()
                .position(|item| *item == value)
                .map(Step::Index)
        }
        _ => None,
    }
}
