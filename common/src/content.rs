//! Stored content: manifests kept in Secrets in the hub's namespace, named by digest.
//!
//! The content is one JSON object a line, compressed with zstd. The Secret named after the digest
//! holds the first part and the number of parts; part `n` is in the Secret `<that name>-<n>`.

use std::{collections::BTreeMap, fmt, str::FromStr};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;

use crate::{
    blob,
    client::{self, Call, Client},
    digest::Digest,
    limits, names,
};

const KEY_SECRET: &str = "pennant-digest-key";
/// The most parts that one piece of content can have.
pub const MAX_PARTS: usize = limits::BUNDLE_BYTES / limits::SECRET_PART_BYTES + 2;

const SECRET_TYPE: &str = "pennant.dev/content";
const CONTENT_LABEL: &str = "pennant.dev/content";

/// The key for keyed digests in this namespace, if one has been made.
pub async fn find_key(client: &Client, namespace: &str) -> Result<Option<Vec<u8>>, client::Error> {
    let found: Option<Secret> = client
        .find(Call::get(client::secret_path(namespace, KEY_SECRET)))
        .await?;
    Ok(found.and_then(|secret| Some(secret.data?.remove("key")?.0)))
}

/// The key for keyed digests in this namespace. The first caller makes it.
pub async fn key(client: &Client, namespace: &str) -> Result<Vec<u8>, client::Error> {
    if let Some(key) = find_key(client, namespace).await? {
        return Ok(key);
    }
    let key = rand::random::<[u8; 32]>().to_vec();
    let secret = serde_json::json!({
        "metadata": {"name": KEY_SECRET},
        "immutable": true,
        "data": {"key": ByteString(key.clone())},
    });
    match client
        .run(Call::create(client::secrets_path(namespace), &secret))
        .await
    {
        Err(error) if error.is_conflict() => find_key(client, namespace).await?.ok_or(error),
        other => other.map(|()| key),
    }
}

/// Names one piece of content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// Holds no Secret, and any cluster may have it.
    Plain(Digest),
    /// May hold Secrets, and goes only to the cluster that it was stored for.
    Keyed(Digest),
}

impl Address {
    /// The name of the Secret that holds part `n`, counted from 0.
    pub fn secret_name(&self, n: usize) -> String {
        let (Self::Plain(digest) | Self::Keyed(digest)) = self;
        match n {
            0 => format!("pennant-content-{digest}"),
            _ => format!("pennant-content-{digest}-{n}"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(digest) => write!(f, "sha256:{digest}"),
            Self::Keyed(digest) => write!(f, "hmac-sha256:{digest}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a content digest is sha256: or hmac-sha256: and 64 hex digits")]
pub struct BadAddress;

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let (scheme, hex) = text.split_once(':').ok_or(BadAddress)?;
        let digest = Digest::from_hex(hex).ok_or(BadAddress)?;
        match scheme {
            "sha256" => Ok(Self::Plain(digest)),
            "hmac-sha256" => Ok(Self::Keyed(digest)),
            _ => Err(BadAddress),
        }
    }
}

/// Who may have a piece of content.
#[derive(Clone, Copy)]
pub enum Audience<'a> {
    Anyone,
    Cluster { name: &'a str, key: &'a [u8] },
}

/// Content that is ready to be stored.
pub struct Content {
    pub address: Address,
    /// Create them in this order: the one that the address names is last, so that content is
    /// never found half written.
    pub secrets: Vec<Secret>,
}

impl Content {
    /// Packs objects, each given as its canonical JSON.
    pub fn new(objects: &[&[u8]], audience: Audience<'_>) -> Result<Self, blob::Error> {
        let text = objects.join(&b'\n');
        let mut labels = BTreeMap::from([(CONTENT_LABEL.to_owned(), "pinned".to_owned())]);
        let address = match audience {
            Audience::Anyone => Address::Plain(Digest::of(&text)),
            Audience::Cluster { name, key } => {
                labels.insert(names::CLUSTER_LABEL.to_owned(), name.to_owned());
                Address::Keyed(Digest::keyed(key, &[name.as_bytes(), &text].join(&b'\n')))
            }
        };
        let compressed = blob::compress(&text)?;
        let parts = compressed.chunks(limits::SECRET_PART_BYTES);
        let total = parts.len().to_string();
        let secrets = parts.enumerate().rev().map(|(n, part)| Secret {
            metadata: ObjectMeta {
                name: Some(address.secret_name(n)),
                labels: Some(labels.clone()),
                ..ObjectMeta::default()
            },
            type_: Some(SECRET_TYPE.to_owned()),
            immutable: Some(true),
            data: Some(BTreeMap::from([
                ("content".to_owned(), ByteString(part.to_vec())),
                ("parts".to_owned(), ByteString(total.clone().into_bytes())),
            ])),
            ..Secret::default()
        });
        Ok(Self {
            address,
            secrets: secrets.collect(),
        })
    }
}

/// One Secret's share of a piece of content.
pub struct Part {
    pub bytes: Vec<u8>,
    pub total: usize,
    pub cluster: Option<String>,
}

impl Part {
    /// `None` if the Secret is not stored content.
    pub fn read(secret: Secret) -> Option<Self> {
        let mut data = secret.data?;
        let total: usize = str::from_utf8(&data.get("parts")?.0).ok()?.parse().ok()?;
        let fits = secret.type_? == SECRET_TYPE && (1..=MAX_PARTS).contains(&total);
        fits.then_some(Self {
            bytes: data.remove("content")?.0,
            total,
            cluster: (secret.metadata.labels).and_then(|mut all| all.remove(names::CLUSTER_LABEL)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_content_is_split_and_its_head_comes_last() {
        let noise: Vec<u8> = (0u32..40_000)
            .flat_map(|n| Digest::of(&n.to_be_bytes()).0)
            .collect();
        let content = Content::new(&[&noise], Audience::Anyone).unwrap();
        let head = content.secrets.last().unwrap().metadata.name.clone();
        assert_eq!(head, Some(content.address.secret_name(0)));

        let parts = content
            .secrets
            .into_iter()
            .rev()
            .map(|s| Part::read(s).unwrap());
        let parts: Vec<Part> = parts.collect();
        assert_eq!((parts.len(), parts[0].total), (2, 2));
        let joined: Vec<u8> = parts.into_iter().flat_map(|part| part.bytes).collect();
        assert!(blob::decompress(&joined, 2 << 20).unwrap() == noise);
    }

    #[test]
    fn a_keyed_digest_depends_on_key_and_cluster() {
        let address = |name, key| {
            let content = Content::new(&[b"{}"], Audience::Cluster { name, key });
            content.unwrap().address
        };
        assert_eq!(address("a", b"k"), address("a", b"k"));
        assert_ne!(address("a", b"k"), address("b", b"k"));
        assert_ne!(address("a", b"k"), address("a", b"l"));
        let text = address("a", b"k").to_string();
        assert_eq!(text.parse::<Address>().unwrap(), address("a", b"k"));
    }
}
