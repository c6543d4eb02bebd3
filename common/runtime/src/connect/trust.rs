//! Checks a server's certificate against a kubeconfig's `certificate-authority`.

use std::{fs, path::PathBuf};

use pennant_proto::{
    tls,
    verifier::{Algorithms, ChainCheck, Verifier},
};
use rustls::{
    CertificateError, RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::{parse_x509_certificate, x509::X509Version};

/// This accepts a chain to one of the roots. As kubectl does, it also accepts one of the roots
/// itself.
#[derive(Debug)]
pub struct TrustedRoots {
    roots: Vec<CertificateDer<'static>>,
    /// The file is read at each handshake, since a cluster's CA can be rotated under a running
    /// server.
    file: Option<PathBuf>,
}

impl TrustedRoots {
    pub fn verifier(roots: Vec<CertificateDer<'static>>, file: Option<PathBuf>) -> Verifier<Self> {
        Verifier::new(Self { roots, file })
    }

    fn roots(&self) -> Vec<CertificateDer<'static>> {
        let pem = self.file.as_ref().and_then(|file| fs::read(file).ok());
        (pem.map(|pem| tls::certificates(&pem)))
            .filter(|roots| !roots.is_empty())
            .unwrap_or_else(|| self.roots.clone())
    }
}

/// Checks everything that the check of a chain would, except the issuer.
fn check_alone(certificate: &CertificateDer<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let (_, parsed) =
        parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < parsed.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > parsed.validity().not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    match parsed.extended_key_usage() {
        Ok(None) => Ok(()),
        Ok(Some(usage)) if usage.value.server_auth || usage.value.any => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

/// rustls lets any root sign, even a server's own certificate. An X.509 version 1 certificate
/// cannot say whether it is a CA, so it may sign.
fn may_sign(root: &CertificateDer<'_>) -> bool {
    parse_x509_certificate(root).is_ok_and(|(_, it)| it.is_ca() || it.version() == X509Version::V1)
}

impl ChainCheck for TrustedRoots {
    fn check(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<(), rustls::Error> {
        let (roots, parsed) = (self.roots(), ParsedCertificate::try_from(leaf)?);
        if roots.iter().any(|root| root == leaf) {
            check_alone(leaf, now)?;
        } else {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.into_iter().filter(may_sign));
            verify_server_cert_signed_by_trust_anchor(&parsed, &store, chain, now, algorithms)
                .map_err(|error| match error {
                    // rustls reports "CaUsedAsEndEntity" for a self-signed certificate that is not
                    // trusted.
                    _ if chain.is_empty() && may_sign(leaf) => {
                        CertificateError::UnknownIssuer.into()
                    }
                    other => other,
                })?;
        }
        verify_server_name(&parsed, name)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose, IsCa,
        KeyPair, date_time_ymd,
    };
    use rustls::client::danger::ServerCertVerifier;

    use super::*;

    fn self_signed(change: impl Fn(&mut CertificateParams)) -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::new(["api".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn verdict(root: &CertificateDer<'static>, leaf: &CertificateDer<'_>, name: &str) -> String {
        let (trust, name) = (
            TrustedRoots::verifier(vec![root.clone()], None),
            name.try_into().unwrap(),
        );
        let outcome = trust.verify_server_cert(leaf, &[], &name, &[], UnixTime::now());
        outcome.map_or_else(|error| format!("{error:?}"), |_| "accepted".to_owned())
    }

    #[test]
    fn a_self_signed_certificate_must_be_the_very_one_with_its_name_dates_and_purpose() {
        let alone = |change: fn(&mut CertificateParams), name| {
            let made = self_signed(change);
            verdict(made.der(), made.der(), name)
        };
        assert_eq!(alone(|_| {}, "api"), "accepted");
        assert_eq!(alone(|it| it.is_ca = IsCa::NoCa, "api"), "accepted");
        assert!(alone(|_| {}, "other").contains("NotValidForName"));
        assert!(alone(|it| it.not_after = date_time_ymd(2001, 1, 1), "api").contains("Expired"));
        assert!(
            alone(|it| it.not_before = date_time_ymd(4000, 1, 1), "api").contains("NotValidYet")
        );
        let for_clients = |it: &mut CertificateParams| {
            it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        };
        assert!(alone(for_clients, "api").contains("InvalidPurpose"));
        let (ours, lookalike) = (self_signed(|_| {}), self_signed(|_| {}));
        assert!(verdict(ours.der(), lookalike.der(), "api").contains("UnknownIssuer"));
    }

    #[test]
    fn only_a_ca_vouches_for_other_certificates() {
        let signed_by = |root: CertifiedIssuer<'_, KeyPair>, name| {
            let params = CertificateParams::new(["api".to_owned()]).unwrap();
            let leaf = params.signed_by(&KeyPair::generate().unwrap(), &root);
            verdict(root.der(), leaf.unwrap().der(), name)
        };
        assert_eq!(signed_by(self_signed(|_| {}), "api"), "accepted");
        assert!(signed_by(self_signed(|_| {}), "other").contains("NotValidForName"));
        assert!(
            signed_by(self_signed(|it| it.is_ca = IsCa::NoCa), "api").contains("UnknownIssuer")
        );
    }
}
