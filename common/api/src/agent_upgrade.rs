//! Defines the AgentUpgrade resource, which an Addon with the source `agent` renders to.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{condition::Condition, schema::unobserved};

/// The spec names the image that the agent is to run.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pennant.dev",
    version = "v1",
    kind = "AgentUpgrade",
    category = "pennant",
    status = "AgentUpgradeStatus",
    doc = "An AgentUpgrade is on a managed cluster, and is named after the agent instance that acts on it. Deleting it leaves the agent as it is.",
    printcolumn = r#"{"name":"Image","type":"string","jsonPath":".spec.image"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
pub struct AgentUpgradeSpec {
    /// Pennant's image, with a tag or a digest.
    #[schemars(length(max = 512), regex(pattern = "^[^\\s@]+[:@][^\\s/]+$"))]
    pub image: String,
    /// The time that the new agent has to connect and take over. The default is 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^([1-9][0-9]{0,3}[hms]){1,3}$"))]
    pub deadline: Option<String>,
}

/// The status shows how far the upgrade has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentUpgradeStatus {
    /// The generation that this status describes. It is -1 until the first status is written.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// The upgrade's conditions, which are Ready and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
