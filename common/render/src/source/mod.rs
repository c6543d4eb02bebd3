//! Gets an Addon's chart: from stored content or from a repository, and then from memory.

mod repository;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use pennant_api::{Problem, Reason, addon, addon::Credentials, digest::Digest};
use pennant_runtime::{
    client::{Client, Request},
    content,
    content::{Content, ContentDigest, Owner},
    paths,
};
use serde_json::json;
use tokio::{
    sync::{OnceCell, Semaphore},
    time::Instant,
};

use self::repository::Access;
use crate::{chart::Chart, helm::Helm};

const CACHE_BYTES: usize = 64 << 20;
const CACHED_CHARTS: usize = 100;
/// How long a failed fetch answers for the next cluster that needs the chart.
const FAILURE_LASTS: Duration = Duration::from_secs(3);
/// A repository that never answers holds only its own two of these.
const DOWNLOADS_AT_ONCE: usize = 32;
const DOWNLOADS_A_REPOSITORY: usize = 2;
const OPENED_AT_ONCE: usize = 2;

type Fetch = OnceCell<(Instant, Result<Arc<Chart>, Problem>)>;

pub struct Sources {
    pub client: Client,
    /// The hub's.
    pub namespace: String,
    cache: Mutex<HashMap<Digest, Arc<Fetch>>>,
    repositories: Mutex<HashMap<String, Weak<Semaphore>>>,
    downloads: Semaphore,
    opening: Semaphore,
}

fn unavailable(message: impl std::fmt::Display) -> Problem {
    Problem::clipped(Reason::ChartUnavailable, message)
}

impl Sources {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            cache: Mutex::default(),
            repositories: Mutex::default(),
            downloads: Semaphore::new(DOWNLOADS_AT_ONCE),
            opening: Semaphore::new(OPENED_AT_ONCE),
        }
    }

    /// Reads content that this Addon may have.
    pub async fn content(
        &self,
        addon: &str,
        address: ContentDigest,
    ) -> Result<Content, content::Error> {
        let content = Content::read(&self.client, &self.namespace, address).await?;
        Content::check_owner(
            address,
            content.owner.as_ref(),
            &Owner::Addon(addon.to_owned()),
        )?;
        Ok(content)
    }

    pub async fn chart(
        &self,
        helm: &Helm,
        addon: &str,
        spec: &addon::Helm,
    ) -> Result<Arc<Chart>, Problem> {
        let access = self.access(spec).await?;
        let origin = spec.repo.as_deref().unwrap_or(addon);
        let id = json!([
            origin,
            spec.chart,
            spec.version,
            spec.digest,
            spec.plain_http,
            access.login,
            access.ca
        ]);
        let fetch = self.cached(Digest::of(id.to_string().as_bytes()));
        let fetching = async || {
            let result = self.fetch(helm, addon, spec, &access).await;
            (Instant::now(), result)
        };
        fetch.get_or_init(fetching).await.1.clone()
    }

    /// Makes room for it by dropping the oldest charts.
    fn cached(&self, id: Digest) -> Arc<Fetch> {
        let mut cache = self.cache.lock();
        cache.retain(|_, fetch| match fetch.get() {
            Some((at, result)) => result.is_ok() || at.elapsed() < FAILURE_LASTS,
            None => Arc::strong_count(fetch) > 1,
        });
        let held = cache.iter().filter_map(|(id, fetch)| {
            let (at, result) = fetch.get()?;
            Some((*at, *id, result.as_ref().ok()?.size()))
        });
        let mut held: Vec<_> = held.collect();
        held.sort_unstable();
        let mut bytes = 0;
        for (n, (_, other, size)) in held.into_iter().rev().enumerate() {
            bytes += size;
            if other != id && (bytes > CACHE_BYTES || n >= CACHED_CHARTS) {
                cache.remove(&other);
            }
        }
        cache.entry(id).or_default().clone()
    }

    async fn fetch(
        &self,
        helm: &Helm,
        addon: &str,
        spec: &addon::Helm,
        access: &Access,
    ) -> Result<Arc<Chart>, Problem> {
        let archive = match (&spec.repo, spec.chart.parse()) {
            (Some(repo), _) => {
                let of_repository = self.limit_of(repo);
                let _permits = (
                    of_repository.acquire().await,
                    self.downloads.acquire().await,
                );
                repository::download(helm, repo, spec, access).await?
            }
            (None, Ok(address)) => self.content(addon, address).await?.bytes,
            (None, Err(_)) => {
                return Err(unavailable(
                    "helm.repo is missing, and helm.chart is not the digest of a stored chart",
                ));
            }
        };
        let _permit = self.opening.acquire().await;
        let chart = tokio::task::block_in_place(|| Chart::open(&archive));
        chart.map(Arc::new).map_err(|error| {
            Problem::clipped(
                Reason::InvalidChart,
                format!("cannot use the chart: {error}"),
            )
        })
    }

    fn limit_of(&self, repository: &str) -> Arc<Semaphore> {
        let mut all = self.repositories.lock();
        all.retain(|_, limit| limit.strong_count() > 0);
        let limit = all.get(repository).and_then(Weak::upgrade);
        let limit = limit.unwrap_or_else(|| Arc::new(Semaphore::new(DOWNLOADS_A_REPOSITORY)));
        all.insert(repository.to_owned(), Arc::downgrade(&limit));
        limit
    }

    async fn access(&self, spec: &addon::Helm) -> Result<Access, Problem> {
        let mut access = Access::default();
        if let Some(reference) = spec.repo.as_ref().and(spec.secret_ref.as_ref()) {
            let fields = self.fields(
                reference,
                ["username", "password"],
                "a username and a password",
            );
            access.login = Some(fields.await?.into());
        }
        if let Some(reference) = spec.repo.as_ref().and(spec.ca_secret_ref.as_ref()) {
            let [ca] = self.fields(reference, ["ca.crt"], "a ca.crt").await?;
            access.ca = Some(ca);
        }
        Ok(access)
    }

    /// `what` names the keys, for the error.
    async fn fields<const N: usize>(
        &self,
        reference: &Credentials,
        keys: [&str; N],
        what: &str,
    ) -> Result<[String; N], Problem> {
        let read = Request::get(paths::secret_path(&self.namespace, &reference.name));
        let secret: Option<Secret> = self.client.find(read).await?;
        let data = secret.and_then(|secret| secret.data).unwrap_or_default();
        let field = |key: &&str| {
            Some(
                str::from_utf8(&data.get(*key)?.0)
                    .ok()?
                    .trim_end_matches(['\r', '\n'])
                    .to_owned(),
            )
        };
        let found: Vec<String> = keys.iter().filter_map(field).collect();
        found.try_into().map_err(|_| {
            unavailable(format!(
                "there is no Secret {}/{} with {what}",
                self.namespace, reference.name
            ))
        })
    }
}
