//! The hub's certificate authority.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, bail};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use pennant_common::{
    api::{self, cluster::ManagedCluster},
    client::{self, Call, Client, escape},
    digest::Digest,
    names, tls,
};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKey,
    PublicKeyData,
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer},
    server::WebPkiClientVerifier,
};
use serde_json::json;
use time::{Duration, OffsetDateTime};

/// Of every certificate. Access ends when a key leaves its ManagedCluster, not by expiry.
const LIFETIME: Duration = Duration::days(3650);
/// Allows for an agent whose clock is behind.
const BACKDATE: Duration = Duration::days(1);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    pem: String,
}

/// A key whose holder has asked for a certificate.
pub struct Applicant(PublicKey);

impl Applicant {
    /// Checks the request's signature, and drops all that it asks for.
    pub fn from_request(der: &[u8]) -> Option<Self> {
        let request = CertificateSigningRequestParams::from_der(&der.into()).ok()?;
        Some(Self(request.public_key))
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(&self.0.subject_public_key_info())
    }
}

impl Authority {
    pub async fn load_or_create(client: &Client, namespace: &str) -> anyhow::Result<Self> {
        let place = format!("the Secret {namespace}/{}", names::CA);
        let read = Call::get(client::secret_path(namespace, names::CA));
        let found = client.find(read.clone()).await;
        let secret: Secret = match found.with_context(|| format!("cannot read {place}"))? {
            Some(secret) => secret,
            None => {
                let clusters: Vec<ManagedCluster> = client.list(Call::get(api::CLUSTERS)).await?;
                if clusters
                    .iter()
                    .any(|cluster| !cluster.spec.enrolled_keys.is_empty())
                {
                    bail!(
                        "{place} is missing, and a new CA would lock out the enrolled clusters; \
                         restore it, or check --namespace. To start over, remove \
                         spec.enrolledKeys from every ManagedCluster and give each agent a new token"
                    );
                }
                let create = Call::create(client::secrets_path(namespace), &generate()?);
                match client.send(create).await {
                    Err(error) if error.is_conflict() => client.send(read).await,
                    other => other,
                }
                .with_context(|| format!("cannot create {place}"))?
            }
        };
        let authority =
            Self::read(&secret).with_context(|| format!("{place} holds no usable CA"))?;
        authority.publish(client, namespace).await?;
        Ok(authority)
    }

    fn read(secret: &Secret) -> anyhow::Result<Self> {
        let field = |key: &str| {
            let bytes = secret.data.as_ref().and_then(|data| data.get(key));
            (bytes.and_then(|bytes| str::from_utf8(&bytes.0).ok()))
                .with_context(|| format!("it has no {key}"))
        };
        let pem = field("tls.crt")?;
        let key = KeyPair::from_pem(field("tls.key")?).context("tls.key is not a PEM key")?;
        let certificate = tls::certificate(pem.as_bytes()).context("tls.crt is not PEM")?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&certificate, key)?,
            certificate,
            pem: pem.to_owned(),
        })
    }

    /// Lets `pennant token create` read the certificate without access to the key.
    async fn publish(&self, client: &Client, namespace: &str) -> anyhow::Result<()> {
        let path = format!(
            "/api/v1/namespaces/{}/configmaps/{}",
            escape(namespace),
            names::CA
        );
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": names::CA},
            "data": {names::CA_CERTIFICATE_KEY: self.pem},
        });
        let call = Call::apply(path, &map).query("fieldManager", "pennant-hub");
        (client.run(call.query("force", "true")).await)
            .with_context(|| format!("cannot write the ConfigMap {namespace}/{}", names::CA))
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(&self.certificate)
    }

    /// A certificate for client use only, as PEM.
    pub fn sign(&self, applicant: &Applicant, cluster: &str) -> Result<String, rcgen::Error> {
        let mut params = params(cluster);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&applicant.0, &self.issuer)?.pem())
    }

    /// TLS for the agents' address, with a fresh serving key that is never stored.
    pub fn server_config(&self) -> anyhow::Result<ServerConfig> {
        let key = KeyPair::generate()?;
        let mut params = params("Pennant hub");
        params.subject_alt_names =
            vec![rcgen::SanType::DnsName(pennant_proto::HUB_NAME.try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let leaf = params.signed_by(&key, &self.issuer)?;

        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone())?;
        // Enrolment comes before the agent has a certificate. The link demands one itself.
        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), tls::provider())
                .allow_unauthenticated()
                .build()?;
        // The CA rides along, because an agent knows it only by its fingerprint.
        let chain = vec![leaf.der().clone(), self.certificate.clone()];
        let mut config = ServerConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

fn params(name: &str) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = now - BACKDATE;
    params.not_after = now + LIFETIME;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

fn generate() -> Result<Secret, rcgen::Error> {
    let key = KeyPair::generate()?;
    let mut params = params("Pennant CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let fields = [
        ("tls.crt", params.self_signed(&key)?.pem()),
        ("tls.key", key.serialize_pem()),
    ];
    Ok(Secret {
        metadata: ObjectMeta {
            name: Some(names::CA.to_owned()),
            ..ObjectMeta::default()
        },
        type_: Some("kubernetes.io/tls".to_owned()),
        data: Some(BTreeMap::from(fields.map(|(name, pem)| {
            (name.to_owned(), ByteString(pem.into_bytes()))
        }))),
        ..Secret::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_gets_its_key_signed_and_nothing_it_asked_for() {
        let authority = Authority::read(&generate().unwrap()).unwrap();
        let mut wish = CertificateParams::new([pennant_proto::HUB_NAME.to_owned()]).unwrap();
        wish.distinguished_name.push(DnType::CommonName, "edge-2");
        wish.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let request = wish
            .serialize_request(&KeyPair::generate().unwrap())
            .unwrap();

        let applicant = Applicant::from_request(request.der()).unwrap();
        let pem = authority.sign(&applicant, "edge-1").unwrap();
        let der = tls::certificate(pem.as_bytes()).unwrap();
        let subject = tls::Subject::of(&der).unwrap();
        assert_eq!(
            (subject.cluster.as_str(), subject.key),
            ("edge-1", applicant.fingerprint())
        );
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).unwrap();
        let usage = parsed.extended_key_usage().unwrap().unwrap().value;
        assert!(usage.client_auth && !usage.server_auth && !parsed.is_ca());
        assert!(parsed.subject_alternative_name().unwrap().is_none());
    }

    #[test]
    fn a_request_needs_its_signature() {
        let request = CertificateParams::default().serialize_request(&KeyPair::generate().unwrap());
        let mut der = request.unwrap().der().to_vec();
        *der.last_mut().unwrap() ^= 1;
        assert!(Applicant::from_request(&der).is_none());
    }
}
