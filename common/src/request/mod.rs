//! Questions for an agent, asked through an API server.
//!
//! The CLI creates a request object, which RBAC allows or refuses. The process that can answer
//! claims it, and writes the answer into its status part by part, each once the last was read.
//! Parts are encrypted for the asker, so that etcd, backups and audit logs learn nothing.

pub mod seal;
pub mod serve;

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{api::request::Kind, diff::Identity, pause::Pause};

/// The most that one chunk of an answer holds.
pub const CHUNK_BYTES: usize = 128 << 10;
/// An answerer with nothing to say writes an empty part this often, so each side knows of the other.
pub const HEARTBEAT: Duration = Duration::from_secs(15);

/// An answer, in chunks. An error is its last item.
pub type Answer = BoxStream<'static, Result<Bytes, String>>;

/// An answer that is made in one piece.
pub fn whole(make: impl Future<Output = Result<Vec<u8>, String>> + Send + 'static) -> Answer {
    let cut = |outcome: Result<Vec<u8>, String>| {
        futures::stream::iter(match outcome.map(Bytes::from) {
            Ok(all) => all
                .chunks(CHUNK_BYTES)
                .map(|chunk| Ok(all.slice_ref(chunk)))
                .collect(),
            Err(error) => vec![Err(error)],
        })
    };
    futures::stream::once(make).flat_map(cut).boxed()
}

pub fn refusal(why: impl Into<String>) -> Answer {
    whole(std::future::ready(Err(why.into())))
}

/// Each is about one work. The answer is a run of JSON values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "topic")]
pub enum Question {
    /// `Diff`s, to be added up. The agent waits a little for `generation` of the work.
    Diff { generation: i64 },
    /// The `Diff` of the edits that the last resume undid.
    Discarded,
    /// One [`Source`]. `kind` is as for kubectl.
    Manifest {
        generation: i64,
        kind: String,
        name: String,
        namespace: Option<String>,
    },
    /// A list of [`PodTrouble`].
    Pods,
    /// [`LogEntry`]s, one to a line.
    Logs(LogOptions),
    /// Lifts those of these pauses that are on the managed cluster and are unchanged. No answer.
    Lift { pauses: Vec<Pause> },
}

impl Question {
    /// The kind of request that may ask it.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Diff { .. } | Self::Discarded | Self::Manifest { .. } | Self::Pods => Kind::Diff,
            Self::Logs(_) => Kind::Log,
            Self::Lift { .. } => Kind::Resume,
        }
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
    pub object: Identity,
    pub manifest: Value,
}

/// Why a pod is not running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodTrouble {
    /// The work's object that the pod belongs to.
    pub owner: Identity,
    pub pod: String,
    pub container: Option<String>,
    pub reason: String,
    pub message: String,
}
