//! Commands that run to completion.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncWriteExt, time::timeout};

use crate::block_on;

/// This exceeds [`crate::wait::DEADLINE`], so a command's own timeout can report its error first.
const DEADLINE: Duration = Duration::from_secs(180);

/// Runs a command with `input` on stdin, and returns its stdout. An error has all that it printed.
pub fn run(command: Command, input: Option<&str>) -> Result<String> {
    run_within(DEADLINE, command, input)
}

/// Like [`run`], but kills the command after `deadline`.
pub fn run_within(deadline: Duration, command: Command, input: Option<&str>) -> Result<String> {
    let line = describe(&command);
    let mut command = tokio::process::Command::from(command);
    command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    if input.is_some() {
        command.stdin(Stdio::piped());
    }
    let output = block_on(async {
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        let feed = async {
            if let (Some(mut stdin), Some(input)) = (stdin, input) {
                // If the command stops reading, its exit status says more than a broken pipe.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
        };
        let finished = async { tokio::join!(feed, child.wait_with_output()).1 };
        Ok(timeout(deadline, finished)
            .await
            .with_context(|| format!("still running after {deadline:?}"))??)
    })
    .with_context(|| format!("running `{line}`"))?;

    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success(),
        "`{line}` failed ({}):\n{}{stdout}",
        output.status,
        String::from_utf8_lossy(&output.stderr),
    );
    Ok(stdout.into_owned())
}

fn describe(command: &Command) -> String {
    let words: Vec<_> = std::iter::once(command.get_program())
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    words.join(" ")
}
