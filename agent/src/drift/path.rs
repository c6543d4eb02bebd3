//! The fields that controllers fill in.

pub use pennant_common::path::{Path, Step};
use serde_json::Value;

use crate::key::Key;

/// The `caBundle` fields that `object` has, of those that injectors fill in.
pub fn ca_bundles(key: &Key, object: &Value) -> Vec<Path> {
    let pointers = match key.group.as_str() {
        "admissionregistration.k8s.io" => (0..object["webhooks"].as_array().map_or(0, Vec::len))
            .map(|n| format!("/webhooks/{n}/clientConfig/caBundle"))
            .collect(),
        "apiextensions.k8s.io" => vec!["/spec/conversion/webhook/clientConfig/caBundle".to_owned()],
        "apiregistration.k8s.io" => vec!["/spec/caBundle".to_owned()],
        _ => Vec::new(),
    };
    pointers
        .iter()
        .filter_map(|pointer| Path::from_pointer(pointer, object))
        .collect()
}

pub fn replicas() -> Path {
    Path::fields(&["spec", "replicas"])
}
