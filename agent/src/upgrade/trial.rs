//! What a trial does before it asks for the Lease.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use pennant_api::{Side, text};
use pennant_proto::dial::HubUrl;
use pennant_runtime::{
    client::{Client, Meta, Request},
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

/// An older CRD would drop the fields that this version adds to its records. No field is taken
/// away, since this image may fail, or be older than that of another instance.
async fn update_crds(client: &Client) -> Result<()> {
    let own = Request::get(paths::crd_path("appliedworks.pennant.dev")).metadata();
    let own: Value = client.send(own).await?;
    for mut crd in Side::Agent.crds() {
        let path = paths::crd_path(crd["metadata"]["name"].as_str().unwrap_or_default());
        let Some(mut live) = client.find::<Value>(Request::get(&path)).await? else {
            // Helm takes over only a CRD that has the release's labels and annotations.
            for field in ["labels", "annotations"] {
                crd["metadata"][field] = own["metadata"][field].clone();
            }
            client.run(Request::create(paths::CRDS, &crd)).await?;
            continue;
        };
        let mut version = live["spec"]["versions"][0].take();
        json_patch::merge(&mut version, &crd["spec"]["versions"][0]);
        let patch = [json!({"op": "replace", "path": "/spec/versions/0", "value": version})];
        let patch = Request::json_patch(&path, patch).query("fieldManager", MANAGER);
        disown(client, &path, client.send(patch.metadata()).await?).await?;
    }
    Ok(())
}

/// Takes [`MANAGER`] out of the object's managedFields, since Helm's next server-side apply would
/// conflict with it.
pub async fn disown(client: &Client, path: &str, mut object: Meta) -> Result<()> {
    loop {
        let mut entries = object.metadata.managed_fields.iter().flatten();
        let Some(n) = entries.position(|it| it.manager.as_deref() == Some(MANAGER)) else {
            return Ok(());
        };
        let version = object.metadata.resource_version.unwrap_or_default();
        let remove = json!({"op": "remove", "path": format!("/metadata/managedFields/{n}")});
        match client
            .run(Request::guarded_patch(path, &version, [remove]).metadata())
            .await
        {
            Err(error) if error.is_conflict() => {
                object = client.send(Request::get(path).metadata()).await?
            }
            other => return Ok(other?),
        }
    }
}
