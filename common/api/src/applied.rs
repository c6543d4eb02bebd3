//! AppliedWork. The inventory is in its spec, since backups and restores drop status.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{options::Tool, schema::is_default, status::WorkStatus};

/// The agent's record of what it has applied. Only the agent writes it.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "AppliedWork",
    shortname = "paw",
    category = "pennant",
    status = "WorkStatus",
    doc = "The work of this name as the agent sees it. Annotate it with pennant.dev/paused=true to pause the work, with or without a hub.",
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
    /// Which Helm hooks are due.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: Release,
    #[serde(flatten)]
    pub ties: Dependencies,
}

/// What other works need to know of this one, on whichever instance they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dependencies {
    /// The works that it depends on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// The drains that the work asks for or takes part in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainRecord,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainRecord {
    /// The longest timeout of the work's drain rules; absent if it has nothing to drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<i64>,
    /// It has come from another instance, which counts as an update.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handed_over: bool,
    /// An update of this work. While it lasts, the works that depend on this one stay drained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<DrainedUpdate>,
    /// Where the work's own objects stand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: DrainState,
    /// The ids of the updates that it has drained for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drained_for: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainedUpdate {
    /// Tells it from every other update.
    pub id: String,
    /// Draining holds the update back. Settling keeps the dependents drained until it is Ready.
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

/// The objects of one kind in one namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InventoryGroup {
    /// The API group; absent for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind.
    pub kind: String,
    /// The kind's resource name, such as deployments.
    pub resource: String,
    /// The namespace; absent if the kind is cluster-scoped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The objects.
    pub objects: Vec<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// The object's name.
    pub name: String,
    /// Its UID; absent until the agent has seen it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The digest of the manifest that was last applied. A Secret's is keyed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// A digest of the object's managedFields when it last matched that manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    /// A digest of each field that admission changed in that write, where it would pass for drift.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mutated: Vec<String>,
    /// What its manifest said of pruning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prune: Option<Prune>,
    /// How a Job or a hook ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The object carries a pause of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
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
    /// Counts the bundles that the agent has begun to apply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub number: i64,
    /// The digest of the latest of them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub digest: String,
    /// The digest of its hooks.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hooks: String,
    /// How far that one has come.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Stage,
    /// Whether any has been applied in full, so that the next is an upgrade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub installed: bool,
    /// The namespace and name of the Helm release that the latest of them is of.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The tool whose hold the objects have been searched for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Tool>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema,
)]
pub enum Stage {
    #[default]
    PreHooks,
    Objects,
    PostHooks,
    Done,
}
