//! Defines the status of an Addon.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Settings, Source};
use crate::{
    Reason,
    condition::Condition,
    pause::Pause,
    schema::{any_object, is_default, unobserved},
};

/// The status shows how far the rollout has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonStatus {
    /// The generation that this status describes. It is -1 until the first status is written.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// The Addon's conditions, which are Ready, Reconciling, Stalled and Paused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The Addon's pause. It is listed once every cluster has acknowledged it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    #[serde(flatten)]
    pub counts: Counts,
    /// The number of the revision that matches the current spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: i64,
    /// If true, the spec has changed and has no revision yet, because the hub has not fetched its
    /// source or its shared values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unresolved: bool,
    /// The stage that the rollout is in. It is absent once the rollout is over.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stage: String,
    /// The selector of the Addon's Team. A cluster has to match it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub team_selector: Option<LabelSelector>,
    /// How far each stage has come, in order. The counts add up to the Addon's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageCounts>,
    /// Up to 5,000 clusters that have failed or are blocked, grouped by cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<ClusterProblem>,
    /// Up to ten of the clusters that hold the rollout back, with the most serious first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holdouts: Vec<Holdout>,
    /// Up to ten warnings about this revision. They do not hold the rollout back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The last ten revisions, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<Revision>,
    /// The last value of the annotation pennant.dev/retry that the hub acted on.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub retried: String,
    /// The number of clusters that have the Addon's work, whether or not they are selected.
    /// Deleting the Addon removes it from all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub works: i64,
    /// The removals that wait for `pennant rollout approve`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_removals: Option<HeldRemovals>,
    /// The settings that `pennant rollout undo` restores, if the last change was to more than the
    /// revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldRemovals {
    /// Identifies exactly this set of clusters. Put it in the annotation pennant.dev/approve to
    /// approve the removals.
    pub id: String,
    /// The number of clusters whose removal is held.
    pub count: i64,
    /// The names of the first hundred of those clusters.
    pub clusters: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    /// The earlier values of clusterSelector, rollout and removalLimit.
    #[schemars(schema_with = "any_object")]
    pub settings: Settings,
    /// True if the same change also made a new revision.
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
            unresolved: false,
            stage: String::new(),
            team_selector: None,
            stages: Vec::new(),
            problems: Vec::new(),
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
    /// The number of clusters that the Addon selects.
    #[serde(default)]
    pub desired: i64,
    /// The number of selected clusters that have been given the current revision.
    #[serde(default)]
    pub updated: i64,
    /// The number of clusters that are Ready with the current revision. An offline cluster counts
    /// as it last reported.
    #[serde(default)]
    pub ready: i64,
    /// The number of connected, unpaused clusters that have the current revision and are not Ready.
    #[serde(default)]
    pub unready: i64,
    /// The number of clusters where the current revision has failed or cannot be rendered, whether
    /// or not they have been paused since.
    #[serde(default)]
    pub failed: i64,
    /// The number of clusters where the addon is paused.
    #[serde(default)]
    pub paused: i64,
    /// The number of clusters whose work has patches of its own.
    #[serde(default)]
    pub patched: i64,
    /// The number of clusters whose agent is not connected.
    #[serde(default)]
    pub offline: i64,
    /// The number of clusters that are no longer selected and still have the addon.
    #[serde(default)]
    pub removing: i64,
    /// The ready clusters as a percentage of desired plus removing, rounded down.
    #[serde(default)]
    pub percent: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StageCounts {
    /// The name of the stage.
    pub name: String,
    /// The number of clusters in the stage.
    #[serde(default)]
    pub desired: i64,
    /// The number of those that are Ready with the current revision.
    #[serde(default)]
    pub ready: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterProblem {
    /// True if the clusters count as failed. Otherwise they are blocked.
    pub failed: bool,
    /// One word, for programs, that names the cause.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// An explanation of the reason, for people. Only the first twenty causes have one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The names of the clusters.
    pub clusters: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holdout {
    /// The name of the cluster.
    pub cluster: String,
    /// One word, for programs, that says why the cluster holds the rollout back.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// An explanation of the reason, for people.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// The revision's number. A return to an earlier spec gets a new number.
    pub number: i64,
    /// The digest of the stored content that holds the revision's spec.
    pub digest: String,
    /// The time when the hub first saw the revision.
    pub created: String,
    /// A short description of the revision's source.
    pub source: String,
    /// The fields of the spec in which it differs from the revision before.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub changed: String,
    /// The value that the Addon's annotation kubernetes.io/change-cause got with this revision.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
    /// The result of the revision's rollout.
    pub outcome: RolloutOutcome,
    /// Who has approved the revision's stages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Approval>,
    /// What each of the revision's fetched sources was resolved to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<Pin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The name of the stage.
    pub stage: String,
    /// The user who approved it, as the API server knows them.
    pub by: String,
    /// The time when the hub saw the approval.
    pub at: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    /// The index of the override that has the source. It is absent for spec.source.
    #[serde(default, rename = "override", skip_serializing_if = "Option::is_none")]
    pub in_override: Option<usize>,
    /// The branch or the tag that the source followed, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub followed: Option<String>,
    /// The source, at the commit, digest or version that was fetched.
    #[serde(rename = "from")]
    #[schemars(schema_with = "any_object")]
    pub source: Source,
    /// The stored content that the revision has in its place.
    #[schemars(schema_with = "any_object")]
    pub content: Source,
}

impl Pin {
    /// Returns the digests of the stored content.
    pub fn digests(&self) -> impl Iterator<Item = &str> {
        let manifests = self.content.workload.content_refs.iter().flatten();
        let chart = self.content.helm.iter().map(|it| it.chart.as_str());
        manifests.map(|it| it.digest.as_str()).chain(chart)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutOutcome {
    Rolling,
    Good,
    Failed,
    Superseded,
}
