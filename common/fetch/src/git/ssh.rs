//! Carries Git's protocol over SSH.

use std::{io, net::Shutdown, sync::Arc, time::Duration};

use pennant_api::Problem;
use russh::{
    Channel, ChannelMsg, Disconnect,
    client::{self, Config, Handle, Msg},
    keys::{self, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate},
};
use tokio::{net::TcpStream, time::timeout};

use super::{
    address::SshAddress,
    known_hosts::KnownHost,
    problem::{cause, quote},
};
use crate::{Access, step::unavailable};

const CONNECT_TIME: Duration = Duration::from_secs(20);
const CLOSE_TIME: Duration = Duration::from_secs(1);
const MAX_STDERR_BYTES: usize = 4 << 10;

pub(super) struct Ssh {
    channel: Channel<Msg>,
    handle: Handle<HostCheck>,
    server: String,
    stderr: Vec<u8>,
    _socket: Socket,
}

/// Shuts the connection when dropped. russh's own task would otherwise keep it open.
struct Socket(std::net::TcpStream);

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Explained(#[from] Problem),
    #[error(transparent)]
    Network(#[from] io::Error),
    #[error(transparent)]
    Ssh(#[from] russh::Error),
}

struct HostCheck(KnownHost);

impl client::Handler for HostCheck {
    type Error = Failure;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, Failure> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = key else {
            return Ok(false);
        };
        self.0.check(key)?;
        Ok(true)
    }
}

impl Ssh {
    /// Logs in, and starts `git-upload-pack`.
    pub(super) async fn open(address: &SshAddress, access: &Access) -> Result<Self, Problem> {
        let server = format!("{} port {}", address.host, address.port);
        let opened = Self::connect(address, access, server.clone()).await;
        opened.map_err(|failure| match failure {
            Failure::Explained(problem) => problem,
            Failure::Network(error) => unavailable(format!(
                "could not reach {server} ({}); check url, and that the server is up",
                cause(&error)
            )),
            Failure::Ssh(error) => unavailable(format!(
                "SSH with {server} failed ({}); check the port in url, and the server's log",
                quote(&error.to_string())
            )),
        })
    }

    async fn connect(to: &SshAddress, access: &Access, server: String) -> Result<Self, Failure> {
        let identity = identity(access.identity.as_deref())?;
        let known = KnownHost::find(access.known_hosts.as_deref(), &to.host, to.port);
        let connecting = timeout(
            CONNECT_TIME,
            TcpStream::connect((to.host.as_str(), to.port)),
        );
        let stream = connecting.await.map_err(io::Error::from)??.into_std()?;
        stream.set_nodelay(true)?;
        let socket = Socket(stream.try_clone()?);
        let stream = TcpStream::from_std(stream)?;
        let mut handle = client::connect_stream(config(&known), stream, HostCheck(known)).await?;
        log_in(&mut handle, identity, &to.user, &server).await?;

        let channel = handle.channel_open_session().await?;
        channel.set_env(false, "GIT_PROTOCOL", "version=2").await?;
        channel.exec(true, to.command()).await?;
        Ok(Self {
            channel,
            handle,
            server,
            stderr: Vec::new(),
            _socket: socket,
        })
    }

    /// If this fails, the next [`Self::receive`] does too, with the server's explanation.
    pub(super) async fn send(&mut self, request: String) {
        let _ = self.channel.data_bytes(request).await;
    }

    /// Appends more of the answer to `received`. Its end is an error, since Git marks its own.
    pub(super) async fn receive(&mut self, received: &mut Vec<u8>) -> Result<(), Problem> {
        loop {
            match self.channel.wait().await {
                Some(ChannelMsg::Data { data }) => {
                    received.extend_from_slice(&data);
                    return Ok(());
                }
                Some(ChannelMsg::ExtendedData { data, .. }) => {
                    let room = MAX_STDERR_BYTES.saturating_sub(self.stderr.len());
                    self.stderr.extend(data.iter().take(room));
                }
                None | Some(ChannelMsg::Close | ChannelMsg::Failure) => return Err(self.ended()),
                Some(_) => {}
            }
        }
    }

    /// Says goodbye, so that the server logs no error for each poll.
    pub(super) async fn close(&mut self) {
        let goodbye = async {
            let _ = self.channel.eof().await;
            while !matches!(self.channel.wait().await, None | Some(ChannelMsg::Close)) {}
            let _ = (self.handle.disconnect(Disconnect::ByApplication, "", "")).await;
            let _ = (&mut self.handle).await;
        };
        let _ = timeout(CLOSE_TIME, goodbye).await;
    }

    fn ended(&self) -> Problem {
        let (server, said) = (&self.server, quote(&String::from_utf8_lossy(&self.stderr)));
        if said.is_empty() {
            return unavailable(format!(
                "{server} stopped in the middle of its answer; check the server"
            ));
        }
        unavailable(format!(
            "{server} refused ({said}); check the path in url, and that the key may read the repository"
        ))
    }
}

fn config(known: &KnownHost) -> Arc<Config> {
    let mut config = Config::default();
    // The other types stay in the list, so that a refusal can show the server's fingerprint.
    (config.preferred.key.to_mut()).sort_by_key(|algorithm| !known.has_type(algorithm));
    Arc::new(config)
}

async fn log_in(
    handle: &mut Handle<HostCheck>,
    identity: PrivateKey,
    user: &str,
    server: &str,
) -> Result<(), Failure> {
    let fingerprint = identity.fingerprint(HashAlg::Sha256);
    let mut hash = None;
    if identity.algorithm().is_rsa() {
        let supported = handle.best_supported_rsa_hash().await?;
        hash = supported.unwrap_or(Some(HashAlg::Sha256));
    }
    let key = PrivateKeyWithHashAlg::new(Arc::new(identity), hash);
    if handle.authenticate_publickey(user, key).await?.success() {
        return Ok(());
    }
    Err(Failure::Explained(unavailable(format!(
        "{server} did not accept the key {fingerprint} for the user {user}; add its public key to \
         the repository, or correct identity in secretRef's Secret"
    ))))
}

/// Reads a private key however an editor saved it. No error quotes it.
fn identity(text: Option<&str>) -> Result<PrivateKey, Problem> {
    let text = text.ok_or_else(|| {
        unavailable("an SSH URL needs secretRef, naming a Secret with identity and known_hosts")
    })?;
    let text = text.trim_start_matches('\u{feff}');
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    keys::decode_secret_key(&lines.join("\n"), None).map_err(|_| {
        unavailable(
            "identity in secretRef's Secret must be an Ed25519, ECDSA or RSA private key with no \
             passphrase, and not the .pub file",
        )
    })
}
