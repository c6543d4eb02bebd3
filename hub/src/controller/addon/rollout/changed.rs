//! Says in which fields a revision differs from the one before. It names no values.

use std::collections::BTreeSet;

use pennant_api::{addon::AddonTemplate, text};
use serde_json::{Value, json};

const NAMED: usize = 5;
const BYTES: usize = 200;

pub fn describe(before: &AddonTemplate, after: &AddonTemplate) -> String {
    let mut fields = Vec::new();
    collect("", &json!(before), &json!(after), &mut fields);
    let more = match fields.len().saturating_sub(NAMED) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    fields.truncate(NAMED);
    format!("changes {}{more}", text::clip(&fields.join(", "), BYTES))
}

/// Lists count as one field, so nothing of `valuesFrom`, which can hold secrets, is named.
fn collect(path: &str, before: &Value, after: &Value, fields: &mut Vec<String>) {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    let maps = [before, after].into_iter().filter_map(Value::as_object);
    let keys = BTreeSet::from_iter(maps.flat_map(|map| map.keys()));
    if before == after {
        return;
    }
    // A fetched source holds only digests here, and the revision's own description says more.
    if path == "source" || keys.is_empty() || !is_map(before) || !is_map(after) {
        return fields.push(path.to_owned());
    }
    for key in keys {
        let below = format!("{path}.{key}");
        collect(
            below.trim_start_matches('.'),
            &before[key],
            &after[key],
            fields,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_named_and_values_are_not() {
        let secret = |value| json!([{"secretRef": {"name": "a"}, "pinned": {"key": value}}]);
        let before = json!({"source": {"template": "a"}, "values": {"image": {"tag": 1, "name": "a"}}, "valuesFrom": secret(1)});
        let after = json!({"source": {"template": "b"}, "values": {"image": {"tag": 2, "name": "a"}, "new": {"on": true}}, "valuesFrom": secret(2)});
        let [before, after] = [before, after].map(|it| serde_json::from_value(it).unwrap());
        assert_eq!(
            describe(&before, &after),
            "changes source, values.image.tag, values.new.on, valuesFrom"
        );
    }
}
