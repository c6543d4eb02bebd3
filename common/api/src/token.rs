//! Defines join tokens and the Secrets that the hub checks them against.
//!
//! A token is `pnt1.<id>.<secret>.<SHA-256 of the CA certificate>`. The hub keeps the digest of
//! `<secret>` in the Secret `pennant-token-<id>`.

use std::{collections::BTreeMap, fmt, str::FromStr};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;

use crate::{digest::Digest, names};

const PREFIX: &str = "pnt1";
pub const SECRET_TYPE: &str = "pennant.dev/join-token";

#[derive(Clone, PartialEq)]
pub struct Token {
    pub id: String,
    secret: String,
    /// This fingerprint lets an agent recognise its hub before it sends the token.
    pub ca: Digest,
}

impl Token {
    pub fn generate(ca: Digest) -> Self {
        Self {
            id: hex::encode(rand::random::<[u8; 6]>()),
            secret: hex::encode(rand::random::<[u8; 24]>()),
            ca,
        }
    }

    pub fn reveal(&self) -> String {
        format!("{PREFIX}.{}.{}.{}", self.id, self.secret, self.ca)
    }

    pub fn secret_name(&self) -> String {
        format!("{}{}", names::prefix::TOKEN, self.id)
    }

    fn hash(&self) -> Digest {
        Digest::of(self.secret.as_bytes())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "token {}", self.id)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not a join token: expected pnt1.<id>.<secret>.<CA fingerprint>")]
pub struct Malformed;

impl FromStr for Token {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let [PREFIX, id, secret, ca] = text.splitn(5, '.').collect::<Vec<_>>()[..] else {
            return Err(Malformed);
        };
        let id_fits = (6..=32).contains(&id.len()) && names::is_label(id);
        let secret_fits =
            (32..=128).contains(&secret.len()) && secret.chars().all(|c| c.is_ascii_alphanumeric());
        match Digest::from_hex(ca) {
            Some(ca) if id_fits && secret_fits => Ok(Self {
                id: id.to_owned(),
                secret: secret.to_owned(),
                ca,
            }),
            _ => Err(Malformed),
        }
    }
}

/// A token enrols one key, and goes through these states to do so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenState {
    Fresh,
    /// The token is reserved for this key, which the ManagedCluster may not list yet.
    Claimed(Digest),
    Spent(Digest),
}

/// The hub stores this record of a token in a Secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub cluster: String,
    pub expires: Timestamp,
    pub used: TokenState,
    /// The token lets a cluster take its name from another cluster, or give up the name that it
    /// had.
    pub replaces: bool,
    hash: Digest,
}

impl Record {
    pub fn new(token: &Token, cluster: &str, expires: Timestamp) -> Self {
        Self {
            cluster: cluster.to_owned(),
            expires,
            used: TokenState::Fresh,
            replaces: false,
            hash: token.hash(),
        }
    }

    pub fn matches(&self, token: &Token) -> bool {
        self.hash.equals_in_constant_time(&token.hash())
    }

    /// Returns `None` if the Secret is not a token's record.
    pub fn read(secret: &Secret) -> Option<Self> {
        let data = secret.data.as_ref()?;
        let field = |key: &str| Some(str::from_utf8(&data.get(key)?.0).ok()?.trim());
        let used = match (field("claimed-by"), field("spent-by")) {
            (_, Some(key)) => TokenState::Spent(Digest::from_hex(key)?),
            (Some(key), None) => TokenState::Claimed(Digest::from_hex(key)?),
            (None, None) => TokenState::Fresh,
        };
        let record = Self {
            cluster: field("cluster")
                .filter(|name| names::is_label(name))?
                .to_owned(),
            expires: field("expires")?.parse().ok()?,
            used,
            replaces: field("replace") == Some("true"),
            hash: Digest::from_hex(field("sha256")?)?,
        };
        (secret.type_.as_deref() == Some(SECRET_TYPE)).then_some(record)
    }

    pub fn to_secret(&self, metadata: ObjectMeta) -> Secret {
        let used = match self.used {
            TokenState::Fresh => None,
            TokenState::Claimed(key) => Some(("claimed-by", key.to_string())),
            TokenState::Spent(key) => Some(("spent-by", key.to_string())),
        };
        let fields = [
            ("cluster", self.cluster.clone()),
            ("expires", self.expires.to_string()),
            ("sha256", self.hash.to_string()),
        ];
        let data: BTreeMap<_, _> = (fields
            .into_iter()
            .chain(used)
            .chain(self.replaces.then(|| ("replace", "true".to_owned()))))
        .map(|(key, value)| (key.to_owned(), ByteString(value.into_bytes())))
        .collect();
        Secret {
            metadata,
            type_: Some(SECRET_TYPE.to_owned()),
            data: Some(data),
            ..Secret::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_the_ways_files_get_saved() {
        let token = Token::generate(Digest::of(b"ca"));
        let saved = format!("\u{feff}{}\r\n", token.reveal());
        assert_eq!(saved.parse(), Ok(token.clone()));
        assert!(!format!("{token:?}").contains(&token.secret));
    }

    #[test]
    fn a_damaged_token_is_malformed() {
        let text = Token::generate(Digest::of(b"ca")).reveal();
        for end in 0..text.len() {
            assert_eq!(text[..end].parse::<Token>(), Err(Malformed));
        }
        assert_eq!(format!("{text}.x").parse::<Token>(), Err(Malformed));
    }

    #[test]
    fn the_record_holds_only_a_hash() {
        let token = Token::generate(Digest::of(b"ca"));
        let mut record = Record::new(&token, "edge-1", Timestamp::UNIX_EPOCH);
        (record.used, record.replaces) = (TokenState::Spent(Digest::of(b"key")), true);
        let secret = record.to_secret(ObjectMeta::default());
        for value in secret.data.as_ref().unwrap().values() {
            assert!(!String::from_utf8_lossy(&value.0).contains(&token.secret));
        }
        assert_eq!(Record::read(&secret).as_ref(), Some(&record));
        assert!(record.matches(&token) && !record.matches(&Token::generate(token.ca)));
    }
}
