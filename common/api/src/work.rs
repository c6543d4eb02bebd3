//! Defines the ManifestWork resource.

use kube::{CustomResource, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{names, options::Options, schema::nullable_objects, status::WorkStatus};

/// Returns whether an Addon generates this work. A copy under another name keeps the label, so the
/// label must match the name.
pub fn is_generated(work: &ObjectMeta) -> bool {
    let label = (work.labels.as_ref()).and_then(|all| all.get(names::ADDON_LABEL));
    label.is_some() && label == work.name.as_ref()
}

/// The spec has the manifests and says how to apply them.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "ManifestWork",
    namespaced,
    shortname = "pmw",
    category = "pennant",
    status = "WorkStatus",
    doc = "A ManifestWork is a bundle of manifests for the cluster that its namespace is named after.",
    printcolumn = r#"{"name":"Applied","type":"string","jsonPath":".status.conditions[?(@.type==\"Applied\")].status"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Paused","type":"string","jsonPath":".status.conditions[?(@.type==\"Paused\")].status"}"#,
    printcolumn = r#"{"name":"Healthy","type":"string","jsonPath":".status.healthy"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Revision","type":"integer","jsonPath":".status.applied.revision"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.applied.version"}"#,
    printcolumn = r#"{"name":"Since","type":"date","jsonPath":".status.applied.since"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
pub struct WorkSpec {
    /// The objects of the work. If it has neither manifests nor contentRefs, the agent leaves the
    /// cluster alone.
    #[serde(default)]
    pub workload: Workload,
    #[serde(flatten)]
    pub options: Options,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    /// The objects to apply. A List is flattened. If this is absent or null the cluster is left
    /// alone, and an empty list removes everything that was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "nullable_objects")]
    pub manifests: Option<Vec<Value>>,
    /// References to more objects, which `pennant deploy` has stored on the hub.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2000))]
    pub content_refs: Option<Vec<ContentRef>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContentRef {
    /// The digest of the stored content.
    #[schemars(regex(pattern = "^(hmac-)?sha256:[0-9a-f]{64}$"))]
    pub digest: String,
}
