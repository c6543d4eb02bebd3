//! The hub's certificate authority, and the certificates that it makes.

mod store;
mod verifier;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use pennant_api::digest::Digest;
use pennant_proto::tls::{self, Validity};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
    SubjectPublicKeyInfo,
};
use rustls::{
    RootCertStore, ServerConfig,
    client::verify_server_cert_signed_by_trust_anchor,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime, pem::PemObject},
    server::{ParsedCertificate, danger::ClientCertVerifier},
};
use time::OffsetDateTime;
use x509_parser::parse_x509_certificate;

pub use self::store::Store;
use self::verifier::Verifier;

/// The lifetime of a CA that the hub generates.
pub const LIFETIME: Duration = Duration::from_hours(3650 * 24);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// The CA's certificate, then earlier ones for the same key, which agents may have pinned.
    certificates: Vec<CertificateDer<'static>>,
    pem: String,
    pub fingerprint: Digest,
    pub ends: Timestamp,
    verifier: Arc<Verifier>,
    /// The lifetime of the certificates that this CA signs.
    lifetime: Duration,
    serving: Mutex<Option<ServingTls>>,
}

/// The TLS configuration of the gRPC listener. Its private key is never stored.
#[derive(Clone)]
pub struct ServingTls {
    pub config: Arc<ServerConfig>,
    pub validity: Validity,
}

/// The public key of an agent that has asked for a certificate.
pub struct AgentKey(SubjectPublicKeyInfo);

impl AgentKey {
    /// Checks the signing request's signature, and takes only the key from the request.
    pub fn from_request(der: &[u8]) -> Option<Self> {
        let request = CertificateSigningRequestParams::from_der(&der.into()).ok()?;
        Self::from_key(&request.public_key.subject_public_key_info())
    }

    /// Takes the key from a certificate that a TLS handshake has verified.
    pub fn from_certificate(certificate: &CertificateDer<'_>) -> Option<Self> {
        Self::from_key(parse_x509_certificate(certificate).ok()?.1.public_key().raw)
    }

    fn from_key(der: &[u8]) -> Option<Self> {
        SubjectPublicKeyInfo::from_der(der).ok().map(Self)
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(&self.0.subject_public_key_info())
    }
}

impl Authority {
    fn new(pem: &str, key: &str, lifetime: Duration) -> anyhow::Result<Self> {
        let key = KeyPair::from_pem(key).context("tls.key is not an unencrypted PEM key")?;
        let certificates: Vec<_> = (CertificateDer::pem_slice_iter(pem.as_bytes()))
            .collect::<Result<_, _>>()
            .unwrap_or_default();
        let own = certificates.first().context("tls.crt is not PEM")?;
        let (_, parsed) = parse_x509_certificate(own).context("tls.crt is damaged")?;
        ensure!(parsed.is_ca(), "tls.crt lacks the basic constraint CA:TRUE");
        ensure!(
            parsed.public_key().raw == key.subject_public_key_info(),
            "tls.key is not the key of the first certificate in tls.crt"
        );
        ensure!(
            !pem.contains("PRIVATE KEY"),
            "tls.crt holds a private key, and is published"
        );
        let authority = Self {
            issuer: Issuer::from_ca_cert_der(own, key)?,
            fingerprint: Digest::of(own),
            ends: Validity::of(own)
                .context("tls.crt has no usable dates")?
                .ends,
            verifier: Arc::new(Verifier::new(own.clone())?),
            certificates,
            pem: pem.to_owned(),
            lifetime,
            serving: Mutex::default(),
        };
        authority
            .self_test()
            .context("what it signs is not accepted")?;
        Ok(authority)
    }

    /// Signs test certificates, since a user's CA may have constraints that rule out the hub's.
    fn self_test(&self) -> anyhow::Result<()> {
        let leaf = self.leaf(ExtendedKeyUsagePurpose::ClientAuth, "rehearsal")?;
        let leaf = leaf.signed_by(&KeyPair::generate()?, &self.issuer)?;
        self.verifier
            .verify_client_cert(leaf.der(), &[], UnixTime::now())?;
        let leaf = self.leaf(ExtendedKeyUsagePurpose::ServerAuth, "rehearsal")?;
        let leaf = leaf.signed_by(&KeyPair::generate()?, &self.issuer)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.certificates.first().cloned());
        let algorithms = tls::provider().signature_verification_algorithms.all;
        let leaf = ParsedCertificate::try_from(leaf.der())?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], UnixTime::now(), algorithms)
            .with_context(|| format!("it must allow the name {}", pennant_proto::HUB_NAME))?;
        self.serving(Timestamp::now()).map(drop)
    }

    /// Whether `fingerprint` matches one of the CA certificates that the hub presents.
    pub fn is_known_as(&self, fingerprint: Digest) -> bool {
        (self.certificates.iter()).any(|certificate| Digest::of(certificate) == fingerprint)
    }

    /// Issues a PEM certificate that is valid only for client authentication.
    pub fn sign(&self, agent_key: &AgentKey, cluster: &str) -> Result<String, rcgen::Error> {
        let leaf = self.leaf(ExtendedKeyUsagePurpose::ClientAuth, cluster)?;
        Ok(leaf.signed_by(&agent_key.0, &self.issuer)?.pem())
    }

    fn leaf(
        &self,
        usage: ExtendedKeyUsagePurpose,
        name: &str,
    ) -> Result<CertificateParams, rcgen::Error> {
        let mut params = params(name, self.lifetime);
        if usage == ExtendedKeyUsagePurpose::ServerAuth {
            let name = pennant_proto::HUB_NAME.try_into()?;
            params.subject_alt_names = vec![rcgen::SanType::DnsName(name)];
        }
        params.extended_key_usages = vec![usage];
        Ok(params)
    }

    /// Renews the certificate after a third of its life, since an agent's clock may be ahead.
    pub fn serving(&self, now: Timestamp) -> anyhow::Result<ServingTls> {
        let mut current = self.serving.lock();
        let is_fresh = |serving: &&ServingTls| {
            now.duration_since(serving.validity.made).abs() < serving.validity.renew_after() / 2
        };
        if let Some(serving) = current.as_ref().filter(is_fresh) {
            return Ok(serving.clone());
        }
        let key = KeyPair::generate()?;
        let leaf = self.leaf(ExtendedKeyUsagePurpose::ServerAuth, "Pennant hub")?;
        let leaf = leaf.signed_by(&key, &self.issuer)?.der().clone();
        let validity = Validity::of(&leaf).context("the new certificate has no dates")?;
        // The chain includes the CA, because an agent knows the CA only by its fingerprint.
        let chain = [&[leaf], self.certificates.as_slice()].concat();
        let mut config = ServerConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(self.verifier.clone())
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        config.send_tls13_tickets = 0;
        let config = Arc::new(config);
        Ok(current.insert(ServingTls { config, validity }).clone())
    }
}

fn params(name: &str, lifetime: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = now - tls::BACKDATE.unsigned_abs();
    params.not_after = now + lifetime;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

/// A new CA's certificate and key, as PEM.
fn generate() -> Result<(String, String), rcgen::Error> {
    let key = KeyPair::generate()?;
    let mut params = params("Pennant CA", LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    fn authority() -> Authority {
        let (pem, key) = generate().unwrap();
        Authority::new(&pem, &key, HOUR).unwrap()
    }

    fn agent_key() -> AgentKey {
        AgentKey::from_key(&KeyPair::generate().unwrap().subject_public_key_info()).unwrap()
    }

    #[test]
    fn a_given_ca_is_checked_before_use() {
        let ((pem, key), (_, other_key)) = (generate().unwrap(), generate().unwrap());
        let leaf = params("leaf", HOUR).self_signed(&KeyPair::from_pem(&key).unwrap());
        for (pem, key, cause) in [
            (pem.as_str(), other_key.as_str(), "is not the key of"),
            (&leaf.unwrap().pem(), &key, "CA:TRUE"),
            (&format!("{pem}{key}"), &key, "holds a private key"),
            ("", &key, "tls.crt is not PEM"),
            (&pem, "", "tls.key is not"),
        ] {
            let error = Authority::new(pem, key, HOUR).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
        let saved = |text: &str| text.replace('\n', "\r\n");
        assert!(Authority::new(&saved(&pem), &saved(&key), HOUR).is_ok());
    }

    #[test]
    fn a_ca_with_name_constraints_must_allow_the_hubs_name() {
        let limited_to = |domain: &str| {
            let (key, mut ca) = (KeyPair::generate().unwrap(), params("corp", HOUR));
            ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            ca.name_constraints = Some(rcgen::NameConstraints {
                permitted_subtrees: vec![rcgen::GeneralSubtree::DnsName(domain.into())],
                excluded_subtrees: Vec::new(),
            });
            Authority::new(
                &ca.self_signed(&key).unwrap().pem(),
                &key.serialize_pem(),
                HOUR,
            )
        };
        assert!(limited_to(pennant_proto::HUB_NAME).is_ok());
        let error = format!("{:#}", limited_to("corp.example").err().unwrap());
        assert!(error.contains(pennant_proto::HUB_NAME), "{error}");
    }

    #[test]
    fn an_expired_certificate_is_accepted_and_one_from_another_ca_is_not() {
        let (ours, other) = (authority(), authority());
        let later =
            UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs()) + 2 * HOUR);
        let accepts = |issuer: &Authority, time| {
            let pem = issuer.sign(&agent_key(), "edge-1").unwrap();
            let der = tls::certificate(pem.as_bytes()).unwrap();
            ours.verifier.verify_client_cert(&der, &[], time).is_ok()
        };
        assert!(accepts(&ours, UnixTime::now()) && accepts(&ours, later));
        assert!(!accepts(&other, UnixTime::now()) && !accepts(&other, later));
    }

    #[test]
    fn the_serving_certificate_is_kept_for_a_third_of_its_life() {
        let authority = authority();
        let first = authority.serving(Timestamp::now()).unwrap();
        let is_kept = |minutes| {
            let next = authority.serving(first.validity.made + SignedDuration::from_mins(minutes));
            Arc::ptr_eq(&first.config, &next.unwrap().config)
        };
        assert_eq!([19, 20].map(is_kept), [true, false]);
    }

    #[test]
    fn a_request_gets_its_key_signed_and_nothing_it_asked_for() {
        let authority = authority();
        let mut requested = CertificateParams::new([pennant_proto::HUB_NAME.to_owned()]).unwrap();
        requested
            .distinguished_name
            .push(DnType::CommonName, "edge-2");
        requested.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let request = requested
            .serialize_request(&KeyPair::generate().unwrap())
            .unwrap();

        let agent_key = AgentKey::from_request(request.der()).unwrap();
        let pem = authority.sign(&agent_key, "edge-1").unwrap();
        let der = tls::certificate(pem.as_bytes()).unwrap();
        let subject = tls::CertificateSubject::of(&der).unwrap();
        assert_eq!(
            (subject.cluster.as_str(), subject.key),
            ("edge-1", agent_key.fingerprint())
        );
        let (_, parsed) = parse_x509_certificate(&der).unwrap();
        let usage = parsed.extended_key_usage().unwrap().unwrap().value;
        assert!(usage.client_auth && !usage.server_auth && !parsed.is_ca());
        assert!(parsed.subject_alternative_name().unwrap().is_none());
    }

    #[test]
    fn a_request_needs_its_signature() {
        let request = CertificateParams::default().serialize_request(&KeyPair::generate().unwrap());
        let mut der = request.unwrap().der().to_vec();
        *der.last_mut().unwrap() ^= 1;
        assert!(AgentKey::from_request(&der).is_none());
    }
}
