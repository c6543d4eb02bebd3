//! Defines what a PlanRequest brings, and its answer. `pennant plan -o json` prints the answer.

use k8s_openapi::ByteString;
use pennant_manifest::{
    diff::{Change, ObjectDiff},
    object_ref::ObjectRef,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::content::ContentDigest;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Proposal {
    /// Each object comes with its place, such as `FILE:LINE`.
    pub objects: Vec<(String, Value)>,
    /// The objects name this content, which is not stored yet.
    pub contents: Vec<(ContentDigest, ByteString)>,
    /// The objects would be applied under this name. Without one, each spec is replaced.
    pub field_manager: Option<String>,
    /// What the field manager has applied, and `objects` lacks, would be deleted.
    pub prune: bool,
    pub pushes: Vec<Push>,
}

/// A branch that is taken to be at another commit, as it would be after a merge.
#[derive(Clone, Serialize, Deserialize)]
pub struct Push {
    pub url: String,
    pub branch: String,
    pub commit: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Plan {
    /// These are the changes to objects on the hub.
    pub resources: Vec<ResourceChange>,
    /// These are the changes to managed clusters.
    pub addons: Vec<AddonPlan>,
    /// These say what would fail.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn has_changes(&self) -> bool {
        !self.resources.is_empty() || self.addons.iter().any(|it| !it.groups.is_empty())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ResourceChange {
    #[serde(flatten)]
    pub object: ObjectRef,
    pub change: Change,
    /// These are the paths of the fields that change, down to their third step.
    pub fields: Vec<String>,
}

/// This is the plan for an Addon, or for one hand-written work.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AddonPlan {
    pub name: String,
    /// The change starts the rollout of the revision with this number.
    pub revision: Option<i64>,
    /// The groups are in the order of their stages.
    pub groups: Vec<Group>,
    /// This many clusters keep the addon as it is.
    pub unchanged: usize,
}

/// The same thing happens to all the clusters of a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub clusters: Vec<String>,
    pub action: Action,
    pub stage: Option<String>,
    /// This says what would hold the change back, even if every update succeeded.
    pub held: Option<String>,
    #[serde(flatten)]
    pub effects: Effects,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Gain,
    Change,
    Lose,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Effects {
    pub objects: Vec<ObjectDiff>,
    /// Objects that leave the work are deleted, unless an option or an annotation keeps them.
    pub deleted: Vec<ObjectRef>,
    pub restarted: Vec<ObjectRef>,
    /// These objects have generated values that would be made anew.
    pub regenerated: Vec<ObjectRef>,
    /// These say what the plan cannot know, so the clusters may change in more than `objects`.
    pub unknown: Vec<String>,
}
