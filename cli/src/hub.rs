//! The management cluster, as the commands see it.

use std::time::Duration;

use anyhow::{anyhow, bail};
use jiff::SignedDuration;
use kube::api::ObjectMeta;
use pennant_common::{
    api::{
        self, Side,
        addon::Addon,
        cluster::ManagedCluster,
        condition::{self, Condition},
        status::WorkStatus,
    },
    client::{self, Call, Client},
    render::Renderer,
    text::printable,
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::Instant;

use crate::{args::Connection, output};

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_millis(500);
/// Progress is shown only for a wait that a person would notice.
const QUIET: Duration = Duration::from_secs(2);

pub enum Progress<T> {
    Done(T),
    /// With what is being waited for.
    Waiting(String),
}

/// A ManifestWork without its spec, which can be large, or nest too deeply to decode.
#[derive(Deserialize)]
pub struct Work {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub status: WorkStatus,
}

impl Work {
    pub fn is_generated(&self) -> bool {
        api::work::is_generated(&self.metadata)
    }
}

pub struct Hub {
    pub client: Client,
    pub namespace: String,
}

impl Hub {
    pub async fn connect(flags: &Connection) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::connect(
                "pennant",
                flags.kubeconfig.as_deref(),
                flags.context.as_deref(),
            )
            .await?,
            namespace: flags.hub_namespace.clone(),
        })
    }

    pub fn explain(&self, error: client::Error) -> anyhow::Error {
        match &error {
            client::Error::NoAnswer(cause) => {
                anyhow!(
                    "cannot reach the cluster at {}: {cause}; check --kubeconfig and --context",
                    self.client.url()
                )
            }
            _ if error.is_unserved() => anyhow!("{}", Side::Hub.missing_crds()),
            _ => error.into(),
        }
    }

    pub async fn send<T: DeserializeOwned>(&self, call: Call) -> anyhow::Result<T> {
        self.client
            .send(call)
            .await
            .map_err(|error| self.explain(error))
    }

    pub async fn find<T: DeserializeOwned>(&self, path: String) -> anyhow::Result<Option<T>> {
        match self.client.send(Call::get(path)).await {
            Err(error) if error.is_not_found() && !error.is_unserved() => Ok(None),
            other => other.map(Some).map_err(|error| self.explain(error)),
        }
    }

    pub async fn cluster(&self, name: &str) -> anyhow::Result<ManagedCluster> {
        let found = self.find(api::cluster_path(name)).await?;
        found.ok_or_else(|| anyhow!("there is no cluster {name}; `pennant status` lists them, and `pennant token create {name}` adds it"))
    }

    pub async fn work(&self, cluster: &str, name: &str) -> anyhow::Result<Work> {
        let found = self.find(api::work_path(cluster, name)).await?;
        found.ok_or_else(|| {
            anyhow!("there is no work {name} on {cluster}; `pennant status` lists them")
        })
    }

    pub async fn addon(&self, name: &str) -> anyhow::Result<Addon> {
        let found = self.find(api::addon_path(name)).await?;
        found.ok_or_else(|| anyhow!("there is no Addon {name}; `pennant status` lists them"))
    }

    pub async fn list<T: DeserializeOwned>(&self, call: Call) -> anyhow::Result<Vec<T>> {
        self.client
            .list(call)
            .await
            .map_err(|error| self.explain(error))
    }

    /// Renders as the hub does, with the `helm` on this machine.
    pub fn renderer(&self) -> Renderer {
        Renderer::new(
            self.client.clone(),
            &self.namespace,
            std::env::var_os("PENNANT_HELM")
                .unwrap_or("helm".into())
                .into(),
        )
    }

    /// False also for someone who may not read the ManagedCluster.
    pub async fn is_offline(&self, cluster: &str) -> bool {
        let conditions = self
            .cluster(cluster)
            .await
            .ok()
            .and_then(|cluster| cluster.status)
            .map(|s| s.conditions);
        conditions.is_some_and(|all| {
            condition::find(&all, condition::CONNECTED).is_some()
                && condition::holds(&all, condition::CONNECTED).is_none()
        })
    }
}

/// Polls until `probe` is done or fails, and shows what it waits for.
pub async fn wait<T>(
    timeout: SignedDuration,
    mut probe: impl AsyncFnMut() -> anyhow::Result<Progress<T>>,
) -> anyhow::Result<T> {
    let started = Instant::now();
    let (mut interval, mut shown) = (FIRST_POLL, String::new());
    loop {
        let what = match probe().await? {
            Progress::Done(value) => return Ok(value),
            Progress::Waiting(what) => what,
        };
        if started.elapsed() >= timeout.unsigned_abs() {
            bail!("gave up after {timeout:#}: {what}");
        }
        if started.elapsed() >= QUIET && what != shown {
            output::note(&printable(&what));
            shown = what;
        }
        tokio::time::sleep(interval).await;
        interval = SLOWEST_POLL.min(interval * 3 / 2);
    }
}

/// The work's conditions, if they describe its current generation.
pub fn current(work: &Work) -> Option<&[Condition]> {
    (Some(work.status.observed_generation) == work.metadata.generation)
        .then_some(&work.status.conditions)
}

/// What holds the work back, for a message.
pub fn holding_back(work: &Work) -> String {
    let ready = current(work).and_then(|all| condition::find(all, condition::READY));
    ready.map_or_else(
        || "waiting for the hub; is it running?".to_owned(),
        |ready| ready.message.clone(),
    )
}
