//! Runs the hub or an agent as a process, from its flags and start-up checks to its shutdown.

mod flags;
mod preflight;

use std::{
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use self::flags::{Flags, LogFormat};
use crate::panic;

/// Logging is off while this is set, because tasks that are being dropped would log misleading
/// errors about each other.
static SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

/// Returns a token that SIGTERM or SIGINT cancels.
pub fn shutdown_signal() -> anyhow::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        cancel.cancel();
    });
    Ok(token)
}

/// Runs a server to its end. If it fails, the cause is the last line of its log: that line is
/// written only once no task is left.
pub fn run(threads: Option<usize>, server: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if let Some(threads) = threads {
        builder.worker_threads(threads);
    }
    let runtime = builder.enable_all().build().context("cannot start threads");
    let outcome = runtime.and_then(|runtime| {
        let panicked = panic::first_uncaught();
        let outcome = runtime.block_on(async {
            tokio::select! {
                biased;
                panic = panicked => Err(panic.into()),
                outcome = server => outcome,
            }
        });
        SHUTTING_DOWN.store(true, Ordering::SeqCst);
        drop(runtime);
        SHUTTING_DOWN.store(false, Ordering::SeqCst);
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
