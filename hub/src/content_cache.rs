//! Reads stored content from the hub's namespace, and caches it while works use it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use pennant_api::{Problem, Reason, digest::Digest};
use pennant_proto::blob::Packed;
use pennant_runtime::{
    client::Client,
    content::{self, Content, ContentDigest, Owner},
};
use serde_json::Value;
use tokio::sync::Semaphore;
use weak_table::WeakValueHashMap;

use crate::work_spec::{self, BundleBuilder, Source, Spec, too_large};

/// Kept low, because each read can hold a whole uncompressed bundle in memory.
const READS_AT_ONCE: usize = 2;

pub enum Error {
    /// The API server has failed in a way that a retry may fix.
    Transient,
    /// The content is missing now, but may appear later.
    Missing(ContentDigest),
    /// The content is unreadable now, but may be stored again.
    Unavailable(Problem),
    /// Only a change to the work's spec can fix the problem.
    Permanent(Problem),
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Permanent(problem)
    }
}

impl From<content::Error> for Error {
    fn from(error: content::Error) -> Self {
        match error {
            content::Error::Api(error) if error.is_transient() => Self::Transient,
            content::Error::Missing(address) => Self::Missing(address),
            content::Error::TooLarge(_) => too_large().into(),
            _ => Self::Unavailable(Problem {
                reason: Reason::ContentUnavailable,
                message: error.to_string(),
            }),
        }
    }
}

/// Says what brings a work's content back. `addon` is the Addon that generated the work, if any.
pub fn missing(address: ContentDigest, addon: Option<&str>) -> Problem {
    let Some(addon) = addon else {
        return content::Error::Missing(address).into();
    };
    let message = format!(
        "the content {address} is not in the hub's namespace; the hub rebuilds it, or `pennant rollout status {addon}` says why it cannot"
    );
    Problem::clipped(Reason::ContentUnavailable, message)
}

/// One piece of content. It stays in memory for as long as a work holds it.
#[derive(Debug)]
pub struct CachedContent {
    objects: BundleBuilder,
    owner: Option<Owner>,
}

pub struct ContentCache {
    client: Client,
    namespace: String,
    cache: Mutex<WeakValueHashMap<ContentDigest, Weak<CachedContent>>>,
    /// By the digest of the work's spec, so that identical works share one.
    bundles: Mutex<WeakValueHashMap<Digest, Weak<Packed>>>,
    reads: Semaphore,
}

impl ContentCache {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            cache: Mutex::default(),
            bundles: Mutex::default(),
            reads: Semaphore::new(READS_AT_ONCE),
        }
    }

    /// Builds the bundle of a work on `cluster`. `spec` is the digest of the work's spec.
    pub async fn bundle(
        &self,
        cluster: &str,
        spec: Digest,
        inline: &BundleBuilder,
        refs: &[ContentDigest],
    ) -> Result<(Arc<Packed>, Vec<Arc<CachedContent>>), Error> {
        let (owner, mut contents) = (Owner::Cluster(cluster.to_owned()), Vec::new());
        let mut objects = inline.clone();
        for address in refs {
            let cached = self.get(*address).await?;
            Content::check_owner(*address, cached.owner.as_ref(), &owner)?;
            objects.extend(&cached.objects)?;
            contents.push(cached);
        }
        if let Some(known) = self.bundles.lock().get(&spec) {
            return Ok((known, contents));
        }
        let packed = objects.pack()?;
        self.bundles.lock().insert(spec, packed.clone());
        Ok((packed, contents))
    }

    /// Returns a work's objects. A work may name any content, so this checks the owner too.
    pub async fn objects(&self, cluster: &str, spec: &Spec) -> Result<Vec<Value>, Problem> {
        let objects = match &spec.source {
            Source::Stored { inline, refs } => {
                let bundle = self.bundle(cluster, spec.digest, inline, refs).await;
                bundle
                    .ok()
                    .and_then(|(packed, _)| work_spec::open(packed.objects()))
            }
            _ => spec.inline(),
        };
        objects.ok_or_else(|| {
            Problem::clipped(
                Reason::ContentUnavailable,
                "the work's manifests cannot be read",
            )
        })
    }

    async fn get(&self, address: ContentDigest) -> Result<Arc<CachedContent>, Error> {
        let find = || self.cache.lock().get(&address);
        if let Some(cached) = find() {
            return Ok(cached);
        }
        let _permit = self.reads.acquire().await;
        if let Some(cached) = find() {
            return Ok(cached);
        }
        let content = Content::read(&self.client, &self.namespace, address).await?;
        let mut objects = BundleBuilder::default();
        tokio::task::block_in_place(|| {
            content.objects().enumerate().try_for_each(|(n, object)| {
                objects
                    .push(object?, || {
                        format!("object {} of the content {address}", n + 1)
                    })
                    .map_err(Error::from)
            })
        })?;
        let cached = Arc::new(CachedContent {
            objects,
            owner: content.owner,
        });
        self.cache.lock().insert(address, cached.clone());
        Ok(cached)
    }
}
