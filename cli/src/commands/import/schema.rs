//! Filters fields by the schemas of Pennant's CRDs, so that no second list of fields is needed.

use std::sync::LazyLock;

use pennant_api::Side;
use serde_json::{Map, Value};

use super::fields::Field;

/// Returns the schema of the spec of one of the hub's kinds.
pub fn spec_of(kind: &str) -> &'static Value {
    static CRDS: LazyLock<Vec<Value>> = LazyLock::new(|| Side::Hub.crds());
    let crd = CRDS.iter().find(|crd| crd["spec"]["names"]["kind"] == kind);
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    crd.and_then(|crd| crd.pointer(spec))
        .unwrap_or(&Value::Null)
}

/// Checks types, enums, lengths and required fields, but not patterns or CEL rules.
pub fn filter_by_schema(mut field: Field, schema: &Value) -> Option<Value> {
    if field.peek().is_null() {
        return None;
    }
    let length = match field.peek() {
        Value::Array(items) => items.len(),
        other => other.as_str().map_or(0, |text| text.chars().count()),
    };
    let most = schema["maxItems"].as_u64().or(schema["maxLength"].as_u64());
    if let Some(most) = most.filter(|most| length as u64 > *most) {
        field.location.fault(format!(
            "has a length of {length}, and Pennant takes {most}"
        ));
    }
    if let Some(choices) = schema["enum"].as_array() {
        let names: Vec<&str> = choices.iter().filter_map(Value::as_str).collect();
        return field.typed(|value| choices.contains(value), &names.join(" or "));
    }
    if let Some(properties) = schema["properties"].as_object() {
        let mut map = Map::new();
        for (key, property) in properties {
            let child = field.take(key);
            let required = schema["required"].as_array();
            if child.peek().is_null()
                && required.is_some_and(|all| all.iter().any(|name| name == key))
            {
                child.location.fault("is missing");
            }
            map.extend(filter_by_schema(child, property).map(|value| (key.clone(), value)));
        }
        return Some(map.into());
    }
    match schema["type"].as_str() {
        Some("array") => Some(
            (field.items().into_iter())
                .filter_map(|item| filter_by_schema(item, &schema["items"]))
                .collect(),
        ),
        Some("string") => field.text().map(Value::from),
        Some("boolean") => field.typed(Value::is_boolean, "true or false"),
        _ => Some(field.into_value()),
    }
}
