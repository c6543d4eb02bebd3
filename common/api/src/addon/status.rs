//! An Addon's status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::{
    Reason,
    condition::Condition,
    pause::Pause,
    schema::{any_object, is_default, unobserved},
};

/// How far the Addon has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonStatus {
    /// The generation that this status describes; -1 until there is one.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// Ready, Reconciling, Stalled and Paused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The Addon's pause, once every cluster has acknowledged it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    #[serde(flatten)]
    pub counts: Counts,
    /// The number of the revision that the spec stands for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: i64,
    /// The stage that the rollout is in; absent once it is over.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stage: String,
    /// Up to ten of the clusters that hold it back, the worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holdouts: Vec<Holdout>,
    /// Up to ten things to know of this revision that do not hold it back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The last ten revisions, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<Revision>,
    /// The last value of pennant.dev/retry that the hub acted on.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub retried: String,
    /// How many clusters have its work, selected or not. A deletion takes it from all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub works: i64,
    /// The removals that wait for `pennant rollout approve`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_removals: Option<HeldRemovals>,
    /// What `pennant rollout undo` puts back, if the last change was not only a revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldRemovals {
    /// Stands for exactly these clusters, in the annotation pennant.dev/approve.
    pub id: String,
    /// How many they are.
    pub count: i64,
    /// The first hundred, by name.
    pub clusters: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    /// The clusterSelector, rollout and removalLimit to go back to.
    #[schemars(schema_with = "any_object")]
    pub settings: Settings,
    /// Whether the same change touched the rest of the spec too.
    pub revision: bool,
}

impl Default for AddonStatus {
    fn default() -> Self {
        Self {
            observed_generation: unobserved(),
            conditions: Vec::new(),
            pauses: Vec::new(),
            counts: Counts::default(),
            revision: 0,
            stage: String::new(),
            holdouts: Vec::new(),
            warnings: Vec::new(),
            revisions: Vec::new(),
            retried: String::new(),
            works: 0,
            held_removals: None,
            undo: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// Selected clusters.
    #[serde(default)]
    pub desired: i64,
    /// Those that have been given this revision.
    #[serde(default)]
    pub updated: i64,
    /// Those that are Ready with it.
    #[serde(default)]
    pub ready: i64,
    /// Those that are not Ready with it, though they have it, are connected and are not paused.
    #[serde(default)]
    pub unready: i64,
    /// Those that have failed with it, or for which it cannot be rendered.
    #[serde(default)]
    pub failed: i64,
    /// Those with a pause on this addon.
    #[serde(default)]
    pub paused: i64,
    /// Those whose work has patches of its own.
    #[serde(default)]
    pub patched: i64,
    /// Those whose agent is not connected.
    #[serde(default)]
    pub offline: i64,
    /// Clusters that are no longer selected and still have the addon.
    #[serde(default)]
    pub removing: i64,
    /// Ready out of desired and removing, rounded down.
    #[serde(default)]
    pub percent: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holdout {
    /// The cluster's name.
    pub cluster: String,
    /// Why, in one word for programs.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// Why, for people.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// Counts up. Going back to an earlier spec gives it a new number.
    pub number: i64,
    /// The stored content that holds its spec.
    pub digest: String,
    /// When the hub first saw it.
    pub created: String,
    /// What its source is.
    pub source: String,
    /// How its rollout went.
    pub outcome: RolloutOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutOutcome {
    Rolling,
    Good,
    Failed,
    Superseded,
}
