//! Reads certificates.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pennant_api::digest::Digest;
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};
use x509_parser::parse_x509_certificate;

/// A certificate is valid from this long before it is issued, to allow for a clock that is behind.
pub const BACKDATE: SignedDuration = SignedDuration::from_hours(24);

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Returns the first certificate in PEM text.
pub fn certificate(pem: &[u8]) -> Option<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem).ok()
}

/// Returns the certificates in PEM text, up to the first that is damaged.
pub fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem)
        .map_while(Result::ok)
        .collect()
}

/// This is the identity that an agent's certificate states.
#[derive(Clone, Debug, PartialEq)]
pub struct CertificateSubject {
    pub cluster: String,
    /// This is the SHA-256 of the certificate's SubjectPublicKeyInfo.
    pub key: Digest,
}

impl CertificateSubject {
    pub fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = parse_x509_certificate(certificate).ok()?;
        let name = parsed.subject().iter_common_name().next()?.as_str().ok()?;
        Some(Self {
            cluster: name.to_owned(),
            key: Digest::of(parsed.public_key().raw),
        })
    }
}

/// This is the time from when the hub issued a certificate until it expires.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validity {
    pub made: Timestamp,
    pub ends: Timestamp,
}

impl Validity {
    pub fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = parse_x509_certificate(certificate).ok()?;
        let time =
            |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp()).ok();
        let ends = time(parsed.validity().not_after)?;
        let made = time(parsed.validity().not_before)?
            .checked_add(BACKDATE)
            .ok()?;
        Some(Self {
            made: made.min(ends),
            ends,
        })
    }

    /// Returns how long the certificate is used before it is renewed.
    pub fn renew_after(&self) -> SignedDuration {
        self.ends.duration_since(self.made) * 2 / 3
    }
}
