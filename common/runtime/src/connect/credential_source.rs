//! Gets a user's credential from the kubeconfig's fields, an OIDC issuer or an exec plugin.

use std::{fs, sync::Arc};

use anyhow::{Context, bail, ensure};
use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use kube::config::AuthInfo;
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;

use super::{
    Caller,
    credential::{Credential, basic, bearer, identity},
    exec,
    kubeconfig::User,
    oidc::Oidc,
    pem,
};

/// A token file or a certificate file is read again this often, in case it was rotated.
const REREAD: SignedDuration = SignedDuration::from_mins(1);

pub struct CredentialSource {
    user: User,
    oidc: Option<Oidc>,
    caller: Caller,
}

impl CredentialSource {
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
            authorization: static_authorization(fields)?,
            identity: static_identity(fields)?,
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

fn static_authorization(fields: &AuthInfo) -> anyhow::Result<Option<HeaderValue>> {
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

fn static_identity(fields: &AuthInfo) -> anyhow::Result<Option<Arc<CertifiedKey>>> {
    let certificate = pem::read(
        "client-certificate",
        fields.client_certificate_data.as_deref(),
        fields.client_certificate.as_deref(),
    )?;
    let Some(certificate) = certificate else {
        return Ok(None);
    };
    let key = pem::read(
        "client-key",
        fields.client_key_data.as_ref().map(|it| it.expose_secret()),
        fields.client_key.as_deref(),
    )?;
    identity(&certificate, &key.unwrap_or_default()).map(Some)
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
