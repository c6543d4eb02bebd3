//! Configures TLS to trust one CA, which is known by its fingerprint.

use std::sync::Arc;

use pennant_api::digest::Digest;
use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::Credentials;
use crate::{
    tls,
    verifier::{Algorithms, ChainCheck, Verifier},
};

pub fn config(ca: Digest, credentials: Option<Credentials>) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(tls::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(Pinned { ca })));
    let mut config = match credentials {
        Some((certificate, key)) => builder.with_client_auth_cert(vec![certificate], key)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

/// This check finds the CA with the expected fingerprint in the hub's chain, and then verifies the
/// chain against it.
#[derive(Debug)]
struct Pinned {
    ca: Digest,
}

impl ChainCheck for Pinned {
    fn check(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<(), rustls::Error> {
        let ca = chain
            .iter()
            .find(|certificate| Digest::of(certificate) == self.ca);
        let mut roots = RootCertStore::empty();
        roots.add(ca.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, chain, now, algorithms)?;
        verify_server_name(&leaf, name)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose, IsCa,
        KeyPair,
    };
    use rustls::client::danger::ServerCertVerifier;

    use super::*;
    use crate::HUB_NAME;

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
            let pinned = Verifier::new(Pinned {
                ca: Digest::of(ours.der()),
            });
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
}
