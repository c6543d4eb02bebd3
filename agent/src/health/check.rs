//! Health checks that need more than the live object.

use pennant_manifest::merge;
use serde_json::{Map, Value};

use super::{Health, condition::Condition};

/// How much status an operator has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reported {
    Nothing,
    Status,
    ReadyCondition,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    /// A custom resource with no Ready condition is not ready if its CRD promises more.
    ReadyColumn(Reported),
    /// An unbound claim is ready if this StorageClass binds only once a pod needs it.
    BindingMode(String),
    /// A suspended Job is ready if its manifest suspends it.
    SuspendedOnPurpose,
}

impl Check {
    pub fn of(group: &str, kind: &str, object: &Value, health: &Health) -> Option<Self> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        if !metadata["deletionTimestamp"].is_null() {
            return None;
        }
        match (group, kind, health) {
            ("batch", "Job", Health::Progressing(_)) => {
                (spec["suspend"] == true).then_some(Self::SuspendedOnPurpose)
            }
            ("", "PersistentVolumeClaim", Health::Progressing(_)) => {
                let is_needed = spec["volumeName"].is_string()
                    || metadata["annotations"]["volume.kubernetes.io/selected-node"].is_string();
                let class = spec["storageClassName"]
                    .as_str()
                    .filter(|name| !name.is_empty() && !is_needed)?;
                Some(Self::BindingMode(class.to_owned()))
            }
            // Flux writes no status for these, despite their column.
            ("source.toolkit.fluxcd.io", "HelmRepository", _) if spec["type"] == "oci" => None,
            (.., Health::Ready)
                if !merge::is_built_in(group) && Condition::find(object, "Ready").is_none() =>
            {
                Some(Self::ReadyColumn(
                    match object["status"].as_object().is_none_or(Map::is_empty) {
                        true => Reported::Nothing,
                        false => Reported::Status,
                    },
                ))
            }
            _ => None,
        }
    }
}

impl Reported {
    /// What the Ready column of this version of a CRD shows.
    pub fn promised_by(crd: &Value, version: &str) -> Self {
        let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
        let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
        let columns = versions
            .filter(|it| it["name"] == version)
            .flat_map(|it| list(&it["additionalPrinterColumns"]));
        let promise = |column: Value| {
            let (name, path) = (
                column["name"].as_str()?,
                column["jsonPath"].as_str()?.replace('\'', "\""),
            );
            if path.starts_with(".status.conditions") && path.contains("\"Ready\"") {
                return Some(Self::ReadyCondition);
            }
            (name.eq_ignore_ascii_case("ready") && path.starts_with(".status"))
                .then_some(Self::Status)
        };
        columns.filter_map(promise).max().unwrap_or(Self::Nothing)
    }
}
