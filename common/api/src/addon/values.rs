//! Defines the Secrets and ConfigMaps that an Addon's values can come from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.secretRef) != has(self.configMapRef)",
    "message": "give one of secretRef and configMapRef",
}]))]
pub struct ValuesFrom {
    /// The Secret that holds the values as YAML. The fields that they reach are hidden.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<ValuesRef>,
    /// The ConfigMap that holds the values as YAML.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<ValuesRef>,
    /// A revision has its shared values here. A spec never does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub pinned: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ValuesRef {
    /// The name of the object.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key to read. The default is the object's only key, or else values.yaml.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// If true, a missing object or key gives no values instead of an error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// If true, one object in the hub's namespace serves every cluster, and a change to it is a new
    /// revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ValuesKind {
    Secret,
    ConfigMap,
}

impl ValuesKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Secret => "secrets",
            Self::ConfigMap => "configmaps",
        }
    }
}

impl ValuesFrom {
    pub fn reference(&self) -> Option<(ValuesKind, &ValuesRef)> {
        let secret = self.secret_ref.as_ref().map(|it| (ValuesKind::Secret, it));
        secret.or(self
            .config_map_ref
            .as_ref()
            .map(|it| (ValuesKind::ConfigMap, it)))
    }

    pub fn is_shared(&self) -> bool {
        self.reference().is_some_and(|(_, it)| it.shared)
    }
}
