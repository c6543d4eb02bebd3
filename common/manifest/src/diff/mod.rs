//! Builds the field-level diffs that `pennant diff` shows.
//!
//! [`Versions`] is the only way to make a diff with fields, and it hides secret values.

mod fields;
mod patches;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use pennant_api::{limits, options::Patch};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::{
    fields::{Difference, differences, identity},
    patches::{Growth, patches, rebase},
};
use crate::{
    manifest,
    object_ref::ObjectRef,
    path::Path,
    secret_fields::{self, SecretFields, SecretValues},
};

/// A diff holds everything that differs in one work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Diff {
    /// These are the differences from the bundle to the live objects.
    pub edits: Vec<ObjectDiff>,
    /// These are the differences from what an Addon generated to its work as it is now.
    pub work_edits: Vec<ObjectDiff>,
    /// These are the differences from the applied bundle to the one that the agent holds back.
    pub waiting: Vec<ObjectDiff>,
    /// These are the differences from the work to what its Addon would generate now.
    pub waiting_in_addon: Vec<ObjectDiff>,
    /// This says why the agent has no bundle to apply next, if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_bundle: Option<String>,
    pub notes: Vec<String>,
    /// These say what could not be compared. If there are any, the diff may lack some edits.
    pub errors: Vec<String>,
}

impl Diff {
    pub fn absorb(&mut self, other: Self) {
        self.edits.extend(other.edits);
        self.work_edits.extend(other.work_edits);
        self.waiting.extend(other.waiting);
        self.waiting_in_addon.extend(other.waiting_in_addon);
        self.no_bundle = self.no_bundle.take().or(other.no_bundle);
        self.notes.extend(other.notes);
        self.errors.extend(other.errors);
    }

    pub fn is_empty(&self) -> bool {
        [
            &self.edits,
            &self.work_edits,
            &self.waiting,
            &self.waiting_in_addon,
        ]
        .iter()
        .all(|section| section.is_empty())
    }

    /// Encodes the diff as JSON, and shortens it to fit the limits.
    pub fn encode(mut self) -> Vec<u8> {
        for section in [
            &mut self.edits,
            &mut self.work_edits,
            &mut self.waiting,
            &mut self.waiting_in_addon,
        ] {
            fit(section, limits::DIFF_BYTES);
        }
        json!(self).to_string().into_bytes()
    }
}

/// Drops the fields and patches of each object that does not fit in what is left of `room` bytes.
pub fn fit(objects: &mut [ObjectDiff], mut room: usize) {
    for object in objects {
        match room.checked_sub(json!(object).to_string().len()) {
            Some(left) => room = left,
            None => {
                (object.fields, object.patches, object.too_large) = (Vec::new(), Vec::new(), true)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Added,
    Removed,
    Changed,
}

impl Change {
    fn of<T>(before: Option<T>, after: Option<T>) -> Self {
        match (before, after) {
            (None, _) => Self::Added,
            (_, None) => Self::Removed,
            _ => Self::Changed,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectDiff {
    #[serde(flatten)]
    pub object: ObjectRef,
    pub change: Change,
    /// This is empty for an object that is added or removed as a whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldDiff>,
    /// These patches would keep the edit. There are none if it cannot be kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<Patch>,
    /// This says why there are no patches, if the fields do not show it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cannot_keep: Option<String>,
    /// The object has a pause annotation of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub too_large: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldDiff {
    pub path: String,
    pub change: Change,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
    /// This says why the values are left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden: Option<Hidden>,
    #[serde(flatten)]
    pub author: Author,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hidden {
    Secret,
    TooLarge,
}

/// The author is the field manager that owns a field, with the time when it last wrote the object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
}

impl ObjectDiff {
    pub fn whole(object: ObjectRef, change: Change) -> Self {
        Self {
            object,
            change,
            fields: Vec::new(),
            patches: Vec::new(),
            cannot_keep: None,
            paused: false,
            too_large: false,
        }
    }

    pub fn unkeepable(self, why: &str) -> Self {
        Self {
            patches: Vec::new(),
            cannot_keep: Some(why.to_owned()),
            ..self
        }
    }

    /// Returns why patches cannot keep this edit, if they cannot.
    pub fn obstacle(&self) -> Option<&str> {
        let secret = self
            .fields
            .iter()
            .any(|field| field.hidden == Some(Hidden::Secret));
        self.patches.is_empty().then_some(match self.change {
            Change::Added => "a patch cannot add an object",
            Change::Removed => "a patch cannot remove an object",
            Change::Changed if secret => "it holds secret values, which never go into a patch",
            Change::Changed => self
                .cannot_keep
                .as_deref()
                .unwrap_or("the change is too large"),
        })
    }
}

/// This holds two versions of an object, with their secret fields masked.
pub struct Versions {
    object: ObjectRef,
    before: Value,
    after: Value,
    /// Every value but the labels is secret.
    is_secret: bool,
    secrets: SecretValues,
}

impl Versions {
    /// `known` adds to what either version marks as secret.
    pub fn new(object: ObjectRef, before: &Value, after: &Value, known: &SecretFields) -> Self {
        let fields = (SecretFields::of(before).and(&SecretFields::of(after))).and(known);
        Self {
            object,
            before: fields.comparable(before),
            after: fields.comparable(after),
            is_secret: fields.is_whole(),
            secrets: fields.values([before, after]),
        }
    }

    /// Returns `None` if the versions are the same.
    pub fn diff(&self, author: impl Fn(&Path) -> Author) -> Option<ObjectDiff> {
        let field = |found: fields::Difference| {
            let values = || found.before.iter().chain(&found.after);
            let is_secret = (self.is_secret && !found.path.starts_with(&["metadata", "labels"]))
                || values().any(|it| secret_fields::has_hidden(it) || self.secrets.appear_in(it));
            let is_large = |value: &Value| value.to_string().len() > limits::DIFF_VALUE_BYTES;
            let hidden = match is_secret {
                true => Some(Hidden::Secret),
                false => values().any(is_large).then_some(Hidden::TooLarge),
            };
            FieldDiff {
                path: found.path.to_string(),
                change: Change::of(found.before.as_ref(), found.after.as_ref()),
                before: found.before.filter(|_| hidden.is_none()),
                after: found.after.filter(|_| hidden.is_none()),
                author: author(&found.path),
                hidden,
            }
        };
        let differences = fields::differences(&self.before, &self.after);
        let fields: Vec<FieldDiff> = differences.into_iter().map(field).collect();
        (!fields.is_empty()).then(|| ObjectDiff {
            fields,
            ..ObjectDiff::whole(self.object.clone(), Change::Changed)
        })
    }

    /// Returns the diff with the patches that would keep the edit, unless they would hold a hidden
    /// value.
    pub fn edit(&self, growth: Growth, author: impl Fn(&Path) -> Author) -> Option<ObjectDiff> {
        let diff = self.diff(author)?;
        if diff.fields.iter().any(|field| field.hidden.is_some()) {
            return Some(diff);
        }
        let patches = patches(&self.object.target(), &self.before, &self.after, growth);
        Some(match secret_fields::has_hidden(&patches) {
            true => diff.unkeepable("its patch would replace a list that holds a secret value"),
            false => ObjectDiff { patches, ..diff },
        })
    }
}

/// Compares two lists of manifests. With a `growth`, each change comes with its patches.
pub fn lists(before: &[Value], after: &[Value], growth: Option<Growth>) -> Vec<ObjectDiff> {
    let mut pairs: BTreeMap<(ObjectRef, &str), [Option<&Value>; 2]> = BTreeMap::new();
    for (side, list) in [before, after].into_iter().enumerate() {
        for (key, object) in list.iter().filter_map(|it| Some((ObjectRef::of(it)?, it))) {
            pairs
                .entry((key, manifest::hook_events(object)))
                .or_default()[side] = Some(object);
        }
    }
    let compare = |((object, _), pair): ((ObjectRef, &str), [Option<&Value>; 2])| match pair {
        [Some(before), Some(after)] => {
            let versions = Versions::new(object, before, after, &SecretFields::default());
            match growth {
                Some(growth) => versions.edit(growth, |_| Author::default()),
                None => versions.diff(|_| Author::default()),
            }
        }
        [before, after] => Some(ObjectDiff::whole(object, Change::of(before, after))),
    };
    pairs.into_iter().filter_map(compare).collect()
}
