//! Sends a query to an agent, and explains a failure in the command line's terms.

use anyhow::{Result, anyhow};
use futures::FutureExt;
use pennant_runtime::request::{
    Query,
    ask::{Error, OpenRequest},
};
use serde::de::DeserializeOwned;

use crate::{client::ClusterClient, ops::target::Target};

pub async fn open<'a>(
    client: &'a ClusterClient,
    target: &'a Target,
    work: &'a str,
    query: &Query,
) -> Result<OpenRequest<'a>> {
    let namespace = match target {
        Target::Cluster(name) => name,
        Target::Local => &client.namespace,
    };
    let is_offline = Box::new(move || target.is_offline(client, Some(work)).boxed());
    let request = OpenRequest::open(&client.api, namespace, work, query, is_offline).await;
    request.map_err(|error| explain(client, target, error))
}

pub fn explain(client: &ClusterClient, target: &Target, error: Error) -> anyhow::Error {
    match error {
        Error::Api(error) => client.explain(error),
        Error::Offline => anyhow!("{}", target.offline_message(client)),
        Error::Unclaimed => anyhow!("{error}; is the {} running?", client.side.name()),
        other => other.into(),
    }
}

/// Sends a query, and returns all the JSON values of its answer.
pub async fn send<T: DeserializeOwned>(
    client: &ClusterClient,
    target: &Target,
    work: &str,
    query: &Query,
) -> Result<Vec<T>> {
    let values = open(client, target, work, query).await?.values().await;
    values.map_err(|error| explain(client, target, error))
}
