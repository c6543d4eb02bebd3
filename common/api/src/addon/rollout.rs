//! Defines the settings for how a revision of an Addon reaches its clusters.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::schema::is_default;

/// The clusters that no other stage selects form a stage of this name.
pub const LAST_STAGE: &str = "rest";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// The groups of clusters to update first, in order. A cluster belongs to the first stage that
    /// selects it, and all other clusters go last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub stages: Vec<Stage>,
    /// The number or percentage of clusters that may be changing at once. The default is all of
    /// them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount")]
    pub max_concurrency: Option<Amount>,
    /// The number or percentage of clusters that may fail before the rollout halts. The default is
    /// 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount")]
    pub max_failures: Option<Amount>,
    /// The time that a cluster has to become Ready before it counts as failed. The default is 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^([0-9]{1,6}[dhms]){1,4}$"))]
    pub progress_deadline: Option<String>,
    /// When the rollout fails, Halt leaves the clusters as they are, and Rollback gives them the
    /// last good revision.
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
    /// The name of the stage.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Selects the stage's clusters from those that the Addon selects.
    pub cluster_selector: LabelSelector,
    /// The time that the stage's clusters must stay Ready before the next stage starts, such as
    /// 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^([0-9]{1,6}[dhms]){1,4}$"))]
    pub soak: Option<String>,
    /// If true, the rollout skips the stage when it has no clusters. Otherwise it stalls there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// If true, the stage starts only after `pennant rollout approve`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Count(u32),
    Percent(String),
}

impl Amount {
    /// Returns how many of `clusters` the amount stands for. A percentage is rounded down.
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
