//! Describes the ways in which a request to an API server can fail.

use kube::core::Status;
use pennant_api::{Problem, Reason};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message.trim())]
    Api(Box<Status>),
    #[error("the API server did not answer: {0}")]
    Transport(String),
    #[error("cannot build the request: {0}")]
    Request(String),
    // serde's own message can quote the value, which may be a Secret's.
    #[error("cannot decode the API server's answer at column {0}")]
    Decode(usize),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(status) => Some(status.code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Returns whether a 404 is about the resource itself, and so says nothing of the object.
    pub fn is_unserved(&self) -> bool {
        matches!(self, Self::Api(status)
            if status.code == 404 && status.details.as_ref().is_none_or(|details| details.name.is_empty()))
    }

    /// A conflict is a stale precondition, a name that is taken, or a field that another manager
    /// owns.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The API server passes etcd's two ways of saying this on as internal errors.
    pub fn is_too_large(&self) -> bool {
        let phrases = ["message larger than max", "request is too large"];
        matches!(self, Self::Api(status) if status.code == 413
            || (status.code == 500 && phrases.iter().any(|it| status.message.contains(it))))
    }

    /// Returns whether the same request may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Transport(_)) || matches!(self.code(), Some(408 | 409 | 429 | 500..))
    }
}

/// The reasons name the hub, so this is only for requests to the management cluster.
impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let reason = if error.is_transient() {
            Reason::HubUnavailable
        } else {
            Reason::HubRefused
        };
        Self::clipped(reason, error)
    }
}
