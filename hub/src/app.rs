//! Flags, wiring, start-up and shutdown. No other module imports this one.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use futures::FutureExt;
use pennant_api::Side;
use pennant_fetch::Tools;
use pennant_render::Renderer;
use pennant_runtime::{admin, process};
use tokio::{net::TcpListener, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    ca,
    cache::Cache,
    content_cache::ContentCache,
    controller::{
        addon::{self, AddonContext, ContentStore, Fetcher},
        cluster::{self, ClusterContext},
        replicas::{self, ReplicasContext},
        write_limits::WriteLimits,
    },
    counters::Counters,
    election::Replica,
    events::EventRecorder,
    grpc::{self, AddonVersions, GrpcContext},
    query,
    scrape::{self, ScrapeContext},
    tokens::Tokens,
    tunnel::{self, TunnelContext, listener::LateContext},
};

/// How long open calls get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(3);
/// How long a new process waits before it declares any replica dead. This exceeds an agent's
/// longest reconnect delay, so that a restart of the whole hub marks no cluster offline.
const STARTUP_GRACE: Duration = Duration::from_secs(15);

/// Pennant's hub: serves manifest bundles to the agents of managed clusters.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct Flags {
    #[command(flatten)]
    pub common: process::Flags,

    /// Address that agents connect to
    #[arg(
        long,
        env = "PENNANT_LISTEN",
        default_value = "0.0.0.0:8443",
        value_name = "ADDR"
    )]
    listen: SocketAddr,

    /// Address for /healthz, /readyz, /metrics and debugging sessions
    #[arg(
        long,
        env = "PENNANT_ADMIN_LISTEN",
        default_value = "0.0.0.0:8080",
        value_name = "ADDR"
    )]
    admin_listen: SocketAddr,

    /// The Service for the admin address, which `pennant debug` reaches through the API server
    /// [default: it connects to that address itself]
    #[arg(long, env = "PENNANT_TUNNEL_SERVICE", value_name = "NAME")]
    tunnel_service: Option<String>,

    /// The helm program, of version 4, for Addons with charts
    #[arg(
        long,
        env = "PENNANT_HELM",
        default_value = "helm",
        value_name = "PROGRAM"
    )]
    helm: PathBuf,

    /// The kustomize program, for kustomizations in Git and OCI sources
    #[arg(
        long,
        env = "PENNANT_KUSTOMIZE",
        default_value = "kustomize",
        value_name = "PROGRAM"
    )]
    kustomize: PathBuf,

    /// How long rendered content is kept after its last use
    #[arg(long, env = "PENNANT_CONTENT_RETENTION", default_value = "24h", value_parser = retention, value_name = "TIME")]
    content_retention: Duration,

    /// How long the hub's and the agents' certificates last; both renew well before
    #[arg(long, env = "PENNANT_CERTIFICATE_LIFETIME", default_value = "30d", value_parser = lifetime, value_name = "TIME")]
    certificate_lifetime: Duration,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let time = pennant_api::text::duration(text)?.unsigned_abs();
    (Duration::from_secs(5)..=ca::LIFETIME)
        .contains(&time)
        .then_some(time)
        .ok_or("expected a time from 5s to 3650d")
}

fn retention(text: &str) -> Result<Duration, &'static str> {
    let time = pennant_api::text::duration(text)?.unsigned_abs();
    (time.as_secs() >= 2)
        .then_some(time)
        .ok_or("expected at least 2s")
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let shutdown = process::shutdown_signal()?;
    let deadline = async {
        shutdown.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        outcome = serve(flags, shutdown.clone()) => outcome,
        () = deadline => Ok(()),
    }
}

async fn serve(flags: Flags, shutdown: CancellationToken) -> anyhow::Result<()> {
    let late_tunnel = LateContext::default();
    let routes = tunnel::listener::routes(late_tunnel.clone());
    let (readiness, registry, admin_address) = admin::serve(flags.admin_listen, routes).await?;
    let client = flags.common.connect(Side::Hub).await?;
    let namespace = flags.common.namespace;
    let renderer = Renderer::new(client.clone(), &namespace, flags.helm.clone());
    let tools = Tools::new(flags.helm, flags.kustomize);
    renderer.check_helm().await?;
    let ca = Arc::new(ca::Store::open(&client, &namespace, flags.certificate_lifetime).await?);
    let lease_duration = flags.common.lease_duration;
    let (replica, mut leases) = Replica::new(&client, &namespace, lease_duration);
    let (cache, new_entries) = Cache::new();
    let (replica, cache) = (Arc::new(replica), Arc::new(cache));
    let counters = Arc::new(Counters::default());
    let service = flags.tunnel_service.map(|it| format!("{namespace}/{it}"));
    let tunnel = Arc::new(TunnelContext::new(
        client.clone(),
        cache.clone(),
        ca.clone(),
        counters.clone(),
        shutdown.clone(),
        admin_address,
        service.unwrap_or_default(),
    ));
    let grpc = Arc::new(GrpcContext {
        client: client.clone(),
        namespace: namespace.clone(),
        cache: cache.clone(),
        content_cache: Arc::new(ContentCache::new(client.clone(), &namespace)),
        ca: ca.clone(),
        tokens: Tokens::default(),
        replica: replica.clone(),
        limits: Arc::default(),
        counters,
        tunnel: tunnel.clone(),
        addon_versions: AddonVersions::default(),
        shutdown: shutdown.clone(),
    });
    let events = Arc::new(EventRecorder::start(client.clone(), &namespace));
    let write_limits = WriteLimits::measure(&client).await;
    let addons = Arc::new(AddonContext {
        client: client.clone(),
        namespace: namespace.clone(),
        cache: cache.clone(),
        content_cache: grpc.content_cache.clone(),
        content_store: ContentStore::new(client.clone(), &namespace),
        content_retention: flags.content_retention,
        renderer,
        fetcher: Fetcher::new(client.clone(), &namespace, tools),
        events: events.clone(),
        peers: Default::default(),
        write_limits,
        counters: grpc.counters.clone(),
    });
    let clusters = Arc::new(ClusterContext {
        client: client.clone(),
        namespace: namespace.clone(),
        cache: cache.clone(),
        replica: replica.clone(),
        events,
        write_limits,
        shutdown: shutdown.clone(),
    });
    let replicas = ReplicasContext {
        client,
        namespace,
        cache: cache.clone(),
        limits: grpc.limits.clone(),
        lease_duration,
    };
    let scrape = ScrapeContext {
        cache: cache.clone(),
        ca,
        replica: replica.clone(),
        counters: grpc.counters.clone(),
        tunnel: tunnel.clone(),
    };

    readiness.waiting_for("the first listing of clusters, works and Addons");
    tokio::spawn(run_watches(grpc.clone()));
    cache.wait_synced().await;
    readiness.waiting_for("its Lease");
    leases.join().await;
    registry.add(move |metrics| scrape::write(&scrape, metrics));
    tokio::spawn(cluster::run(clusters, new_entries));
    query::start(&addons);
    tokio::spawn(tunnel::controller::run(tunnel.clone()));
    drop(late_tunnel.set(tunnel));

    let socket = (TcpListener::bind(flags.listen).await)
        .with_context(|| format!("cannot listen on {}; choose another --listen", flags.listen))?;
    tracing::info!(address = %socket.local_addr()?, version = pennant_api::VERSION, "serving agents");
    let grace_ends = Instant::now() + STARTUP_GRACE;
    let leader_tasks = async || {
        let checking_replicas = async {
            tokio::time::sleep_until(grace_ends).await;
            replicas::run(&replicas, &replica.leading).await;
        };
        tokio::select! {
            () = addon::run(&addons, replica.leading.clone()) => {}
            () = checking_replicas => {}
        }
    };
    let electing = leases.keep(&replica, readiness, &shutdown, leader_tasks);
    tokio::try_join!(grpc::serve(grpc, socket), electing.map(Ok)).map(drop)
}

async fn run_watches(ctx: Arc<GrpcContext>) {
    tokio::join!(
        ctx.cache.watch_all(&ctx.client),
        ctx.ca.watch(),
        ctx.tokens.watch(&ctx.client, &ctx.namespace)
    );
}
