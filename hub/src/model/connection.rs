//! An agent's stream: what it has been sent, and what it has reported.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use jiff::Timestamp;
use pennant_api::{digest::Digest, limits, options::Patch, status::WorkStatus};
use pennant_proto::{
    blob::Packed,
    v1::{answer::Part, hub_message::Message},
};
use pennant_runtime::content::ContentDigest;
use tokio::sync::{mpsc, oneshot};

#[derive(Debug, Default)]
pub struct Connection {
    /// The stream's number, as in its claim in the ManagedCluster's status.
    pub number: i64,
    pub agent_version: String,
    pub apis: Option<ApiList>,
    pub serial: u64,
    /// Whether a checkpoint has followed the last order.
    pub checkpointed: bool,
    /// The order that the agent holds for each work, or will once it has read the stream.
    pub sent: BTreeMap<String, SentOrder>,
    pub unplanned: Unplanned,
    /// The works whose orders cannot be sent yet. No checkpoint is sent while there are any.
    pub held_back: BTreeSet<String>,
    /// When the agent last reported on any work.
    pub last_report_at: Timestamp,
    /// Passes users' queries, such as diffs and logs, to the session.
    pub query_sender: Option<QuerySender>,
}

/// The works whose orders may be out of date, so that one change does not replan every work.
#[derive(Debug, Default)]
pub enum Unplanned {
    #[default]
    All,
    Only(BTreeSet<String>),
}

impl Unplanned {
    pub fn add(&mut self, work: &str) {
        match self {
            Self::Only(names) if names.len() < limits::CLUSTER_WORKS => {
                names.insert(work.to_owned());
            }
            _ => *self = Self::All,
        }
    }
}

/// The APIs that the cluster serves, as its agent last reported them.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiList {
    pub kubernetes_version: String,
    pub address: ContentDigest,
    /// The compressed list, until it is stored.
    pub unstored: Option<Bytes>,
}

#[derive(Debug, Default)]
pub struct SentOrder {
    pub digest: Bytes,
    pub serial: u64,
    /// The UID and generation that the order is for, once the hub has matched it to a work.
    pub work: Option<(String, i64)>,
    pub bundle: Option<Arc<Packed>>,
    pub report: Option<AgentReport>,
    /// The patches that were made on the cluster and came with the report.
    pub kept_patches: Vec<Patch>,
}

impl SentOrder {
    pub fn is(&self, digest: &Digest) -> bool {
        self.digest == digest.0[..]
    }
}

#[derive(Debug)]
pub enum AgentReport {
    /// A [`WorkStatus`] as JSON, which takes a fifth of the memory.
    Status(Box<[u8]>),
    Forgotten,
}

impl AgentReport {
    pub fn of(status: &WorkStatus) -> Self {
        let json = serde_json::to_vec(status).unwrap_or_default();
        Self::Status(json.as_slice().into())
    }

    pub fn status(&self) -> Option<WorkStatus> {
        match self {
            Self::Status(json) => serde_json::from_slice(json).ok(),
            Self::Forgotten => None,
        }
    }
}

/// A query's next message for the agent, and where the reply goes. `None` ends the query.
pub struct QueryRequest {
    pub id: u64,
    pub message: Message,
    pub reply: Option<oneshot::Sender<Part>>,
}

/// Sends queries to a session. It is unbounded, but each open query queues at most two messages.
pub type QuerySender = mpsc::UnboundedSender<Box<QueryRequest>>;
