//! The agent's key and certificate, in its instance's Secret.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use pennant_api::{digest::Digest, token::Token};
use pennant_proto::{
    dial::Credentials,
    tls::{self, CertificateSubject, Validity},
};
use pennant_runtime::{client::Request, paths};
use rcgen::KeyPair;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::json;

use super::HubConnector;
use crate::cluster::{ApiResult, writer::Writer};

const KEY: &str = "tls.key";
const CERTIFICATE: &str = "tls.crt";
const CA: &str = "ca.sha256";
/// Identifies the token that was used. Its id would not, since a declared token can be replaced.
const TOKEN_DIGEST: &str = "token.sha256";
/// The key being enrolled. It is stored before the token is sent, since a token enrols one key.
const NEXT_KEY: &str = "next.key";

pub type SecretData = BTreeMap<String, ByteString>;

/// Where an identity is kept.
pub trait IdentityStore: Sync {
    fn load(&self) -> BoxFuture<'_, ApiResult<SecretData>>;
    fn store<'a>(&'a self, fields: &'a SecretData) -> BoxFuture<'a, ApiResult<()>>;
}

impl IdentityStore for Writer {
    fn load(&self) -> BoxFuture<'_, ApiResult<SecretData>> {
        Box::pin(async {
            let path = paths::secret_path(&self.namespace, &self.instance.identity_secret());
            let secret: Option<Secret> = self.client.find(Request::get(path)).await?;
            Ok(secret.and_then(|secret| secret.data).unwrap_or_default())
        })
    }

    fn store<'a>(&'a self, fields: &'a SecretData) -> BoxFuture<'a, ApiResult<()>> {
        Box::pin(async move {
            let name = self.instance.identity_secret();
            let secret =
                json!({"metadata": {"name": name}, "type": "pennant.dev/identity", "data": fields});
            self.put_secret(&name, &secret, true).await
        })
    }
}

#[derive(Clone, Default)]
pub struct Identity(SecretData);

impl Identity {
    pub async fn load(connector: &HubConnector<'_>) -> ApiResult<Self> {
        let identity = Self::read(connector.identity_store).await?;
        identity.show_expiry(connector);
        Ok(identity)
    }

    pub async fn read(store: &dyn IdentityStore) -> ApiResult<Self> {
        store.load().await.map(Self)
    }

    fn text(&self, field: &str) -> Option<&str> {
        str::from_utf8(&self.0.get(field)?.0).ok()
    }

    /// Returns the digest of the hub's CA and the client credentials, once the agent has enrolled.
    pub fn credentials(&self) -> Option<(Digest, Credentials)> {
        let certificate = tls::certificate(self.text(CERTIFICATE)?.as_bytes())?;
        let key = PrivateKeyDer::from_pem_slice(self.text(KEY)?.as_bytes()).ok()?;
        Some((Digest::from_hex(self.text(CA)?)?, (certificate, key)))
    }

    /// Returns the cluster name that the agent enrolled under.
    pub fn cluster(&self) -> Option<String> {
        Some(
            CertificateSubject::of(&tls::certificate(self.text(CERTIFICATE)?.as_bytes())?)?.cluster,
        )
    }

    pub fn validity(&self) -> Option<Validity> {
        Validity::of(&tls::certificate(self.text(CERTIFICATE)?.as_bytes())?)
    }

    fn show_expiry(&self, connector: &HubConnector<'_>) {
        *connector.counters.certificate_ends.lock() = self.validity().map(|validity| validity.ends);
    }

    pub async fn set_certificate(
        &mut self,
        connector: &HubConnector<'_>,
        certificate: String,
    ) -> ApiResult<()> {
        let mut next = self.clone();
        next.0
            .insert(CERTIFICATE.to_owned(), ByteString(certificate.into_bytes()));
        self.replace(connector, next).await
    }

    pub fn came_from(&self, token: &Token) -> bool {
        self.text(TOKEN_DIGEST) == Some(&digest_of(token))
    }

    pub fn next_key(&self) -> Option<KeyPair> {
        KeyPair::from_pem(self.text(NEXT_KEY)?).ok()
    }

    pub async fn set_next_key(
        &mut self,
        connector: &HubConnector<'_>,
        key: &KeyPair,
    ) -> ApiResult<()> {
        let mut next = self.clone();
        next.0.insert(
            NEXT_KEY.to_owned(),
            ByteString(key.serialize_pem().into_bytes()),
        );
        self.replace(connector, next).await
    }

    pub async fn set_enrolled(
        &mut self,
        connector: &HubConnector<'_>,
        key: &KeyPair,
        certificate: String,
        token: &Token,
    ) -> ApiResult<()> {
        let fields = [
            (KEY, key.serialize_pem()),
            (CERTIFICATE, certificate),
            (CA, token.ca.to_string()),
            (TOKEN_DIGEST, digest_of(token)),
        ];
        let next = fields.map(|(name, text)| (name.to_owned(), ByteString(text.into_bytes())));
        self.replace(connector, Self(next.into())).await
    }

    async fn replace(&mut self, connector: &HubConnector<'_>, next: Self) -> ApiResult<()> {
        connector.identity_store.store(&next.0).await?;
        *self = next;
        self.show_expiry(connector);
        Ok(())
    }
}

fn digest_of(token: &Token) -> String {
    Digest::of(token.reveal().as_bytes()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_was_replaced_under_its_id_is_a_new_one() {
        let [used, mut next] = [(); 2].map(|()| Token::generate(Digest::of(b"ca")));
        next.id = used.id.clone();
        let with = |name: &str, text: String| {
            Identity([(name.to_owned(), ByteString(text.into()))].into())
        };
        let identity = with(TOKEN_DIGEST, digest_of(&used));
        assert!(identity.came_from(&used) && !identity.came_from(&next));
    }
}
