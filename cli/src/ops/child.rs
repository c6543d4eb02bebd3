//! Runs a program in the foreground, and outlives it.

use std::{
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

pub struct Ended {
    pub status: ExitStatus,
    /// This process was told to stop, so it should ask nothing more.
    pub was_stopped: bool,
}

impl Ended {
    /// Returns the program's exit code, or what a shell reports for the signal that ended it.
    pub fn exit_code(&self) -> ExitCode {
        let code = (self.status.code()).or(self.status.signal().map(|signal| 128 + signal));
        ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
    }
}

/// The terminal sends Ctrl-C to the program too, so only the program acts on it. A request to stop
/// is passed on as `stop`.
pub async fn run(command: &mut Command, stop: Signal) -> Result<Ended> {
    let _ignored = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::quit())?,
    ];
    let (mut terminate, mut hangup) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
    let program = command.as_std().get_program().display().to_string();
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let mut was_stopped = false;
    loop {
        tokio::select! {
            status = child.wait() => return Ok(Ended { status: status?, was_stopped }),
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        was_stopped = true;
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // The program may have ended by itself just now.
            kill_process(pid, stop).ok();
        }
    }
}
