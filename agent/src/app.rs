//! The flags, the wiring of all parts, and shutdown. Only `main` imports this.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use pennant_api::{Side, instance::Instance, session::Access};
use pennant_proto::dial::HubUrl;
use pennant_runtime::{
    admin::{self, Readiness},
    backoff::Backoff,
    client::{self, Client, Request},
    lease::Lease,
    log_once::LogOnce,
    paths, process,
    request::serve,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    cluster::{bundle_store::BundleStore, facts, informer::Informers, writer::Writer},
    discovery::Discovery,
    drift::ManualManagers,
    hub_client::HubConnector,
    metrics,
    query::QueryHandler,
    reconcile::{
        WorkReconciler,
        context::{Context, LeaseLocks},
    },
    registry::WorkRegistry,
    startup,
    tunnel::{self, Tunnels},
    upgrade::{self, Exit},
};

/// How long the writes in flight may take to finish at shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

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

    /// With a group's token, the name that this cluster gets on the hub
    #[arg(long, env = "PENNANT_CLUSTER_NAME", value_name = "NAME")]
    cluster_name: Option<String>,

    /// This process tries a new image for the agent that started it
    #[arg(long, env = "PENNANT_TRIAL", hide = true)]
    trial: bool,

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

    /// What `pennant debug` and `pennant kubectl` may do within an addon: none, read or debug
    #[arg(
        long,
        env = "PENNANT_ACCESS",
        default_value = "none",
        value_name = "LEVEL"
    )]
    access: Access,
}

#[derive(PartialEq)]
pub enum End {
    Exit,
    /// The agent has handed its Lease to a trial, and has to be there if that fails.
    StandBy,
}

pub async fn run(flags: Flags) -> anyhow::Result<End> {
    let shutdown = process::shutdown_signal()?;
    let (readiness, metrics_registry, _) =
        admin::serve(flags.admin_listen, Default::default()).await?;
    let Some(client) = shutdown
        .run_until_cancelled(flags.common.connect(Side::Agent))
        .await
        .transpose()?
    else {
        return Ok(End::Exit);
    };

    let mut lease = Lease::new(
        client.clone(),
        &flags.common.namespace,
        &flags.instance.agent_name(),
        flags.common.lease_duration,
    );
    let (registry, new_works) = WorkRegistry::new(flags.instance.clone());
    let writer = Arc::new(Writer {
        client,
        namespace: flags.common.namespace.clone(),
        instance: flags.instance.clone(),
        lease_guard: lease.guard(),
        limits: Arc::default(),
        counters: Arc::default(),
    });
    let measured = (writer.clone(), registry.clone());
    metrics_registry.add(move |metrics| metrics::write(&measured.0, &measured.1, metrics));

    if flags.trial {
        let preparing = Box::pin(upgrade::prepare_trial(&writer, &flags.hub));
        shutdown.run_until_cancelled(preparing).await.transpose()?;
    }

    let mut other_holder = LogOnce::default();
    let acquiring = lease.acquire(|holder| {
        // A rolling update stops the old pod only once the new one is ready.
        readiness.ready();
        if other_holder.should_log(holder) {
            tracing::info!(holder, "another agent holds the Lease; standing by");
        }
    });
    if shutdown.run_until_cancelled(acquiring).await.is_none() {
        return Ok(End::Exit);
    }

    let reconcilers = TaskTracker::new();
    // The Lease has its own task, so that reading a large bundle cannot delay a renewal.
    let (done, successor) = tokio::sync::oneshot::channel();
    let mut keeping = tokio::spawn(async move {
        let released = tokio::select! {
            () = lease.keep() => return,
            released = successor => released,
        };
        if let Ok(successor) = released {
            lease.release(successor).await;
        }
    });
    let signal = shutdown;
    let shutdown = signal.child_token();
    let acting = async {
        let serving = serve(
            flags,
            writer,
            &registry,
            new_works,
            &reconcilers,
            readiness,
            &shutdown,
        );
        let outcome = shutdown.run_until_cancelled(serving).await.transpose();
        shutdown.cancel();
        registry.close();
        reconcilers.close();
        let waiting = tokio::time::timeout(SHUTDOWN_TIMEOUT, reconcilers.wait());
        (outcome, waiting.await.is_ok())
    };
    let (outcome, writes_ended) = tokio::select! {
        end = acting => end,
        _ = &mut keeping => bail!("another agent has taken the Lease, so what this one knows is out of date"),
    };
    if writes_ended {
        drop(done.send(match &outcome {
            Ok(Some(Exit::HandOver(process))) => Some(process.clone()),
            _ => None,
        }));
        keeping.await?;
    }
    match outcome? {
        Some(Exit::HandOver(_)) if !signal.is_cancelled() => {
            tracing::info!("the new agent takes over; standing by");
            Ok(End::StandBy)
        }
        Some(Exit::TrialFailed(why)) => bail!("the trial has failed: {why}"),
        _ => Ok(End::Exit),
    }
}

/// Starts everything that needs the Lease, and runs until the agent cannot go on.
async fn serve(
    flags: Flags,
    writer: Arc<Writer>,
    registry: &Arc<WorkRegistry>,
    mut new_works: tokio::sync::mpsc::UnboundedReceiver<String>,
    reconcilers: &TaskTracker,
    readiness: Readiness,
    shutdown: &CancellationToken,
) -> anyhow::Result<Exit> {
    readiness.waiting_for("the hub");
    let client = &writer.client;
    let mut retry = Backoff::quick();
    let (hmac_key, stored) = loop {
        match startup::load(&writer, registry).await {
            Err(error) if error.is_transient() => retry.sleep().await,
            other => break other.context("cannot read the agent's own records")?,
        }
    };
    let cluster_id = cluster_id(client).await;
    let ctx = Arc::new(Context {
        client: client.clone(),
        writer: writer.clone(),
        registry: registry.clone(),
        informers: Informers::new(client.clone(), registry.clone()),
        discovery: Discovery::new(client.clone()),
        limits: writer.limits.clone(),
        hmac_key,
        manual_managers: ManualManagers(flags.hand_managers),
        require_executor: flags.require_executor,
        lease_duration: flags.common.lease_duration,
        lease_locks: LeaseLocks::default(),
    });
    tracing::info!(
        works = stored.len(),
        instance = flags.instance.label(),
        version = pennant_api::VERSION,
        "holding the Lease"
    );

    let start = |bundles, applied_work| {
        reconcilers.spawn(WorkReconciler::new(ctx.clone(), bundles, applied_work).run())
    };
    for (bundles, applied_work) in stored.into_values() {
        start(bundles, applied_work);
    }
    let watching = startup::watch_applied_works(client.clone(), flags.instance, registry.clone());
    tokio::spawn(watching);
    tokio::spawn(tunnel::remove_leftovers(writer.clone()));
    let (access, hub) = (flags.access, flags.hub.clone());
    let tunnels = Tunnels::new(
        ctx.clone(),
        access,
        hub,
        reconcilers.clone(),
        shutdown.clone(),
    );
    let queries = Arc::new(QueryHandler {
        ctx: ctx.clone(),
        tunnels: Arc::new(tunnels),
        allow_logs: flags.allow_logs || access >= Access::Read,
    });
    for kind in Side::Agent.requests() {
        let (client, namespace) = (client.clone(), Some(writer.namespace.clone()));
        tokio::spawn(serve::serve(client, *kind, namespace, queries.clone()));
    }
    let ((sender, apis), shared) = (tokio::sync::watch::channel(None), ctx.clone());
    tokio::spawn(async move { facts::watch(&shared.client, &shared.discovery, sender).await });

    let starting = async {
        while let Some(work) = new_works.recv().await {
            start(BundleStore::default(), ctx.applied_work(&work));
        }
    };
    let connector = HubConnector {
        identity_store: &*writer,
        registry,
        instance: &writer.instance,
        cluster_id,
        cluster_name: flags.cluster_name.unwrap_or_default(),
        lease_guard: Some(&writer.lease_guard),
        key: &ctx.hmac_key,
        counters: &writer.counters,
        answerer: Arc::new(move |work, query| queries.answer(work, query)),
        address: flags.hub,
        token_file: flags.token_file,
        apis,
        readiness,
    };
    let upgrades = upgrade::Controller::new(writer.clone(), registry.clone(), flags.trial);
    tokio::select! {
        error = connector.run() => bail!("{error}"),
        () = starting => bail!("the registry of works has closed"),
        exit = Box::pin(upgrades.run()) => Ok(exit),
    }
}

/// Returns the UID of `kube-system`. If it is unreadable, the hub checks only the agent's key.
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
