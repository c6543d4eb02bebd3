//! Implements the `oidc` auth-provider, which has an ID token and a refresh token to get the next
//! one.
//!
//! An issuer may take each refresh token only once. So the kubeconfig is read again before a
//! refresh, in case another program has made one, and gets the new tokens afterwards.

mod issuer;

use std::{
    collections::HashMap,
    fs::{File, TryLockError},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, anyhow};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use kube::config::AuthInfo;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{Caller, credential::RENEWAL_MARGIN, file::ConfigFile, kubeconfig::User};

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";

const DEADLINE: Duration = Duration::from_secs(30);
const LOCK_POLL: Duration = Duration::from_millis(50);

/// The settings are the provider's `config`.
type Settings = HashMap<String, String>;

pub struct Oidc {
    user: String,
    file: PathBuf,
    settings: Settings,
    /// The file had these settings when it was last read or written. They are older than `settings`
    /// if a write has failed.
    stored: Settings,
}

impl Oidc {
    pub fn new(user: &User, settings: Settings) -> Self {
        Self {
            user: user.name.clone(),
            file: user.file.clone(),
            stored: settings.clone(),
            settings,
        }
    }

    /// Returns a valid ID token and its expiry.
    pub async fn id_token(&mut self, caller: Caller) -> anyhow::Result<(String, Timestamp)> {
        if let Some(token) = self.valid_token() {
            return Ok(token);
        }
        let _lock = timeout(DEADLINE, self.lock_folder()).await;
        if let Some(stored) = self.reread().filter(|it| *it != self.stored) {
            (self.settings, self.stored) = (stored.clone(), stored);
        }
        if let Some(token) = self.valid_token() {
            return Ok(token);
        }
        let tokens = (timeout(DEADLINE, issuer::refresh(&self.settings)).await)
            .unwrap_or_else(|_| Err(anyhow!("the issuer did not answer in time")))
            .context("the OIDC id-token has expired, and cannot be refreshed")?;
        let fresh = [
            (ID_TOKEN, &tokens.id_token),
            (REFRESH_TOKEN, &tokens.refresh_token),
        ];
        for (key, token) in fresh.into_iter().filter(|(_, token)| !token.is_empty()) {
            self.settings.insert(key.to_owned(), token.clone());
        }
        match self.save() {
            Ok(()) => self.stored = self.settings.clone(),
            Err(error) => caller.warn(&format!(
                "cannot save the refreshed OIDC tokens in {}, so you may have to sign in again: {error:#}",
                self.file.display()
            )),
        }
        let expires = expiry(&tokens.id_token).context("the OIDC issuer gave no ID token")?;
        Ok((tokens.id_token, expires))
    }

    fn valid_token(&self) -> Option<(String, Timestamp)> {
        let token = self.settings.get(ID_TOKEN)?;
        let expires = expiry(token).filter(|it| *it > Timestamp::now() + RENEWAL_MARGIN)?;
        Some((token.clone(), expires))
    }

    /// Waits until no other Pennant process is refreshing the tokens. The lock is on the folder,
    /// since a write replaces the file.
    async fn lock_folder(&self) -> Option<File> {
        let folder = File::open(self.file.canonicalize().ok()?.parent()?).ok()?;
        while let Err(TryLockError::WouldBlock) = folder.try_lock() {
            sleep(LOCK_POLL).await;
        }
        Some(folder)
    }

    fn read(&self) -> anyhow::Result<ConfigFile> {
        // A pipe can be read only once.
        anyhow::ensure!(self.file.is_file(), "it is not a plain file");
        ConfigFile::read(&self.file)?.context("it is gone")
    }

    fn reread(&self) -> Option<Settings> {
        let user: AuthInfo = self.read().ok()?.entry("user", &self.user)?.ok()?;
        Some(user.auth_provider?.config)
    }

    fn save(&self) -> anyhow::Result<()> {
        let mut file = self.read()?;
        let users = file.config["users"].as_array_mut().into_iter().flatten();
        let config = (users.into_iter().find(|it| it["name"] == *self.user))
            .and_then(|it| {
                it.pointer_mut("/user/auth-provider/config")?
                    .as_object_mut()
            })
            .context("it no longer has this user")?;
        for key in [ID_TOKEN, REFRESH_TOKEN] {
            config.extend((self.settings.get(key)).map(|it| (key.to_owned(), it.as_str().into())));
        }
        file.write()
    }
}

/// Reads the `exp` of a JWT. Checking the rest is the API server's job.
fn expiry(token: &str) -> Option<Timestamp> {
    let payload = token.split('.').nth(1)?.trim_end_matches('=');
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()?;
    Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_expiry_may_have_a_fraction_and_any_other_token_has_none() {
        let of = |claims: &str| expiry(&format!("a.{}.c", URL_SAFE_NO_PAD.encode(claims)));
        assert_eq!(of(r#"{"exp": 90.5}"#).unwrap().as_second(), 90);
        assert_eq!([of(r#"{"exp": 1e300}"#), of("[]"), expiry("a")], [None; 3]);
    }
}
