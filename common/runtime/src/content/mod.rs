//! Reads and writes stored content, which is manifests in Secrets in the hub's namespace, named by
//! digest.
//!
//! The content is one JSON object a line, compressed with zstd. The Secret named after the digest
//! holds the first part and the number of parts; part `n` is in the Secret `<that name>-<n>`.

mod digest;
mod digest_key;

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use pennant_api::{
    Problem, Reason,
    digest::Digest,
    limits,
    names::{self, prefix},
};
use pennant_manifest::manifest;
use pennant_proto::blob;
use serde_json::Value;

pub use self::{
    digest::{BadContentDigest, ContentDigest},
    digest_key::{KEY_SECRET, find_key, key, key_or},
};
use crate::{
    client::{self, Client, Request},
    paths,
};

const MAX_PARTS: usize = limits::BUNDLE_BYTES / limits::SECRET_PART_BYTES + 2;

const SECRET_TYPE: &str = "pennant.dev/content";
/// This label is `pinned` on content that the CLI uploads, and `rendered` on content that the hub
/// stores and later deletes.
pub const LABEL: &str = "pennant.dev/content";
pub const RENDERED: &str = "rendered";
/// On rendered content, this annotation says since when nothing has used it.
pub const UNUSED_SINCE: &str = "pennant.dev/unused-since";

/// Only its owner may use a piece of keyed content.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Cluster(String),
    Addon(String),
}

impl Owner {
    fn label(&self) -> (&'static str, &str) {
        match self {
            Self::Cluster(name) => (names::CLUSTER_LABEL, name),
            Self::Addon(name) => (names::ADDON_LABEL, name),
        }
    }
}

/// This is a piece of content in memory, before it is stored or after it is read.
pub struct Content {
    pub address: ContentDigest,
    pub owner: Option<Owner>,
    pub bytes: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the content {0} is not in the hub's namespace; run `pennant deploy` again")]
    Missing(ContentDigest),
    #[error("the content {0} is damaged")]
    Damaged(ContentDigest),
    #[error("the content {0} was stored for another cluster or Addon")]
    Foreign(ContentDigest),
    #[error("the content {0} is larger than a bundle may be")]
    TooLarge(ContentDigest),
    #[error("cannot read or store content: {0}")]
    Api(#[from] client::Error),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(error) => error.into(),
            other => Self::clipped(Reason::ContentUnavailable, other),
        }
    }
}

impl Content {
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self {
            address: ContentDigest::Plain(Digest::of(&bytes)),
            owner: None,
            bytes,
        }
    }

    pub fn keyed(bytes: Vec<u8>, owner: Owner, key: &[u8]) -> Self {
        let (label, name) = owner.label();
        let digest = Digest::keyed(
            key,
            &Digest::of_parts([label.as_bytes(), name.as_bytes(), &bytes]).0,
        );
        Self {
            address: ContentDigest::Keyed(digest),
            owner: Some(owner),
            bytes,
        }
    }

    /// The Secret with the first part comes last, so that content is never found half written.
    fn secrets(&self, class: &str) -> Result<Vec<Secret>, Error> {
        let labels = [(LABEL, class)]
            .into_iter()
            .chain(self.owner.as_ref().map(Owner::label));
        let labels: BTreeMap<String, String> = labels
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let compressed = blob::compress(&self.bytes).map_err(|_| Error::TooLarge(self.address))?;
        let parts = compressed.chunks(limits::SECRET_PART_BYTES);
        let total = parts.len().to_string();
        let secrets = parts.enumerate().rev().map(|(n, part)| Secret {
            metadata: ObjectMeta {
                name: Some(self.address.secret_name(n)),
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
        Ok(secrets.collect())
    }

    /// Stores the content permanently.
    pub async fn pin(&self, client: &Client, namespace: &str) -> Result<(), Error> {
        for secret in self.secrets("pinned")? {
            match client
                .run(Request::create(paths::secrets_path(namespace), &secret).metadata())
                .await
            {
                Err(error) if error.is_conflict() => {
                    // The hub may have stored the content first. If this user may not pin it, it
                    // still stays while it is in use.
                    let (name, label) = (
                        secret.metadata.name.unwrap_or_default(),
                        serde_json::json!({"metadata": {"labels": {LABEL: "pinned"}}}),
                    );
                    match client
                        .run(
                            Request::merge_patch(paths::secret_path(namespace, &name), &label)
                                .metadata(),
                        )
                        .await
                    {
                        Err(error) if error.code() != Some(403) => return Err(error.into()),
                        _ => {}
                    }
                }
                other => other?,
            }
        }
        Ok(())
    }

    /// Stores the content until nothing has used it for a while.
    pub async fn store(&self, client: &Client, namespace: &str) -> Result<(), Error> {
        for secret in self.secrets(RENDERED)? {
            match client
                .run(Request::create(paths::secrets_path(namespace), &secret).metadata())
                .await
            {
                Err(error) if error.is_conflict() => {
                    touch(
                        client,
                        namespace,
                        secret.metadata.name.as_deref().unwrap_or_default(),
                    )
                    .await?
                }
                other => other?,
            }
        }
        Ok(())
    }

    pub async fn read(
        client: &Client,
        namespace: &str,
        address: ContentDigest,
    ) -> Result<Self, Error> {
        let part = async |n: usize| {
            let secret: Option<Secret> = client
                .find(Request::get(paths::secret_path(
                    namespace,
                    &address.secret_name(n),
                )))
                .await?;
            secret.and_then(Part::read).ok_or(Error::Missing(address))
        };
        let mut whole = part(0).await?;
        for n in 1..whole.total {
            whole.bytes.extend(part(n).await?.bytes);
        }
        whole.open(address)
    }

    /// Fails if the content is keyed and was stored for anyone else.
    pub fn check_owner(
        address: ContentDigest,
        stored_for: Option<&Owner>,
        reader: &Owner,
    ) -> Result<(), Error> {
        match address {
            ContentDigest::Keyed(_) if stored_for != Some(reader) => Err(Error::Foreign(address)),
            _ => Ok(()),
        }
    }

    /// Returns the content's manifests. A Secret in plain content is an error, since any cluster
    /// may have that.
    pub fn objects(&self) -> impl Iterator<Item = Result<Value, Error>> {
        self.bytes.split(|byte| *byte == b'\n').map(|line| {
            let object = (line.len() <= limits::OBJECT_BYTES)
                .then(|| serde_json::from_slice::<Value>(line).ok())
                .flatten();
            let exposed = |object: &Value| {
                matches!(self.address, ContentDigest::Plain(_)) && manifest::holds_secrets(object)
            };
            object
                .filter(|object| !exposed(object))
                .ok_or(Error::Damaged(self.address))
        })
    }
}

/// Given the name of the Secret with any part of some content, returns the name of the Secret with
/// its first part. Any other name is returned unchanged.
pub fn first_part_name(secret: &str) -> &str {
    secret
        .get(..prefix::CONTENT.len() + 64)
        .filter(|_| secret.starts_with(prefix::CONTENT))
        .unwrap_or(secret)
}

/// Marks a Secret of content as in use. Fails with 404 if it has been collected.
pub async fn touch(client: &Client, namespace: &str, name: &str) -> Result<(), client::Error> {
    let patch = serde_json::json!({"metadata": {"annotations": {UNUSED_SINCE: null}}});
    client
        .run(Request::merge_patch(paths::secret_path(namespace, name), &patch).metadata())
        .await
}

/// A part is the share of a piece of content that one Secret holds.
struct Part {
    bytes: Vec<u8>,
    total: usize,
    owner: Option<Owner>,
}

impl Part {
    /// Returns `None` if the Secret is not stored content.
    fn read(secret: Secret) -> Option<Self> {
        let mut data = secret.data?;
        let total: usize = str::from_utf8(&data.get("parts")?.0).ok()?.parse().ok()?;
        let fits = secret.type_? == SECRET_TYPE && (1..=MAX_PARTS).contains(&total);
        let mut labels = secret.metadata.labels.unwrap_or_default();
        let cluster = labels.remove(names::CLUSTER_LABEL).map(Owner::Cluster);
        fits.then_some(Self {
            bytes: data.remove("content")?.0,
            total,
            owner: cluster.or(labels.remove(names::ADDON_LABEL).map(Owner::Addon)),
        })
    }

    fn open(self, address: ContentDigest) -> Result<Content, Error> {
        let bytes = blob::decompress(&self.bytes, limits::BUNDLE_BYTES + limits::BUNDLE_OBJECTS)
            .map_err(|error| match error {
                blob::Error::TooLarge(_) => Error::TooLarge(address),
                _ => Error::Damaged(address),
            })?;
        match address {
            ContentDigest::Plain(digest) if digest != Digest::of(&bytes) => {
                Err(Error::Damaged(address))
            }
            _ => Ok(Content {
                address,
                owner: self.owner,
                bytes,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &[u8] = br#"{"apiVersion":"v1","kind":"Secret","metadata":{"name":"s"}}"#;

    fn keyed(cluster: &str, key: &[u8]) -> Content {
        Content::keyed(SECRET.to_vec(), Owner::Cluster(cluster.into()), key)
    }

    #[test]
    fn large_content_is_split_with_its_head_last_and_checked_when_read() {
        let content = Content::plain(
            (0u32..40_000)
                .flat_map(|n| Digest::of(&n.to_be_bytes()).0)
                .collect(),
        );
        let secrets = content.secrets(RENDERED).unwrap();
        assert_eq!(
            secrets[1].metadata.name,
            Some(content.address.secret_name(0))
        );
        let joined = || {
            let [second, mut first] = [0, 1].map(|n| Part::read(secrets[n].clone()).unwrap());
            first.bytes.extend(second.bytes);
            first
        };
        assert!(joined().open(content.address).unwrap().bytes == content.bytes);
        assert!(matches!(
            joined().open(ContentDigest::Plain(Digest::of(b""))),
            Err(Error::Damaged(_))
        ));
    }

    #[test]
    fn a_secret_needs_a_digest_that_depends_on_key_and_owner() {
        assert!(
            Content::plain(SECRET.to_vec())
                .objects()
                .all(|object| object.is_err())
        );
        let address = keyed("a", b"k").address;
        assert!(keyed("a", b"k").objects().all(|object| object.is_ok()));
        assert_eq!(
            address.to_string().parse::<ContentDigest>().unwrap(),
            address
        );
        assert!(address != keyed("b", b"k").address && address != keyed("a", b"l").address);
        let (cluster, addon) = (Owner::Cluster("a".into()), Owner::Addon("a".into()));
        assert!(Content::check_owner(address, Some(&addon), &cluster).is_err());
    }
}
