//! Tells which rendered objects hold secrets, by comparing two renders. Pure.

use serde_json::Value;

use super::Rendered;
use crate::{digest::Digest, manifest::Head, pack::Manifest};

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

/// `second` is the render with decoys, if the source can give another result at all.
pub fn sort_out(first: Vec<Value>, second: Option<&[Value]>) -> Rendered {
    let twins: Option<std::collections::HashMap<String, &Value>> = second.map(|all| {
        all.iter()
            .map(|object| (identity(object), object))
            .collect()
    });
    let (mut private, mut skeleton) = (false, Vec::new());
    let mut masked = Vec::new();
    let manifests = first.into_iter().enumerate().map(|(n, object)| {
        let twin = twins.as_ref().map_or(Some(&object), |twins| {
            twins.get(&identity(&object)).copied()
        });
        let differs = twin != Some(&object);
        private |= differs;
        let secret = differs || Head::of(&object).is_ok_and(|head| head.is_secret());
        if secret {
            let mut common = twin.map_or(object.clone(), |twin| in_common(&object, twin));
            common.sort_all_objects();
            skeleton.push(common.to_string());
            masked.push((n, mask(&object, twin)));
        }
        Manifest {
            place: format!("object {}", n + 1),
            object,
            secret,
        }
    });
    let manifests = manifests.collect();
    Rendered {
        manifests,
        masked,
        private,
        skeleton: Digest::of_parts(skeleton),
    }
}

fn identity(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!(
        "{} {} {} {}",
        object["apiVersion"], object["kind"], metadata["namespace"], metadata["name"]
    )
}

fn mask(object: &Value, twin: Option<&Value>) -> Value {
    let head = serde_json::json!({"apiVersion": object["apiVersion"], "kind": object["kind"]});
    let mut shown = in_common(object, twin.unwrap_or(&head));
    if Head::of(object).is_ok_and(|head| head.is_secret()) {
        for pointer in ["/data", "/stringData", "/metadata/annotations"] {
            if let Some(field) = shown.pointer_mut(pointer).filter(|field| !field.is_null()) {
                *field = in_common(field, &serde_json::json!({}));
            }
        }
    }
    shown
}

/// `a`, masked wherever `b` differs.
fn in_common(a: &Value, b: &Value) -> Value {
    match (a, b) {
        (Value::Object(map), Value::Object(_)) => Value::Object(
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
    use serde_json::json;

    use super::*;

    fn render(password: &str, label: &str) -> Vec<Value> {
        let map = |name, data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
        vec![
            map("plain", json!({"k": "1"})),
            map(
                "derived",
                json!({"url": format!("db://{password}"), "label": label}),
            ),
        ]
    }

    #[test]
    fn what_differs_between_renders_is_secret() {
        let sorted = |a, b, label| sort_out(render(a, label), Some(&render(b, label)));
        let random = sorted("one", "two", "v1");
        assert_eq!(
            random
                .manifests
                .iter()
                .map(|m| m.secret)
                .collect::<Vec<_>>(),
            [false, true]
        );
        assert!(random.private && !sorted("one", "one", "v1").private);
        assert_eq!(random.skeleton, sorted("three", "four", "v1").skeleton);
        assert_ne!(random.skeleton, sorted("one", "two", "v2").skeleton);
    }

    #[test]
    fn if_the_second_render_fails_everything_is_secret() {
        assert!(
            sort_out(render("one", ""), Some(&[]))
                .manifests
                .iter()
                .all(|manifest| manifest.secret)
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
