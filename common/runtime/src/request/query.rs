//! Defines the queries that an agent answers, and the types in its answers.

use pennant_api::{
    instance::Instance, options::Executor, pause::Pause, request::Kind, session::Access,
};
use pennant_manifest::object_ref::ObjectRef;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// Each query is about one work. Its answer is a sequence of JSON values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "topic")]
pub enum Query {
    /// The answer is several `Diff`s, which the client combines.
    Diff {
        #[serde(flatten)]
        known: MinGeneration,
    },
    /// The answer is the `Diff` of the edits that the last resume undid.
    Discarded,
    /// The answer is one [`PatchedManifest`]. `kind` is spelled as for kubectl.
    Manifest {
        #[serde(flatten)]
        known: MinGeneration,
        kind: String,
        name: String,
        namespace: Option<String>,
    },
    /// The answer is a list of [`PodProblem`]s.
    Pods,
    /// The answer is a list of the [`WarningEvent`]s of these objects, newest first.
    Events { objects: Vec<ObjectRef> },
    /// The answer has one [`LogEntry`] on each line.
    Logs(LogOptions),
    /// The agent lifts each of these pauses that is on the managed cluster and is unchanged. The
    /// answer is empty.
    #[serde(rename = "Lift")]
    Resume { pauses: Vec<Pause> },
    /// A render needs something from the cluster. The work may not exist yet, so the query names
    /// the instance.
    Render {
        instance: Instance,
        need: RenderQuery,
    },
    /// The agent opens its half of a session. The answer is empty.
    Tunnel(TunnelQuery),
    /// The hub answers with one `Plan`, once a `Proposal` has been uploaded in this many parts.
    Plan { parts: usize },
    /// The hub's replica of this name renders a chart of the Addon for the leader.
    Chart { replica: String, job: Value },
}

impl Query {
    /// Returns the kind of request that may carry this query, or `None` if only the hub may ask it.
    pub fn kind(&self) -> Option<Kind> {
        Some(match self {
            Self::Diff { .. }
            | Self::Discarded
            | Self::Manifest { .. }
            | Self::Pods
            | Self::Events { .. } => Kind::Diff,
            Self::Logs(_) => Kind::Log,
            Self::Resume { .. } => Kind::Resume,
            Self::Render { .. } | Self::Chart { .. } => Kind::Lookup,
            Self::Plan { .. } => Kind::Plan,
            Self::Tunnel(_) => return None,
        })
    }
}

/// The hub vouches for the user and the level, so no request object may carry this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TunnelQuery {
    pub session: String,
    pub user: String,
    pub access: Access,
    /// How long the session may still last.
    pub seconds: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RenderQuery {
    /// The answer has a [`LookupResult`] for each lookup.
    Objects {
        executor: Option<Executor>,
        lookups: Vec<Lookup>,
    },
    /// The answer is a [`LookupResult`] with the labels of each of Helm's records of the release.
    Release {
        executor: Option<Executor>,
        namespace: String,
        name: String,
    },
    /// The answer is the manifests of the work's bundle, in order, as the hub sent them.
    Bundle,
    /// The answer is the list of the cluster's APIs, as one string.
    Apis,
}

/// These are the arguments of Helm's `lookup`. An empty name asks for a list, and an empty
/// namespace means all of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lookup {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum LookupResult {
    Objects(Vec<Box<RawValue>>),
    /// The lookup failed in a way that a retry would not change.
    Refused(String),
}

/// This is the version of the ManifestWork that the client saw. The agent waits briefly until it
/// has that version.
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
    /// This limits the lines from each container. `None` means all of them.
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

/// This is a manifest with the work's patches applied, which is what a new patch would be applied
/// to.
#[derive(Debug, Serialize, Deserialize)]
pub struct PatchedManifest {
    pub object: ObjectRef,
    pub manifest: Value,
}

/// This says why a pod is not running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodProblem {
    /// The pod belongs to this object of the work.
    pub owner: ObjectRef,
    pub pod: String,
    pub container: Option<String>,
    pub reason: String,
    pub message: String,
}

/// This stands for the recent warning Events that say the same thing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WarningEvent {
    /// The Events are about this object of the work, or about what it has made.
    pub owner: ObjectRef,
    /// The kind and the name of the object that the newest Event is about.
    pub kind: String,
    pub name: String,
    pub reason: String,
    pub message: String,
    pub count: u32,
    /// This is an RFC 3339 time.
    pub last_seen: String,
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
