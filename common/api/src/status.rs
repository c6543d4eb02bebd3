//! Defines the status that a ManifestWork and its AppliedWork share.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    condition::{Condition, ConditionStatus},
    digest::Digest,
    instance::Instance,
    limits,
    pause::Pause,
    schema::{any_object, is_default, unobserved},
    text::clip,
    version::AppliedVersion,
};

const MAX_CONDITIONS: usize = 32;
const MAX_PAUSES: usize = 20;

/// The status shows what the agent last reported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// The status has one writer, which always replaces all of it. Tracking each field's owner would add
// a kilobyte to the object, and over a tenth to the time of every write to it, the user's included.
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct WorkStatus {
    /// The generation that this status describes. It is -1 until the first status is written.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// The agent instance that this status is about. It is absent for the default instance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Instance,
    /// The work's conditions, which are Applied, Ready, Reconciling, Stalled, Paused, Drifted and
    /// any that conditionRules add.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The pauses that the agent has acknowledged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    /// The number of healthy objects out of all the work's objects, such as 3/4.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub healthy: String,
    /// True once a bundle has been applied in full, so that the next one is an upgrade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub installed: bool,
    /// The version of its Addon that the cluster last applied in full. Only a generated
    /// ManifestWork has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<Box<AppliedVersion>>,
    /// The status of each object. If the entries do not all fit, those of healthy objects are left
    /// out first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceStatus>,
    /// The number of entries that were left out of resources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted_resources: i64,
}

impl Default for WorkStatus {
    fn default() -> Self {
        Self {
            observed_generation: unobserved(),
            instance: Instance::default(),
            conditions: Vec::new(),
            pauses: Vec::new(),
            healthy: String::new(),
            installed: false,
            applied: None,
            resources: Vec::new(),
            omitted_resources: 0,
        }
    }
}

impl WorkStatus {
    /// Returns a digest that is the same for an agent's report and for the hub's stored copy,
    /// unless the hub has changed the copy.
    pub fn digest(&self) -> Digest {
        let mut normalized = Self {
            instance: Instance::default(),
            applied: None,
            ..self.clone()
        };
        normalized.conditions.sort_by(|a, b| a.kind.cmp(&b.kind));
        for condition in &mut normalized.conditions {
            (
                condition.observed_generation,
                condition.last_transition_time,
            ) = (0, None);
        }
        let mut json = serde_json::json!(normalized);
        json.sort_all_objects();
        Digest::of(json.to_string().as_bytes())
    }

    /// Shortens the status until it fits beside a spec of `spec_bytes`.
    pub fn fit(&mut self, spec_bytes: usize) {
        self.conditions.truncate(MAX_CONDITIONS);
        self.pauses.truncate(MAX_PAUSES);
        for condition in &mut self.conditions {
            condition.message = clip(&condition.message, limits::MESSAGE_BYTES);
        }
        let mut room = (limits::STORED_OBJECT_BYTES.saturating_sub(spec_bytes))
            .min(limits::STATUS_RESOURCE_BYTES);
        let sizes: Vec<usize> = (self.resources.iter())
            .map(|entry| serde_json::to_vec(entry).map_or(usize::MAX, |json| json.len() + 1))
            .collect();
        let mut kept = vec![false; sizes.len()];
        for plainly_healthy in [false, true] {
            for ((entry, size), kept) in self.resources.iter().zip(&sizes).zip(&mut kept) {
                if entry.is_plainly_healthy() == plainly_healthy && *size <= room {
                    room -= size;
                    *kept = true;
                }
            }
        }
        let omitted = kept.iter().filter(|kept| !**kept).count();
        self.omitted_resources = self.omitted_resources.saturating_add(omitted as i64);
        let mut kept = kept.into_iter();
        self.resources.retain(|_| kept.next() == Some(true));
    }
}

/// Each entry describes one object of the work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceStatus {
    /// The API group of the object. It is absent for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind of the object.
    pub kind: String,
    /// The namespace of the object. It is absent if the kind is cluster-scoped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The name of the object.
    pub name: String,
    /// The state of the object. Released means that it has left the work and was not deleted.
    pub state: ResourceState,
    /// Explains what the object waits for, or what happened to it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The values that feedbackRules ask for, keyed by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub feedback: BTreeMap<String, Value>,
    /// The results of conditionRules, keyed by the type of the condition.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub conditions: BTreeMap<String, ConditionStatus>,
}

impl ResourceStatus {
    fn is_plainly_healthy(&self) -> bool {
        self.state == ResourceState::Ready && self.feedback.is_empty() && self.conditions.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ResourceState {
    Ready,
    Progressing,
    Pending,
    Failed,
    Drifted,
    Paused,
    Pruning,
    Released,
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(objects: usize) -> WorkStatus {
        let resources = (0..objects).map(|n| ResourceStatus {
            group: String::new(),
            kind: "ConfigMap".into(),
            namespace: "default".into(),
            name: format!("map-{n}"),
            state: if n == objects - 1 {
                ResourceState::Failed
            } else {
                ResourceState::Ready
            },
            message: String::new(),
            feedback: BTreeMap::new(),
            conditions: BTreeMap::new(),
        });
        WorkStatus {
            resources: resources.collect(),
            ..WorkStatus::default()
        }
    }

    #[test]
    fn a_long_list_keeps_its_failures_and_counts_the_rest() {
        let mut long = status(6000);
        long.fit(0);
        let size = serde_json::to_vec(&long.resources).unwrap().len();
        assert!(size <= limits::STATUS_RESOURCE_BYTES + 1);
        assert_eq!(long.resources.last().unwrap().state, ResourceState::Failed);
        assert_eq!(long.resources.len() as i64 + long.omitted_resources, 6000);

        let fitted = long.clone();
        long.fit(0);
        assert_eq!(long, fitted);
    }

    #[test]
    fn a_large_spec_leaves_less_room() {
        let mut short = status(10);
        short.fit(limits::STORED_OBJECT_BYTES - 100);
        assert_eq!((short.resources.len(), short.omitted_resources), (1, 9));
    }
}
