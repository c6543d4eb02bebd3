//! Polling with a deadline, so that no test sleeps for a guessed time.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

/// The default deadline. It is generous, since CI is busy and only a failing test waits it out.
pub const DEADLINE: Duration = Duration::from_secs(90);

const INTERVAL: Duration = Duration::from_millis(40);

/// Polls until `probe` returns `Some`, for up to [`DEADLINE`]. A timeout's message names `what`.
pub fn until<T>(what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    until_within(DEADLINE, what, probe)
}

/// Like [`until`], with a deadline. Errors count as "not yet", and a timeout quotes the last one.
pub fn until_within<T>(
    deadline: Duration,
    what: &str,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    let mut last_error = String::new();
    loop {
        match probe() {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => {}
            Err(error) => last_error = format!("; last error: {error:#}"),
        }
        if started.elapsed() >= deadline {
            bail!("timed out after {deadline:?} waiting for {what}{last_error}");
        }
        thread::sleep(INTERVAL);
    }
}

/// Polls until `probe` returns true, for up to [`DEADLINE`].
pub fn holds(what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
    until(what, || Ok(probe()?.then_some(())))
}
