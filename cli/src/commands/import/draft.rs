//! Builds one of Pennant's objects, and validates it.

use pennant_api::{limits::STORED_OBJECT_BYTES, names, pause};
use serde_json::{Map, Value, json};

use super::{
    fields::{Field, Location},
    placement::{self, Placement},
    rollout, schema,
};

/// Without `--server-side`, kubectl copies an object into an annotation of at most this size.
const ANNOTATION_BYTES: usize = 256 << 10;

/// An object that has yet to be validated.
pub struct Draft {
    pub kind: &'static str,
    pub name: String,
    pub metadata: Value,
    pub spec: Map<String, Value>,
    /// The conversion lost a setting that limited what OCM wrote.
    pub must_start_paused: bool,
}

impl Draft {
    pub fn new(kind: &'static str, name: &str, metadata: Value) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            metadata,
            spec: Map::new(),
            must_start_paused: false,
        }
    }

    pub fn addon(name: &str, metadata: Value) -> Self {
        Self::new("Addon", name, metadata)
    }

    pub fn set(&mut self, key: &str, value: Option<Value>) {
        self.spec.extend(value.map(|value| (key.to_owned(), value)));
    }

    /// Sets `clusterSelector` and `rollout`, from placements and their rollout strategies.
    pub fn place(&mut self, placements: &[Placement], strategies: Vec<Field>, location: &Location) {
        let selector = placement::selector(&Vec::from_iter(placements), location);
        self.set("clusterSelector", selector);
        let rollout = rollout::choose(strategies.into_iter().zip(placements));
        self.set("rollout", rollout);
    }

    pub fn finish(mut self, paused: bool, location: &Location) -> Value {
        if self.must_start_paused && !paused {
            location
                .note("starts paused, since without what is listed it may write what OCM did not");
        }
        let paused = paused || self.must_start_paused;
        match self.kind {
            "Addon" => {
                self.spec.entry("work").or_insert(json!({}))["adopt"] = "ocm".into();
                self.set("createPaused", paused.then_some(true.into()));
            }
            "ManifestWork" => {
                self.set("adopt", Some("ocm".into()));
                if paused {
                    self.metadata["annotations"][pause::PAUSED] = "true".into();
                    self.metadata["annotations"][pause::REASON] =
                        "imported from OCM; see `pennant diff` before you resume".into();
                }
            }
            _ => {}
        }
        if !names::is_work_name(&self.name) {
            location.fault("Pennant's names are at most 63 lower-case letters, digits, hyphens and dots; rename it");
        }
        self.metadata["name"] = self.name.into();
        let spec = location
            .at(&format!("as Pennant's {}, spec", self.kind))
            .field_of(self.spec.into());
        let spec = schema::filter_by_schema(spec, schema::spec_of(self.kind));
        let object = json!({"apiVersion": "pennant.dev/v1", "kind": self.kind, "metadata": self.metadata, "spec": spec});
        match object.to_string().len() {
            bytes if bytes > STORED_OBJECT_BYTES => location.fault(format!("would take {bytes} bytes, and one object can hold {STORED_OBJECT_BYTES}; split it, or give its manifests to `pennant deploy --adopt ocm`, which stores large ones apart"),
            ),
            bytes if bytes > ANNOTATION_BYTES => location.note("is too large for `kubectl apply` without --server-side"),
            _ => {}
        }
        object
    }
}
