//! Defines join tokens and the Secrets that the hub checks them against.
//!
//! A token is `pnt1.<id>.<secret>.<SHA-256 of the CA certificate>`. The hub keeps the digest of
//! `<secret>` in the Secret `pennant-token-<id>`.

mod group;

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;

pub use self::group::{Group, MAX_CLUSTERS};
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

/// What a token for one cluster allows.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterGrant {
    pub cluster: String,
    pub used: TokenState,
    /// The token lets a cluster take its name from another cluster, or give up the name that it
    /// had.
    pub replaces: bool,
}

impl ClusterGrant {
    pub fn new(cluster: &str, replaces: bool) -> Self {
        Self {
            cluster: cluster.to_owned(),
            used: TokenState::Fresh,
            replaces,
        }
    }

    fn read<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        Some(Self {
            cluster: field("cluster")
                .filter(|it| names::is_label(it))?
                .to_owned(),
            used: match (field("claimed-by"), field("spent-by")) {
                (_, Some(key)) => TokenState::Spent(Digest::from_hex(key)?),
                (Some(key), None) => TokenState::Claimed(Digest::from_hex(key)?),
                (None, None) => TokenState::Fresh,
            },
            replaces: field("replace") == Some("true"),
        })
    }

    fn fields(&self) -> Vec<(&'static str, String)> {
        let used = match self.used {
            TokenState::Fresh => None,
            TokenState::Claimed(key) => Some(("claimed-by", key.to_string())),
            TokenState::Spent(key) => Some(("spent-by", key.to_string())),
        };
        let replace = self.replaces.then(|| ("replace", "true".to_owned()));
        [("cluster", self.cluster.clone())]
            .into_iter()
            .chain(used)
            .chain(replace)
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    Cluster(ClusterGrant),
    Group(Group),
}

/// The hub stores this record of a token in a Secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub grant: Grant,
    pub expires: Timestamp,
    hash: Digest,
}

impl Record {
    pub fn new(token: &Token, grant: Grant, expires: Timestamp) -> Self {
        Self {
            grant,
            expires,
            hash: token.hash(),
        }
    }

    pub fn matches(&self, token: &Token) -> bool {
        self.hash.equals_in_constant_time(&token.hash())
    }

    pub fn is_used_up(&self) -> bool {
        match &self.grant {
            Grant::Cluster(it) => matches!(it.used, TokenState::Spent(_)),
            Grant::Group(it) => it.joined.len() >= it.max,
        }
    }

    /// Returns `None` if the Secret is not a token's record.
    pub fn read(secret: &Secret) -> Option<Self> {
        let data = secret.data.as_ref()?;
        let field = |key: &str| Some(str::from_utf8(&data.get(key)?.0).ok()?.trim());
        let record = Self {
            grant: match field("cluster") {
                Some(_) => Grant::Cluster(ClusterGrant::read(field)?),
                None => Grant::Group(Group::read(field)?),
            },
            expires: field("expires")?.parse().ok()?,
            hash: Digest::from_hex(field("sha256")?)?,
        };
        (secret.type_.as_deref() == Some(SECRET_TYPE)).then_some(record)
    }

    pub fn to_secret(&self, metadata: ObjectMeta) -> Secret {
        let mut fields = match &self.grant {
            Grant::Cluster(it) => it.fields(),
            Grant::Group(it) => it.fields(),
        };
        fields.extend([
            ("expires", self.expires.to_string()),
            ("sha256", self.hash.to_string()),
        ]);
        let data = fields
            .into_iter()
            .map(|(key, it)| (key.to_owned(), ByteString(it.into_bytes())));
        Secret {
            metadata,
            type_: Some(SECRET_TYPE.to_owned()),
            data: Some(data.collect()),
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
        let used = TokenState::Spent(Digest::of(b"key"));
        let group = Group {
            name: "edge".into(),
            max: 2,
            labels: [("a".into(), String::new())].into(),
            joined: [("edge-1".into(), used)].into(),
        };
        for grant in [
            Grant::Cluster(ClusterGrant {
                used,
                ..ClusterGrant::new("edge-1", true)
            }),
            Grant::Group(group),
        ] {
            let record = Record::new(&token, grant, Timestamp::UNIX_EPOCH);
            let secret = record.to_secret(ObjectMeta::default());
            for value in secret.data.as_ref().unwrap().values() {
                assert!(!String::from_utf8_lossy(&value.0).contains(&token.secret));
            }
            assert_eq!(Record::read(&secret).as_ref(), Some(&record));
            assert!(record.matches(&token) && !record.matches(&Token::generate(token.ca)));
        }
    }
}
