//! Connecting to the hub: TCP, then TLS against a CA that is known by its fingerprint.

use std::{io, str::FromStr, sync::Arc, time::Duration};

use http::Uri;
use hyper_util::rt::TokioIo;
use pennant_common::{digest::Digest, text, tls};
use pennant_proto::{HUB_NAME, MAX_MESSAGE_BYTES, v1::hub_client::HubClient};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

const CONNECT_TIME: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(15);

/// The value of `--hub`.
#[derive(Clone, Debug)]
pub struct Address {
    host: String,
    port: u16,
}

impl FromStr for Address {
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
        Ok(Self {
            host: host.to_owned(),
            port: uri.as_ref().and_then(Uri::port_u16).unwrap_or(443),
        })
    }
}

impl std::fmt::Display for Address {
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
}

fn unreachable(error: impl std::error::Error + 'static) -> Error {
    Error::Unreachable(text::root_cause(&error))
}

pub type Credentials = (CertificateDer<'static>, PrivateKeyDer<'static>);

/// One connection. It does not reconnect; the caller does, with a delay.
pub async fn dial(
    address: &Address,
    ca: Digest,
    credentials: Option<Credentials>,
) -> Result<HubClient<Channel>, Error> {
    let connector = TlsConnector::from(Arc::new(config(ca, credentials).map_err(unreachable)?));
    let connecting = async {
        let tcp = TcpStream::connect(format!("{}:{}", address.host, address.port)).await?;
        tcp.set_nodelay(true)?;
        connector
            .connect(
                ServerName::try_from(HUB_NAME).map_err(io::Error::other)?,
                tcp,
            )
            .await
    };
    let stream = match tokio::time::timeout(CONNECT_TIME, connecting).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) => {
            let cause = error
                .get_ref()
                .and_then(|cause| cause.downcast_ref::<rustls::Error>());
            return Err(match cause {
                Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                    Error::OtherCa
                }
                _ => unreachable(error),
            });
        }
        Err(_) => return Err(Error::Unreachable("timed out".to_owned())),
    };

    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_: Uri| {
        std::future::ready(
            stream
                .take()
                .ok_or_else(|| io::Error::other("the connection was closed")),
        )
    });
    // With an https endpoint, tonic would add TLS of its own.
    let channel = (Endpoint::from_shared(format!("http://{HUB_NAME}")).map_err(unreachable)?)
        .origin(format!("https://{HUB_NAME}").parse().map_err(unreachable)?)
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .connect_with_connector(once)
        .await
        .map_err(unreachable)?;
    Ok(HubClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

fn config(ca: Digest, credentials: Option<Credentials>) -> Result<ClientConfig, rustls::Error> {
    let provider = tls::provider();
    let verifier = Pinned {
        ca,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match credentials {
        Some((certificate, key)) => builder.with_client_auth_cert(vec![certificate], key)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

/// Finds the CA with the expected fingerprint in the hub's chain, then verifies as usual with it.
#[derive(Debug)]
struct Pinned {
    ca: Digest,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let ca = chain
            .iter()
            .find(|certificate| Digest::of(certificate) == self.ca);
        let mut roots = RootCertStore::empty();
        roots.add(ca.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, chain, now, self.algorithms.all)?;
        verify_server_name(&leaf, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose, IsCa,
        KeyPair,
    };

    use super::*;

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn showing_the_cas_certificate_is_not_enough() {
        let (ours, other) = (authority(), authority());
        let accepts = |issuer: &CertifiedIssuer<'_, KeyPair>, name: &str, usage| {
            let mut params = CertificateParams::new([name.to_owned()]).unwrap();
            params.extended_key_usages = vec![usage];
            let leaf = params
                .signed_by(&KeyPair::generate().unwrap(), issuer)
                .unwrap();
            let pinned = Pinned {
                ca: Digest::of(ours.der()),
                algorithms: tls::provider().signature_verification_algorithms,
            };
            let chain = [issuer.der().clone(), ours.der().clone()];
            let hub = ServerName::try_from(HUB_NAME).unwrap();
            pinned
                .verify_server_cert(leaf.der(), &chain, &hub, &[], UnixTime::now())
                .is_ok()
        };
        assert!(accepts(
            &ours,
            HUB_NAME,
            ExtendedKeyUsagePurpose::ServerAuth
        ));
        assert!(!accepts(
            &other,
            HUB_NAME,
            ExtendedKeyUsagePurpose::ServerAuth
        ));
        assert!(!accepts(
            &ours,
            "edge-2",
            ExtendedKeyUsagePurpose::ServerAuth
        ));
        assert!(!accepts(
            &ours,
            HUB_NAME,
            ExtendedKeyUsagePurpose::ClientAuth
        ));
    }

    #[test]
    fn the_address_must_be_https() {
        assert_eq!(
            "https://[::1]".parse::<Address>().unwrap().to_string(),
            "https://[::1]:443"
        );
        for bad in ["http://hub:1", "hub:8443", "https://hub/path", ""] {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }
}
