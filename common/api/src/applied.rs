//! Defines the AppliedWork resource. The inventory is in its spec, because backups and restores
//! drop the status.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{options::Tool, schema::is_default, status::WorkStatus};

/// The spec is the agent's record of what it has applied. Only the agent writes it.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "AppliedWork",
    shortname = "paw",
    category = "pennant",
    status = "WorkStatus",
    doc = "An AppliedWork is the agent's record of the work with the same name, on the managed cluster. Annotate it with pennant.dev/paused=true to pause the work, with or without a hub.",
    printcolumn = r#"{"name":"Applied","type":"string","jsonPath":".status.conditions[?(@.type==\"Applied\")].status"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Paused","type":"string","jsonPath":".status.conditions[?(@.type==\"Paused\")].status"}"#,
    printcolumn = r#"{"name":"Healthy","type":"string","jsonPath":".status.healthy"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AppliedSpec {
    /// The generation of the ManifestWork that the agent last received.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work_generation: i64,
    /// Every object that the work has written or is about to write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inventory: Vec<InventoryGroup>,
    /// The progress of the latest bundle, which decides the Helm hooks that run next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: Release,
    #[serde(flatten)]
    pub dependencies: Dependencies,
}

/// Other works read these fields, even when another instance runs them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dependencies {
    /// The names of the works that this work depends on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// The drains that the work asks for or takes part in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainRecord,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainRecord {
    /// The longest timeout of the work's drain rules. It is absent if the work has nothing to
    /// drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<i64>,
    /// True if the work has come from another instance, which counts as an update.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handed_over: bool,
    /// The update of this work that is in progress. While it lasts, the works that depend on this
    /// one stay drained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<DrainedUpdate>,
    /// Shows whether the work's own objects are drained. If it is absent, they are Running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: DrainState,
    /// The ids of the updates that this work has drained for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drained_for: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainedUpdate {
    /// The unique id of the update.
    pub id: String,
    /// Draining holds the update back, and Applying writes it. Settling keeps the dependents
    /// drained until the work is Ready.
    pub phase: UpdatePhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum UpdatePhase {
    Draining,
    Applying,
    Settling,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DrainState {
    #[default]
    Running,
    Draining,
    Drained,
}

/// Each entry lists the objects of one kind in one namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InventoryGroup {
    /// The API group of the objects. It is absent for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind of the objects.
    pub kind: String,
    /// The kind's resource name, such as deployments.
    pub resource: String,
    /// The namespace of the objects. It is absent if the kind is cluster-scoped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The objects of this kind in this namespace.
    pub objects: Vec<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// The name of the object.
    pub name: String,
    /// The UID of the object. It is absent until the agent has seen the object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The digest of the manifest that was last applied. For a Secret it is a keyed digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// A digest of the object's managedFields from when it last matched its manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    /// A digest of each field that admission changed in the last write, so that the change is not
    /// taken for drift.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mutated: Vec<String>,
    /// The object's own rule for pruning, as it was when the object was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prune: Option<Prune>,
    /// The result of a Job or a hook that has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// True if the object has a pause annotation of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// True if a manifest of the object has had secret fields, which its older pods may still hold.
    #[serde(default, rename = "hadSecrets", skip_serializing_if = "is_default")]
    pub had_secrets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Prune {
    Always,
    Never,
    ReadOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    /// The number of bundles that the agent has begun to apply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub number: i64,
    /// The digest of the latest bundle.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub digest: String,
    /// The digest of the latest bundle's hooks.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hooks: String,
    /// The step that the latest bundle has reached. If it is absent, the step is PreHooks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: ReleaseStage,
    /// True once a bundle has been applied in full, so that the next one is an upgrade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub installed: bool,
    /// The namespace and name of the Helm release that the latest bundle belongs to.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The tool that the agent has already adopted the objects from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Tool>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema,
)]
pub enum ReleaseStage {
    #[default]
    PreHooks,
    Objects,
    PostHooks,
    Done,
}
