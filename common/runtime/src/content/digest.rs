//! Defines the digest that names a piece of stored content.

use std::{fmt, str::FromStr};

use pennant_api::{digest::Digest, names::prefix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContentDigest {
    /// The content holds no Secret, and any cluster may have it.
    Plain(Digest),
    /// The content may hold Secrets, and goes only to the cluster or the Addon that it was stored
    /// for.
    Keyed(Digest),
}

impl ContentDigest {
    /// Returns the name of the Secret that holds part `n`, counted from 0.
    pub fn secret_name(&self, n: usize) -> String {
        let (Self::Plain(digest) | Self::Keyed(digest)) = self;
        match n {
            0 => format!("{}{digest}", prefix::CONTENT),
            _ => format!("{}{digest}-{n}", prefix::CONTENT),
        }
    }
}

impl fmt::Display for ContentDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(digest) => write!(f, "sha256:{digest}"),
            Self::Keyed(digest) => write!(f, "hmac-sha256:{digest}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a content digest is sha256: or hmac-sha256: and 64 hex digits")]
pub struct BadContentDigest;

impl serde::Serialize for ContentDigest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for ContentDigest {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

impl FromStr for ContentDigest {
    type Err = BadContentDigest;

    fn from_str(text: &str) -> Result<Self, BadContentDigest> {
        let (scheme, hex) = text.split_once(':').ok_or(BadContentDigest)?;
        let digest = Digest::from_hex(hex).ok_or(BadContentDigest)?;
        match scheme {
            "sha256" => Ok(Self::Plain(digest)),
            "hmac-sha256" => Ok(Self::Keyed(digest)),
            _ => Err(BadContentDigest),
        }
    }
}
