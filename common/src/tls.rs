//! Reading certificates.

use std::sync::Arc;

use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};
use x509_parser::parse_x509_certificate;

use crate::digest::Digest;

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// The first certificate in PEM text.
pub fn certificate(pem: &[u8]) -> Option<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem).ok()
}

/// Who an agent's certificate says it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub cluster: String,
    /// The SHA-256 of its SubjectPublicKeyInfo.
    pub key: Digest,
}

impl Subject {
    pub fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = parse_x509_certificate(certificate).ok()?;
        let name = parsed.subject().iter_common_name().next()?.as_str().ok()?;
        Some(Self {
            cluster: name.to_owned(),
            key: Digest::of(parsed.public_key().raw),
        })
    }
}
