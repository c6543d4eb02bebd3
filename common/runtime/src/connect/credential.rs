//! Builds the credential that a user presents to the API server: a header, a client certificate, or
//! both.

use std::sync::Arc;

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use pennant_proto::tls;
use rustls::{
    InconsistentKeys,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

/// A credential is renewed this long before it expires, so that it does not expire during a
/// request.
pub const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Credential {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Arc<CertifiedKey>>,
    /// The credential must be renewed by this time.
    pub expires: Option<Timestamp>,
}

/// Reads a certificate and a key in PEM. The libraries' errors are left out, since they can quote a
/// line of it.
pub fn identity(certificate: &[u8], key: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = tls::certificates(certificate);
    ensure!(!chain.is_empty(), "the client certificate is not in PEM");
    let key = (PrivateKeyDer::from_pem_slice(key).ok())
        .and_then(|key| tls::provider().key_provider.load_private_key(key).ok())
        .context("the client key is missing, or is not an RSA, ECDSA or Ed25519 key in PEM")?;
    let identity = CertifiedKey::new(chain, key);
    // Other errors are for the server to judge. It takes X.509 version 1, which rustls cannot parse.
    ensure!(
        identity.keys_match() != Err(InconsistentKeys::KeyMismatch.into()),
        "the client key does not belong to the client certificate"
    );
    Ok(Arc::new(identity))
}

pub fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    sensitive(format!("Bearer {}", token.trim()))
}

pub fn basic(user: &str, password: &str) -> anyhow::Result<HeaderValue> {
    let pair = STANDARD.encode(format!("{user}:{password}"));
    sensitive(format!("Basic {pair}"))
}

fn sensitive(text: String) -> anyhow::Result<HeaderValue> {
    let mut value = (HeaderValue::try_from(text).ok())
        .context("the token has a line break or another control character in it")?;
    value.set_sensitive(true);
    Ok(value)
}
