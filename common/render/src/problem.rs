//! Builds the problems that several steps of a render can have.

use std::fmt::Display;

use pennant_api::{Problem, Reason};

pub fn no_apis() -> Problem {
    Problem::new(
        Reason::AwaitingAgent,
        "its agent has yet to say which APIs it serves",
    )
}

/// The template or chart is at fault.
pub(crate) fn failed(message: impl Display) -> Problem {
    Problem::clipped(Reason::RenderFailed, message)
}

/// Helm passed a limit or could not be run, so the run says nothing about the chart's output.
pub(crate) fn aborted(message: impl Display) -> Problem {
    Problem::clipped(Reason::RenderAborted, message)
}
