//! Identifies an object on a cluster.

use std::fmt;

use pennant_api::options::Target;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::manifest::Head;

/// A reference has no API version, and its namespace is empty for a cluster-scoped kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectRef {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn of(object: &Value) -> Option<Self> {
        let head = Head::of(object).ok()?;
        Some(Self {
            group: head.group.to_owned(),
            kind: head.kind.to_owned(),
            namespace: head.namespace.unwrap_or_default().to_owned(),
            name: head.name.to_owned(),
        })
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_claim(&self) -> bool {
        self.is("", "PersistentVolumeClaim")
    }

    pub fn is_volume(&self) -> bool {
        self.is("", "PersistentVolume")
    }

    pub fn is_job(&self) -> bool {
        self.is("batch", "Job")
    }

    /// Returns whether deleting the object destroys data. Such an object is never deleted in order
    /// to recreate it.
    pub fn holds_data(&self) -> bool {
        self.is_namespace() || self.is_crd() || self.is_claim() || self.is_volume()
    }

    pub fn target(&self) -> Target {
        Target {
            group: Some(self.group.clone()),
            kind: Some(self.kind.clone()),
            namespace: Some(self.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(self.name.clone()),
        }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}
