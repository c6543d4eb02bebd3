//! Tests of the lab itself. They need none of Pennant's binaries.

mod browser;
mod cleanup;
mod control_plane;
mod process;
mod relay;
mod tools;
mod wait;

use anyhow::{Result, bail};

/// Returns the whole message of the error in `result`, and fails if `result` is `Ok`.
fn failure<T>(result: Result<T>) -> Result<String> {
    match result {
        Ok(_) => bail!("expected an error"),
        Err(error) => Ok(format!("{error:#}")),
    }
}
