//! Flags, start-up and shutdown.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use pennant_api::{Side, instance::Instance};
use pennant_proto::dial::HubUrl;
use pennant_runtime::{
    admin,
    admin::Readiness,
    backoff::Backoff,
    client,
    client::{Client, Request},
    lease::{Lease, LeaseGuard},
    log_once::LogOnce,
    paths, process,
    request::serve,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    cluster::{facts, informer::Informers},
    concurrency::Limits,
    discovery::Discovery,
    drift::ManualManagers,
    hub_client::HubConnector,
    metrics,
    metrics::Counters,
    query,
    reconcile::{WorkReconciler, handover},
    registry::WorkRegistry,
    startup,
};

/// How long writes in flight get to end at shutdown.
const DRAIN: Duration = Duration::from_secs(10);

/// Pennant's agent: applies the hub's bundles on this cluster, and keeps them applied.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct Flags {
    #[command(flatten)]
    pub common: process::Flags,

    /// The hub's address, as https://HOST:PORT
    #[arg(long, env = "PENNANT_HUB", value_name = "URL")]
    hub: HubUrl,

    /// File with a join token from `pennant token create`; needed only to enrol
    #[arg(long, env = "PENNANT_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Run only the works whose label pennant.dev/instance has this name, beside other agents
    #[arg(
        long,
        env = "PENNANT_INSTANCE",
        default_value = "default",
        value_name = "NAME"
    )]
    instance: Instance,

    /// Address for /healthz, /readyz and /metrics
    #[arg(
        long,
        env = "PENNANT_ADMIN_LISTEN",
        default_value = "0.0.0.0:8081",
        value_name = "ADDR"
    )]
    admin_listen: SocketAddr,

    /// Field managers that mean a person, whose added fields are removed; * is a wildcard
    #[arg(
        long,
        env = "PENNANT_HAND_MANAGERS",
        value_delimiter = ',',
        default_value = "kubectl*,k9s,oc,headlamp*,lens,freelens,node-fetch,dashboard,Mozilla",
        value_name = "NAMES"
    )]
    hand_managers: Vec<String>,

    /// Stall every work that names no executor
    #[arg(long, env = "PENNANT_REQUIRE_EXECUTOR")]
    require_executor: bool,

    /// Let the hub's users read the logs of each work's pods, with `pennant logs`
    #[arg(long, env = "PENNANT_ALLOW_LOGS")]
    allow_logs: bool,
}

/// What the agent's tasks share.
pub struct Agent {
    pub client: Client,
    pub namespace: String,
    pub instance: Instance,
    pub lease_duration: Duration,
    pub lease_locks: handover::LeaseLocks,
    /// Keys the digests of Secrets.
    pub key: Vec<u8>,
    pub lease_guard: LeaseGuard,
    pub registry: Arc<WorkRegistry>,
    pub informers: Informers,
    pub discovery: Discovery,
    pub manual: ManualManagers,
    pub require_executor: bool,
    pub allow_logs: bool,
    pub limits: Limits,
    pub counters: Arc<Counters>,
}

impl Agent {
    /// Every write goes through here, so that none starts without the Lease.
    pub async fn write<T: DeserializeOwned>(&self, call: Request) -> Result<T, client::Error> {
        let fence = || match self.lease_guard.is_held() {
            true => Ok(()),
            false => Err(client::Error::Transport(
                "the agent's Lease has not been renewed".to_owned(),
            )),
        };
        // Asked here too, so that a write that was never tried is not counted as failed.
        fence()?;
        let outcome = self.client.send_fenced(call, fence).await;
        match outcome {
            Ok(_) => self.counters.writes.inc(),
            Err(_) => self.counters.failed_writes.inc(),
        };
        outcome
    }

    /// Writes one of the agent's own records, in its turn.
    pub async fn write_own<T: DeserializeOwned>(&self, call: Request) -> Result<T, client::Error> {
        let _slot = self.limits.for_record().await;
        self.write(call).await
    }

    /// Creates or replaces one of its Secrets. `exists` is a guess that saves a request.
    pub async fn put_secret(
        &self,
        name: &str,
        secret: &Value,
        exists: bool,
    ) -> Result<(), client::Error> {
        let call = |replace: bool| match replace {
            true => Request::replace(paths::secret_path(&self.namespace, name), secret).metadata(),
            false => Request::create(paths::secrets_path(&self.namespace), secret).metadata(),
        };
        match self.write_own::<IgnoredAny>(call(exists)).await {
            Err(error) if error.is_conflict() || error.is_not_found() => {
                self.write_own(call(!exists)).await
            }
            other => other,
        }
        .map(drop)
    }

    /// Deletes one of the agent's own records, if it is there.
    pub async fn delete_own(&self, path: String) -> Result<(), client::Error> {
        match self
            .write_own::<IgnoredAny>(Request::delete(path, &serde_json::json!({})))
            .await
        {
            Err(error) if error.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let shutdown = process::shutdown_signal()?;
    let (readiness, metrics_registry) = admin::serve(flags.admin_listen).await?;
    let Some(client) = shutdown
        .run_until_cancelled(flags.common.connect(Side::Agent))
        .await
        .transpose()?
    else {
        return Ok(());
    };

    let mut lease = Lease::new(
        client.clone(),
        &flags.common.namespace,
        &flags.instance.agent_name(),
        flags.common.lease_duration,
    );
    let (registry, new_works) = WorkRegistry::new(flags.instance.clone());
    let parts = Parts {
        client,
        lease_guard: lease.guard(),
        registry: registry.clone(),
        counters: Arc::default(),
    };
    let measured = parts.clone();
    metrics_registry.add(move |metrics| {
        metrics::write(
            &measured.counters,
            &measured.lease_guard,
            &measured.registry,
            metrics,
        )
    });

    let mut rival = LogOnce::default();
    let acquiring = lease.acquire(|holder| {
        // A rolling update stops the old pod only once the new one is ready.
        readiness.ready();
        if rival.should_log(holder) {
            tracing::info!(holder, "another agent holds the Lease; standing by");
        }
    });
    if shutdown.run_until_cancelled(acquiring).await.is_none() {
        return Ok(());
    }

    let reconcilers = TaskTracker::new();
    // A task of its own, so that reading a large bundle cannot hold up a renewal.
    let done = CancellationToken::new();
    let stop = done.clone();
    let mut keeping = tokio::spawn(async move {
        let lost = stop.run_until_cancelled(lease.keep()).await.is_some();
        if !lost {
            lease.release().await;
        }
    });
    let acting = async {
        let serving = serve(flags, parts, new_works, &reconcilers, readiness);
        let outcome = shutdown
            .run_until_cancelled(serving)
            .await
            .unwrap_or(Ok(()));
        registry.close();
        reconcilers.close();
        (
            outcome,
            tokio::time::timeout(DRAIN, reconcilers.wait())
                .await
                .is_ok(),
        )
    };
    let (outcome, quiet) = tokio::select! {
        end = acting => end,
        _ = &mut keeping => bail!("another agent has taken the Lease, so what this one knows is out of date"),
    };
    if quiet {
        done.cancel();
        keeping.await?;
    }
    outcome
}

/// What there is of the agent before it holds the Lease.
#[derive(Clone)]
struct Parts {
    client: Client,
    lease_guard: LeaseGuard,
    registry: Arc<WorkRegistry>,
    counters: Arc<Counters>,
}

async fn serve(
    flags: Flags,
    Parts {
        client,
        lease_guard,
        registry,
        counters,
    }: Parts,
    mut new_works: tokio::sync::mpsc::UnboundedReceiver<String>,
    reconcilers: &TaskTracker,
    readiness: Readiness,
) -> anyhow::Result<()> {
    readiness.waiting_for("the hub");
    let namespace = flags.common.namespace;
    let mut retry = Backoff::quick();
    let (key, records) = loop {
        match startup::load(&client, &namespace, &flags.instance, &registry).await {
            Err(error) if error.is_transient() => retry.sleep().await,
            other => break other.context("cannot read the agent's own records")?,
        }
    };
    let cluster_id = cluster_id(&client).await;
    let agent = Arc::new(Agent {
        informers: Informers::new(client.clone(), registry.clone()),
        instance: flags.instance,
        lease_duration: flags.common.lease_duration,
        lease_locks: handover::LeaseLocks::default(),
        discovery: Discovery::default(),
        manual: ManualManagers(flags.hand_managers),
        require_executor: flags.require_executor,
        allow_logs: flags.allow_logs,
        limits: Limits::default(),
        client,
        namespace,
        key,
        lease_guard,
        registry,
        counters,
    });
    tracing::info!(
        works = records.len(),
        instance = agent.instance.label(),
        version = pennant_api::VERSION,
        "holding the Lease"
    );

    let start = |name: String, (store, applied_work)| {
        reconcilers.spawn(WorkReconciler::new(agent.clone(), name, store, applied_work).run())
    };
    for (name, record) in records {
        start(name, record);
    }
    tokio::spawn(startup::follow(agent.clone()));
    for kind in Side::Agent.requests() {
        let (namespace, meta) = (agent.namespace.clone(), query::QueryHandler(agent.clone()));
        tokio::spawn(serve::serve(
            agent.client.clone(),
            *kind,
            Some(namespace),
            Arc::new(meta),
        ));
    }
    let asked = agent.clone();
    let (sender, apis) = tokio::sync::watch::channel(None);
    tokio::spawn(facts::follow(agent.clone(), sender));
    let starting = async {
        while let Some(name) = new_works.recv().await {
            start(name, Default::default());
        }
    };
    let connector = HubConnector {
        identity_store: &*agent,
        registry: &agent.registry,
        instance: &agent.instance,
        cluster_id,
        lease_guard: Some(&agent.lease_guard),
        key: &agent.key,
        counters: &agent.counters,
        answerer: Arc::new(move |work, question| query::answer(asked.clone(), work, question)),
        address: flags.hub,
        token_file: flags.token_file,
        apis,
        readiness,
    };
    tokio::select! {
        error = connector.run() => bail!("{error}"),
        () = starting => Ok(()),
    }
}

/// Empty if the agent may not read it, in which case the hub goes by the key alone.
async fn cluster_id(client: &Client) -> String {
    let mut retry = Backoff::quick();
    loop {
        let read = Request::get(paths::namespace_path("kube-system")).metadata();
        match client.send::<client::Meta>(read).await {
            Ok(found) => return found.metadata.uid.unwrap_or_default(),
            Err(error) if error.is_transient() => retry.sleep().await,
            Err(error) => {
                tracing::warn!(%error, "cannot read kube-system, by which the hub tells clusters apart");
                return String::new();
            }
        }
    }
}
