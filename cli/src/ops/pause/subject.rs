//! The work, cluster or Addon that a pause is set on.

use anyhow::{Result, bail, ensure};
use clap::Args;
use jiff::SignedDuration;
use kube::ResourceExt;
use pennant_api::{
    cluster::ManagedCluster,
    condition::Condition,
    pause::{Pause, Scope},
    text::{self, duration},
};
use pennant_runtime::paths;
use serde_json::{Map, Value, json};

use crate::{
    client::{ClusterClient, Work, is_offline, works_named},
    flags::work_name,
    ops::target::{Target, TargetArgs},
};

/// A work, a whole cluster or a whole Addon.
#[derive(Args)]
pub struct SubjectArgs {
    /// The name of the work or the Addon; without it, the whole cluster
    #[arg(value_parser = work_name)]
    pub name: Option<String>,

    #[command(flatten)]
    pub target: TargetArgs,

    /// The Addon, on every cluster
    #[arg(long, requires = "name", conflicts_with_all = ["cluster", "local"])]
    pub all_clusters: bool,

    /// How long to wait for the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

#[derive(Clone)]
pub enum PauseSubject {
    Work(Target, String),
    Cluster(String),
    Addon(String),
}

/// A subject's own pause, and what its status says.
pub struct PauseState {
    pub own: Option<Pause>,
    pub acknowledged: Vec<Pause>,
    pub conditions: Vec<Condition>,
}

impl PauseSubject {
    /// Returns one subject, except that `--local` without a name gives one for each work.
    pub async fn all(client: &ClusterClient, args: &SubjectArgs) -> Result<Vec<Self>> {
        if let Some(name) = args.name.clone().filter(|_| args.all_clusters) {
            return Ok(vec![Self::Addon(name)]);
        }
        Ok(match (Target::of(&args.target)?, args.name.clone()) {
            (target, Some(name)) => vec![Self::Work(target, name)],
            (Target::Cluster(cluster), None) => vec![Self::Cluster(cluster)],
            (Target::Local, None) => {
                let works = Target::Local.works(client).await?;
                ensure!(!works.is_empty(), "this cluster has no works");
                works
                    .iter()
                    .map(|work| Self::Work(Target::Local, work.name().to_owned()))
                    .collect()
            }
        })
    }

    pub fn scope(&self) -> Scope {
        match self {
            Self::Work(target, _) => target.scope(),
            Self::Cluster(_) => Scope::ManagedCluster,
            Self::Addon(_) => Scope::Addon,
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Work(_, name) | Self::Addon(name) => Some(name),
            Self::Cluster(_) => None,
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Work(target, name) => format!("{name} on {}", target.name()),
            Self::Cluster(cluster) => format!("the cluster {cluster}"),
            Self::Addon(name) => format!("the Addon {name}"),
        }
    }

    pub async fn read(&self, client: &ClusterClient) -> Result<PauseState> {
        let (metadata, acknowledged, conditions) = match self {
            Self::Work(target, name) => {
                let work = target.work(client, name).await?;
                (work.metadata, work.status.pauses, work.status.conditions)
            }
            Self::Cluster(name) => {
                let cluster = client.cluster(name).await?;
                let status = cluster.status.unwrap_or_default();
                (cluster.metadata, status.pauses, status.conditions)
            }
            Self::Addon(name) => {
                let addon = client.addon(name).await?;
                let status = addon.status.unwrap_or_default();
                (addon.metadata, status.pauses, status.conditions)
            }
        };
        if metadata.deletion_timestamp.is_some() {
            bail!("{} is being deleted, which no pause stops", self.label());
        }
        Ok(PauseState {
            own: Pause::read(self.scope(), metadata.annotations.as_ref()),
            acknowledged,
            conditions,
        })
    }

    /// Returns the works that the subject's pause covers.
    pub async fn works(&self, client: &ClusterClient) -> Result<Vec<(Target, Work)>> {
        let mut works = match self {
            Self::Work(target, name) => {
                return Ok(vec![(target.clone(), target.work(client, name).await?)]);
            }
            Self::Cluster(cluster) => client.works(cluster).await?,
            Self::Addon(name) => client.list(works_named(name)).await?,
        };
        works.retain(|work| {
            work.metadata.deletion_timestamp.is_none()
                && (work.is_generated() || self.scope() != Scope::Addon)
        });
        Ok(works
            .into_iter()
            .map(|work| (Target::Cluster(work.cluster().to_owned()), work))
            .collect())
    }

    /// Returns the pause that the subject has afterwards.
    pub async fn annotate(
        &self,
        client: &ClusterClient,
        annotations: Map<String, Value>,
    ) -> Result<Option<Pause>> {
        let path = match self {
            Self::Work(target, name) => target.path(name),
            Self::Cluster(name) => paths::cluster_path(name),
            Self::Addon(name) => paths::addon_path(name),
        };
        let patch = json!({"metadata": {"annotations": annotations}});
        let stored = client.merge_patch(&path, &patch).await?.metadata;
        Ok(Pause::read(self.scope(), stored.annotations.as_ref()))
    }
}

/// Returns a message if there are targets and the agents of all of them are offline.
pub async fn all_offline(
    client: &ClusterClient,
    targets: &[Target],
    work: Option<&str>,
) -> Option<String> {
    let first = targets.first()?;
    if !first.is_offline(client, work).await {
        return None;
    }
    if targets.iter().all(|target| target == first) {
        return Some(first.offline_message(client));
    }
    let clusters = client.clusters().await.ok()?;
    let is_online = |cluster: &ManagedCluster| {
        !is_offline(cluster, None) && targets.contains(&Target::Cluster(cluster.name_any()))
    };
    let names: Vec<String> = targets
        .iter()
        .map(|target| target.name().to_owned())
        .collect();
    (!clusters.iter().any(is_online))
        .then(|| format!("the agent of {} is offline", text::first_of(&names)))
}
