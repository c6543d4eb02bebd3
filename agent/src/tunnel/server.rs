//! Serves a session's pipe: HTTP/2, with one of kubectl's HTTP/1.1 connections in each stream.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use pennant_runtime::tunnel::{BUFFER_BYTES, MAX_CONNECTIONS};
use tokio::io::DuplexStream;

use super::{handler, session::Session};

/// How much of one connection's data can be on its way to the agent.
const WINDOW_BYTES: u32 = 256 << 10;

pub async fn serve(session: Arc<Session>, pipe: DuplexStream) {
    let accept = service_fn(move |request: Request<Incoming>| {
        session.spawn(serve_connection(session.clone(), request));
        std::future::ready(Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())))
    });
    // With room for every stream's window, a stalled connection holds up no other.
    let serving = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(MAX_CONNECTIONS)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES * (MAX_CONNECTIONS + 1))
        .max_frame_size(BUFFER_BYTES as u32)
        .max_send_buf_size(2 * BUFFER_BYTES)
        .serve_connection(TokioIo::new(pipe), accept);
    drop(serving.await);
}

async fn serve_connection(session: Arc<Session>, connect: Request<Incoming>) {
    let Ok(connection) = hyper::upgrade::on(connect).await else {
        return;
    };
    let handle = service_fn(move |request| {
        let handling = Box::pin(handler::handle(session.clone(), request));
        async { Ok::<_, Infallible>(handling.await) }
    });
    let serving = http1::Builder::new()
        .max_buf_size(2 * BUFFER_BYTES)
        .serve_connection(connection, handle);
    drop(serving.with_upgrades().await);
}
