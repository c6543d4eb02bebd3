//! Why a render has no result.

use pennant_api::text;
use pennant_runtime::{client, content, panic::Panic};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: &'static str,
    pub message: String,
}

impl Error {
    pub fn new(reason: &'static str, message: impl std::fmt::Display) -> Self {
        Self {
            reason,
            message: text::clip(message.to_string().trim(), 700),
        }
    }

    /// For what will pass by itself, and says nothing of the Addon.
    pub const HUB_BUSY: &str = "HubUnavailable";
    /// For a render that needs something of an agent that cannot answer.
    pub const AWAITING_AGENT: &str = "AwaitingAgent";
    /// For a chart that may look up what a dependency has yet to make.
    pub const AWAITING_DEPENDENCY: &str = pennant_api::condition::DEPENDENCY_NOT_READY;
    /// For a run of helm that passed a limit, or could not be made.
    pub(crate) const ABORTED: &str = "RenderAborted";
    pub const LOOKUP_FAILED: &str = "LookupFailed";

    pub fn no_apis() -> Self {
        Self::new(
            Self::AWAITING_AGENT,
            "its agent has yet to say which APIs it serves",
        )
    }

    pub(crate) fn failed(message: impl std::fmt::Display) -> Self {
        Self::new("RenderFailed", message)
    }

    pub(crate) fn aborted(message: impl std::fmt::Display) -> Self {
        Self::new(Self::ABORTED, message)
    }

    /// Whether it only waits, and is no fault of the Addon's.
    pub fn is_waiting(&self) -> bool {
        [
            Self::HUB_BUSY,
            Self::AWAITING_AGENT,
            Self::AWAITING_DEPENDENCY,
        ]
        .contains(&self.reason)
    }
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        Self::new(
            if error.is_transient() {
                Self::HUB_BUSY
            } else {
                "HubRefused"
            },
            error,
        )
    }
}

impl From<Panic> for Error {
    fn from(panic: Panic) -> Self {
        Self::new(Panic::REASON, panic)
    }
}

impl From<content::Error> for Error {
    fn from(error: content::Error) -> Self {
        match error {
            content::Error::Api(error) => error.into(),
            other => Self::new("ContentUnavailable", other),
        }
    }
}
