//! Finds the secret fields of a manifest, and keeps them out of what people see.
//!
//! The annotation `pennant.dev/secret` holds `true` for the whole object, or a [`Mask`] as JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use pennant_api::{digest::Digest, names};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::manifest;

/// This text replaces a secret value or key.
pub const HIDDEN: &str = "(hidden)";
/// In a mask, this key stands for every key or item that is not listed. Their names are secret too.
pub const OTHERS: &str = "*";

/// A word of a secret that is shorter than this is removed from a text only where it stands alone.
const LONG_WORD_BYTES: usize = 4;
/// A value that is shorter than this could appear anywhere by chance, so copies of it are not
/// hidden.
const DISTINCTIVE_BYTES: usize = 8;

/// A mask is a tree with the shape of an object. It names a list's items by one of their fields, as
/// in `name=app`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Mask {
    /// This says whether everything at this place is secret.
    All(bool),
    Parts(BTreeMap<String, Mask>),
}

impl Mask {
    /// Returns the key for the item of a list whose `field` has this value.
    pub fn item_key(field: &str, value: &Value) -> String {
        match value {
            Value::String(text) => format!("{field}={text}"),
            other => format!("{field}={other}"),
        }
    }

    /// Puts what `replacement` gives in the place of each secret.
    fn hide(&self, value: &mut Value, replacement: &mut dyn FnMut(Value) -> String) {
        match (self, value) {
            (Self::All(false), _) | (_, Value::Null) => {}
            (Self::Parts(parts), Value::Object(map)) => hide_fields(parts, map, replacement),
            (Self::Parts(parts), Value::Array(items)) if let Some(field) = item_field(parts) => {
                let hides_others = parts.contains_key(&format!("{field}={OTHERS}"));
                for item in items {
                    match parts.get(&Self::item_key(field, &item[field])) {
                        Some(mask) => mask.hide(item, replacement),
                        None if hides_others => *item = json!({field: replacement(item.take())}),
                        None => {}
                    }
                }
            }
            (_, value) => *value = replacement(value.take()).into(),
        }
    }
}

fn item_field(parts: &BTreeMap<String, Mask>) -> Option<&str> {
    Some(parts.keys().next()?.split_once('=')?.0)
}

fn hide_fields(
    parts: &BTreeMap<String, Mask>,
    map: &mut Map<String, Value>,
    replacement: &mut dyn FnMut(Value) -> String,
) {
    let mut others = Vec::new();
    for (name, mut value) in std::mem::take(map) {
        match parts.get(&name) {
            Some(mask) => mask.hide(&mut value, replacement),
            None if parts.contains_key(OTHERS) => {
                others.push(json!([name, value]));
                continue;
            }
            None => {}
        }
        map.insert(name, value);
    }
    if !others.is_empty() {
        map.insert(HIDDEN.to_owned(), replacement(others.into()).into());
    }
}

/// This says what is secret in one object, according to all of its known versions.
#[derive(Clone, Debug, Default)]
pub struct SecretFields {
    /// Every value but the labels is secret.
    whole: bool,
    masks: Vec<Mask>,
}

impl SecretFields {
    pub fn of(object: &Value) -> Self {
        let mark = object["metadata"]["annotations"][names::SECRET].as_str();
        let mask = mark
            .and_then(|text| serde_json::from_str(text).ok())
            .filter(|mask| matches!(mask, Mask::Parts(_)));
        Self {
            whole: manifest::is_secret(object)
                || (mask.is_none() && manifest::holds_secrets(object)),
            masks: Vec::from_iter(mask),
        }
    }

    /// Adds what `other` marks as secret.
    pub fn and(mut self, other: &Self) -> Self {
        self.whole |= other.whole;
        for mask in &other.masks {
            if !self.masks.contains(mask) {
                self.masks.push(mask.clone());
            }
        }
        self
    }

    pub fn is_whole(&self) -> bool {
        self.whole
    }

    pub fn is_empty(&self) -> bool {
        !self.whole && self.masks.is_empty()
    }

    fn replaced(&self, object: &Value, replacement: &mut dyn FnMut(Value) -> String) -> Value {
        let mut object = object.clone();
        for mask in &self.masks {
            mask.hide(&mut object, replacement);
        }
        object
    }

    /// Returns the object with [`HIDDEN`] in its masked fields.
    pub fn masked(&self, object: &Value) -> Value {
        self.replaced(object, &mut |_| HIDDEN.to_owned())
    }

    /// Masks the object as [`Self::masked`] does, with replacements that are equal only if their
    /// secrets are.
    pub fn comparable(&self, object: &Value) -> Value {
        static KEY: LazyLock<[u8; 32]> = LazyLock::new(rand::random);
        self.replaced(object, &mut |secret| {
            let digest = Digest::keyed(&*KEY, secret.to_string().as_bytes());
            format!("{HIDDEN}{}", digest.short())
        })
    }

    /// Returns the object as people may see it.
    pub fn shown(&self, object: &Value) -> Value {
        let masked = self.masked(object);
        let mut shown = masked.clone();
        if self.whole {
            hide_scalars(&mut shown);
            let kind = manifest::is_secret(object).then_some("/type");
            let metadata = ["/metadata/name", "/metadata/namespace", "/metadata/labels"];
            for at in ["/apiVersion", "/kind"]
                .into_iter()
                .chain(metadata)
                .chain(kind)
            {
                if let Some((slot, open)) = shown.pointer_mut(at).zip(masked.pointer(at)) {
                    slot.clone_from(open);
                }
            }
        }
        shown
    }

    /// Returns what the masked fields of these versions of the object hold.
    pub fn values<'a>(&self, versions: impl IntoIterator<Item = &'a Value>) -> SecretValues {
        versions
            .into_iter()
            .flat_map(|it| self.secrets(it))
            .collect()
    }

    /// Returns the value of each masked field, in the object's order.
    pub fn secrets(&self, object: &Value) -> Vec<Value> {
        let mut secrets = Vec::new();
        // Each mask gets a fresh copy, so that it sees the values that another mask covers.
        for mask in &self.masks {
            mask.hide(&mut object.clone(), &mut |secret| {
                secrets.push(secret);
                String::new()
            });
        }
        secrets
    }
}

fn hide_scalars(value: &mut Value) {
    match value {
        Value::Object(map) => map.values_mut().for_each(hide_scalars),
        Value::Array(items) => items.iter_mut().for_each(hide_scalars),
        Value::Null => {}
        scalar => *scalar = HIDDEN.into(),
    }
}

fn collect(value: Value, texts: &mut BTreeSet<String>) {
    match value {
        Value::Object(map) => map.into_iter().for_each(|(name, field)| {
            texts.insert(name);
            collect(field, texts);
        }),
        Value::Array(items) => items.into_iter().for_each(|item| collect(item, texts)),
        Value::String(text) => drop(texts.insert(text)),
        Value::Null => {}
        scalar => drop(texts.insert(scalar.to_string())),
    }
}

/// Returns whether [`HIDDEN`] appears anywhere in `value`.
pub fn has_hidden(value: &impl Serialize) -> bool {
    json!(value).to_string().contains(HIDDEN)
}

/// These are the texts in an object's masked fields, keys included.
#[derive(Default)]
pub struct SecretValues(BTreeSet<String>);

impl FromIterator<Value> for SecretValues {
    fn from_iter<I: IntoIterator<Item = Value>>(secrets: I) -> Self {
        let mut texts = BTreeSet::new();
        secrets.into_iter().for_each(|it| collect(it, &mut texts));
        Self(texts)
    }
}

impl SecretValues {
    pub fn contains(&self, text: &str) -> bool {
        self.0.contains(text)
    }

    /// Returns whether any of the secrets has been copied into `value`.
    pub fn appear_in(&self, value: &Value) -> bool {
        let mut texts = BTreeSet::new();
        collect(value.clone(), &mut texts);
        let mut distinctive = self
            .0
            .iter()
            .filter(|secret| secret.len() >= DISTINCTIVE_BYTES);
        distinctive.any(|secret| texts.iter().any(|text| text.contains(secret)))
    }

    /// Removes the secrets from a message. It also removes their single words, since a message may
    /// escape a value or quote a part of it.
    pub fn cut_from(&self, message: &str) -> String {
        let is_separator = |c: char| !c.is_alphanumeric();
        let words = self.0.iter().flat_map(|text| text.split(is_separator));
        let secrets: BTreeSet<&str> = words.chain(self.0.iter().map(String::as_str)).collect();
        let mut cut = vec![false; message.len()];
        for secret in secrets.into_iter().filter(|secret| !secret.is_empty()) {
            for (start, _) in message.match_indices(secret) {
                let end = start + secret.len();
                let neighbours = [
                    message[..start].chars().next_back(),
                    message[end..].chars().next(),
                ];
                if secret.len() >= LONG_WORD_BYTES
                    || neighbours.into_iter().flatten().all(is_separator)
                {
                    cut[start..end].fill(true);
                }
            }
        }
        let mut rest = String::new();
        for (at, c) in message.char_indices() {
            match (cut[at], at > 0 && cut[at - 1]) {
                (false, _) => rest.push(c),
                (true, false) => rest.push_str(HIDDEN),
                (true, true) => {}
            }
        }
        rest
    }

    /// Hides each text of `value` into which a secret has been copied.
    pub fn hide_copies(&self, value: &mut Value) {
        match value {
            Value::Object(map) => {
                map.retain(|name, _| !self.appear_in(&name.as_str().into()));
                map.values_mut().for_each(|field| self.hide_copies(field));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_copies(item)),
            scalar if self.appear_in(scalar) => *scalar = HIDDEN.into(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn marked(mask: &Value, spec: Value) -> Value {
        let annotations = json!({names::SECRET: json!({"spec": mask}).to_string()});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "annotations": annotations}, "spec": spec})
    }

    fn shown(mask: Value, spec: Value) -> Value {
        let object = marked(&mask, spec);
        SecretFields::of(&object).shown(&object)["spec"].take()
    }

    #[test]
    fn a_mask_hides_values_keys_and_items_and_nothing_else() {
        assert_eq!(
            shown(json!({"a": true, "gone": true}), json!({"a": [1], "b": 2})),
            json!({"a": HIDDEN, "b": 2})
        );
        assert_eq!(
            shown(
                json!({"*": true, "b": false}),
                json!({"alice": 1, "b": 2, "eve": 3})
            ),
            json!({HIDDEN: HIDDEN, "b": 2})
        );
        let env = json!([{"name": "A", "value": "1"}, {"name": "PW", "value": "2"}]);
        assert_eq!(
            shown(json!({"name=PW": {"value": true}}), env.clone()),
            json!([{"name": "A", "value": "1"}, {"name": "PW", "value": HIDDEN}])
        );
        assert_eq!(
            shown(json!({"name=*": true, "name=A": false}), env.clone()),
            json!([{"name": "A", "value": "1"}, {"name": HIDDEN}])
        );
        assert_eq!(shown(json!({"of another shape": true}), env), HIDDEN);
    }

    #[test]
    fn a_mark_that_is_no_mask_hides_everything() {
        for mark in ["true", "yes", "{", "[]", r#"{"spec": 1}"#] {
            let mut object = marked(&Value::Null, json!({"a": "pw"}));
            object["metadata"]["annotations"][names::SECRET] = mark.into();
            let shown = SecretFields::of(&object).shown(&object);
            assert_eq!(
                (&shown["spec"]["a"], &shown["kind"]),
                (&json!(HIDDEN), &json!("Pod")),
                "{mark}"
            );
        }
    }

    #[test]
    fn a_message_keeps_all_but_the_secret() {
        let object = marked(
            &json!({"a": true}),
            json!({"a": {"k": "first line\nsecond", "pin": 42}}),
        );
        let values = SecretFields::of(&object).values([&object]);
        assert_eq!(
            values.cut_from(r#"a: "first line\nsecond", 42; memory: 1420MB"#),
            r#"a: "(hidden) (hidden)\n(hidden)", (hidden); memory: 1420MB"#
        );
    }

    proptest! {
        #[test]
        fn no_spelling_of_a_secret_stays_in_a_message(secret in "[A-F]{4,9}([ \"\n\\\\é][A-F]{4,9}){0,3}") {
            let object = marked(&json!({"a": true}), json!({"a": secret}));
            let values = SecretFields::of(&object).values([&object]);
            let left = values.cut_from(&format!("invalid: {secret} or {secret:?}"));
            prop_assert!(left.starts_with("invalid: ") && !left.contains(|c: char| c.is_ascii_uppercase()), "{left}");
        }
    }
}
