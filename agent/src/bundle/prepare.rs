//! Makes a manifest fit for server-side apply.

use base64::{Engine, engine::general_purpose::STANDARD};
use pennant_manifest::object_ref::ObjectRef;
use serde_json::{Map, Value};

use crate::{drift::path, labels};

/// The metadata that an export from a live cluster carries, and the namespace, which is in the key.
const NOT_APPLIED: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "namespace",
    "resourceVersion",
    "selfLink",
    "uid",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not a map")]
    NotAMap(&'static str),
    #[error("{0}.{1} is not a string; put it in quotes")]
    NotAString(&'static str, String),
}

pub fn prepare(key: &ObjectRef, object: &mut Value) -> Result<(), Error> {
    let root = object
        .as_object_mut()
        .ok_or(Error::NotAMap("the manifest"))?;
    let metadata = (root.get_mut("metadata").and_then(Value::as_object_mut))
        .ok_or(Error::NotAMap("metadata"))?;
    metadata.retain(|name, _| !NOT_APPLIED.contains(&name.as_str()));
    for field in ["labels", "annotations"] {
        let mut map = take_strings(metadata, field)?;
        map.retain(|name, _| !labels::is_reserved(name));
        metadata.insert(field.to_owned(), map.into());
    }
    if key.is_secret() {
        // The server turns stringData into data that nobody owns, and would never drop a key.
        let mut data = take_strings(root, "data")?;
        for (name, value) in take_strings(root, "stringData")? {
            data.insert(
                name,
                STANDARD.encode(value.as_str().unwrap_or_default()).into(),
            );
        }
        if !data.is_empty() {
            root.insert("data".to_owned(), data.into());
        }
    }
    if key.is("rbac.authorization.k8s.io", "ClusterRole")
        && root.get("aggregationRule").is_some_and(Value::is_object)
    {
        root.remove("rules");
    }
    for bundle in path::ca_bundles(key, object) {
        // "Cg==" is a newline, the placeholder that older API servers needed.
        if matches!(
            bundle.get(object).map(Value::as_str),
            Some(None | Some("" | "Cg=="))
        ) {
            bundle.remove(object);
        }
    }
    Ok(())
}

/// Takes a map of strings out of `parent`. A null value reads as empty, as it does to the server.
fn take_strings(
    parent: &mut Map<String, Value>,
    field: &'static str,
) -> Result<Map<String, Value>, Error> {
    let mut map = match parent.remove(field) {
        None | Some(Value::Null) => Map::new(),
        Some(Value::Object(map)) => map,
        Some(_) => return Err(Error::NotAMap(field)),
    };
    for (name, value) in &mut map {
        match value {
            Value::String(_) => {}
            Value::Null => *value = "".into(),
            _ => return Err(Error::NotAString(field, name.clone())),
        }
    }
    Ok(map)
}
