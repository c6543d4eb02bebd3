//! A `Problem` is what holds up a work or an Addon, in the form that its conditions show.

use std::fmt::Display;

use crate::{Reason, text};

/// Tools such as Helm can print pages, and an Addon's status quotes one message for each cluster.
const CLIPPED_BYTES: usize = 700;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    /// Shortens a message that may be long, such as another program's output.
    pub fn clipped(reason: Reason, message: impl Display) -> Self {
        Self::new(
            reason,
            text::clip_error(message.to_string().trim(), CLIPPED_BYTES),
        )
    }

    /// Returns whether a render only waits for something, so that the Addon is not at fault.
    pub fn is_waiting(&self) -> bool {
        matches!(
            self.reason,
            Reason::HubUnavailable | Reason::AwaitingAgent | Reason::DependencyNotReady
        )
    }
}
