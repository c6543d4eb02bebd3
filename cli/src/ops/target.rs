//! Names where a work is read: on the hub, or with `--local` on the managed cluster itself.

use anyhow::{Context, Result, anyhow};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use pennant_api::{
    Side,
    instance::Instance,
    pause::{Pause, Scope},
};
use pennant_runtime::{
    client::{Meta, Request},
    lease,
    paths::{self, escape},
    request::MinGeneration,
};

use crate::{
    client::{ClusterClient, Work},
    flags::{Connection, label},
};

/// How far this machine's clock may be from the agent's before a live agent looks dead.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

#[derive(Args)]
pub struct TargetArgs {
    /// The cluster [env: PENNANT_CLUSTER]
    #[arg(long, value_parser = label)]
    cluster: Option<String>,

    /// The kubeconfig is the managed cluster's own; do without the hub
    #[arg(long, conflicts_with = "cluster")]
    pub local: bool,
}

impl TargetArgs {
    pub async fn connect(&self, flags: &Connection) -> Result<ClusterClient> {
        let side = if self.local { Side::Agent } else { Side::Hub };
        ClusterClient::at(flags, flags.context.as_deref(), side).await
    }

    /// Reads PENNANT_CLUSTER here, since in clap it would conflict with `--local` and the like.
    pub fn cluster(&self) -> Result<Option<String>> {
        let variable = std::env::var("PENNANT_CLUSTER")
            .ok()
            .filter(|name| !name.is_empty() && !self.local);
        match (&self.cluster, variable) {
            (None, Some(name)) => label(&name)
                .map(Some)
                .map_err(|cause| anyhow!("PENNANT_CLUSTER: {cause}")),
            (given, _) => Ok(given.clone()),
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum Target {
    Cluster(String),
    Local,
}

impl Target {
    pub fn of(args: &TargetArgs) -> Result<Self> {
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

    /// Returns the flag that names this target, for use in a suggested command.
    pub fn flag(&self) -> String {
        match self {
            Self::Cluster(name) => format!("--cluster {name}"),
            Self::Local => "--local".to_owned(),
        }
    }

    /// Returns the scope of a pause that is set on a work at this target.
    pub fn scope(&self) -> Scope {
        match self {
            Self::Cluster(_) => Scope::ManifestWork,
            Self::Local => Scope::AppliedWork,
        }
    }

    pub fn path(&self, work: &str) -> String {
        format!("{}/{}", self.collection(), escape(work))
    }

    /// Names the version of the ManifestWork that an agent must have before it answers.
    pub fn min_generation(&self, work: &Work) -> MinGeneration {
        match self {
            Self::Local => MinGeneration::default(),
            Self::Cluster(_) => MinGeneration {
                generation: work.metadata.generation.unwrap_or_default(),
                uid: work.metadata.uid.clone(),
            },
        }
    }

    /// Says how to lift a pause that covers the work `name`.
    pub fn how_to_lift(&self, pause: &Pause, name: &str) -> String {
        match self.resume_command(pause, name) {
            Some(command) => format!("`{command}` lifts it"),
            None => "only the hub can lift it".to_owned(),
        }
    }

    /// Returns `None` for a pause that is on the hub, if the target is the managed cluster itself.
    pub fn resume_command(&self, pause: &Pause, name: &str) -> Option<String> {
        let (flag, on_hub) = (self.flag(), pause.scope.is_on_hub());
        let arguments = match pause.scope {
            _ if on_hub && *self == Target::Local => return None,
            Scope::ManagedCluster => flag,
            Scope::Addon => format!("{name} --all-clusters"),
            scope if scope == self.scope() => format!("{name} {flag}"),
            _ => format!("{name} {flag} --also-local"),
        };
        Some(format!("pennant resume {arguments}"))
    }

    /// Takes the cluster of a row, which is empty with `--local`.
    pub fn named(cluster: &str) -> Self {
        match cluster {
            "" => Self::Local,
            name => Self::Cluster(name.to_owned()),
        }
    }

    fn collection(&self) -> String {
        match self {
            Self::Cluster(name) => paths::works_path(name),
            Self::Local => paths::APPLIED_WORKS.to_owned(),
        }
    }

    pub async fn work(&self, client: &ClusterClient, name: &str) -> Result<Work> {
        if let Self::Cluster(cluster) = self {
            return client.work(cluster, name).await;
        }
        let what = format!("work {name} on this cluster");
        let advice = "`pennant status --local` lists them";
        client.named(&self.collection(), name, &what, advice).await
    }

    pub async fn works(&self, client: &ClusterClient) -> Result<Vec<Work>> {
        client.list(Request::get(self.collection())).await
    }

    /// Checks the instance that runs `work` or, with `None`, all instances. Returns false if the
    /// user lacks the right to find out.
    pub async fn is_offline(&self, client: &ClusterClient, work: Option<&str>) -> bool {
        let mut instance = None;
        if let Some(work) = work {
            let found = client
                .api
                .find::<Meta>(Request::get(self.path(work)).metadata())
                .await;
            instance = found.ok().flatten().map(|it| Instance::of(&it.metadata));
        }
        if let Self::Cluster(cluster) = self {
            return client.is_offline(cluster, instance.as_ref()).await;
        }
        let name = instance.clone().unwrap_or_default().agent_name();
        let is_live = |lease: Lease| {
            let spec = lease.spec.filter(|spec| {
                spec.holder_identity
                    .as_ref()
                    .is_some_and(|holder| !holder.is_empty())
            })?;
            let lasts = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
            Some(Timestamp::now().duration_since(spec.renew_time?.0) < lasts + CLOCK_SKEW)
        };
        let all = lease::collection(&client.namespace);
        let leases = match instance {
            Some(_) => client
                .find(format!("{all}/{}", escape(&name)))
                .await
                .map(Vec::from_iter),
            None => client.list::<Lease>(Request::get(all)).await,
        };
        let is_agent_lease = |lease: &Lease| lease.name_any().starts_with(&name);
        leases.is_ok_and(|all| {
            !all.into_iter()
                .filter(is_agent_lease)
                .any(|it| is_live(it) == Some(true))
        })
    }

    pub fn offline_message(&self, client: &ClusterClient) -> String {
        match self {
            Self::Cluster(name) => format!("the agent of {name} is offline"),
            Self::Local => format!(
                "no agent is running in the namespace {} (--agent-namespace)",
                client.namespace
            ),
        }
    }
}
