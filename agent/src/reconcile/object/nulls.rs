//! Removes a custom resource's nulls that the server refuses in an apply, though it drops them when
//! kubectl sends them. Other nulls stay, since a null can mean something in the schema.

use std::collections::HashSet;

use pennant_runtime::client;
use serde_json::Value;

/// Returns `body` without the refused nulls, or `None` if the error names none of them.
pub fn without_refused(body: &Value, error: &client::Error) -> Option<Value> {
    let client::Error::Api(status) = error else {
        return None;
    };
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let refused: HashSet<String> = causes.map(|cause| without_indices(&cause.field)).collect();
    let mut rest = Some(body).filter(|_| status.code == 422)?.clone();
    strip(&mut rest, "", &refused);
    (rest != *body).then_some(rest)
}

/// Drops list indices: the server's refer to the merged list, which may have others' items.
fn without_indices(field: &str) -> String {
    let parts = field
        .split(['[', ']'])
        .filter(|part| part.parse::<usize>().is_err());
    format!(".{}", parts.collect::<String>())
}

fn strip(value: &mut Value, path: &str, refused: &HashSet<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| strip(item, path, refused)),
        Value::Object(map) => map.retain(|name, field| {
            let path = format!("{path}.{name}");
            strip(field, &path, refused);
            !(field.is_null() && refused.contains(&path))
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_nulls_that_the_server_refused_are_dropped() {
        let body = json!({"spec": {"a": null, "b": 1, "list": [{"c": null}]}});
        for (code, field, wanted) in [
            (
                422,
                "spec.a",
                Some(json!({"spec": {"b": 1, "list": [{"c": null}]}})),
            ),
            (
                422,
                "spec.list[3].c",
                Some(json!({"spec": {"a": null, "b": 1, "list": [{}]}})),
            ),
            (422, "spec.b", None),
            (500, "spec.a", None),
        ] {
            let status = json!({"code": code, "details": {"causes": [{"field": field}]}});
            let error = client::Error::Api(serde_json::from_value(status).unwrap());
            assert_eq!(without_refused(&body, &error), wanted, "{code} {field}");
        }
    }
}
