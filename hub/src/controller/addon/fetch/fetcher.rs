//! Makes the requests to Git servers and registries, once for all the Addons that need each.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use pennant_api::{Problem, Reason, addon::Credentials};
use pennant_fetch::{
    Access, Checkout, Resolved, Server, Tools,
    build::{self, Built},
    chart, git, oci,
};
use pennant_runtime::{
    client::{Client, Request},
    paths,
};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    cache::{Cached, RequestCache},
    remote::Remote,
};

/// The Addons of one repository all ask for a new commit at about the same time.
const CHECKOUT_TTL: Duration = Duration::from_secs(30);
/// Ancestry never changes, so this only bounds the cache.
const ANCESTRY_TTL: Duration = Duration::from_hours(1);
/// Each takes a thread and space on disk.
const DOWNLOADS_AT_ONCE: usize = 32;

/// The credentials are in the key, so that no Addon gets what only another's may read.
type Key = (String, Access);

pub struct Fetcher {
    client: Client,
    namespace: String,
    tools: Tools,
    refs: RequestCache<Key, Arc<git::Refs>>,
    versions: RequestCache<Key, Resolved>,
    checkouts: RequestCache<Key, Arc<Checkout>>,
    ancestry: RequestCache<Key, bool>,
    downloads: Semaphore,
}

impl Fetcher {
    pub fn new(client: Client, namespace: &str, tools: Tools) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            tools,
            refs: RequestCache::default(),
            versions: RequestCache::default(),
            checkouts: RequestCache::default(),
            ancestry: RequestCache::default(),
            downloads: Semaphore::new(DOWNLOADS_AT_ONCE),
        }
    }

    /// Finds out what the reference points to, from a poll that is no older than `max_age`.
    pub async fn poll(
        &self,
        remote: Remote<'_>,
        max_age: Duration,
    ) -> Result<Cached<Resolved>, Problem> {
        let access = self.access(remote).await?;
        let key = |what: serde_json::Value| (what.to_string(), access.clone());
        Ok(match remote {
            Remote::Git(spec) => {
                let listing = async { git::list_refs(&spec.url, &access).await.map(Arc::new) };
                let Cached { result, expires } = self
                    .refs
                    .get(key(json!(spec.url)), max_age, Box::pin(listing))
                    .await;
                let result = result.and_then(|refs| refs.resolve(&spec.reference));
                Cached { result, expires }
            }
            Remote::Oci(spec) => {
                let resolving = Box::pin(oci::resolve(&spec.url, &access, &spec.reference));
                self.versions
                    .get(key(json!([spec.url, spec.reference])), max_age, resolving)
                    .await
            }
            Remote::Chart(spec) => {
                let resolving = Box::pin(chart::resolve(&self.tools, spec, &access));
                let key = key(json!([spec.repo, spec.chart, spec.version, spec.digest]));
                self.versions.get(key, max_age, resolving).await
            }
        })
    }

    /// Nothing of an artifact is unpacked before its signature has been checked.
    pub async fn fetch(&self, remote: Remote<'_>, found: &Resolved) -> Result<Built, Problem> {
        let (access, keys) = (self.access(remote).await?, self.keys(remote).await?);
        let url = remote.url();
        let fetching: futures::future::BoxFuture<'_, _> = match remote {
            Remote::Git(_) => Box::pin(git::checkout(url, &access, found)),
            Remote::Oci(_) => {
                if let Some(keys) = &keys {
                    Box::pin(oci::verify(url, &access, &found.id, keys)).await?;
                }
                Box::pin(oci::pull(url, &access, &found.id))
            }
            Remote::Chart(spec) => {
                let pulling = chart::pull(&self.tools, spec, &access, found, keys.as_deref());
                return Box::pin(pulling).await.map(Built::Chart);
            }
        };
        let key = (format!("{url} {}", found.id), access.clone());
        let checkout = self.checkouts.get(key, CHECKOUT_TTL, async {
            let _permit = self.downloads.acquire().await;
            fetching.await.map(Arc::new)
        });
        let checkout = checkout.await.result?;
        Box::pin(build::build(
            &self.tools,
            Server {
                url,
                access: &access,
            },
            &checkout,
            &remote.options().path,
        ))
        .await
    }

    pub async fn descends(
        &self,
        remote: Remote<'_>,
        commit: &str,
        ancestor: &str,
    ) -> Result<bool, Problem> {
        let (url, access) = (remote.url(), self.access(remote).await?);
        let searching = async {
            let _permit = self.downloads.acquire().await;
            Box::pin(git::descends(url, &access, commit, ancestor)).await
        };
        let key = (format!("{url} {commit} {ancestor}"), access.clone());
        self.ancestry.get(key, ANCESTRY_TTL, searching).await.result
    }

    async fn access(&self, remote: Remote<'_>) -> Result<Access, Problem> {
        let options = remote.options();
        let mut access = Access {
            plain_http: options.plain_http,
            ..Access::default()
        };
        if let Some(reference) = &options.secret_ref {
            let mut fields = self.secret(reference).await?;
            // A value that was saved with `echo` ends in a line break.
            let mut line = |key| {
                Some(
                    fields
                        .remove(key)?
                        .trim_end_matches(['\r', '\n'])
                        .to_owned(),
                )
            };
            access.login = line("username").zip(line("password"));
            (access.identity, access.known_hosts) =
                (fields.remove("identity"), fields.remove("known_hosts"));
            if access.login.is_none() && access.identity.is_none() {
                return Err(self.unusable(
                    reference,
                    "has neither a username and a password, nor an identity",
                ));
            }
        }
        if let Some(reference) = &options.ca_secret_ref {
            let ca = self.secret(reference).await?.remove("ca.crt");
            access.ca = Some(ca.ok_or_else(|| self.unusable(reference, "has no ca.crt"))?);
        }
        Ok(access)
    }

    /// Other values of the Secret, such as cosign's own private key, are left out.
    async fn keys(&self, remote: Remote<'_>) -> Result<Option<Vec<String>>, Problem> {
        let Some(reference) = remote.keys() else {
            return Ok(None);
        };
        let all = self.secret(reference).await?.into_values();
        let keys: Vec<String> = all.filter(|it| it.contains("BEGIN PUBLIC KEY")).collect();
        match keys.is_empty() {
            true => Err(self.unusable(reference, "has no public key in PEM")),
            false => Ok(Some(keys)),
        }
    }

    async fn secret(&self, reference: &Credentials) -> Result<BTreeMap<String, String>, Problem> {
        let read = Request::get(paths::secret_path(&self.namespace, &reference.name));
        let secret: Option<Secret> = self.client.find(read).await?;
        let data = secret
            .ok_or_else(|| self.unusable(reference, "does not exist"))?
            .data;
        let text = |(key, bytes): (String, k8s_openapi::ByteString)| {
            let text = String::from_utf8(bytes.0).ok()?;
            Some((key, text.trim_start_matches('\u{feff}').to_owned()))
        };
        Ok(data.into_iter().flatten().filter_map(text).collect())
    }

    fn unusable(&self, reference: &Credentials, cause: &str) -> Problem {
        let message = format!("the Secret {}/{} {cause}", self.namespace, reference.name);
        Problem::clipped(Reason::SourceUnavailable, message)
    }
}
