//! Polls until something is done, and shows what it is waiting for.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::SignedDuration;
use pennant_api::text::printable;
use tokio::time::Instant;

use crate::output;

const FIRST_POLL: Duration = Duration::from_millis(20);

const SLOWEST_POLL: Duration = Duration::from_millis(500);

/// Progress is shown only for a wait that a person would notice.
const SHOW_PROGRESS_AFTER: Duration = Duration::from_secs(2);

pub enum Progress<T> {
    Done(T),
    /// The text says what is being waited for.
    Waiting(String),
}

/// Polls until `probe` is done or fails, and shows what it waits for.
pub async fn wait_for<T>(
    timeout: SignedDuration,
    mut probe: impl AsyncFnMut() -> Result<Progress<T>>,
) -> Result<T> {
    let started = Instant::now();
    let (mut interval, mut shown) = (FIRST_POLL, String::new());
    loop {
        let what = match probe().await? {
            Progress::Done(value) => return Ok(value),
            Progress::Waiting(what) => what,
        };
        if started.elapsed() >= timeout.unsigned_abs() {
            bail!("gave up after {timeout:#}: {what}");
        }
        if started.elapsed() >= SHOW_PROGRESS_AFTER && what != shown {
            output::note(&printable(&what));
            shown = what;
        }
        tokio::time::sleep(interval).await;
        interval = SLOWEST_POLL.min(interval * 3 / 2);
    }
}

impl Progress<()> {
    pub fn done_if(is_done: bool, waiting_for: impl Into<String>) -> Self {
        match is_done {
            true => Self::Done(()),
            false => Self::Waiting(waiting_for.into()),
        }
    }
}
