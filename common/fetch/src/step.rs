//! Bounds the steps of a fetch or a build, and words their problems.

use std::{fmt::Display, time::Duration};

use pennant_api::{Problem, Reason, text};

/// The message may quote a server or a file, so it is shortened and loses its control characters.
pub(crate) fn problem(reason: Reason, message: impl Display) -> Problem {
    Problem::clipped(reason, text::printable(&message.to_string()))
}

pub(crate) fn invalid(message: impl Display) -> Problem {
    problem(Reason::InvalidSource, message)
}

pub(crate) fn unavailable(message: impl Display) -> Problem {
    problem(Reason::SourceUnavailable, message)
}

/// Runs work that reads files or computes for long, away from the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.map_err(|_| unavailable("the hub stopped while it was reading the source"))?
}

/// `what` names the step, as in "pulling from HOST". The work is boxed to keep callers small.
pub(crate) fn within<T>(
    limit: Duration,
    what: String,
    work: impl Future<Output = Result<T, Problem>>,
) -> impl Future<Output = Result<T, Problem>> {
    let work = Box::pin(work);
    async move {
        let outcome = tokio::time::timeout(limit, work).await;
        outcome.map_err(|_| {
            let seconds = limit.as_secs();
            unavailable(format!(
                "{what} took more than {seconds} seconds; check the server"
            ))
        })?
    }
}
