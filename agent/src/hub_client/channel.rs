//! A gRPC client on one connection to the hub.

use std::{io, time::Duration};

use http::Uri;
use hyper_util::rt::TokioIo;
use pennant_api::digest::Digest;
use pennant_proto::{
    HUB_NAME, MAX_MESSAGE_BYTES,
    dial::{self, Credentials, Error, HubUrl},
    v1::hub_client::HubClient,
};
use pennant_runtime::tunnel;
use tonic::transport::{Channel, Endpoint};

const KEEPALIVE: Duration = Duration::from_secs(15);

/// Opens a client that never reconnects. The caller does that, after a delay.
pub async fn open(
    address: &HubUrl,
    ca: Digest,
    credentials: Option<Credentials>,
) -> Result<HubClient<Channel>, Error> {
    let stream = dial::connect(address, ca, credentials).await?;
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_: Uri| {
        std::future::ready(
            stream
                .take()
                .ok_or_else(|| io::Error::other("the connection was closed")),
        )
    });
    // With an https endpoint, tonic would add TLS of its own.
    let channel = (Endpoint::from_shared(format!("http://{HUB_NAME}"))
        .map_err(Error::unreachable)?)
    .origin(
        format!("https://{HUB_NAME}")
            .parse()
            .map_err(Error::unreachable)?,
    )
    .http2_keep_alive_interval(KEEPALIVE)
    .keep_alive_timeout(KEEPALIVE)
    .max_frame_size(tunnel::GRPC_FRAME_BYTES)
    .connect_with_connector(once)
    .await
    .map_err(Error::unreachable)?;
    Ok(HubClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES))
}
