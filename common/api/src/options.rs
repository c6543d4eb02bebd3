//! Defines the fields of a ManifestWork's spec other than its workload.
//!
//! `deleteOption`, `manifestConfigs` and `executor` have Open Cluster Management's fields. Those
//! that Pennant does not support are in the schema with a rule that refuses them, because the API
//! server would silently drop an undeclared field.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema::{any_value, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    /// The namespace of objects that name none. The agent creates it if it is missing. If it is
    /// absent, the namespace `default` is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// Patches for the manifests, which apply in order. A patch that matches no manifest stalls the
    /// work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub patches: Vec<Patch>,
    /// The works on this cluster that must be Ready before this one changes anything. They are
    /// removed after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub depends_on: Vec<Dependency>,
    /// Sets what happens to objects that leave the work, and to all of them when the work is
    /// deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_option: Option<DeleteOption>,
    /// Rules for particular objects. Each setting comes from the first matching entry that has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub manifest_configs: Vec<ManifestConfig>,
    /// The identity that the agent impersonates to write and prune this work's objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
    /// Rules that make the objects stop taking on new tasks before an update of this work or of one
    /// that it depends on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub drain: Vec<DrainRule>,
    /// With PauseAndDrain, an update or a handover first drains the work's dependents, and then the
    /// work. The default is Direct.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain_policy: DrainPolicy,
    /// The tool that the agent takes existing objects over from. The agent takes over the tool's
    /// fields and removes its ownership.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<Tool>,
    /// The Helm release that the manifests were rendered for. An Addon sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<HelmRelease>,
    /// The Team of the work's Addon. Until the work has written an object, it has no say over what
    /// works from outside the team do with that object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub team: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct HelmRelease {
    /// The name of the Helm release.
    #[schemars(length(max = 63))]
    pub name: String,
    /// The namespace of the Helm release.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// The revision of the release. 1 is an install, and any later one is an upgrade that runs the
    /// upgrade hooks.
    #[schemars(range(min = 1))]
    pub revision: i64,
}

impl HelmRelease {
    pub fn is_upgrade(&self) -> bool {
        self.revision > 1
    }

    /// Returns an id that is unique among the cluster's releases.
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Options {
    /// Returns the features that an agent needs for these options, which are the names of the
    /// fields in use.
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

/// This version knows these features. They are the fields of [`Options`] except `release` and `team`,
/// which an agent can do without.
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
    /// Selects the work's objects to drain. A rule that matches none stalls the work.
    pub target: Target,
    /// The type of the patch. StrategicMerge merges as kubectl patch does, and JSONPatch follows
    /// RFC 6902.
    #[serde(rename = "type", default)]
    pub kind: PatchKind,
    /// The patch that tells an object to stop taking on new tasks. The agent removes it after the
    /// update.
    #[schemars(schema_with = "any_value")]
    pub patch: Value,
    /// A CEL expression over `object` that is true once the object has drained.
    #[schemars(length(min = 1, max = 4096))]
    pub until: String,
    /// The time that draining may take before the update stalls, such as 90s or 1h30m. The default
    /// is 10m.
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
    /// Selects the objects to patch. An absent field matches every object, and * matches any run of
    /// characters.
    pub target: Target,
    /// The type of the patch. StrategicMerge merges as kubectl patch does, and JSONPatch follows
    /// RFC 6902.
    #[serde(rename = "type", default)]
    pub kind: PatchKind,
    /// An object for StrategicMerge, or a list of operations for JSONPatch. Either may be given
    /// as YAML text.
    #[schemars(schema_with = "any_value")]
    pub patch: Value,
    /// The person who made the patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub by: Option<String>,
    /// The reason for the patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 400))]
    pub reason: Option<String>,
    /// The time when the patch was made, in RFC 3339 format.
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
    /// The API group to match. An empty string is the core group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind to match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The namespace to match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name to match.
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
    /// Selects the objects that SelectivelyOrphan leaves on the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selectively_orphans: Option<Orphans>,
    /// Pennant does not support this field of Open Cluster Management, and refuses it.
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
    /// An object that matches any of these rules is left on the cluster.
    #[serde(default)]
    #[schemars(length(max = 500))]
    pub orphaning_rules: Vec<ResourceIdentifier>,
}

/// In each field, * matches any run of characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceIdentifier {
    /// The API group to match. If it is empty, it matches the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The resource to match, in lower case and plural, such as deployments.
    pub resource: String,
    /// The namespace to match. If it is empty, it matches cluster-scoped objects and those in the
    /// work's namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The name to match.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestConfig {
    /// Selects the objects that these rules apply to. In each field, * matches any run of
    /// characters.
    pub resource_identifier: ResourceIdentifier,
    /// Sets how the agent keeps the objects up to date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update_strategy: Option<UpdateStrategy>,
    /// Rules that copy values from the live object into status.resources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub feedback_rules: Vec<FeedbackRule>,
    /// Both values are accepted and have no effect, because Pennant always watches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feedback_scrape_type: Option<ScrapeType>,
    /// Rules that compute conditions from the live object. A condition named Ready replaces the
    /// usual health check.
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
    /// Sets when the agent writes the object. Update takes the manifest's fields from any
    /// controller, and ServerSideApply does so only with force. CreateOnly never changes an object
    /// that exists, and ReadOnly never writes it at all.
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
    /// If true, the agent takes over fields that a controller has changed. It undoes hand edits
    /// either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// Only the value work-agent is accepted, and it has no effect. The field manager is always
    /// `pennant/<work>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [{
        "rule": "self == 'work-agent'",
        "message": "fieldManager is not supported: the manager is always pennant/<work>",
    }]))]
    pub field_manager: Option<String>,
    /// Fields that the agent sets when it creates the object, and then leaves to others.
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
    /// The fields to ignore, in kubectl's JSONPath.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub json_paths: Vec<String>,
    /// The fields to ignore, as JSON Pointers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub json_pointers: Vec<String>,
    /// Pennant does not support this field of Open Cluster Management, and refuses it.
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
    /// WellKnownStatus reports the usual counts of a workload. JSONPaths reports the values that
    /// jsonPaths lists.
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
    /// The path of the value, in kubectl's JSONPath.
    pub path: String,
    /// If set, the value is reported only when the manifest has this API version, such as v1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionRule {
    /// The type of the condition to set. WellKnownConditions knows Complete, for Jobs and Pods.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub condition: String,
    /// WellKnownConditions uses a built-in rule, and CEL uses celExpressions.
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    /// CEL expressions over `object`. The condition is true when all of them are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub cel_expressions: Vec<String>,
    /// The message to give the condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// A CEL expression over `object` and `result` that gives the message instead.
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
    /// The subject to impersonate.
    pub subject: Subject,
}

impl Executor {
    /// Returns the name of the user to impersonate.
    pub fn user(&self) -> String {
        let ServiceAccount { namespace, name } = &self.subject.service_account;
        format!("system:serviceaccount:{namespace}:{name}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    /// The kind of the subject.
    #[serde(rename = "type")]
    pub kind: SubjectKind,
    /// A ServiceAccount on the managed cluster.
    pub service_account: ServiceAccount,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SubjectKind {
    ServiceAccount,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceAccount {
    /// The namespace of the ServiceAccount.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// The name of the ServiceAccount.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}
