//! Tells which rendered objects hold secrets, by comparing renders. Pure.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Rendered;
use crate::pack::Manifest;
use pennant_common::{
    digest::Digest,
    manifest::{self, Head},
    names,
};

const MASK: &str = "(hidden)";

/// Values of the same shape that have nothing else in common with these.
pub fn decoy(value: &Value) -> Value {
    match value {
        Value::Null => Value::Null,
        Value::Bool(flag) => (!flag).into(),
        Value::Number(number) => (if number.as_i64() == Some(7) { 8 } else { 7 }).into(),
        Value::String(text) => text
            .chars()
            .map(|c| if c == 'x' { 'y' } else { 'x' })
            .collect::<String>()
            .into(),
        Value::Array(items) => items.iter().map(decoy).collect(),
        Value::Object(map) => Value::Object(
            map.iter()
                .map(|(name, value)| (name.clone(), decoy(value)))
                .collect(),
        ),
    }
}

/// `again` is a render with the same inputs, and `decoyed` one with decoys for the secrets. Each is
/// `None` if it could not differ.
pub fn sort_out(first: Vec<Value>, again: Option<&[Value]>, decoyed: Option<&[Value]>) -> Rendered {
    let [again, decoyed] = [again, decoyed].map(|render| {
        Some(
            render?
                .iter()
                .map(|object| (identity(object), object))
                .collect::<HashMap<_, _>>(),
        )
    });
    let (mut rendered, mut skeleton) = (Rendered::default(), Vec::new());
    for (n, mut object) in first.into_iter().enumerate() {
        // With no twin, not even its name can be relied on.
        let bare = json!({"apiVersion": object["apiVersion"], "kind": object["kind"]});
        let [again, decoyed] = [&again, &decoyed].map(|twins| {
            Some(
                twins
                    .as_ref()?
                    .get(&identity(&object))
                    .copied()
                    .unwrap_or(&bare),
            )
            .filter(|twin| **twin != object)
        });
        let differs = again.or(decoyed).is_some();
        if let Some(twin) = again {
            let mut common = if *twin == bare {
                bare.clone()
            } else {
                in_common(&object, twin)
            };
            common.sort_all_objects();
            skeleton.push(common.to_string());
        }
        if differs || manifest::holds_secrets(&object) {
            rendered
                .masked
                .push((n, mask(&object, again.into_iter().chain(decoyed), &bare)));
        }
        if differs && !manifest::holds_secrets(&object) {
            json_patch::merge(
                &mut object,
                &json!({"metadata": {"annotations": {names::SECRET: "true"}}}),
            );
        }
        rendered.private |= differs;
        rendered.manifests.push((
            Manifest {
                place: format!("object {}", n + 1),
                object,
            },
            again.is_some(),
        ));
    }
    Rendered {
        skeleton: Digest::of_parts(skeleton),
        ..rendered
    }
}

fn identity(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!(
        "{} {} {} {}",
        object["apiVersion"], object["kind"], metadata["namespace"], metadata["name"]
    )
}

fn mask<'a>(object: &Value, twins: impl Iterator<Item = &'a Value>, bare: &Value) -> Value {
    let shown = twins.fold(object.clone(), |shown, twin| in_common(&shown, twin));
    if !manifest::holds_secrets(object) {
        return shown;
    }
    let mut open = bare.clone();
    open["metadata"] = json!({"name": shown["metadata"]["name"], "namespace": shown["metadata"]["namespace"], "labels": shown["metadata"]["labels"]});
    if Head::of(object).is_ok_and(|head| head.is_secret()) {
        open["type"] = shown["type"].clone();
    }
    in_common(&shown, &open)
}

/// `a`, masked wherever `b` differs.
fn in_common(a: &Value, b: &Value) -> Value {
    match (a, b) {
        (Value::Object(map), Value::Object(_) | Value::Null) => Value::Object(
            map.iter()
                .map(|(name, value)| (name.clone(), in_common(value, &b[name])))
                .collect(),
        ),
        (Value::Array(items), Value::Array(_)) => items
            .iter()
            .enumerate()
            .map(|(n, item)| in_common(item, &b[n]))
            .collect(),
        _ if a == b => a.clone(),
        _ => MASK.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(name: &str, data: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
    }

    fn render(password: &str, label: &str) -> Vec<Value> {
        vec![
            map("plain", json!({"k": "1"})),
            map(
                "derived",
                json!({"url": format!("db://{password}"), "label": label}),
            ),
        ]
    }

    /// Whether each object is secret, and whether it is random.
    fn classes(rendered: &Rendered) -> Vec<(bool, bool)> {
        rendered
            .manifests
            .iter()
            .map(|(it, random)| (manifest::holds_secrets(&it.object), *random))
            .collect()
    }

    #[test]
    fn what_differs_between_renders_is_secret() {
        let sorted = |a, b, label| sort_out(render(a, label), Some(&render(b, label)), None);
        let random = sorted("one", "two", "v1");
        assert_eq!(classes(&random), [(false, false), (true, true)]);
        assert!(random.private && !sorted("one", "one", "v1").private);
        assert_eq!(random.skeleton, sorted("three", "four", "v1").skeleton);
        assert_ne!(random.skeleton, sorted("one", "two", "v2").skeleton);
        assert_eq!(
            random.shown()[1]["data"],
            json!({"url": MASK, "label": "v1"})
        );
    }

    #[test]
    fn neither_a_random_name_nor_failing_decoys_unsettle_the_skeleton() {
        let named = |name| [render(name, "v1"), vec![map(name, json!({"k": name}))]].concat();
        let sorted = |a, b| sort_out(named(a), Some(&named(b)), Some(&[]));
        assert_eq!(sorted("a", "b").skeleton, sorted("c", "d").skeleton);
        assert_eq!(
            classes(&sorted("a", "b")),
            [(true, false), (true, true), (true, true)]
        );
    }

    #[test]
    fn a_decoy_differs_in_every_value() {
        assert_eq!(
            decoy(&json!({"a": ["x!é", 7, true]})),
            json!({"a": ["yxx", 8, false]})
        );
    }
}
