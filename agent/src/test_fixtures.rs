//! Values that unit tests share.

use std::sync::Arc;

use pennant_manifest::object_ref::ObjectRef;
use pennant_proto::{
    blob::{Blob, Packed},
    v1,
    v1::order,
};
use serde_json::{Value, json};

use crate::desired::DesiredWork;

pub fn key(group: &str, kind: &str, namespace: &str, name: &str) -> ObjectRef {
    ObjectRef {
        group: group.into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
    }
}

pub fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

pub fn packed(manifests: &[Value]) -> Packed {
    let blobs = manifests
        .iter()
        .map(|m| Blob::new(m.to_string().as_bytes()).unwrap());
    Packed::new(blobs.collect()).unwrap()
}

pub fn wire(work: &str, packed: &Packed, options: Value) -> v1::Order {
    let pages = packed
        .pages()
        .iter()
        .map(|page| page.0.to_vec().into())
        .collect();
    v1::Order {
        work: work.into(),
        options: options.to_string().into(),
        intent: Some(order::Intent::Bundle(v1::Bundle { pages })),
        ..v1::Order::default()
    }
}

pub fn order(work: &str, manifests: &[Value], options: Value) -> Arc<DesiredWork> {
    let packed = packed(manifests);
    DesiredWork::read(wire(work, &packed, options), Some(packed), b"key")
}
