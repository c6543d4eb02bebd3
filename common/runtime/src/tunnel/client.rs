//! The person's side of a session: it creates the DebugSession, renews it, and opens the pipe.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::{client::conn::http2, upgrade::Upgraded};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use jiff::Timestamp;
use kube::ResourceExt;
use pennant_api::{
    digest::Digest,
    session::{DebugSession, Phase, RENEWAL_INTERVAL, SessionSpec, SessionStatus},
    text,
};
use pennant_proto::dial;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use super::{BUFFER_BYTES, MAX_CONNECTIONS, PROTOCOL, Ticket};
use crate::{
    client::{self, Client, Request},
    paths::{self, escape},
};

/// How much of one connection's data can be on its way to the person. With more, a download keeps
/// every hop busy at once, and slows a pause down.
const WINDOW_BYTES: u32 = 384 << 10;
const KEEPALIVE: Duration = Duration::from_secs(15);
const HANDSHAKE_TIME: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] client::Error),
    /// The message comes from the hub or the agent.
    #[error("{0}")]
    Ended(String),
    #[error("cannot reach the hub's tunnel: {0}")]
    Unreachable(String),
    #[error("the hub did not take the ticket")]
    Ticket,
    #[error("the tunnel has broken: {0}")]
    Broken(String),
}

fn broken(error: impl std::error::Error + 'static) -> Error {
    Error::Broken(text::root_cause(&error))
}

/// A DebugSession that this process has created. The hub deletes it once it goes unrenewed.
pub struct Session {
    client: Client,
    pub cluster: String,
    pub name: String,
    pub ticket: Ticket,
}

impl Session {
    /// Fills in the spec's ticket and time of renewal.
    pub async fn create(client: &Client, cluster: &str, spec: SessionSpec) -> Result<Self, Error> {
        let ticket: Ticket = rand::random();
        let name = format!("session-{:016x}", rand::random::<u64>());
        let spec = SessionSpec {
            ticket_sha256: Digest::of(&ticket).to_string(),
            renew_time: Timestamp::now().to_string(),
            ..spec
        };
        let object = DebugSession::new(&name, spec);
        let create = Request::create(paths::sessions_path(cluster), &object);
        client.run(create.metadata()).await?;
        Ok(Self {
            client: client.clone(),
            cluster: cluster.to_owned(),
            name: object.name_any(),
            ticket,
        })
    }

    fn path(&self) -> String {
        paths::session_path(&self.cluster, &self.name)
    }

    /// Returns `None` until the agent has opened its half of the tunnel.
    pub async fn status(&self) -> Result<Option<SessionStatus>, Error> {
        let session: DebugSession = self.client.send(Request::get(self.path())).await?;
        let status = session.status.unwrap_or_default();
        match status.phase {
            Phase::Pending => Ok(None),
            Phase::Ready | Phase::Open => Ok(Some(status)),
            Phase::Ended => Err(Error::Ended(status.message)),
        }
    }

    /// Renews the session until the API server refuses, and returns why it did.
    pub async fn keep_renewed(&self) -> client::Error {
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            let patch = json!({"spec": {"renewTime": Timestamp::now()}});
            let renew = Request::merge_patch(self.path(), &patch).within(2 * RENEWAL_INTERVAL);
            match self.client.run(renew.metadata()).await {
                // After a 401, the next request has a new credential.
                Err(error) if !error.is_transient() && error.code() != Some(401) => return error,
                _ => {}
            }
        }
    }

    /// Spends the ticket.
    pub async fn connect(&self, status: &SessionStatus) -> Result<Pipe, Error> {
        let upgraded = self.upgrade(status).await.map_err(|error| match error {
            client::Error::Transport(cause) => Error::Unreachable(cause),
            other => Error::Unreachable(other.to_string()),
        })?;
        let ca = Digest::from_hex(&status.ca_sha256).unwrap_or_default();
        let opening = async {
            let mut tls =
                (dial::handshake(TokioIo::new(upgraded), ca, None).await).map_err(broken)?;
            tls.write_all(&self.ticket).await.map_err(broken)?;
            tls.flush().await.map_err(broken)?;
            tls.read_u8().await.map_err(|_| Error::Ticket)?;
            // With room for every stream's window, a stalled connection holds up no other.
            let handshake = http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(KEEPALIVE)
                .keep_alive_timeout(4 * KEEPALIVE)
                .keep_alive_while_idle(true)
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES * (MAX_CONNECTIONS + 1))
                .max_frame_size(BUFFER_BYTES as u32)
                .handshake(TokioIo::new(tls));
            handshake.await.map_err(broken)
        };
        let opened = tokio::time::timeout(HANDSHAKE_TIME, opening).await;
        let (sender, connection) = opened.map_err(broken)??;
        Ok(Pipe {
            connector: Connector(sender),
            driver: AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) })),
        })
    }

    async fn upgrade(&self, status: &SessionStatus) -> Result<Upgraded, client::Error> {
        let path = super::path(&self.cluster, &self.name);
        let Some((namespace, service)) = status.service.split_once('/') else {
            return super::dial(&status.address, &path, false).await;
        };
        let (namespace, service) = (escape(namespace), escape(service));
        let proxy = format!("/api/v1/namespaces/{namespace}/services/{service}/proxy{path}");
        self.client.upgrade(Request::get(proxy), PROTOCOL).await
    }
}

/// An open session's connection to the agent.
pub struct Pipe {
    pub connector: Connector,
    driver: AbortOnDropHandle<()>,
}

impl Pipe {
    /// Waits until the hub or the agent has closed the pipe, or it has broken.
    pub async fn closed(self) {
        drop(self.driver.await);
    }
}

#[derive(Clone)]
pub struct Connector(http2::SendRequest<Empty<Bytes>>);

impl Connector {
    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    /// Opens a connection on which the agent answers HTTP/1.1, as an API server would.
    pub async fn connect(&self) -> Result<TokioIo<Upgraded>, Error> {
        let request = http::Request::connect("kubernetes:443").body(Empty::new());
        let response = self.0.clone().send_request(request.map_err(broken)?).await;
        let upgraded = hyper::upgrade::on(response.map_err(broken)?).await;
        upgraded.map(TokioIo::new).map_err(broken)
    }
}
