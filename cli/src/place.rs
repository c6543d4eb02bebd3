//! Where a work is: on a cluster that the hub manages, or on the cluster of the kubeconfig.

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use pennant_api::{instance::Instance, pause::Scope};
use pennant_runtime::{
    client::{Meta, Request},
    lease, paths,
    paths::escape,
};

use crate::{
    args::Where,
    hub::{Hub, Work},
};

/// How far this machine's clock may be from the agent's before a live agent looks dead.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, PartialEq)]
pub enum Place {
    Cluster(String),
    Local,
}

impl Place {
    pub fn of(args: &Where) -> anyhow::Result<Self> {
        if args.local {
            return Ok(Self::Local);
        }
        let cluster = args.cluster()?.map(Self::Cluster);
        cluster
            .context("say where: --cluster NAME through the hub, or --local on the managed cluster")
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cluster(name) => name,
            Self::Local => "this cluster",
        }
    }

    /// The same, for a command to suggest.
    pub fn flag(&self) -> String {
        match self {
            Self::Cluster(name) => format!("--cluster {name}"),
            Self::Local => "--local".to_owned(),
        }
    }

    /// What stands for a work here.
    pub fn scope(&self) -> Scope {
        match self {
            Self::Cluster(_) => Scope::ManifestWork,
            Self::Local => Scope::AppliedWork,
        }
    }

    pub fn path(&self, work: &str) -> String {
        format!("{}/{}", self.collection(), escape(work))
    }

    fn collection(&self) -> String {
        match self {
            Self::Cluster(name) => paths::works_path(name),
            Self::Local => paths::APPLIED_WORKS.to_owned(),
        }
    }

    pub async fn work(&self, hub: &Hub, name: &str) -> anyhow::Result<Work> {
        if let Self::Cluster(cluster) = self {
            return hub.work(cluster, name).await;
        }
        let (what, advice) = (
            format!("work {name} on this cluster"),
            "`pennant status --local` lists them".to_owned(),
        );
        hub.named(self.collection(), name, what, advice).await
    }

    pub async fn works(&self, hub: &Hub) -> anyhow::Result<Vec<Work>> {
        hub.list(Request::get(self.collection())).await
    }

    /// Of the instance that has this work, or with `None` of all. False also for someone who may not
    /// find out.
    pub async fn is_offline(&self, hub: &Hub, work: Option<&str>) -> bool {
        let mut instance = None;
        if let Some(work) = work {
            let found = hub
                .client
                .find::<Meta>(Request::get(self.path(work)).metadata())
                .await;
            instance = found.ok().flatten().map(|it| Instance::of(&it.metadata));
        }
        if let Self::Cluster(cluster) = self {
            return hub.is_offline(cluster, instance.as_ref()).await;
        }
        let name = instance.clone().unwrap_or_default().agent_name();
        let is_held = |lease: Lease| {
            let spec = lease.spec.filter(|spec| {
                spec.holder_identity
                    .as_ref()
                    .is_some_and(|holder| !holder.is_empty())
            })?;
            let lasts = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
            Some(Timestamp::now().duration_since(spec.renew_time?.0) < lasts + CLOCK_SKEW)
        };
        let all = lease::collection(&hub.namespace);
        let leases = match instance {
            Some(_) => hub
                .find(format!("{all}/{}", escape(&name)))
                .await
                .map(Vec::from_iter),
            None => hub.list::<Lease>(Request::get(all)).await,
        };
        let is_an_agents = |lease: &Lease| lease.name_any().starts_with(&name);
        leases.is_ok_and(|all| {
            !all.into_iter()
                .filter(is_an_agents)
                .any(|it| is_held(it) == Some(true))
        })
    }

    /// Says that the agent is offline.
    pub fn offline(&self, hub: &Hub) -> String {
        match self {
            Self::Cluster(name) => format!("the agent of {name} is offline"),
            Self::Local => format!(
                "no agent is running in the namespace {} (--agent-namespace)",
                hub.namespace
            ),
        }
    }
}
