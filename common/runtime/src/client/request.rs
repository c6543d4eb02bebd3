//! Builds one request to an API server.

use std::{fmt::Display, time::Duration};

use http::{Method, header};
use serde::Serialize;
use serde_json::{Value, json};

use super::Error;
use crate::{connect::throttle::RetrySlot, paths::escape};

/// The server is told to give up first, so a request that timed out here is not still running
/// there.
const SERVER_TIMEOUT: &str = "30s";
const DEADLINE: Duration = Duration::from_secs(35);

#[derive(Clone)]
pub struct Request {
    method: Method,
    url: String,
    body: Result<Vec<u8>, String>,
    headers: Vec<(&'static str, String)>,
    pub(super) deadline: Duration,
}

impl Request {
    fn new(method: Method, path: impl Display) -> Self {
        Self {
            method,
            url: format!("{path}?timeout={SERVER_TIMEOUT}"),
            body: Ok(Vec::new()),
            headers: Vec::new(),
            deadline: DEADLINE,
        }
    }

    fn body(mut self, content_type: &str, body: &impl Serialize) -> Self {
        self.body = serde_json::to_vec(body).map_err(|error| error.to_string());
        self.header(header::CONTENT_TYPE.as_str(), content_type)
    }

    pub(super) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub fn get(path: impl Display) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn create(collection: impl Display, object: &impl Serialize) -> Self {
        Self::new(Method::POST, collection).body("application/json", object)
    }

    pub fn replace(path: impl Display, object: &impl Serialize) -> Self {
        Self::new(Method::PUT, path).body("application/json", object)
    }

    pub fn delete(path: impl Display, options: &Value) -> Self {
        Self::new(Method::DELETE, path).body("application/json", options)
    }

    pub fn apply(path: impl Display, object: &Value) -> Self {
        let mut request = Self::new(Method::PATCH, path).header(
            header::CONTENT_TYPE.as_str(),
            "application/apply-patch+yaml",
        );
        request.body = Ok(as_yaml(object).into_bytes());
        request
    }

    pub fn merge_patch(path: impl Display, patch: &Value) -> Self {
        Self::new(Method::PATCH, path).body("application/merge-patch+json", patch)
    }

    /// Builds a JSON Patch that gets 409 unless the object is still at `resource_version`.
    pub fn guarded_patch(
        path: impl Display,
        resource_version: &str,
        operations: impl IntoIterator<Item = Value>,
    ) -> Self {
        let guard = json!({
            "op": "replace", "path": "/metadata/resourceVersion", "value": resource_version,
        });
        Self::json_patch(path, [guard].into_iter().chain(operations))
    }

    pub fn json_patch(path: impl Display, operations: impl IntoIterator<Item = Value>) -> Self {
        let patch: Vec<Value> = operations.into_iter().collect();
        Self::new(Method::PATCH, path).body("application/json-patch+json", &patch)
    }

    /// Sets one top-level field, such as `spec`, if the object is still at `resource_version`.
    pub fn set(
        path: impl Display,
        resource_version: &str,
        field: &str,
        value: &impl Serialize,
    ) -> Self {
        let operation = json!({"op": "add", "path": format!("/{field}"), "value": value});
        Self::guarded_patch(path, resource_version, [operation])
    }

    pub fn query(mut self, key: &str, value: &str) -> Self {
        self.url += &format!("&{key}={}", escape(value));
        self
    }

    /// Narrows a list to the objects of this name.
    pub fn named(self, name: &str) -> Self {
        self.query("fieldSelector", &name_selector(name))
    }

    /// If `dry`, the server checks the write and stores nothing.
    pub fn dry_run(self, dry: bool) -> Self {
        if dry {
            self.query("dryRun", "All")
        } else {
            self
        }
    }

    /// Asks only for the object's metadata.
    pub fn metadata(self) -> Self {
        self.accept("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
    }

    /// Asks only for the metadata of a list's items.
    pub fn metadata_list(self) -> Self {
        self.accept(
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
        )
    }

    pub fn accept(self, media_type: &str) -> Self {
        self.header(header::ACCEPT.as_str(), media_type)
    }

    pub fn impersonate(self, user: Option<&str>) -> Self {
        match user {
            Some(user) => self.header("impersonate-user", user),
            None => self,
        }
    }

    pub fn within(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    pub(super) fn build(self, slot: RetrySlot) -> Result<http::Request<Vec<u8>>, Error> {
        let mut request = http::Request::builder()
            .method(self.method)
            .uri(self.url)
            .extension(slot);
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        (request.body(self.body.map_err(Error::Request)?))
            .map_err(|error| Error::Request(error.to_string()))
    }
}

/// Returns JSON that means the same to a YAML parser, which folds or refuses some characters unless
/// escaped.
pub fn as_yaml(object: &Value) -> String {
    let is_special = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let json = object.to_string();
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        match is_special(c) {
            true => out += &format!("\\u{:04x}", u32::from(c)),
            false => out.push(c),
        }
    }
    out
}

/// Returns the field selector for the objects of this name.
pub fn name_selector(name: &str) -> String {
    let name = (name.replace('\\', "\\\\").replace(',', "\\,")).replace('=', "\\=");
    format!("metadata.name={name}")
}

/// Returns JSON Patch operations that set a field. A null value removes the field, whether or not
/// it is there.
pub fn assign(path: &str, value: Value) -> Vec<Value> {
    let removal = value
        .is_null()
        .then(|| json!({"op": "remove", "path": path}));
    [json!({"op": "add", "path": path, "value": value})]
        .into_iter()
        .chain(removal)
        .collect()
}
