//! What a user shows to the API server, and where it comes from.

use std::{fs, sync::Arc};

use anyhow::{Context, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use kube::config::AuthInfo;
use rustls::{
    InconsistentKeys,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use secrecy::ExposeSecret;

use super::{
    Caller, exec,
    kubeconfig::{self, User},
    oidc::Oidc,
};
use crate::tls;

/// How soon a rotated token file or certificate file is noticed.
const REREAD: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default)]
pub struct Credential {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Arc<CertifiedKey>>,
    /// When to get another.
    pub expires: Option<Timestamp>,
}

pub struct Source {
    user: User,
    oidc: Option<Oidc>,
    caller: Caller,
}

impl Source {
    pub fn new(user: User, caller: Caller) -> Self {
        Self {
            oidc: (user.fields.auth_provider.as_ref())
                .filter(|provider| provider.name == "oidc")
                .map(|provider| Oidc::new(&user, provider.config.clone())),
            user,
            caller,
        }
    }

    /// Tries the user's fields in kubectl's order.
    pub async fn fetch(&mut self) -> anyhow::Result<Credential> {
        let fields = &self.user.fields;
        let has_files = fields.token_file.is_some() || fields.client_certificate.is_some();
        let mut credential = Credential {
            authorization: written_authorization(fields)?,
            identity: written_identity(fields)?,
            expires: has_files.then(|| Timestamp::now() + REREAD),
        };
        if credential.authorization.is_some() {
            return Ok(credential);
        }
        if let Some(oidc) = &mut self.oidc {
            let (token, expires) = oidc.id_token(self.caller).await?;
            credential.authorization = Some(bearer(&token)?);
            credential.expires = Some(credential.expires.map_or(expires, |it| it.min(expires)));
        } else if let Some(provider) = &fields.auth_provider {
            bail!(
                "the auth-provider {} is not supported, nor is it by kubectl; use an exec plugin",
                provider.name
            );
        } else if let Some(plugin) = &fields.exec
            && credential.identity.is_none()
        {
            return exec::run(plugin, self.caller).await;
        }
        Ok(credential)
    }
}

fn written_authorization(fields: &AuthInfo) -> anyhow::Result<Option<HeaderValue>> {
    let from_file = fields.token_file.as_ref().map(|path| {
        let token = fs::read_to_string(path).context("cannot read the tokenFile")?;
        ensure!(!token.trim().is_empty(), "the tokenFile is empty");
        Ok(token)
    });
    let password = fields.password.as_ref().map_or("", |it| it.expose_secret());
    match (from_file, &fields.token, &fields.username) {
        (Some(Ok(token)), ..) => bearer(&token).map(Some),
        (_, Some(token), _) => bearer(token.expose_secret()).map(Some),
        (Some(Err(error)), ..) => Err(error),
        (None, None, Some(user)) => basic(user, password).map(Some),
        (None, None, None) => Ok(None),
    }
}

fn written_identity(fields: &AuthInfo) -> anyhow::Result<Option<Arc<CertifiedKey>>> {
    let certificate = kubeconfig::pem(
        "client-certificate",
        fields.client_certificate_data.as_deref(),
        fields.client_certificate.as_deref(),
    )?;
    let Some(certificate) = certificate else {
        return Ok(None);
    };
    let key = kubeconfig::pem(
        "client-key",
        fields.client_key_data.as_ref().map(|it| it.expose_secret()),
        fields.client_key.as_deref(),
    )?;
    identity(&certificate, &key.unwrap_or_default()).map(Some)
}

/// Takes PEM. The libraries' errors are left out, since they can quote a line of it.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_trimmed_and_one_that_cannot_be_sent_is_not_shown() {
        assert_eq!(bearer(" abc\r\n").unwrap(), "Bearer abc");
        assert!(!format!("{:?}", bearer("hush")).contains("hush"));
        assert!(!format!("{:#}", bearer("hush\nhush").unwrap_err()).contains("hush"));
    }

    #[test]
    fn a_client_key_must_belong_to_its_certificate() {
        let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap());
        let with = |key: String| identity(ours.cert.pem().as_bytes(), key.as_bytes());
        assert!(with(ours.signing_key.serialize_pem()).is_ok());
        assert!(with(other.signing_key.serialize_pem()).is_err());
        assert!(with(String::new()).is_err());
    }
}
