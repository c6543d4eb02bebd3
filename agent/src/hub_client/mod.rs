//! The client of the hub: it enrols if it has to, connects, and reconnects for ever.

pub mod assembly;
mod channel;
pub mod identity;
mod queries;
mod renewal;
mod stream;

use std::{
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use pennant_api::{instance::Instance, text, token::Token};
use pennant_proto::{
    dial::{self, HubUrl},
    v1::{Apis, EnrolRequest, hub_client::HubClient},
};
use pennant_runtime::{
    admin::Readiness, backoff::Backoff, client, lease::LeaseGuard, log_once::LogOnce,
};
use rcgen::{CertificateParams, KeyPair};
use tokio::{sync::watch, time::Instant};
use tonic::{Code, Status, transport::Channel};

use self::{
    identity::{Identity, IdentityStore},
    queries::{Answerer, Queries},
    stream::Stream,
};
use crate::{counters::Counters, registry::WorkRegistry};

/// After a start, works wait this long for the hub, which may have paused them meanwhile. Once
/// connected, they wait up to `WAIT_CONNECTED` for its first checkpoint.
const WAIT_UNCONNECTED: Duration = Duration::from_secs(10);
const WAIT_CONNECTED: Duration = Duration::from_secs(60);
/// A stream that lasted this long was not refused, so the next attempt can come soon.
const STABLE_STREAM: Duration = Duration::from_secs(2);
const CALL_TIME: Duration = Duration::from_secs(30);
const TOKEN_FILE_BYTES: u64 = 4_096;

const NEW_TOKEN: &str =
    "make a new token with `pennant token create CLUSTER` and pass it in --token-file";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the hub at {0}: {1}; check --hub and the network")]
    Unreachable(HubUrl, String),
    #[error(
        "the hub at {0} has another CA than this agent expects; check --hub, or on that hub {NEW_TOKEN}"
    )]
    OtherCa(HubUrl),
    #[error("the hub refuses this agent: {0}; {NEW_TOKEN}")]
    Refused(String),
    #[error("the hub does not take this agent's certificate: {0}")]
    Expired(String),
    #[error("this agent has not enrolled; {NEW_TOKEN}")]
    NoToken,
    #[error("cannot use the token file {}: {}; {NEW_TOKEN}", .0.display(), .1)]
    TokenFile(PathBuf, String),
    #[error("cannot read or store this agent's identity: {0}")]
    Identity(#[from] client::Error),
    #[error("cannot make a key: {0}")]
    KeyGeneration(#[from] rcgen::Error),
}

impl Error {
    fn needs_a_token(&self) -> bool {
        matches!(
            self,
            Self::OtherCa(_) | Self::Refused(_) | Self::NoToken | Self::TokenFile(..)
        )
    }
}

pub struct HubConnector<'a> {
    pub identity_store: &'a dyn IdentityStore,
    pub registry: &'a WorkRegistry,
    pub instance: &'a Instance,
    /// The UID of `kube-system`.
    pub cluster_id: String,
    /// The name to enrol under. It may be empty.
    pub cluster_name: String,
    /// The agent's Lease, if it has one.
    pub lease_guard: Option<&'a LeaseGuard>,
    /// The HMAC key for the digests of Secrets.
    pub key: &'a [u8],
    pub counters: &'a Counters,
    pub answerer: Answerer,
    pub address: HubUrl,
    pub token_file: Option<PathBuf>,
    pub apis: watch::Receiver<Option<Apis>>,
    pub readiness: Readiness,
}

impl HubConnector<'_> {
    /// Returns only if the agent cannot read its identity, or has never enrolled and cannot. An
    /// enrolled agent keeps repairing its works, even if the hub refuses it.
    pub async fn run(&self) -> Error {
        let (connected, mut watcher) = watch::channel(false);
        let hub_timeout = async {
            if tokio::time::timeout(WAIT_UNCONNECTED, watcher.changed())
                .await
                .is_ok()
            {
                tokio::time::sleep(WAIT_CONNECTED).await;
            }
            self.registry.start_without_hub();
            std::future::pending().await
        };
        tokio::select! {
            error = self.keep_connected(&connected) => error,
            never = hub_timeout => never,
        }
    }

    async fn keep_connected(&self, connected: &watch::Sender<bool>) -> Error {
        let mut retry = Backoff::quick();
        let mut log_once = LogOnce::default();
        let mut identity = loop {
            match Identity::load(self).await {
                Ok(identity) => break identity,
                Err(error) if error.is_transient() => retry.sleep().await,
                Err(error) => return error.into(),
            }
        };
        loop {
            let mut outcome = self.connect(&identity).await;
            if let Err(Error::Expired(_)) = outcome {
                outcome = async {
                    self.renew(&mut identity).await?;
                    self.connect(&identity).await
                }
                .await;
            }
            if let Err(error) = &outcome
                && error.needs_a_token()
                && let Some(token) = self.unused_token(&identity).transpose()
            {
                outcome = async {
                    self.enrol(&mut identity, &token?).await?;
                    self.connect(&identity).await
                }
                .await;
            }
            match outcome {
                Ok(stream) => {
                    tracing::info!(hub = %self.address, "connected to the hub");
                    log_once.reset();
                    connected.send_replace(true);
                    self.readiness.ready();
                    let since = Instant::now();
                    self.counters.connections.inc();
                    let end = tokio::select! {
                        end = stream.run() => end,
                        never = self.keep_renewed(&mut identity) => match never {},
                    };
                    self.counters.disconnections.inc();
                    tracing::warn!(cause = cause(&end), "lost the hub; reconnecting");
                    if since.elapsed() >= STABLE_STREAM {
                        retry.reset();
                    }
                }
                Err(error) if error.needs_a_token() && identity.credentials().is_none() => {
                    return error;
                }
                Err(error) if log_once.should_log(&error.to_string()) => tracing::warn!("{error}"),
                Err(_) => {}
            }
            retry.sleep().await;
        }
    }

    async fn connect(&self, identity: &Identity) -> Result<Stream<'_>, Error> {
        let (ca, credentials) = identity.credentials().ok_or(Error::NoToken)?;
        let hub = channel::open(&self.address, ca, Some(credentials))
            .await
            .map_err(|e| self.dial_error(e))?;
        let queries = Queries::new(self.answerer.clone());
        let opening = Stream::open(hub, self, queries);
        opening.await.map_err(|status| self.rpc_error(&status))
    }

    /// The file is read each time, so that a new token needs no restart.
    fn unused_token(&self, identity: &Identity) -> Result<Option<Token>, Error> {
        let token = self.token_file.as_deref().map(read_token).transpose()?;
        Ok(token.filter(|token| !identity.came_from(token)))
    }

    async fn enrol(&self, identity: &mut Identity, token: &Token) -> Result<(), Error> {
        let mut hub = channel::open(&self.address, token.ca, None)
            .await
            .map_err(|e| self.dial_error(e))?;
        let key = match identity.next_key() {
            Some(key) => key,
            None => {
                let key = KeyPair::generate()?;
                identity.set_next_key(self, &key).await?;
                key
            }
        };
        let previous = identity.cluster();
        let mut request = tonic::Request::new(EnrolRequest {
            cluster_id: self.cluster_id.clone(),
            cluster_name: self.cluster_name.clone(),
            previous_cluster: previous.clone().unwrap_or_default(),
            token: token.reveal(),
            renews: true,
            instance: self.instance.wire(),
            signing_request: CertificateParams::default()
                .serialize_request(&key)?
                .der()
                .to_vec()
                .into(),
        });
        request.set_timeout(CALL_TIME);
        let answer = hub.enrol(request).await;
        let answer = answer.map_err(|it| self.rpc_error(&it))?.into_inner();
        // A hub of version 0.1.0 does not check this.
        if let Some(previous) = previous.filter(|it| *it != answer.cluster && !answer.replaces) {
            return Err(Error::Refused(format!(
                "the token is for {}, and this cluster is {previous}",
                answer.cluster
            )));
        }
        identity
            .set_enrolled(self, &key, answer.certificate_pem, token)
            .await?;
        tracing::info!(cluster = answer.cluster, "enrolled");
        Ok(())
    }

    fn dial_error(&self, error: dial::Error) -> Error {
        match error {
            dial::Error::OtherCa => Error::OtherCa(self.address.clone()),
            other => Error::Unreachable(self.address.clone(), other.to_string()),
        }
    }

    fn rpc_error(&self, status: &Status) -> Error {
        match status.code() {
            Code::PermissionDenied => Error::Refused(status.message().to_owned()),
            Code::Unauthenticated => Error::Expired(status.message().to_owned()),
            _ => Error::Unreachable(self.address.clone(), cause(status)),
        }
    }
}

/// Opens another connection to the hub, beside that of the agent's stream.
pub async fn dial(
    address: &HubUrl,
    store: &dyn IdentityStore,
) -> Result<HubClient<Channel>, String> {
    let identity = Identity::read(store)
        .await
        .map_err(|it| Error::from(it).to_string())?;
    let (ca, credentials) = identity.credentials().ok_or(Error::NoToken.to_string())?;
    let opened = channel::open(address, ca, Some(credentials)).await;
    opened.map_err(|error| format!("the agent cannot open a connection to the hub: {error}"))
}

fn cause(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().to_owned(), text::root_cause)
}

fn read_token(path: &Path) -> Result<Token, Error> {
    if path.to_string_lossy().parse::<Token>().is_ok() {
        let cause = "--token-file takes the path of a file, and was given a token".to_owned();
        return Err(Error::TokenFile("(withheld)".into(), cause));
    }
    let unusable =
        |cause: &dyn std::error::Error| Error::TokenFile(path.to_owned(), cause.to_string());
    let mut text = String::new();
    (std::fs::File::open(path)
        .and_then(|file| file.take(TOKEN_FILE_BYTES).read_to_string(&mut text)))
    .map_err(|error| unusable(&error))?;
    text.parse().map_err(|error| unusable(&error))
}
