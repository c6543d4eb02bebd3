//! What a trial does before it asks for the Lease.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use pennant_api::{Side, text};
use pennant_proto::dial::HubUrl;
use pennant_runtime::{
    client::{Client, Request},
    lease::PROCESS,
    paths,
};
use serde_json::{Value, json};

use super::objects;
use crate::{cluster::writer::Writer, hub_client};

const RETRY: Duration = Duration::from_secs(2);
const PROBLEM_BYTES: usize = 300;
/// The field manager of the writes to the agent's Deployment and CRDs.
pub const MANAGER: &str = "pennant-upgrade";

/// Returns once the trial has reached the hub and announced itself. Its writes take no Lease, since
/// none is to an object of a work.
pub async fn prepare_trial(writer: &Writer, hub: &HubUrl) -> Result<()> {
    let (client, path) = (
        &writer.client,
        objects::trial_path(&writer.namespace, &writer.instance),
    );
    let mut told = String::new();
    loop {
        let pod: Pod = client
            .send(Request::get(&path))
            .await
            .context("cannot read the trial's pod")?;
        let trial = objects::read_trial(&pod, Timestamp::now());
        ensure!(
            trial.age < trial.deadline,
            "the trial's deadline has passed"
        );
        let Err(problem) = hub_client::dial(hub, writer).await else {
            break;
        };
        if problem != told {
            tracing::warn!(problem, "cannot reach the hub; retrying");
            annotate(client, &path, objects::PROBLEM, Some(&problem)).await?;
            told = problem;
        }
        tokio::time::sleep(RETRY).await;
    }
    annotate(client, &path, objects::PROBLEM, None).await?;
    update_crds(client)
        .await
        .context("cannot update the agent's CRDs")?;
    annotate(client, &path, objects::ANNOUNCED, Some(&PROCESS)).await
}

pub async fn annotate(client: &Client, pod: &str, name: &str, value: Option<&str>) -> Result<()> {
    let value = value.map(|it| text::clip_error(it, PROBLEM_BYTES));
    let patch = json!({"metadata": {"annotations": {name: value}}});
    Ok(client
        .run(Request::merge_patch(pod, &patch).metadata())
        .await?)
}

/// An older CRD would drop the fields that this version adds to its records.
async fn update_crds(client: &Client) -> Result<()> {
    let own = Request::get(paths::crd_path("appliedworks.pennant.dev")).metadata();
    let own: Value = client.send(own).await?;
    for mut crd in Side::Agent.crds() {
        let path = paths::crd_path(crd["metadata"]["name"].as_str().unwrap_or_default());
        let patch = json!({"spec": {"versions": crd["spec"]["versions"]}});
        let patch = Request::merge_patch(&path, &patch).query("fieldManager", MANAGER);
        match client.find::<Value>(patch.metadata()).await? {
            Some(written) => disown(client, &path, &written).await?,
            None => {
                // Helm takes over only a CRD that has the release's labels and annotations.
                for field in ["labels", "annotations"] {
                    crd["metadata"][field] = own["metadata"][field].clone();
                }
                client.run(Request::create(paths::CRDS, &crd)).await?;
            }
        }
    }
    Ok(())
}

pub async fn disown(client: &Client, path: &str, object: &Value) -> Result<()> {
    match objects::disown(object, MANAGER) {
        Some(patch) => Ok(client
            .run(Request::json_patch(path, patch).metadata())
            .await?),
        None => Ok(()),
    }
}
