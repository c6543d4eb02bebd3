//! Sends the agent's writes, and only while it holds its Lease.

use std::sync::Arc;

use pennant_api::instance::Instance;
use pennant_runtime::{
    client::{self, Client, Request},
    lease::LeaseGuard,
    paths,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::ApiResult;
use crate::{concurrency::Limits, counters::Counters};

pub struct Writer {
    pub client: Client,
    /// The agent's own namespace.
    pub namespace: String,
    pub instance: Instance,
    pub lease_guard: LeaseGuard,
    pub limits: Arc<Limits>,
    pub counters: Arc<Counters>,
}

/// Names an object in which the agent keeps its own state.
pub enum OwnObject<'a> {
    Secret(&'a str),
    AppliedWork(&'a str),
    /// The path of a debugging session's account, role or binding.
    Grant(&'a str),
    /// The path of the pod in which a new image is tried.
    TrialPod(&'a str),
}

impl Writer {
    /// Every write goes through here, so that none starts without the Lease.
    pub async fn write<T: DeserializeOwned>(&self, call: Request) -> ApiResult<T> {
        let fence = || match self.lease_guard.is_held() {
            true => Ok(()),
            false => Err(client::Error::Transport(
                "the agent's Lease has not been renewed".to_owned(),
            )),
        };
        // Checking here too keeps a write that was never tried from counting as failed.
        fence()?;
        let outcome = self.client.send_fenced(call, fence).await;
        match outcome {
            Ok(_) => self.counters.writes.inc(),
            Err(_) => self.counters.failed_writes.inc(),
        };
        outcome
    }

    /// Writes one of the agent's own objects, a few at a time.
    pub async fn write_own<T: DeserializeOwned>(&self, call: Request) -> ApiResult<T> {
        let _slot = self.limits.for_own_write().await;
        self.write(call).await
    }

    /// Creates or replaces one of the agent's Secrets. `exists` is a guess that saves a request.
    pub async fn put_secret(&self, name: &str, secret: &Value, exists: bool) -> ApiResult<()> {
        let call = |replace: bool| match replace {
            true => Request::replace(paths::secret_path(&self.namespace, name), secret).metadata(),
            false => Request::create(paths::secrets_path(&self.namespace), secret).metadata(),
        };
        match self.write_own::<IgnoredAny>(call(exists)).await {
            Err(error) if error.is_conflict() || error.is_not_found() => {
                self.write_own(call(!exists)).await
            }
            other => other,
        }
        .map(drop)
    }

    /// Deletes one of the agent's own objects, if it exists. All such deletes go through here.
    pub async fn delete_own(&self, object: OwnObject<'_>) -> ApiResult<()> {
        let path = match object {
            OwnObject::Secret(name) => paths::secret_path(&self.namespace, name),
            OwnObject::AppliedWork(work) => paths::applied_path(work),
            OwnObject::Grant(path) | OwnObject::TrialPod(path) => path.to_owned(),
        };
        #[expect(
            clippy::disallowed_methods,
            reason = "these are the agent's own objects"
        )]
        let call = Request::delete(path, &json!({}));
        match self.write_own::<IgnoredAny>(call).await {
            Err(error) if error.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }
}
