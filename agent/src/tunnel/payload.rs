//! The body of a session's write. It is sent on as it was parsed, so nothing in it goes unchecked.

use bytes::Bytes;
use http::{HeaderMap, header};
use pennant_manifest::secret_fields::has_hidden;
use serde_json::{Value, json};

use super::{
    call::{ResourceCall, Verb},
    refusal::Refusal,
    session::JSON,
};

const JSON_PATCH: &str = "application/json-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
const TYPES: [&str; 5] = [
    JSON,
    JSON_PATCH,
    APPLY,
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
];

#[derive(Clone)]
pub enum Payload {
    /// DeleteOptions, or a Scale in protobuf. Neither can name another field.
    Opaque(Bytes),
    Json {
        content_type: &'static str,
        value: Value,
    },
}

impl Payload {
    pub fn read(call: &ResourceCall, headers: &HeaderMap, body: Bytes) -> Result<Self, Refusal> {
        let given = headers
            .get(header::CONTENT_TYPE)
            .and_then(|it| it.to_str().ok());
        let given = given
            .and_then(|it| it.split(';').next())
            .unwrap_or(JSON)
            .trim();
        let is_scale =
            call.subresource == "scale" && given == "application/vnd.kubernetes.protobuf";
        if call.verb == Verb::Delete || is_scale {
            return Ok(Self::Opaque(body));
        }
        let content_type = TYPES.into_iter().find(|known| *known == given);
        let parsed = content_type.zip(serde_json::from_slice::<Value>(&body).ok());
        let (content_type, mut value) = parsed.ok_or(Refusal::Unsupported(
            "send anything but JSON; add `--dry-run=client -o yaml | kubectl apply -f -`",
        ))?;
        // managedFields say who made each edit, so only the API server may write them.
        if let Some(Value::Object(metadata)) = value.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        if value
            .as_array()
            .is_some_and(|all| all.iter().any(reaches_managed_fields))
        {
            return Err(Refusal::Unsupported(
                "patch managedFields, or all the metadata at once",
            ));
        }
        Ok(Self::Json {
            content_type,
            value,
        })
    }

    pub fn value(&self) -> &Value {
        match self {
            Self::Opaque(_) => &Value::Null,
            Self::Json { value, .. } => value,
        }
    }

    /// Whether it has a placeholder in it, or an operation that reads a field.
    pub fn touches_hidden_fields(&self) -> bool {
        let reads = |it: &Value| {
            !["add", "remove", "replace"].contains(&it["op"].as_str().unwrap_or_default())
        };
        has_hidden(self.value())
            || self
                .value()
                .as_array()
                .is_some_and(|all| all.iter().any(reads))
    }

    /// Returns a write that fails unless the object is still at this version, or at the caller's.
    pub fn pinned(&self, version: &Value) -> Self {
        let mut pinned = self.clone();
        match &mut pinned {
            Self::Json {
                value: Value::Array(operations),
                ..
            } => {
                operations.push(
                    json!({"op": "add", "path": "/metadata/resourceVersion", "value": version}),
                );
            }
            Self::Json { value, .. }
                if value["metadata"]["resourceVersion"]
                    .as_str()
                    .is_none_or(str::is_empty) =>
            {
                json_patch::merge(value, &json!({"metadata": {"resourceVersion": version}}));
            }
            _ => {}
        }
        pinned
    }
}

fn reaches_managed_fields(operation: &Value) -> bool {
    let reaches = |path: &str| {
        let mut steps = path.split('/').skip(1).zip(["metadata", "managedFields"]);
        steps.all(|(step, wanted)| step == wanted)
    };
    let [path, from] = ["path", "from"].map(|field| operation[field].as_str());
    path.is_none_or(reaches) || from.is_some_and(reaches)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tunnel::call::resource_call;

    fn read(content_type: &str, body: &'static str) -> Option<Payload> {
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, content_type.parse().unwrap())]);
        let call = resource_call("PATCH /api/v1/namespaces/a/configmaps/b").unwrap();
        Payload::read(&call, &headers, body.into()).ok()
    }

    #[test]
    fn a_body_is_checked_as_json_or_not_sent_at_all() {
        for (content_type, body, wanted) in [
            (
                JSON_PATCH,
                r#"[{"op": "replace", "path": "/metadata/labels/a", "value": 1}]"#,
                Some(false),
            ),
            (
                JSON_PATCH,
                r#"[{"op": "copy", "from": "/a", "path": "/b"}]"#,
                Some(true),
            ),
            (
                JSON_PATCH,
                r#"[{"op": "add", "op": "test", "path": "/a"}]"#,
                Some(true),
            ),
            (
                JSON_PATCH,
                r#"[{"OP": "copy", "from": "/a", "path": "/b"}]"#,
                Some(true),
            ),
            (
                JSON_PATCH,
                r#"[{"op": "remove", "path": "/metadata/managedFields/0"}]"#,
                None,
            ),
            (
                JSON_PATCH,
                r#"[{"op": "move", "from": "/metadata/managedFields", "path": "/a"}]"#,
                None,
            ),
            (
                JSON_PATCH,
                r#"[{"op": "add", "path": "/metadata", "value": {}}]"#,
                None,
            ),
            (
                JSON_PATCH,
                r#"[{"op": "add", "path": "", "value": {}}]"#,
                None,
            ),
            (
                "application/json; charset=utf-8",
                r#"{"a": "\u0028hidden)"}"#,
                Some(true),
            ),
            (APPLY, r#"{"a": "b"}"#, Some(false)),
            (APPLY, "a: (hidden)", None),
            ("application/vnd.kubernetes.protobuf", "{}", None),
        ] {
            let found = read(content_type, body).map(|it| it.touches_hidden_fields());
            assert_eq!(found, wanted, "{body}");
        }
    }

    #[test]
    fn a_write_names_no_manager_and_can_be_pinned_to_a_version() {
        for (body, wanted) in [
            (
                r#"{"metadata": {"managedFields": [{}]}}"#,
                json!({"metadata": {"resourceVersion": "7"}}),
            ),
            (
                r#"{"metadata": {"resourceVersion": "5"}}"#,
                json!({"metadata": {"resourceVersion": "5"}}),
            ),
            (
                "[]",
                json!([{"op": "add", "path": "/metadata/resourceVersion", "value": "7"}]),
            ),
        ] {
            assert_eq!(
                *read(JSON, body).unwrap().pinned(&json!("7")).value(),
                wanted
            );
        }
    }
}
