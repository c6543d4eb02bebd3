//! The settings for how a revision of an Addon reaches its clusters.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::schema::is_default;

/// The stage of the clusters that no other stage selects.
pub const LAST_STAGE: &str = "rest";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// A cluster is in the first stage that selects it. The others go last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub stages: Vec<Stage>,
    /// How many clusters may be changing at once, or what percentage. Absent means all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount")]
    pub max_concurrency: Option<Amount>,
    /// How many clusters may fail before the rollout stops, or what percentage. Absent means 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount")]
    pub max_failures: Option<Amount>,
    /// How long a cluster may take to be Ready before it counts as failed. Absent means 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^([0-9]{1,6}[dhms]){1,4}$"))]
    pub progress_deadline: Option<String>,
    /// Halt leaves the clusters as they are. Rollback gives them the last good revision.
    #[serde(default)]
    pub on_failure: OnFailure,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.name != 'rest'",
    "message": "rest is the name of the last stage, which has all the other clusters",
}]))]
pub struct Stage {
    /// The stage's name.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Its clusters, of those that the Addon selects.
    pub cluster_selector: LabelSelector,
    /// How long its clusters must stay Ready before the next stage starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^([0-9]{1,6}[dhms]){1,4}$"))]
    pub soak: Option<String>,
    /// Skip the stage when it has no cluster. Otherwise the rollout stalls there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Count(u32),
    Percent(String),
}

impl Amount {
    /// A percentage is rounded down.
    pub fn of(&self, clusters: usize) -> usize {
        match self {
            Self::Count(count) => *count as usize,
            Self::Percent(text) => {
                clusters
                    * text
                        .trim_end_matches('%')
                        .parse::<usize>()
                        .unwrap_or(0)
                        .min(100)
                    / 100
            }
        }
    }
}

pub(super) fn amount(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 0, "maximum": 1_000_000, "pattern": "^(100|[0-9]{1,2})%$"})
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}
