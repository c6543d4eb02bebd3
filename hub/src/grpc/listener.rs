//! The listener that agents connect to: TLS, then gRPC.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use pennant_proto::{MAX_MESSAGE_BYTES, v1::hub_server::HubServer};
use pennant_runtime::tunnel;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc},
};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;

use super::{
    connection::{TlsConnection, UnauthenticatedPermit},
    context::GrpcContext,
    service::Service,
};

/// Limits connections in their handshake or with no certificate. Others wait in the backlog.
const MAX_UNAUTHENTICATED: usize = 1_024;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// The hub pings a silent agent after this long, and disconnects it after as long again.
const KEEPALIVE: Duration = Duration::from_secs(15);
const CALLS_PER_CONNECTION: u32 = 2;

type Accepted = Result<TlsConnection, Infallible>;

pub async fn serve(ctx: Arc<GrpcContext>, socket: TcpListener) -> anyhow::Result<()> {
    let (accepted, incoming) = mpsc::channel(16);
    let accepting = accept(ctx.clone(), socket, accepted);
    tokio::spawn(ctx.shutdown.clone().run_until_cancelled_owned(accepting));
    let service = HubServer::new(Service(ctx.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .max_frame_size(tunnel::GRPC_FRAME_BYTES)
        .serve_with_incoming_shutdown(
            service,
            ReceiverStream::new(incoming),
            ctx.shutdown.cancelled(),
        )
        .await
        .context("the agents' address failed")
}

async fn accept(ctx: Arc<GrpcContext>, socket: TcpListener, accepted: mpsc::Sender<Accepted>) {
    let unauthenticated = Arc::new(Semaphore::new(MAX_UNAUTHENTICATED));
    while let Ok(total_permit) = unauthenticated.clone().acquire_owned().await {
        let (tcp, peer) = match socket.accept().await {
            Ok(connection) => connection,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let Some(address_permit) = ctx.limits.unauthenticated.take(peer.ip()) else {
            ctx.counters.over_limit.inc();
            continue;
        };
        let permit = UnauthenticatedPermit {
            _all: total_permit,
            _address: address_permit,
        };
        let (ctx, accepted) = (ctx.clone(), accepted.clone());
        tokio::spawn(async move {
            match handshake(&ctx, tcp, peer, permit).await {
                Ok(connection) => drop(accepted.send(Ok(connection)).await),
                Err(error) => tracing::debug!(%peer, %error, "connection refused"),
            }
        });
    }
}

async fn handshake(
    ctx: &GrpcContext,
    tcp: TcpStream,
    peer: SocketAddr,
    permit: UnauthenticatedPermit,
) -> anyhow::Result<TlsConnection> {
    tcp.set_nodelay(true)?;
    let acceptor = TlsAcceptor::from(ctx.ca.get().serving(Timestamp::now())?.config);
    let stream = tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(tcp)).await??;
    TlsConnection::admit(stream, peer, permit, &ctx.limits).ok_or_else(|| {
        ctx.counters.over_limit.inc();
        anyhow::anyhow!("its key has too many connections")
    })
}
