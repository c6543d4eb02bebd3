//! Defines what a backup holds. It does no I/O.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use pennant_api::{addon::ValuesKind, names, text::count, token};
use pennant_runtime::{content, paths};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ObjectKind {
    Namespace,
    ManagedCluster,
    /// This is the default because the items in a list of a built-in kind have no `kind`.
    #[default]
    Secret,
    ConfigMap,
    ManifestWork,
    Addon,
    Team,
}

impl From<ValuesKind> for ObjectKind {
    fn from(kind: ValuesKind) -> Self {
        match kind {
            ValuesKind::Secret => Self::Secret,
            ValuesKind::ConfigMap => Self::ConfigMap,
        }
    }
}

/// A Kubernetes object. Its spec stays raw JSON, so that unknown or deep fields survive.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Object {
    pub api_version: String,
    pub kind: ObjectKind,
    pub metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Box<RawValue>>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub immutable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binary_data: Option<BTreeMap<String, String>>,
}

impl Object {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Returns `None` for an object in the hub's namespace, which may differ after a restore.
    pub fn namespace(&self) -> Option<&str> {
        self.metadata.namespace.as_deref()
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_token(&self) -> bool {
        self.type_.as_deref() == Some(token::SECRET_TYPE)
    }

    pub fn to_secret(&self) -> Option<Secret> {
        serde_json::to_value(self)
            .and_then(serde_json::from_value)
            .ok()
    }

    pub fn label(&self) -> String {
        match self.namespace() {
            Some(namespace) => format!("{:?} {namespace}/{}", self.kind, self.name()),
            None => format!("{:?} {}", self.kind, self.name()),
        }
    }

    pub fn collection(&self, hub_namespace: &str) -> String {
        let namespace = self.namespace().unwrap_or(hub_namespace);
        match self.kind {
            ObjectKind::Namespace => "/api/v1/namespaces".to_owned(),
            ObjectKind::ManagedCluster => paths::CLUSTERS.to_owned(),
            ObjectKind::Secret => paths::secrets_path(namespace),
            ObjectKind::ConfigMap => format!("{}/configmaps", paths::namespace_path(namespace)),
            ObjectKind::ManifestWork => paths::works_path(namespace),
            ObjectKind::Addon => paths::ADDONS.to_owned(),
            ObjectKind::Team => paths::TEAMS.to_owned(),
        }
    }

    /// Strips the status, and the metadata that only means something to the source API server.
    pub fn portable(self, kind: ObjectKind) -> Self {
        let (old, is_namespace) = (self.metadata, kind == ObjectKind::Namespace);
        // Without managedFields, a server-side apply could not remove the fields that it once set.
        let mut managers = old.managed_fields.unwrap_or_default();
        managers.retain(|entry| entry.subresource.is_none());
        let applied = (managers.iter()).any(|entry| entry.operation.as_deref() == Some("Apply"));
        let mut annotations = old.annotations.unwrap_or_default();
        annotations.remove(content::UNUSED_SINCE);
        // Only the approver may write this, and the Addon's history has the approval.
        annotations.remove(names::APPROVE_STAGE);
        Self {
            api_version: match kind {
                ObjectKind::Namespace | ObjectKind::Secret | ObjectKind::ConfigMap => {
                    "v1".to_owned()
                }
                _ => "pennant.dev/v1".to_owned(),
            },
            kind,
            metadata: ObjectMeta {
                name: old.name,
                namespace: old.namespace,
                labels: old.labels,
                annotations: (!annotations.is_empty()).then_some(annotations),
                managed_fields: (applied && !is_namespace).then_some(managers),
                ..ObjectMeta::default()
            },
            spec: self.spec.filter(|_| !is_namespace),
            status: None,
            ..self
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    /// The time also identifies the backup.
    pub created: Timestamp,
    /// The version of Pennant that wrote the backup.
    pub pennant: String,
    /// The SHA-256 of the CA certificate.
    pub ca: String,
    pub objects: usize,
}

pub struct Snapshot {
    pub header: Header,
    objects: Vec<Object>,
}

impl Snapshot {
    /// Fails unless the objects are complete and consistent, and include the CA.
    pub fn new(header: Header, objects: Vec<Object>) -> Result<Self> {
        ensure!(
            objects.len() == header.objects,
            "it should hold {}, and has {}",
            count(header.objects, "object"),
            objects.len()
        );
        let mut seen = HashSet::new();
        for object in &objects {
            ensure!(!object.name().is_empty(), "a {:?} has no name", object.kind);
            let is_new = seen.insert((object.kind, object.namespace(), object.name()));
            ensure!(is_new, "it has the {} twice", object.label());
        }
        ensure!(
            seen.contains(&(ObjectKind::Secret, None, names::CA)),
            "it has no CA"
        );
        for object in &objects {
            match (object.kind, object.namespace()) {
                (
                    ObjectKind::Secret | ObjectKind::ConfigMap | ObjectKind::ManifestWork,
                    Some(name),
                ) if seen.contains(&(ObjectKind::Namespace, None, name)) => {}
                (ObjectKind::ManifestWork, None) | (_, Some(_)) => {
                    bail!("the {} is in none of its namespaces", object.label())
                }
                (_, None) => {}
            }
        }
        Ok(Self { header, objects })
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn of(&self, kind: ObjectKind) -> impl Iterator<Item = &Object> {
        self.objects
            .iter()
            .filter(move |object| object.kind == kind)
    }

    pub fn summary(&self) -> String {
        let of = |kind, noun| count(self.of(kind).count(), noun);
        format!(
            "{}, {}, {} and {}",
            of(ObjectKind::ManagedCluster, "cluster"),
            of(ObjectKind::Addon, "Addon"),
            of(ObjectKind::ManifestWork, "work"),
            of(ObjectKind::Secret, "Secret")
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(value: &Value) -> Object {
        serde_json::from_str(&value.to_string()).unwrap()
    }

    #[test]
    fn nothing_that_could_set_off_a_deletion_is_kept() {
        let manager = |operation, subresource: Option<&str>| json!({"manager": "m", "operation": operation, "subresource": subresource});
        let live = object(&json!({
            "metadata": {
                "name": "a", "namespace": "edge-1", "uid": "u", "resourceVersion": "7", "generation": 3,
                "finalizers": [names::FINALIZER],
                "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "o", "uid": "gone"}],
                "annotations": {content::UNUSED_SINCE: "2000-01-01T00:00:00Z", "mine": "stays"},
                "managedFields": [manager("Apply", None), manager("Update", Some("status"))],
            },
            "spec": {"workload": {"manifests": []}, "unheardOf": null},
            "status": {"observedGeneration": 3},
        }));
        let expected = json!({
            "apiVersion": "pennant.dev/v1",
            "kind": "ManifestWork",
            "metadata": {
                "name": "a", "namespace": "edge-1", "annotations": {"mine": "stays"},
                "managedFields": [{"manager": "m", "operation": "Apply"}],
            },
            "spec": {"workload": {"manifests": []}, "unheardOf": null},
        });
        assert_eq!(json!(live.portable(ObjectKind::ManifestWork)), expected);
    }

    #[test]
    fn an_incomplete_or_inconsistent_snapshot_is_refused() {
        let named = |kind, namespace: Option<&str>, name| {
            object(&json!({"kind": kind, "metadata": {"namespace": namespace, "name": name}}))
        };
        let problem = |objects: Vec<Object>, stated| {
            let header = Header {
                created: Timestamp::UNIX_EPOCH,
                pennant: String::new(),
                ca: String::new(),
                objects: stated,
            };
            Snapshot::new(header, objects).err().unwrap().to_string()
        };
        let ca = || named("Secret", None, names::CA);
        assert_eq!(
            problem(vec![ca()], 2),
            "it should hold 2 objects, and has 1"
        );
        assert_eq!(problem(vec![], 0), "it has no CA");
        assert_eq!(
            problem(vec![ca(), ca()], 2),
            "it has the Secret pennant-ca twice"
        );
        assert_eq!(
            problem(vec![ca(), named("Secret", Some("kube-system"), "s")], 2),
            "the Secret kube-system/s is in none of its namespaces"
        );
    }
}
