//! Values that unit tests share.

use std::sync::Arc;

use jiff::Timestamp;
use pennant_api::pause::{self, Pause, Scope};
use pennant_manifest::object_ref::ObjectRef;
use pennant_proto::{
    blob::{Blob, Packed},
    v1::{self, order},
};
use serde_json::{Value, json};

use crate::{
    desired::DesiredWork,
    discovery::ServedResource,
    health::Health,
    labels,
    live_object::{LiveObject, Summary},
};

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

pub const NOW: Timestamp = Timestamp::UNIX_EPOCH;

pub fn summary() -> Summary {
    Summary {
        uid: "uid".into(),
        version: 1,
        stamp: 7,
        health: Health::Ready,
        check: None,
        pods: None,
        outcome: None,
        pause: None,
        pause_ends: None,
        created: None,
        deleting: false,
        pods_due: None,
        simple: true,
    }
}

pub fn pause(scope: Scope, value: &str) -> Pause {
    Pause::read(scope, Some(&[(pause::PAUSED.into(), value.into())].into())).unwrap()
}

pub fn paused() -> Summary {
    Summary {
        pause: Some(Box::new(pause(Scope::Object, "true"))),
        ..summary()
    }
}

pub fn deleting(summary: Summary) -> Summary {
    Summary {
        deleting: true,
        ..summary
    }
}

/// A live object with this metadata, whose fields these works own.
pub fn live(mut metadata: Value, works: &[&str]) -> LiveObject {
    let managers = works
        .iter()
        .map(|it| json!({"manager": labels::manager(it)}));
    metadata["managedFields"] = managers.collect();
    LiveObject::try_from(json!({"metadata": metadata})).unwrap()
}

pub fn served(group: &str, kind: &str) -> ServedResource {
    ServedResource {
        group: group.into(),
        version: "v1".into(),
        kind: kind.into(),
        resource: format!("{}s", kind.to_lowercase()),
        namespaced: true,
        stored: true,
    }
}
