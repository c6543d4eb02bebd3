//! The agents' address: TLS, then gRPC.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use pennant_proto::{MAX_MESSAGE_BYTES, v1::hub_server::HubServer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;

use crate::{run::Hub, service::Service};

const HANDSHAKES: usize = 1_024;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A silent agent is pinged after this long, and counts as gone after as long again.
const KEEPALIVE: Duration = Duration::from_secs(15);

type Accepted = Result<TlsStream<TcpStream>, Infallible>;

pub async fn serve(hub: Arc<Hub>, socket: TcpListener) -> anyhow::Result<()> {
    let config = hub
        .authority
        .server_config()
        .context("cannot make a serving certificate")?;
    let (accepted, incoming) = mpsc::channel(16);
    tokio::spawn(accept(
        socket,
        TlsAcceptor::from(Arc::new(config)),
        accepted,
    ));
    let service = HubServer::new(Service(hub.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .max_concurrent_streams(4)
        .serve_with_incoming_shutdown(
            service,
            ReceiverStream::new(incoming),
            hub.shutdown.cancelled(),
        )
        .await
        .context("the agents' address failed")
}

async fn accept(socket: TcpListener, acceptor: TlsAcceptor, accepted: mpsc::Sender<Accepted>) {
    let handshakes = Arc::new(Semaphore::new(HANDSHAKES));
    while let Ok(permit) = handshakes.clone().acquire_owned().await {
        let (tcp, peer) = match socket.accept().await {
            Ok(connection) => connection,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let (acceptor, accepted) = (acceptor.clone(), accepted.clone());
        tokio::spawn(async move {
            let handshake = async {
                tcp.set_nodelay(true)?;
                tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(tcp)).await?
            };
            match handshake.await {
                Ok(stream) => drop(accepted.send(Ok(stream)).await),
                Err(error) => tracing::debug!(%peer, %error, "TLS handshake failed"),
            }
            drop(permit);
        });
    }
}
