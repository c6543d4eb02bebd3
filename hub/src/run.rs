//! Flags, start-up and shutdown.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use pennant_common::{admin, api::Side, client::Client, server};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{ca::Authority, content::Library, index::Index, keeper, listener};

/// How long open calls get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(3);

/// Pennant's hub: serves manifest bundles to the agents of managed clusters.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct Flags {
    #[command(flatten)]
    pub common: server::Flags,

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
}

/// What the hub's tasks share.
pub struct Hub {
    pub client: Client,
    pub namespace: String,
    pub authority: Authority,
    pub index: Index,
    pub library: Library,
    pub shutdown: CancellationToken,
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let shutdown = server::shutdown_signal()?;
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
    let readiness = admin::serve(flags.admin_listen).await?;
    let client = flags.common.connect(Side::Hub).await?;
    let namespace = flags.common.namespace;
    let authority = Authority::load_or_create(&client, &namespace).await?;
    let (index, new_slots) = Index::new();
    let hub = Arc::new(Hub {
        library: Library::new(client.clone(), &namespace),
        client,
        namespace,
        authority,
        index,
        shutdown,
    });

    readiness.waiting_for("the first listing of clusters and works");
    let follower = hub.clone();
    tokio::spawn(async move { follower.index.follow(&follower.client).await });
    hub.index.listed().await;
    tokio::spawn(keeper::run_all(hub.clone(), new_slots));

    let socket = (TcpListener::bind(flags.listen).await)
        .with_context(|| format!("cannot listen on {}; choose another --listen", flags.listen))?;
    tracing::info!(address = %socket.local_addr()?, version = pennant_common::VERSION, "serving agents");
    readiness.ready();
    listener::serve(hub, socket).await
}
