//! Reads the installation of a server, which is the hub or an agent, on one cluster.

use std::ops::Deref;

use anyhow::{Context, Result, bail, ensure};
use pennant_api::{Side, instance::Instance, names};
use pennant_runtime::{
    client::{Meta, Request},
    kubernetes,
    paths::{self, escape},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{flags::ManagedArgs, objects};
use crate::{client::ClusterClient, flags::Connection, ops::json::items};

pub struct Installation {
    client: ClusterClient,
    /// The agent's instance. For the hub, it is always the default.
    pub instance: Instance,
}

impl Deref for Installation {
    type Target = ClusterClient;

    fn deref(&self) -> &ClusterClient {
        &self.client
    }
}

impl Installation {
    /// Connects to the cluster of `--context`.
    pub async fn connect(flags: &Connection, side: Side) -> Result<Self> {
        Self::at(flags, flags.context.as_deref(), side).await
    }

    /// Connects to the hub, for a command whose `--context` is a managed cluster.
    pub async fn connect_hub_context(flags: &Connection, managed: &ManagedArgs) -> Result<Self> {
        let server = Self::at(flags, managed.hub_context.as_deref(), Side::Hub).await;
        server.context("cannot use the hub's context, which is the current one or --hub-context")
    }

    /// Connects to a managed cluster, which the user must name with `--context`.
    pub async fn connect_managed(flags: &Connection, managed: &ManagedArgs) -> Result<Self> {
        ensure!(
            flags.context.is_some(),
            "name the managed cluster with --context; the hub is the current context or --hub-context"
        );
        Self::connect_agent(flags, managed).await
    }

    pub async fn connect_agent(flags: &Connection, managed: &ManagedArgs) -> Result<Self> {
        let mut agent = Self::connect(flags, Side::Agent).await?;
        agent.instance = managed.instance.clone();
        Ok(agent)
    }

    async fn at(flags: &Connection, context: Option<&str>, side: Side) -> Result<Self> {
        Ok(Self {
            client: ClusterClient::at(flags, context, side).await?,
            instance: Instance::default(),
        })
    }

    /// Returns `None` if the object is missing or its kind is not served.
    pub async fn read<T: DeserializeOwned>(&self, path: impl AsRef<str>) -> Result<Option<T>> {
        let found = self.api.find(Request::get(path.as_ref())).await;
        found.map_err(|error| self.explain(error))
    }

    /// Returns the path of a collection in the server's namespace. `api` is like `api/v1`.
    pub fn collection(&self, api: &str, plural: &str) -> String {
        format!("/{api}/namespaces/{}/{plural}", escape(&self.namespace))
    }

    pub fn name(&self) -> String {
        objects::name(self.side, &self.instance)
    }

    pub async fn deployment(&self) -> Result<Option<Value>> {
        let all = self.collection("apis/apps/v1", "deployments");
        self.read(format!("{all}/{}", self.name())).await
    }

    /// Fails if the cluster's Kubernetes is too old for the server.
    pub async fn check_version(&self) -> Result<()> {
        let refusal = kubernetes::version_error(&self.api, self.side).await;
        match refusal.map_err(|error| self.explain(error))? {
            Some(refusal) => bail!("nothing was changed, since {refusal}"),
            None => Ok(()),
        }
    }

    /// Returns whether the cluster has the CRDs of `side`.
    pub async fn serves(&self, side: Side) -> Result<bool> {
        let groups: Option<Value> = self.read("/apis/pennant.dev/v1").await?;
        let served = groups.iter().flat_map(|it| items(&it["resources"]));
        let mut names = served.filter_map(|it| it["name"].as_str());
        Ok(names.any(|name| side.plurals().contains(&name)))
    }

    /// Returns whether the namespace has the hub's CA or the agent's identity Secret.
    pub async fn has_identity(&self) -> Result<bool> {
        let name = match self.side {
            Side::Hub => names::CA.to_owned(),
            Side::Agent => self.instance.identity_secret(),
        };
        let path = paths::secret_path(&self.namespace, &name);
        Ok(self.read::<Meta>(path).await?.is_some())
    }

    /// Returns whether anything of the server is left to remove.
    pub async fn has_remains(&self) -> Result<bool> {
        Ok(self.serves(self.side).await?
            || self.deployment().await?.is_some()
            || self.has_identity().await?)
    }

    pub async fn binding(&self, side: Side) -> Result<Option<Value>> {
        let all = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
        self.read(format!("{all}/{}", objects::name(side, &self.instance)))
            .await
    }

    pub fn other_side(&self) -> Side {
        match self.side {
            Side::Hub => Side::Agent,
            Side::Agent => Side::Hub,
        }
    }

    pub fn is_shared(&self, crd: &Value) -> bool {
        let mut theirs = self.other_side().requests().iter();
        theirs.any(|kind| crd["spec"]["names"]["plural"] == kind.resource().plural)
    }
}
