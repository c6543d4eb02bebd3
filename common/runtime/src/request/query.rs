//! The queries that an agent answers, and the types in its answers.

use pennant_api::{instance::Instance, options::Executor, pause::Pause, request::Kind};
use pennant_manifest::object_ref::ObjectRef;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// Each is about one work. The answer is a run of JSON values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "topic")]
pub enum Query {
    /// `Diff`s, to be added up.
    Diff {
        #[serde(flatten)]
        known: MinGeneration,
    },
    /// The `Diff` of the edits that the last resume undid.
    Discarded,
    /// One [`Source`]. `kind` is as for kubectl.
    Manifest {
        #[serde(flatten)]
        known: MinGeneration,
        kind: String,
        name: String,
        namespace: Option<String>,
    },
    /// A list of [`PodProblem`].
    Pods,
    /// [`LogEntry`]s, one to a line.
    Logs(LogOptions),
    /// Lifts those of these pauses that are on the managed cluster and are unchanged. No answer.
    #[serde(rename = "Lift")]
    Resume { pauses: Vec<Pause> },
    /// What a render needs of the cluster. The work may not exist yet, so it names the instance.
    Render { instance: Instance, need: Need },
}

impl Query {
    /// The kind of request that may ask it.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Diff { .. } | Self::Discarded | Self::Manifest { .. } | Self::Pods => Kind::Diff,
            Self::Logs(_) => Kind::Log,
            Self::Resume { .. } => Kind::Resume,
            Self::Render { .. } => Kind::Lookup,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Need {
    /// A [`Found`] for each lookup.
    Objects {
        executor: Option<Executor>,
        lookups: Vec<Lookup>,
    },
    /// A [`Found`] with the labels of each of Helm's records of a release.
    Release {
        executor: Option<Executor>,
        namespace: String,
        name: String,
    },
    /// The manifests of the work's bundle, in order, as the hub sent them.
    Bundle,
    /// The list of the cluster's APIs, as one string.
    Apis,
}

/// The arguments of Helm's `lookup`. With no name it lists, and with no namespace in all of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lookup {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Found {
    Objects(Vec<Box<RawValue>>),
    /// Asking again would give the same.
    Refused(String),
}

/// The ManifestWork as the asker saw it. The agent waits a little until it has caught up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MinGeneration {
    pub generation: i64,
    /// A restored work counts its generations from one again.
    #[serde(default)]
    pub uid: Option<String>,
}

impl MinGeneration {
    pub fn is_reached_by(&self, uid: &str, generation: i64) -> bool {
        self.uid.as_ref().is_none_or(|own| own == uid) && generation >= self.generation
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogOptions {
    pub follow: bool,
    pub previous: bool,
    /// Lines for each container. `None` means all.
    pub tail: Option<u64>,
    pub container: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LogEntry {
    /// `source` is `pod/container`.
    Line {
        source: String,
        text: String,
    },
    Note(String),
}

/// A manifest with the work's patches, as the next patch will find it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Source {
    pub object: ObjectRef,
    pub manifest: Value,
}

/// Why a pod is not running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodProblem {
    /// The work's object that the pod belongs to.
    pub owner: ObjectRef,
    pub pod: String,
    pub container: Option<String>,
    pub reason: String,
    pub message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn known(json: &str) -> MinGeneration {
        match serde_json::from_str(json).unwrap() {
            Query::Diff { known } => known,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_later_generation_of_a_lost_work_does_not_answer_for_the_restored_one() {
        let restored = known(r#"{"topic": "Diff", "generation": 2, "uid": "new"}"#);
        assert!(!restored.is_reached_by("old", 9));
        assert!(!restored.is_reached_by("new", 1));
        assert!(restored.is_reached_by("new", 2));
    }

    #[test]
    fn a_query_needs_no_uid() {
        assert!(known(r#"{"topic": "Diff", "generation": 2}"#).is_reached_by("any", 3));
    }
}
