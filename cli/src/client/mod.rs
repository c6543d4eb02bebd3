//! A client for the management cluster or a managed one. Its errors say what to do next.

mod connectivity;
mod delete;
mod lookup;
mod work;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use pennant_api::{Side, limits, text::printable};
use pennant_render::Renderer;
use pennant_runtime::{
    client::{self, Client, Meta, Request},
    connect::{Caller, Profile},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;

pub use self::{
    connectivity::{instance_is_connected, is_connected, is_offline},
    delete::has_finalizer,
    lookup::works_named,
    work::Work,
};
use crate::{flags::Connection, output};

#[derive(Clone)]
pub struct ClusterClient {
    pub api: Client,
    pub side: Side,
    /// The namespace that the hub or the agent runs in.
    pub namespace: String,
}

impl ClusterClient {
    pub async fn connect(flags: &Connection) -> Result<Self> {
        Self::at(flags, flags.context.as_deref(), Side::Hub).await
    }

    pub async fn at(flags: &Connection, context: Option<&str>, side: Side) -> Result<Self> {
        Ok(Self {
            api: cached_client(flags, context).await?,
            namespace: match side {
                Side::Hub => flags.hub_namespace.clone(),
                Side::Agent => flags.agent_namespace.clone(),
            },
            side,
        })
    }

    pub fn explain(&self, error: client::Error) -> anyhow::Error {
        match &error {
            client::Error::Transport(cause) => {
                anyhow!(
                    "cannot reach the cluster at {}: {cause}; check --kubeconfig and --context",
                    self.api.url()
                )
            }
            _ if error.code() == Some(429) => anyhow::Error::from(error).context(format!(
                "the cluster at {} is too busy; try again later",
                self.api.url()
            )),
            _ if error.is_too_large() => anyhow!("the object {}", limits::TOO_LARGE_TO_STORE),
            _ if error.is_unserved() => match self.side {
                Side::Hub => anyhow!(
                    "{}; if it is a managed cluster, pass --local instead",
                    self.side.missing_crds()
                ),
                Side::Agent => anyhow!(
                    "{}; if it is the hub, leave --local out instead",
                    self.side.missing_crds()
                ),
            },
            _ => error.into(),
        }
    }

    pub async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.api
            .send(request)
            .await
            .map_err(|error| self.explain(error))
    }

    /// Returns `None` on a conflict.
    pub async fn try_send<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>> {
        match self.api.send(request).await {
            Err(error) if error.is_conflict() => Ok(None),
            other => other.map(Some).map_err(|error| self.explain(error)),
        }
    }

    pub async fn find<T: DeserializeOwned>(&self, path: String) -> Result<Option<T>> {
        match self.api.send(Request::get(path)).await {
            Err(error) if error.is_not_found() && !error.is_unserved() => Ok(None),
            other => other.map(Some).map_err(|error| self.explain(error)),
        }
    }

    /// Returns the metadata that the object has afterwards.
    pub async fn merge_patch(&self, path: &str, patch: &Value) -> Result<Meta> {
        self.send(Request::merge_patch(path, patch).metadata())
            .await
    }

    /// Asks the API server for the user's name.
    pub async fn user(&self) -> Option<String> {
        let answer: Value = self.send(who_am_i()).await.ok()?;
        answer["status"]["userInfo"]["username"]
            .as_str()
            .map(str::to_owned)
    }

    /// Returns the API server's time, to the second, from a SelfSubjectReview, which needs no rights.
    pub async fn time(&self) -> Result<Timestamp> {
        let answer: Meta = self.send(who_am_i()).await?;
        let time = answer.metadata.creation_timestamp;
        Ok(time.context("the API server does not tell its time")?.0)
    }

    pub async fn list<T: DeserializeOwned>(&self, request: Request) -> Result<Vec<T>> {
        self.api
            .list(request)
            .await
            .map_err(|error| self.explain(error))
    }

    /// Returns a renderer like the hub's, which uses the `helm` on this machine.
    pub fn renderer(&self) -> Renderer {
        Renderer::new(
            self.api.clone(),
            &self.namespace,
            std::env::var_os("PENNANT_HELM")
                .unwrap_or("helm".into())
                .into(),
        )
    }
}

/// Keeps one client for each context, so that an exec plugin runs only once in a command.
async fn cached_client(flags: &Connection, context: Option<&str>) -> Result<Client> {
    static OPEN: Mutex<BTreeMap<Option<String>, Client>> = Mutex::const_new(BTreeMap::new());
    let mut open = OPEN.lock().await;
    let asked = context.map(str::to_owned);
    if let Some(client) = open.get(&asked) {
        return Ok(client.clone());
    }
    let profile = Profile::load(flags.kubeconfig.as_deref(), context)?;
    let found = profile.context.clone();
    let note = |text: &str| output::note(&printable(text));
    let client = match open.get(&found) {
        Some(client) => client.clone(),
        None => Client::open("pennant", profile, Caller::Command { note }).await?,
    };
    open.extend([asked, found].map(|name| (name, client.clone())));
    Ok(client)
}

pub fn who_am_i() -> Request {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    Request::create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review)
}
