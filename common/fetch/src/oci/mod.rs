//! Resolves, verifies and pulls artifacts of an OCI registry.
//!
//! | Modules, from the top | Job |
//! |---|---|
//! | `signatures` | looks for an artifact's signatures |
//! | `repository` | reads tags, manifests and blobs, and checks their digests |
//! | `session` | makes requests, and logs in |
//! | `cosign`, `layers` | check a signature, and turn layers into files |
//! | `address`, `manifest` | describe URLs, tags, digests and manifests |

mod address;
mod cosign;
mod layers;
mod manifest;
mod repository;
mod session;
mod signatures;

use std::time::Duration;

use pennant_api::{Problem, addon::OciRef};

pub(crate) use self::{manifest::HELM_CHART, repository::Repository};
use crate::{
    Access, Checkout, Resolved,
    step::{blocking, within},
};

pub(crate) const LOOKUP_TIME: Duration = Duration::from_secs(60);
pub(crate) const PULL_TIME: Duration = Duration::from_secs(300);

/// Returns the digest of the manifest that `reference` points to.
pub async fn resolve(url: &str, access: &Access, reference: &OciRef) -> Result<Resolved, Problem> {
    if let Some(digest) = &reference.digest {
        let id = address::digest(digest)?.to_owned();
        return Ok(Resolved { id, name: None });
    }
    within(LOOKUP_TIME, format!("asking {url}"), async {
        let mut repository = Repository::open(url, access).await?;
        let tag = match (&reference.semver, &reference.tag) {
            (Some(range), _) => repository.highest_tag(range).await?,
            (None, tag) => tag.as_deref().unwrap_or("latest").to_owned(),
        };
        Ok(Resolved {
            id: repository.digest_of(&tag).await?,
            name: Some(tag),
        })
    })
    .await
}

/// Fails unless one of the cosign public keys has signed the manifest with this digest. Each entry
/// of `keys` has one or more keys in PEM.
pub async fn verify(
    url: &str,
    access: &Access,
    digest: &str,
    keys: &[String],
) -> Result<(), Problem> {
    let what = format!("reading the signatures in {url}");
    within(LOOKUP_TIME, what, async {
        let (keys, digest) = (cosign::Keys::parse(keys)?, address::digest(digest)?);
        let mut repository = Repository::open(url, access).await?;
        signatures::verify(&mut repository, digest, &keys).await
    })
    .await
}

/// Fetches the files of the artifact whose manifest has this digest.
pub async fn pull(url: &str, access: &Access, digest: &str) -> Result<Checkout, Problem> {
    within(PULL_TIME, format!("pulling from {url}"), async {
        let mut repository = Repository::open(url, access).await?;
        let manifest = repository.manifest(digest).await?;
        let mut fetched = Vec::new();
        for (layer, form) in layers::plan(&manifest)? {
            fetched.push((form, repository.blob(layer, layers::MAX_BYTES).await?));
        }
        blocking(move || layers::unpack(fetched)).await
    })
    .await
}
