//! Fetches the chart of a `helm` source from stored content, an HTTP repository or an OCI registry.

mod cache;

use std::{path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use pennant_api::{
    Problem, Reason,
    addon::{self, Credentials},
    digest::Digest,
};
use pennant_runtime::{client::Request, paths};
use serde_json::json;
use tokio::sync::Semaphore;

use self::cache::ChartCache;
use super::RENDERS_AT_ONCE;
use crate::{
    ChartRender, Inputs,
    agent::Lookups,
    chart::Chart,
    helm::{
        Helm,
        limiter::DownloadLimiter,
        repository::{self, Access},
    },
    store::Store,
};

const OPENED_AT_ONCE: usize = 2;

pub struct Charts {
    pub helm: Helm,
    cache: ChartCache,
    downloads: DownloadLimiter,
    opening: Semaphore,
    renders: Semaphore,
}

fn unavailable(message: impl std::fmt::Display) -> Problem {
    Problem::clipped(Reason::ChartUnavailable, message)
}

impl Charts {
    pub fn new(helm: PathBuf) -> Self {
        Self {
            helm: Helm::new(helm),
            cache: ChartCache::default(),
            downloads: DownloadLimiter::default(),
            opening: Semaphore::new(OPENED_AT_ONCE),
            renders: Semaphore::new(RENDERS_AT_ONCE),
        }
    }

    pub async fn open<'a>(
        &'a self,
        store: &Store,
        inputs: &'a Inputs<'a>,
        spec: &'a addon::Helm,
        lookups: Lookups<'a>,
    ) -> Result<ChartRender<'a>, Problem> {
        self.helm.check().await?;
        let access = access(store, spec).await?;
        let origin = spec.repo.as_deref().unwrap_or(inputs.addon);
        let id = json!([
            origin,
            spec.chart,
            spec.version,
            spec.digest,
            spec.plain_http,
            access.login,
            access.ca
        ]);
        let id = Digest::of(id.to_string().as_bytes());
        let fetch = Box::pin(self.fetch(store, inputs.addon, spec, &access));
        let chart = self.cache.get_or_fetch(id, fetch).await?;
        Ok(ChartRender::new(
            &self.helm,
            &self.renders,
            chart,
            spec,
            inputs,
            lookups,
        ))
    }

    async fn fetch(
        &self,
        store: &Store,
        addon: &str,
        spec: &addon::Helm,
        access: &Access,
    ) -> Result<Arc<Chart>, Problem> {
        let archive = match (&spec.repo, spec.chart.parse()) {
            (Some(repo), _) => {
                let download = Box::pin(repository::download(&self.helm, repo, spec, access));
                self.downloads.run(repo, download).await?
            }
            (None, Ok(address)) => store.content(addon, address).await?.bytes,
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
}

async fn access(store: &Store, spec: &addon::Helm) -> Result<Access, Problem> {
    let mut access = Access::default();
    if let Some(reference) = spec.repo.as_ref().and(spec.secret_ref.as_ref()) {
        let fields = secret_fields(
            store,
            reference,
            ["username", "password"],
            "a username and a password",
        );
        access.login = Some(fields.await?.into());
    }
    if let Some(reference) = spec.repo.as_ref().and(spec.ca_secret_ref.as_ref()) {
        let [ca] = secret_fields(store, reference, ["ca.crt"], "a ca.crt").await?;
        access.ca = Some(ca);
    }
    Ok(access)
}

/// `what` names the keys, for the error.
async fn secret_fields<const N: usize>(
    store: &Store,
    reference: &Credentials,
    keys: [&str; N],
    what: &str,
) -> Result<[String; N], Problem> {
    let read = Request::get(paths::secret_path(&store.namespace, &reference.name));
    let secret: Option<Secret> = store.client.find(read).await?;
    let data = secret.and_then(|secret| secret.data).unwrap_or_default();
    let field = |key: &&str| {
        Some(
            str::from_utf8(&data.get(*key)?.0)
                .ok()?
                .trim_start_matches('\u{feff}')
                .trim_end_matches(['\r', '\n'])
                .to_owned(),
        )
    };
    let found: Vec<String> = keys.iter().filter_map(field).collect();
    found.try_into().map_err(|_| {
        unavailable(format!(
            "there is no Secret {}/{} with {what}",
            store.namespace, reference.name
        ))
    })
}
