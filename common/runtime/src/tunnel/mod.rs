//! The tunnel that carries kubectl's connections from the CLI to an agent.
//!
//! A session is one pipe of bytes. The CLI opens its half with an HTTP upgrade through the hub's
//! API server, and runs TLS to the hub inside that. The agent opens its half with the call
//! `Tunnel`, and the hub joins the two. Over the pipe the CLI and the agent speak HTTP/2, with one
//! CONNECT stream for each of kubectl's connections, so HTTP/2 does all the flow control.

pub mod client;
mod splice;

use std::{io, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt};
use http::{Response, StatusCode, header};
use http_body_util::Full;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use pennant_api::text;
use pennant_proto::v1::TunnelFrame;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
};

pub use self::splice::splice;
use crate::{
    client::{self as api, Error},
    paths::escape,
};

/// The value of the `Upgrade` header.
pub const PROTOCOL: &str = "pennant-tunnel";
/// A replica marks the requests that it passes on, so that none goes round in a circle.
pub const FORWARDED: &str = "pennant-forwarded";
/// One session has at most this many connections.
pub const MAX_CONNECTIONS: u32 = 64;
/// Each copy between two hops moves at most this much at once.
pub const BUFFER_BYTES: usize = 64 << 10;
/// The largest `TunnelFrame` fits in one HTTP/2 frame of this size, which saves system calls.
pub const GRPC_FRAME_BYTES: u32 = 4 * BUFFER_BYTES as u32;
const DIAL_TIME: Duration = Duration::from_secs(10);

/// The secret that opens a session, once. Only its digest is stored.
pub type Ticket = [u8; 32];

/// Returns the path of a session on the hub's admin port.
pub fn path(cluster: &str, session: &str) -> String {
    format!("/tunnel/{}/{}", escape(cluster), escape(session))
}

/// Opens the caller's half of a session at a replica's admin address.
pub async fn dial(address: &str, path: &str, is_forwarded: bool) -> Result<Upgraded, Error> {
    let mut request = http::Request::get(path)
        .header(header::HOST, address)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, PROTOCOL);
    if is_forwarded {
        request = request.header(FORWARDED, "true");
    }
    let sending = async {
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(tcp)).await?;
        tokio::spawn(connection.with_upgrades());
        anyhow::Ok(sender.send_request(request.body(String::new())?).await?)
    };
    let failed = |cause: String| Error::Transport(format!("the hub at {address}: {cause}"));
    let response = tokio::time::timeout(DIAL_TIME, sending).await;
    let response = response.map_err(|_| failed("timed out".to_owned()))?;
    api::upgraded(response.map_err(|error| failed(text::root_cause(&*error)))?).await
}

/// Copies between a connection and a `Tunnel` call, until either direction ends.
pub async fn pump<E>(
    connection: impl AsyncRead + AsyncWrite,
    mut inbound: impl Stream<Item = Result<TunnelFrame, E>> + Unpin,
    outbound: mpsc::Sender<TunnelFrame>,
) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(connection);
    let sending = async {
        let mut buffer = BytesMut::new();
        while let Ok(slot) = outbound.reserve().await {
            buffer.reserve(BUFFER_BYTES);
            if reader.read_buf(&mut buffer).await? == 0 {
                break;
            }
            slot.send(TunnelFrame {
                data: buffer.split().freeze(),
                opening: None,
            });
        }
        Ok(())
    };
    let receiving = async {
        while let Some(Ok(frame)) = inbound.next().await {
            writer.write_all(&frame.data).await?;
            writer.flush().await?;
        }
        Ok(())
    };
    tokio::select! {
        end = sending => end,
        end = receiving => end,
    }
}

/// Builds an error as an API server would, so that kubectl shows the message.
pub fn failure(code: StatusCode, message: &str) -> Response<Full<Bytes>> {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code.as_u16(), "reason": reason, "message": message,
    });
    let mut response = Response::new(Full::from(status.to_string()));
    *response.status_mut() = code;
    let json = header::HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    response
}
