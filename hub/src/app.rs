//! Flags, start-up and shutdown.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use pennant_api::Side;
use pennant_render::Renderer;
use pennant_runtime::{admin, client::Client, process};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    ca,
    cache::Cache,
    content_cache::ContentCache,
    controller::addon::ContentStore,
    election::Replica,
    grpc::{listener, session::AddonVersions},
    query,
    rate_limit::Limits,
    scrape,
    scrape::Counters,
    tokens::Tokens,
};

/// How long open calls get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(3);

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

    /// Address for /healthz, /readyz and /metrics
    #[arg(
        long,
        env = "PENNANT_ADMIN_LISTEN",
        default_value = "0.0.0.0:8080",
        value_name = "ADDR"
    )]
    admin_listen: SocketAddr,

    /// The helm program, of version 4, for Addons with charts
    #[arg(
        long,
        env = "PENNANT_HELM",
        default_value = "helm",
        value_name = "PROGRAM"
    )]
    helm: PathBuf,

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

/// What the hub's tasks share.
pub struct Hub {
    pub client: Client,
    pub namespace: String,
    pub ca: ca::Store,
    pub tokens: Tokens,
    pub replica: Replica,
    pub limits: Limits,
    pub counters: Counters,
    pub cache: Cache,
    pub addon_versions: AddonVersions,
    pub content_cache: ContentCache,
    pub renderer: Renderer,
    pub content_store: ContentStore,
    pub content_retention: Duration,
    pub shutdown: CancellationToken,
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
    let (readiness, registry) = admin::serve(flags.admin_listen).await?;
    let client = flags.common.connect(Side::Hub).await?;
    let namespace = flags.common.namespace;
    let renderer = Renderer::new(client.clone(), &namespace, flags.helm);
    renderer.check_helm().await?;
    let ca = ca::Store::open(&client, &namespace, flags.certificate_lifetime).await?;
    let (replica, mut leases) = Replica::new(&client, &namespace, flags.common.lease_duration);
    let (cache, new_entries) = Cache::new();
    let hub = Arc::new(Hub {
        content_cache: ContentCache::new(client.clone(), &namespace),
        content_store: ContentStore::new(client.clone(), &namespace),
        renderer,
        content_retention: flags.content_retention,
        client,
        namespace,
        ca,
        tokens: Tokens::default(),
        replica,
        limits: Limits::default(),
        counters: Counters::default(),
        cache,
        addon_versions: AddonVersions::default(),
        shutdown,
    });

    readiness.waiting_for("the first listing of clusters, works and Addons");
    let follower = hub.clone();
    tokio::spawn(async move {
        let Hub {
            client, namespace, ..
        } = &*follower;
        tokio::join!(
            follower.cache.watch_all(client),
            follower.ca.watch(),
            follower.tokens.watch(client, namespace)
        )
    });
    hub.cache.wait_synced().await;
    readiness.waiting_for("its Lease");
    leases.join().await;
    let measured = hub.clone();
    registry.add(move |metrics| scrape::write(&measured, metrics));
    tokio::spawn(crate::controller::cluster::run(hub.clone(), new_entries));
    query::start(&hub);

    let socket = (TcpListener::bind(flags.listen).await)
        .with_context(|| format!("cannot listen on {}; choose another --listen", flags.listen))?;
    tracing::info!(address = %socket.local_addr()?, version = pennant_api::VERSION, "serving agents");
    let keeping = async {
        leases.keep(hub.clone(), readiness).await;
        Ok(())
    };
    tokio::try_join!(listener::serve(hub.clone(), socket), keeping).map(drop)
}
