//! Defines the flags that the hub and the agent share, and sets up logging and the client from
//! them.

use std::{io::IsTerminal, path::PathBuf, sync::atomic::Ordering, time::Duration};

use pennant_api::{Side, names};
use tokio::time::Instant;
use tracing_subscriber::{EnvFilter, fmt::writer::MakeWriterExt};

use super::{SHUTTING_DOWN, preflight};
use crate::{backoff::Backoff, client::Client};

/// Start-up waits this long for CRDs that were applied a moment ago, or for an API server that is
/// down.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Kubeconfig to use, in place of KUBECONFIG or the pod's service account
    #[arg(long, env = "PENNANT_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Namespace for Pennant's own Secrets
    #[arg(long, env = "PENNANT_NAMESPACE", default_value = names::DEFAULT_NAMESPACE)]
    pub namespace: String,

    /// Least severe level to log: error, warn, info or debug
    #[arg(
        long,
        env = "PENNANT_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    pub log_level: tracing::Level,

    /// Log format [default: text on a terminal, otherwise json]
    #[arg(long, env = "PENNANT_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,

    /// How long a successor waits after a process that died without releasing its Lease
    #[arg(long, env = "PENNANT_LEASE_DURATION", default_value = "15s", value_parser = lease_duration, value_name = "TIME")]
    pub lease_duration: Duration,
}

fn lease_duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = pennant_api::text::duration(text)
        .ok()
        .map(|time| time.unsigned_abs());
    parsed
        .filter(|time| (2..=600).contains(&time.as_secs()))
        .ok_or("expected a time from 2s to 10m")
}

impl Flags {
    pub fn start_logging(&self) {
        // Libraries stay silent: kube logs the bodies that it cannot decode, Secrets included.
        let filter = EnvFilter::new(format!("off,pennant={}", self.log_level));
        let terminal = std::io::stderr().is_terminal();
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr.with_filter(|_| !SHUTTING_DOWN.load(Ordering::SeqCst)))
            .with_ansi(terminal)
            .with_target(false);
        match (self.log_format, terminal) {
            (Some(LogFormat::Text), _) | (None, true) => logs.init(),
            _ => logs.json().flatten_event(true).with_span_list(false).init(),
        }
    }

    /// Connects, and checks that the cluster is new enough and has the CRDs and the namespace.
    pub async fn connect(&self, side: Side) -> anyhow::Result<Client> {
        let program = format!("pennant-{}", side.name());
        let client = Client::connect(&program, self.kubeconfig.as_deref(), None).await?;
        let give_up = Instant::now() + STARTUP_TIMEOUT;
        let mut retry = Backoff::new(Duration::from_millis(100), Duration::from_millis(500));
        loop {
            match preflight::check(&client, side, &self.namespace).await {
                Ok(()) => return Ok(client),
                Err(error) if Instant::now() >= give_up => return Err(error),
                Err(_) => retry.sleep().await,
            }
        }
    }
}
