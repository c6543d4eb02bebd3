//! Addon.

mod rollout;
mod source;
mod status;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::rollout::amount;
pub use self::{
    rollout::{Amount, LAST_STAGE, OnFailure, Rollout, Stage},
    source::{CrdPolicy, Credentials, Helm, Source},
    status::{AddonStatus, Counts, HeldRemovals, Holdout, Revision, RolloutOutcome, Undo},
};
use crate::{
    instance::Instance,
    options::{
        DeleteOption, Dependency, DrainPolicy, DrainRule, Executor, ManifestConfig, Patch, Tool,
    },
    schema::{any_object, is_default},
};

/// What to run, where, and how to get there.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "Addon",
    shortname = "pad",
    category = "pennant",
    status = "AddonStatus",
    doc = "A source and a selector. It yields a ManifestWork of the same name for each selected cluster.",
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".status.desired"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updated"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"Failed","type":"integer","jsonPath":".status.failed"}"#,
    printcolumn = r#"{"name":"Percent","type":"integer","jsonPath":".status.percent"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Revision","type":"integer","priority":1,"jsonPath":".status.revision"}"#,
    printcolumn = r#"{"name":"Paused","type":"integer","priority":1,"jsonPath":".status.paused"}"#,
    printcolumn = r#"{"name":"Offline","type":"integer","priority":1,"jsonPath":".status.offline"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AddonSpec {
    /// The ManagedClusters to run on; {} selects all. Absent or null leaves every cluster as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    // Unless it is atomic, a server-side apply that goes from labels to {} leaves null.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub cluster_selector: Option<LabelSelector>,
    /// How a new revision reaches the clusters. Absent means all at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// How many clusters may lose the Addon within an hour unasked, or what percentage. Absent means
    /// 10%. 100% also lets its last cluster go, and lets the Addon be deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount")]
    pub removal_limit: Option<Amount>,
    /// Each work that it creates starts paused, so that `pennant diff` shows what would change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create_paused: bool,
    #[serde(flatten)]
    pub recipe: AddonTemplate,
}

impl AddonSpec {
    pub fn settings(&self) -> Settings {
        Settings {
            cluster_selector: self.cluster_selector.clone(),
            rollout: self.rollout.clone(),
            removal_limit: self.removal_limit.clone(),
        }
    }

    pub fn set_settings(&mut self, settings: Settings) {
        Settings {
            cluster_selector: self.cluster_selector,
            rollout: self.rollout,
            removal_limit: self.removal_limit,
        } = settings;
    }
}

/// The part of the spec that says where a revision goes, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removal_limit: Option<Amount>,
}

/// The part of the spec that makes a revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonTemplate {
    /// Where the manifests come from. Absent or null leaves every cluster as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The namespace for objects that name none, and of the Helm release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// Lets a template or chart that renders nothing remove everything, instead of failing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_empty: bool,
    /// Values for the template or chart. Later layers combine with them as JSON Merge Patch.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub values: Map<String, Value>,
    /// The next layers: Secrets in each cluster's namespace on the hub.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub values_from: Vec<ValuesFrom>,
    /// Changes for some clusters, in order. The ManagedCluster's own values come after them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub overrides: Vec<Override>,
    /// Works or Addons that must be Ready on a cluster first. They are removed after this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub depends_on: Vec<Dependency>,
    /// Passed on to each ManifestWork.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: WorkOptions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValuesFrom {
    /// A Secret that holds values as YAML.
    pub secret_ref: SecretKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key to read. Absent means values.yaml, or the Secret's only key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// The clusters that it is for.
    pub cluster_selector: LabelSelector,
    /// A layer of values.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub values: Map<String, Value>,
    /// Changes to what is rendered. One that matches nothing fails the render.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub patches: Vec<Patch>,
    /// Takes the place of the Addon's source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// Takes the place of work.instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub instance: Option<Instance>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkOptions {
    /// What happens to objects that leave a work, or when a cluster loses the Addon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_option: Option<DeleteOption>,
    /// Rules for particular objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub manifest_configs: Vec<ManifestConfig>,
    /// Whom the agent impersonates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
    /// The agent instance that runs each work. Absent means default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub instance: Option<Instance>,
    /// How to make a work's objects stop taking work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub drain: Vec<DrainRule>,
    /// Whether an update or a handover drains first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain_policy: DrainPolicy,
    /// Takes objects over from this tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<Tool>,
}
