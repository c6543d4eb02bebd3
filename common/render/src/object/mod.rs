//! Holds a rendered object as text, since a parsed tree can be eighty times as large.

mod collector;
mod slot;

use std::sync::Arc;

use pennant_api::{Problem, Reason};
use pennant_manifest::{manifest, object_ref::ObjectRef};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{collector::Collector, slot::slots};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Object {
    key: ObjectRef,
    hook_events: String,
    json: Arc<str>,
}

impl Object {
    pub fn new(mut value: Value) -> Result<Self, Problem> {
        let key = ObjectRef::of(&value).unwrap_or_default();
        let json = manifest::canonical(&mut value).map_err(|error| {
            let kind = value["kind"].as_str().unwrap_or("object");
            Problem::clipped(
                Reason::InvalidManifest,
                format!("the {kind} {} {error}", key.name),
            )
        })?;
        Ok(Self {
            hook_events: manifest::hook_events(&value).to_owned(),
            json: String::from_utf8_lossy(&json).into(),
            key,
        })
    }

    pub fn key(&self) -> &ObjectRef {
        &self.key
    }

    pub(crate) fn runs_once(&self) -> bool {
        self.key.is_job() || !self.hook_events.is_empty()
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

impl From<Object> for String {
    fn from(object: Object) -> Self {
        object.json.to_string()
    }
}

impl TryFrom<String> for Object {
    type Error = Problem;

    fn try_from(json: String) -> Result<Self, Problem> {
        Self::new(serde_json::from_str(&json).unwrap_or_default())
    }
}

#[cfg(test)]
pub mod fixtures {
    use serde_json::json;

    use super::*;

    pub fn map(name: &str, data: Value) -> Object {
        Object::new(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})).unwrap()
    }
}
