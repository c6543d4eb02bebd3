//! ManifestWork.

use kube::{CustomResource, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{names, options::Options, schema::nullable_objects, status::WorkStatus};

/// Whether an Addon generates this work. A copy under another name keeps the label, and is not.
pub fn is_generated(work: &ObjectMeta) -> bool {
    let label = (work.labels.as_ref()).and_then(|all| all.get(names::ADDON_LABEL));
    label.is_some() && label == work.name.as_ref()
}

/// The bundle, and how to apply it.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "ManifestWork",
    namespaced,
    shortname = "pmw",
    category = "pennant",
    status = "WorkStatus",
    doc = "One bundle of manifests for the cluster that its namespace is named after.",
    printcolumn = r#"{"name":"Applied","type":"string","jsonPath":".status.conditions[?(@.type==\"Applied\")].status"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Paused","type":"string","jsonPath":".status.conditions[?(@.type==\"Paused\")].status"}"#,
    printcolumn = r#"{"name":"Healthy","type":"string","jsonPath":".status.healthy"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
pub struct WorkSpec {
    /// The objects. With neither manifests nor contentRefs, the agent leaves the cluster alone.
    #[serde(default)]
    pub workload: Workload,
    #[serde(flatten)]
    pub options: Options,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    /// Objects to apply; a List is flattened. Absent or null leaves the cluster alone. An empty
    /// list removes everything that this work applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "nullable_objects")]
    pub manifests: Option<Vec<Value>>,
    /// More objects, from content stored on the hub by `pennant deploy`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2000))]
    pub content_refs: Option<Vec<ContentRef>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContentRef {
    /// The content's digest.
    #[schemars(regex(pattern = "^(hmac-)?sha256:[0-9a-f]{64}$"))]
    pub digest: String,
}
