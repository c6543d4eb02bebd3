//! Everything in a ManifestWork's spec but its workload.
//!
//! `deleteOption`, `manifestConfigs` and `executor` have Open Cluster Management's fields. Those
//! that Pennant does not support are in the schema with a rule that refuses them, because the API
//! server would drop an undeclared field in silence.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema::{any_value, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// The namespace for objects that name none. It is created if missing. Absent means default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// Changes to the manifests for this cluster, applied in order. One that matches nothing
    /// stalls the work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub patches: Vec<Patch>,
    /// Works on this cluster that must be Ready before this one changes anything. They are
    /// removed after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub depends_on: Vec<Dependency>,
    /// What happens to objects that leave the work, or when it is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_option: Option<DeleteOption>,
    /// Rules for particular objects. For each setting, the first entry that matches and has it
    /// counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub manifest_configs: Vec<ManifestConfig>,
    /// Whom the agent impersonates to write and prune this work's objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
    /// How to make this work's objects stop taking work, before an update of its own or of a work
    /// that it depends on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub drain: Vec<DrainRule>,
    /// With PauseAndDrain, an update or a handover first drains the works that depend on this one,
    /// and then this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain_policy: DrainPolicy,
    /// Takes objects over from this tool, with its fields, and cuts its hold on them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<Tool>,
    /// The Helm release that the manifests were rendered for. An Addon sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<HelmRelease>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct HelmRelease {
    /// The release's name.
    #[schemars(length(max = 63))]
    pub name: String,
    /// Its namespace.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// 1 for an install. Any later one is an upgrade, and runs the hooks of one.
    #[schemars(range(min = 1))]
    pub revision: i64,
}

impl HelmRelease {
    pub fn is_upgrade(&self) -> bool {
        self.revision > 1
    }

    /// Tells it from the cluster's other releases.
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Options {
    /// The features that an agent needs for these options: the names of the fields in use.
    pub fn features(&self) -> Vec<&'static str> {
        let used = [
            self.namespace.is_some(),
            !self.patches.is_empty(),
            !self.depends_on.is_empty(),
            self.delete_option.is_some(),
            !self.manifest_configs.is_empty(),
            self.executor.is_some(),
            !self.drain.is_empty(),
            self.drain_policy != DrainPolicy::Direct,
            self.adopt.is_some(),
        ];
        (FEATURES.into_iter().zip(used))
            .filter_map(|(name, used)| used.then_some(name))
            .collect()
    }
}

/// The features that this version knows. They are the fields of [`Options`] but `release`, which an
/// agent can do without.
pub const FEATURES: [&str; 9] = [
    "namespace",
    "patches",
    "dependsOn",
    "deleteOption",
    "manifestConfigs",
    "executor",
    "drain",
    "drainPolicy",
    "adopt",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainRule {
    /// The work's objects to drain. A rule that matches none stalls the work.
    pub target: Target,
    /// As in patches.
    #[serde(rename = "type", default)]
    pub kind: PatchKind,
    /// What asks an object to stop taking work. It is lifted after the update.
    #[schemars(schema_with = "any_value")]
    pub patch: Value,
    /// CEL over `object`, which is true once it has stopped.
    #[schemars(length(min = 1, max = 4096))]
    pub until: String,
    /// How long that may take before the update stalls, such as 90s or 1h30m. Absent means 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = "^([0-9]{1,6}(h|m|s))+$"))]
    pub timeout: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DrainPolicy {
    #[default]
    Direct,
    PauseAndDrain,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Helm,
    Ocm,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// The objects to change.
    pub target: Target,
    /// StrategicMerge merges as kubectl patch does. JSONPatch is RFC 6902.
    #[serde(rename = "type", default)]
    pub kind: PatchKind,
    /// An object for StrategicMerge, or a list of operations for JSONPatch. Either may be given
    /// as YAML text.
    #[schemars(schema_with = "any_value")]
    pub patch: Value,
    /// Who made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub by: Option<String>,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 400))]
    pub reason: Option<String>,
    /// When, as an RFC 3339 time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub at: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PatchKind {
    #[default]
    StrategicMerge,
    #[serde(rename = "JSONPatch")]
    JsonPatch,
}

/// An absent field matches every object, and * matches any run of characters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// The API group; "" is the core group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// The name of a work on the same cluster.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.ttlSecondsAfterFinished)",
        "message": "ttlSecondsAfterFinished is not supported",
    },
    {
        "rule": "!has(self.selectivelyOrphans) || self.propagationPolicy != 'Foreground'",
        "message": "selectivelyOrphans needs propagationPolicy SelectivelyOrphan",
    },
]))]
pub struct DeleteOption {
    /// Foreground deletes the objects, Orphan leaves them all, and SelectivelyOrphan leaves those
    /// that match a rule.
    #[serde(default)]
    pub propagation_policy: Propagation,
    /// The objects that SelectivelyOrphan leaves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selectively_orphans: Option<Orphans>,
    /// Not supported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_seconds_after_finished: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Propagation {
    #[default]
    Foreground,
    Orphan,
    SelectivelyOrphan,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Orphans {
    /// An object that matches any of these is left.
    #[serde(default)]
    #[schemars(length(max = 500))]
    pub orphaning_rules: Vec<ResourceIdentifier>,
}

/// In each field, * matches any run of characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceIdentifier {
    /// The API group; empty is the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The resource, in lower case and plural, such as deployments.
    pub resource: String,
    /// The namespace. Empty matches cluster-scoped objects and those in the work's namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The name.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestConfig {
    /// The objects that these rules are for.
    pub resource_identifier: ResourceIdentifier,
    /// How the objects are kept up to date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update_strategy: Option<UpdateStrategy>,
    /// Values to copy from the live object into status.resources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub feedback_rules: Vec<FeedbackRule>,
    /// Either value is accepted: Pennant always watches, and so meets both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feedback_scrape_type: Option<ScrapeType>,
    /// Conditions to work out from the live object. One named Ready replaces its usual health.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub condition_rules: Vec<ConditionRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ScrapeType {
    Poll,
    Watch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateStrategy {
    /// Update takes the manifest's fields from any controller. ServerSideApply does so only with
    /// force. CreateOnly never changes an object that exists. ReadOnly never writes it at all.
    #[serde(rename = "type", default)]
    pub kind: StrategyKind,
    /// Settings for Update and ServerSideApply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_side_apply: Option<ServerSideApply>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum StrategyKind {
    #[default]
    Update,
    ServerSideApply,
    CreateOnly,
    ReadOnly,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerSideApply {
    /// Take fields that a controller has changed. Hand edits are undone either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// Not supported, apart from its default, work-agent. The manager is always pennant/<work>.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [{
        "rule": "self == 'work-agent'",
        "message": "fieldManager is not supported: the manager is always pennant/<work>",
    }]))]
    pub field_manager: Option<String>,
    /// Fields to set when the object is created, and then leave to others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub ignore_fields: Vec<IgnoreFields>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.jqPathExpressions)",
    "message": "jqPathExpressions is not supported; use jsonPaths or jsonPointers",
}]))]
pub struct IgnoreFields {
    /// OnSpokePresent leaves the fields for as long as the object exists. OnSpokeChange leaves
    /// them until the manifest changes.
    #[serde(default)]
    pub condition: IgnoreCondition,
    /// The fields, in kubectl's JSONPath.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub json_paths: Vec<String>,
    /// The fields, as JSON Pointers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub json_pointers: Vec<String>,
    /// Not supported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jq_path_expressions: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum IgnoreCondition {
    #[default]
    OnSpokePresent,
    OnSpokeChange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedbackRule {
    /// WellKnownStatus reports the usual counts of a workload. JSONPaths reports jsonPaths.
    #[serde(rename = "type")]
    pub kind: FeedbackKind,
    /// The values to report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub json_paths: Vec<NamedPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum FeedbackKind {
    WellKnownStatus,
    #[serde(rename = "JSONPaths")]
    JsonPaths,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedPath {
    /// The name to report the value under.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Where the value is, in kubectl's JSONPath.
    pub path: String,
    /// Report it only if the manifest has this API version, such as v1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionRule {
    /// The condition's type. WellKnownConditions knows Complete, for Jobs and Pods.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub condition: String,
    /// Where the rule comes from.
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    /// CEL over `object`. The condition is true when all of them are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub cel_expressions: Vec<String>,
    /// The condition's message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// CEL over `object` and `result` that gives the message instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_expression: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionKind {
    WellKnownConditions,
    #[serde(rename = "CEL")]
    Cel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Executor {
    /// Whom to impersonate.
    pub subject: Subject,
}

impl Executor {
    /// The user to impersonate.
    pub fn user(&self) -> String {
        let ServiceAccount { namespace, name } = &self.subject.service_account;
        format!("system:serviceaccount:{namespace}:{name}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    /// The kind of subject.
    #[serde(rename = "type")]
    pub kind: SubjectKind,
    /// A service account on the managed cluster.
    pub service_account: ServiceAccount,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SubjectKind {
    ServiceAccount,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceAccount {
    /// Its namespace.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}
