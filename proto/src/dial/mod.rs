//! Connects to the hub over TLS, through a proxy if one is set. The hub's CA is known by its
//! fingerprint.

mod pinned;
pub mod proxy;

use std::{io, str::FromStr, sync::Arc, time::Duration};

use http::Uri;
use pennant_api::{digest::Digest, text};
use rustls::{
    CertificateError,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use self::proxy::Proxy;
use crate::HUB_NAME;

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// This is the value of `--hub`.
#[derive(Clone, Debug)]
pub struct HubUrl {
    host: String,
    port: u16,
}

impl FromStr for HubUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uri = text
            .parse::<Uri>()
            .ok()
            .filter(|uri| uri.scheme_str() == Some("https") && uri.path() == "/");
        let host = uri
            .as_ref()
            .and_then(Uri::host)
            .ok_or("expected https://HOST:PORT; there is no plaintext mode")?;
        let is_bare = uri
            .as_ref()
            .and_then(Uri::authority)
            .is_some_and(|it| it.as_str().ends_with(host));
        let port = uri
            .as_ref()
            .and_then(Uri::port_u16)
            .or(is_bare.then_some(443));
        Ok(Self {
            host: host.to_owned(),
            port: port
                .filter(|port| *port > 0)
                .ok_or("expected a port from 1 to 65535")?,
        })
    }
}

impl std::fmt::Display for HubUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "https://{}:{}", self.host, self.port)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unreachable(String),
    #[error("its certificate is not from the expected CA")]
    OtherCa,
    #[error("its certificate has expired or is not yet valid, so one side's clock is wrong")]
    Clock,
}

impl Error {
    pub fn unreachable(error: impl std::error::Error + 'static) -> Self {
        Self::Unreachable(text::root_cause(&error))
    }

    fn of_handshake(error: io::Error) -> Self {
        use CertificateError::{ExpiredContext, NotValidYetContext, UnknownIssuer};
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        match cause {
            Some(rustls::Error::InvalidCertificate(UnknownIssuer)) => Self::OtherCa,
            Some(rustls::Error::InvalidCertificate(
                ExpiredContext { .. } | NotValidYetContext { .. },
            )) => Self::Clock,
            _ => Self::unreachable(error),
        }
    }
}

pub type Credentials = (CertificateDer<'static>, PrivateKeyDer<'static>);

/// Opens one connection to a hub whose CA has the fingerprint `ca`. It honours `HTTPS_PROXY` and
/// `NO_PROXY`.
pub async fn connect(
    address: &HubUrl,
    ca: Digest,
    credentials: Option<Credentials>,
) -> Result<TlsStream<TcpStream>, Error> {
    let proxy = Proxy::from_env(address)?;
    let connecting = async {
        let tcp = match &proxy {
            Some(proxy) => proxy.tunnel(address).await?,
            None => (TcpStream::connect(format!("{}:{}", address.host, address.port)).await)
                .map_err(Error::unreachable)?,
        };
        tcp.set_nodelay(true).map_err(Error::unreachable)?;
        handshake(tcp, ca, credentials).await
    };
    let late = |_| Error::Unreachable("timed out".to_owned());
    let outcome = tokio::time::timeout(CONNECT_TIME, connecting).await;
    match (outcome.map_err(late).flatten(), proxy) {
        (Err(Error::Unreachable(cause)), Some(proxy)) => Err(Error::Unreachable(format!(
            "{cause}, through the proxy {proxy}"
        ))),
        (outcome, _) => outcome,
    }
}

/// Starts TLS with the hub, on a connection that leads to it.
pub async fn handshake<T: AsyncRead + AsyncWrite + Unpin>(
    connection: T,
    ca: Digest,
    credentials: Option<Credentials>,
) -> Result<TlsStream<T>, Error> {
    let config = pinned::config(ca, credentials).map_err(Error::unreachable)?;
    let name = ServerName::try_from(HUB_NAME).map_err(Error::unreachable)?;
    let connector = TlsConnector::from(Arc::new(config));
    (connector.connect(name, connection).await).map_err(Error::of_handshake)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_must_be_https() {
        assert_eq!(
            "https://[::1]".parse::<HubUrl>().unwrap().to_string(),
            "https://[::1]:443"
        );
        for bad in [
            "http://hub:1",
            "hub:8443",
            "https://hub/path",
            "https://hub:99999",
            "https://hub:0",
            "",
        ] {
            assert!(bad.parse::<HubUrl>().is_err(), "{bad}");
        }
    }
}
