//! Asks the hub for a plan, and shows it.

pub mod markdown;
pub mod show;

use futures::FutureExt;
use pennant_runtime::request::{
    Query, UPLOAD_PART_BYTES,
    ask::{Error, OpenRequest},
    plan::{Plan, Proposal},
};
use serde_json::json;

use crate::client::ClusterClient;

pub async fn ask(hub: &ClusterClient, proposal: &Proposal) -> Result<Plan, Error> {
    let body = json!(proposal).to_string().into_bytes();
    let query = Query::Plan {
        parts: body.len().div_ceil(UPLOAD_PART_BYTES),
    };
    let never = Box::new(|| std::future::ready(false).boxed());
    let request = OpenRequest::open(&hub.api, &hub.namespace, "plan", &query, never).await?;
    if let Err(error) = request.upload(&body).await {
        request.close().await;
        return Err(error);
    }
    request.values().await?.pop().ok_or(Error::Unreadable)
}

/// Says why there is no plan, and what to do about it.
pub fn explain(hub: &ClusterClient, error: Error) -> anyhow::Error {
    match error {
        Error::Api(error) if error.code() == Some(403) => {
            anyhow::anyhow!("{error}; the role pennant-planner allows it")
        }
        Error::Api(error) if error.is_unserved() => {
            anyhow::anyhow!("this cluster has no CRD PlanRequest; if it is the hub, upgrade it")
        }
        Error::Api(error) => hub.explain(error),
        Error::Unclaimed => anyhow::anyhow!(
            "{error}; is the hub running in the namespace {}?",
            hub.namespace
        ),
        other => other.into(),
    }
}
