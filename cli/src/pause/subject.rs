//! What a pause is set on.

use anyhow::{bail, ensure};
use kube::ResourceExt;
use pennant_api::{
    cluster::ManagedCluster,
    condition::Condition,
    pause::{Pause, Scope},
    text,
};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde_json::{Map, Value, json};

use crate::{
    args, hub,
    hub::{Hub, Work},
    place::Place,
};

pub enum Subject {
    Work(Place, String),
    Cluster(String),
    Addon(String),
}

/// A subject's own pause, and what its status says.
pub struct Standing {
    pub own: Option<Pause>,
    pub acknowledged: Vec<Pause>,
    pub conditions: Vec<Condition>,
}

impl Subject {
    /// One, except that without the hub a whole cluster is each of its works.
    pub async fn all(hub: &Hub, args: &args::Subject) -> anyhow::Result<Vec<Self>> {
        if let Some(name) = args.name.clone().filter(|_| args.all_clusters) {
            return Ok(vec![Self::Addon(name)]);
        }
        Ok(match (Place::of(&args.place)?, args.name.clone()) {
            (place, Some(name)) => vec![Self::Work(place, name)],
            (Place::Cluster(cluster), None) => vec![Self::Cluster(cluster)],
            (Place::Local, None) => {
                let works = Place::Local.works(hub).await?;
                ensure!(!works.is_empty(), "this cluster has no works");
                works
                    .iter()
                    .map(|work| Self::Work(Place::Local, work.name().to_owned()))
                    .collect()
            }
        })
    }

    pub fn scope(&self) -> Scope {
        match self {
            Self::Work(place, _) => place.scope(),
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
            Self::Work(place, name) => format!("{name} on {}", place.name()),
            Self::Cluster(cluster) => format!("the cluster {cluster}"),
            Self::Addon(name) => format!("the Addon {name}"),
        }
    }

    pub async fn read(&self, hub: &Hub) -> anyhow::Result<Standing> {
        let (metadata, acknowledged, conditions) = match self {
            Self::Work(place, name) => {
                let work = place.work(hub, name).await?;
                (work.metadata, work.status.pauses, work.status.conditions)
            }
            Self::Cluster(name) => {
                let cluster = hub.cluster(name).await?;
                let status = cluster.status.unwrap_or_default();
                (cluster.metadata, status.pauses, status.conditions)
            }
            Self::Addon(name) => {
                let addon = hub.addon(name).await?;
                let status = addon.status.unwrap_or_default();
                (addon.metadata, status.pauses, status.conditions)
            }
        };
        if metadata.deletion_timestamp.is_some() {
            bail!("{} is being deleted, which no pause stops", self.label());
        }
        Ok(Standing {
            own: Pause::read(self.scope(), metadata.annotations.as_ref()),
            acknowledged,
            conditions,
        })
    }

    /// The works that its pause bears on.
    pub async fn works(&self, hub: &Hub) -> anyhow::Result<Vec<(Place, Work)>> {
        let mut works = match self {
            Self::Work(place, name) => {
                return Ok(vec![(place.clone(), place.work(hub, name).await?)]);
            }
            Self::Cluster(cluster) => {
                hub.list::<Work>(Request::get(paths::works_path(cluster)))
                    .await?
            }
            Self::Addon(name) => hub.list(hub::works_named(name)).await?,
        };
        works.retain(|work| {
            work.metadata.deletion_timestamp.is_none()
                && (work.is_generated() || self.scope() != Scope::Addon)
        });
        Ok(works
            .into_iter()
            .map(|work| (Place::Cluster(work.cluster().to_owned()), work))
            .collect())
    }

    /// Returns the pause that it then has.
    pub async fn annotate(
        &self,
        hub: &Hub,
        annotations: Map<String, Value>,
    ) -> anyhow::Result<Option<Pause>> {
        let path = match self {
            Self::Work(place, name) => place.path(name),
            Self::Cluster(name) => paths::cluster_path(name),
            Self::Addon(name) => paths::addon_path(name),
        };
        let patch = Request::merge_patch(path, &json!({"metadata": {"annotations": annotations}}));
        let stored: Meta = hub.send(patch.metadata()).await?;
        Ok(Pause::read(
            self.scope(),
            stored.metadata.annotations.as_ref(),
        ))
    }
}

/// Says so, if there are places and every one's agent is offline.
pub async fn all_offline(hub: &Hub, places: &[Place], work: Option<&str>) -> Option<String> {
    let first = places.first()?;
    if !first.is_offline(hub, work).await {
        return None;
    }
    if places.iter().all(|place| place == first) {
        return Some(first.offline(hub));
    }
    let clusters: Vec<ManagedCluster> = hub.list(Request::get(paths::CLUSTERS)).await.ok()?;
    let is_online = |cluster: &ManagedCluster| {
        !hub::is_offline(cluster, None) && places.contains(&Place::Cluster(cluster.name_any()))
    };
    let names: Vec<String> = places.iter().map(|place| place.name().to_owned()).collect();
    (!clusters.iter().any(is_online))
        .then(|| format!("the agent of {} is offline", text::first_of(&names)))
}
