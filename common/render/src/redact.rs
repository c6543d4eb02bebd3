//! Marks the fields that secret and generated values reach, by comparing renders.

use std::collections::{BTreeMap, HashMap};

use pennant_api::{Problem, names};
use pennant_manifest::{
    diff, manifest,
    secret_fields::{Mask, OTHERS, SecretFields},
};
use serde_json::{Value, json};

use crate::{
    object::{self, Object},
    placeholder::Vocabulary,
};

/// A mask gets only a part of the 256 KiB that all of an object's annotations may take.
const MASK_BYTES: usize = 32 << 10;
/// A mask that is too large is cut to this depth first, and then to smaller ones.
const MASK_DEPTH: usize = 12;

/// These renders are compared with the real one. Each is `None` if it could not differ.
#[derive(Default)]
pub struct ControlRenders<'a> {
    /// This render had the same inputs, so it differs only in generated values.
    pub repeated: Option<&'a [Object]>,
    /// This render had placeholders for the secrets. It is empty if it failed, and then every field
    /// counts as secret.
    pub with_placeholders: Option<&'a [Object]>,
    /// Some of the secrets came from lookups.
    pub looked_up: bool,
}

pub fn mark_all(
    objects: &[Object],
    controls: &ControlRenders<'_>,
    words: &Vocabulary,
) -> Result<Vec<Object>, Problem> {
    let [repeated, with_placeholders] = [controls.repeated, controls.with_placeholders]
        .map(|control| counterparts(objects, control.unwrap_or(objects)));
    let each = objects.iter().zip(repeated).zip(with_placeholders).map(
        |((object, repeated), with_placeholders)| {
            let (is_random, is_derived) =
                (repeated != Some(object), with_placeholders != Some(object));
            if !is_random && !is_derived {
                return Ok(object.clone());
            }
            let mut value = object.value();
            let others = [repeated, with_placeholders]
                .map(|control| control.map_or_else(|| skeleton(&value), Object::value));
            mark(&mut value, others.into(), words);
            if object.key().is_secret() && (is_random || controls.looked_up) {
                annotate(&mut value, names::GENERATED, "true");
            }
            Object::new(value)
        },
    );
    each.collect()
}

/// Returns the counterpart in `control` of each object.
fn counterparts<'a>(objects: &'a [Object], control: &'a [Object]) -> Vec<Option<&'a Object>> {
    let mut both = object::slots(&[objects, control]);
    let theirs: HashMap<_, _> = both.pop().into_iter().flatten().collect();
    let ours = both.into_iter().flatten();
    ours.map(|(slot, _)| theirs.get(&slot).copied()).collect()
}

/// Returns a control for an object that has no counterpart. It shares only the type and the names
/// of the top fields.
fn skeleton(object: &Value) -> Value {
    let keys_only = |map: &Value| -> Value {
        let names = map.as_object().into_iter().flat_map(|map| map.keys());
        names.map(|name| (name.clone(), Value::Null)).collect()
    };
    let mut skeleton = keys_only(object);
    skeleton["metadata"] = keys_only(&object["metadata"]);
    (skeleton["apiVersion"], skeleton["kind"]) =
        (object["apiVersion"].clone(), object["kind"].clone());
    skeleton
}

/// Marks what differs from any of `controls`, and what the object marks already.
pub fn mark(object: &mut Value, mut controls: Vec<Value>, words: &Vocabulary) {
    let own = SecretFields::of(object);
    controls.push(match manifest::is_secret(object) {
        true => own.masked(object),
        false => own.shown(object),
    });
    let Some(Mask::Parts(mut parts)) = between(object, &Vec::from_iter(&controls), words) else {
        return;
    };
    // The agent applies a Secret's stringData as data.
    if let Some(text) = parts
        .get("stringData")
        .cloned()
        .filter(|_| manifest::is_secret(object))
    {
        let both = match (parts.remove("data"), text) {
            (Some(Mask::Parts(data)), Mask::Parts(text)) => {
                Mask::Parts(data.into_iter().chain(text).collect())
            }
            (None, text) => text,
            _ => Mask::All(true),
        };
        parts.insert("data".to_owned(), both);
    }
    let mask = Mask::Parts(parts);
    let depths = [usize::MAX].into_iter().chain((1..=MASK_DEPTH).rev());
    let mut texts = depths.map(|depth| json!(cut(&mask, depth)).to_string());
    let text = texts.find(|text| text.len() <= MASK_BYTES);
    annotate(object, names::SECRET, text.as_deref().unwrap_or("true"));
}

pub fn annotate(object: &mut Value, name: &str, value: &str) {
    json_patch::merge(object, &json!({"metadata": {"annotations": {name: value}}}));
}

/// Replaces each part of the mask below `depth` with one that hides everything there.
fn cut(mask: &Mask, depth: usize) -> Mask {
    match (mask, depth.checked_sub(1)) {
        (Mask::Parts(parts), Some(below)) => Mask::Parts(
            parts
                .iter()
                .map(|(name, part)| (name.clone(), cut(part, below)))
                .collect(),
        ),
        (Mask::Parts(_), None) => Mask::All(true),
        (leaf, _) => leaf.clone(),
    }
}

/// Returns the mask of what differs, or `None` if every control has all that `value` has.
fn between(value: &Value, controls: &[&Value], words: &Vocabulary) -> Option<Mask> {
    let controls: Vec<&Value> = controls
        .iter()
        .copied()
        .filter(|control| *control != value)
        .collect();
    match value {
        _ if controls.is_empty() => None,
        Value::Object(map) if controls.iter().all(|control| control.is_object()) => {
            // A key that a control lacks may only be disabled there. If the control has another key
            // in its place, the key itself comes from a secret.
            let is_renamed = (controls.iter().filter_map(|control| control.as_object()))
                .any(|control| control.keys().any(|name| !map.contains_key(name)));
            let fields = map.iter().map(|(name, field)| {
                let is_shared = controls.iter().all(|control| control.get(name).is_some());
                let theirs: Vec<&Value> = controls.iter().map(|control| &control[name]).collect();
                (is_shared || (!is_renamed && words.knows(name)))
                    .then(|| (name.clone(), between(field, &theirs, words)))
            });
            mask_of_parts(fields, OTHERS.to_owned())
        }
        Value::Array(items) if let Some(field) = common_identity(items, &controls) => {
            let items = items.iter().map(|item| {
                let theirs = controls.iter().map(|control| {
                    control
                        .as_array()?
                        .iter()
                        .find(|it| it[field] == item[field])
                });
                let theirs: Vec<&Value> = theirs.collect::<Option<_>>()?;
                Some((
                    Mask::item_key(field, &item[field]),
                    between(item, &theirs, words),
                ))
            });
            mask_of_parts(items, format!("{field}={OTHERS}"))
        }
        _ => Some(Mask::All(true)),
    }
}

fn common_identity(items: &[Value], controls: &[&Value]) -> Option<&'static str> {
    let mut fields = controls
        .iter()
        .map(|control| diff::identity(items, control.as_array()?));
    let first = fields.next()??;
    fields.all(|field| field == Some(first)).then_some(first)
}

/// Each part is `None` if its name is secret, and otherwise has its name and its mask.
fn mask_of_parts(
    parts: impl Iterator<Item = Option<(String, Option<Mask>)>>,
    others: String,
) -> Option<Mask> {
    let parts: Vec<_> = parts.collect();
    let hides_names = parts.iter().any(Option::is_none);
    let open = hides_names.then_some(Mask::All(false));
    let named = parts.into_iter().flatten();
    let mut masks: BTreeMap<String, Mask> = named
        .filter_map(|(name, mask)| Some((name, mask.or(open.clone())?)))
        .collect();
    masks.extend(hides_names.then_some((others, Mask::All(true))));
    (!masks.is_empty()).then_some(Mask::Parts(masks))
}

/// Returns the object as people may see it, without the marks that were put on it here.
pub fn shown(object: &Object) -> Value {
    let mut value = object.value();
    let fields = SecretFields::of(&value);
    if let Some(Value::Object(metadata)) = value.get_mut("metadata").filter(|_| !fields.is_empty())
    {
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations
                .retain(|name, _| ![names::SECRET, names::GENERATED].contains(&name.as_str()));
        }
        metadata.retain(|_, field| *field != json!({}));
    }
    fields.shown(&value)
}

#[cfg(test)]
mod tests {
    use pennant_manifest::secret_fields::HIDDEN;
    use proptest::prelude::*;

    use super::*;
    use crate::object::fixtures::map;

    fn shown_beside(objects: &[Object], with_placeholders: &[Object]) -> Vec<Value> {
        let mut words = Vocabulary::default();
        words.add_source("optional: 1");
        let controls = ControlRenders {
            with_placeholders: Some(with_placeholders),
            ..ControlRenders::default()
        };
        let marked = mark_all(objects, &controls, &words).unwrap();
        for object in &marked {
            let annotations = object.value()["metadata"]["annotations"].to_string();
            assert!(!annotations.contains("SECRET"), "{annotations}");
        }
        marked.iter().map(shown).collect()
    }

    fn data(real: Value, placeholder: Value) -> Value {
        shown_beside(&[map("a", real)], &[map("a", placeholder)])[0]["data"].take()
    }

    #[test]
    fn only_what_a_secret_reaches_is_hidden() {
        assert_eq!(
            data(json!({"a": "SECRET", "b": 1}), json!({"a": "x", "b": 1})),
            json!({"a": HIDDEN, "b": 1})
        );
        assert_eq!(
            data(json!({"SECRET": 1, "b": 1}), json!({"x": 1, "b": 1})),
            json!({HIDDEN: HIDDEN, "b": 1})
        );
        assert_eq!(
            data(json!({"SECRET": 1, "b": 1}), json!({"b": 1})),
            json!({HIDDEN: HIDDEN, "b": 1})
        );
        assert_eq!(
            data(json!({"optional": 1, "b": 1}), json!({"b": 1})),
            json!({"optional": HIDDEN, "b": 1})
        );
        let env = |name: &str, value: &str| json!([{"name": "A", "value": "1"}, {"name": name, "value": value}]);
        assert_eq!(data(env("PW", "SECRET"), env("PW", "x")), env("PW", HIDDEN));
        assert_eq!(
            data(env("SECRET", "1"), env("x", "1"))[1],
            json!({"name": HIDDEN})
        );
        assert_eq!(data(json!(["-v", "SECRET"]), json!(["-v", "x"])), HIDDEN);
    }

    #[test]
    fn an_object_with_a_random_name_has_a_counterpart_and_one_with_none_is_all_hidden() {
        let render = |name| [map("plain", json!({"k": 1})), map(name, json!({"k": 2}))];
        let shown = shown_beside(&render("one"), &render("two"));
        assert_eq!(
            (&shown[1]["metadata"]["name"], &shown[1]["data"]),
            (&json!(HIDDEN), &json!({"k": 2}))
        );
        assert_eq!(shown_beside(&render("one"), &[])[0]["data"], HIDDEN);
    }

    #[test]
    fn a_mask_that_is_too_large_hides_more() {
        let many = |value: &str| {
            (0..9_000)
                .map(|n| (format!("key{n}"), value))
                .collect::<Value>()
        };
        assert_eq!(data(many("SECRET"), many("x")), HIDDEN);
    }

    /// Generates trees in which some keys, names and values are `SECRET`.
    fn trees() -> impl Strategy<Value = Value> {
        let text = || prop::sample::select(&["SECRET", "open"][..]);
        text()
            .prop_map(Value::from)
            .prop_recursive(4, 24, 4, move |inner| {
                (0..3, prop::collection::vec((text(), inner), 0..4)).prop_map(|(shape, parts)| {
                    let all = (0..)
                        .zip(parts)
                        .map(|(n, (name, it))| (format!("{name}{n}"), it));
                    match shape {
                        0 => all.collect::<Value>(),
                        1 => all
                            .map(|(name, it)| json!({"name": name, "value": it}))
                            .collect(),
                        _ => all.map(|(_, it)| it).collect(),
                    }
                })
            })
    }

    proptest! {
        #[test]
        fn no_secret_value_or_key_is_shown(real in trees()) {
            let placeholder: Value = serde_json::from_str(&real.to_string().replace("SECRET", "x")).unwrap();
            let shown = data(real.clone(), placeholder.clone());
            prop_assert!(!shown.to_string().contains("SECRET"), "{shown}");
            prop_assert!(real != placeholder || shown == real);
        }
    }
}
