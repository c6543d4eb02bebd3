//! Asks an agent, and says in the command line's words why that failed.

use anyhow::anyhow;
use futures::FutureExt;
use pennant_runtime::request::{
    Query,
    ask::{Error, OpenRequest},
};
use serde::de::DeserializeOwned;

use crate::{hub::Hub, place::Place};

pub async fn open<'a>(
    hub: &'a Hub,
    place: &'a Place,
    work: &'a str,
    question: &Query,
) -> anyhow::Result<OpenRequest<'a>> {
    let namespace = match place {
        Place::Cluster(name) => name,
        Place::Local => &hub.namespace,
    };
    let is_offline = Box::new(move || place.is_offline(hub, Some(work)).boxed());
    let request = OpenRequest::open(&hub.client, namespace, work, question, is_offline).await;
    request.map_err(|error| explain(hub, place, error))
}

pub fn explain(hub: &Hub, place: &Place, error: Error) -> anyhow::Error {
    match error {
        Error::Api(error) => hub.explain(error),
        Error::Offline => anyhow!("{}", place.offline(hub)),
        Error::Unclaimed => anyhow!("{error}; is the {} running?", hub.side.name()),
        other => other.into(),
    }
}

/// The JSON values of a whole answer.
pub async fn ask<T: DeserializeOwned>(
    hub: &Hub,
    place: &Place,
    work: &str,
    question: &Query,
) -> anyhow::Result<Vec<T>> {
    let values = open(hub, place, work, question).await?.values().await;
    values.map_err(|error| explain(hub, place, error))
}
