//! What the hub and the agent do alike as processes: flags, logs, start-up checks and shutdown.

use std::{
    io::IsTerminal,
    path::PathBuf,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, bail};
use pennant_api::{Side, names, request::Kind};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::{EnvFilter, fmt::writer::MakeWriterExt};

use crate::{
    backoff::Backoff,
    client,
    client::{Client, Request},
    kubernetes, panic, paths,
    paths::requests_path,
};

/// How long start-up waits for CRDs that were applied a moment ago, or an API server that is down.
const PATIENCE: Duration = Duration::from_secs(5);

/// Set while tasks are torn down. Their complaints about each other would mislead.
static ENDING: AtomicBool = AtomicBool::new(false);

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
            .with_writer(std::io::stderr.with_filter(|_| !ENDING.load(Ordering::SeqCst)))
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
        let give_up = Instant::now() + PATIENCE;
        let mut retry = Backoff::new(Duration::from_millis(100), Duration::from_millis(500));
        loop {
            match check(&client, side, &self.namespace).await {
                Ok(()) => return Ok(client),
                Err(error) if Instant::now() >= give_up => return Err(error),
                Err(_) => retry.sleep().await,
            }
        }
    }
}

async fn check(client: &Client, side: Side, namespace: &str) -> anyhow::Result<()> {
    let explain = |error: client::Error| {
        let (url, advice) = match error.code() {
            Some(401) => (client.url(), "check the kubeconfig's credentials"),
            Some(403) => (client.url(), "check the RBAC rules of this user"),
            _ => (
                client.url(),
                "check that it is up and that the kubeconfig is right",
            ),
        };
        anyhow::anyhow!("cannot use the cluster at {url}: {error}; {advice}")
    };
    if let Some(refusal) = kubernetes::refusal(client, side).await.map_err(explain)? {
        bail!("{refusal}");
    }
    for plural in side.plurals() {
        let call = Request::get(format!("/apis/pennant.dev/v1/{plural}")).query("limit", "1");
        match client.run(call.metadata_list()).await {
            Err(error) if error.is_not_found() => bail!("{}", side.missing_crds()),
            other => other.map_err(explain)?,
        }
    }
    if side == Side::Hub {
        // It is the newest kind. Older CRDs would also drop fields that the hub writes.
        let call = Request::get(requests_path(Kind::Lookup, namespace)).query("limit", "1");
        match client.run(call.metadata_list()).await {
            Err(error) if error.is_not_found() => bail!(
                "Pennant's CRDs on this cluster are older than the hub; run \
                 `pennant crds hub | kubectl apply --server-side --force-conflicts -f -`"
            ),
            other => other.map_err(explain)?,
        }
    }
    match client
        .run(Request::get(paths::namespace_path(namespace)))
        .await
    {
        Err(error) if error.is_not_found() => bail!(
            "the namespace {namespace} does not exist; run `kubectl create namespace {namespace}`"
        ),
        other => other.map_err(explain),
    }
}

/// A token that SIGTERM or SIGINT cancels.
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
        ENDING.store(true, Ordering::SeqCst);
        drop(runtime);
        ENDING.store(false, Ordering::SeqCst);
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
