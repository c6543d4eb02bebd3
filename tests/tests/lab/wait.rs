use std::time::Duration;

use anyhow::{Result, bail};
use pennant_lab::wait;

use crate::failure;

#[test]
fn errors_count_as_not_yet() -> Result<()> {
    let mut calls = 0;
    let value = wait::until("the third call", || {
        calls += 1;
        match calls {
            1 => bail!("too early"),
            2 => Ok(None),
            _ => Ok(Some(calls)),
        }
    })?;
    assert_eq!(value, 3);
    Ok(())
}

#[test]
fn a_timeout_names_the_wait_and_the_last_error() -> Result<()> {
    let mut calls = 0;
    let result = wait::until_within::<()>(Duration::from_millis(100), "rain", || {
        calls += 1;
        bail!("dry {calls} times")
    });
    assert_eq!(
        failure(result)?,
        format!("timed out after 100ms waiting for rain; last error: dry {calls} times")
    );
    Ok(())
}
