//! Packs manifests, and stores on the hub those that do not stay inline.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use pennant_api::{team, work::Workload};
use pennant_render::pack::{self, Sorted};
use pennant_runtime::{
    content::{self, Content, Owner},
    paths,
};
use serde_json::json;

use super::args::DeployArgs;
use crate::client::ClusterClient;

const UPLOADS_AT_ONCE: usize = 4;

/// Returns the key for keyed digests. A dry run does not store a new one.
pub async fn key(hub: &ClusterClient, args: &DeployArgs) -> Result<Vec<u8>> {
    let key = match args.dry_run {
        false => content::key(&hub.api, &hub.namespace).await.map(Some),
        true => content::find_key(&hub.api, &hub.namespace).await,
    };
    let key = key
        .map_err(|error| hub.explain(error))
        .context("cannot get the key for the digests of Secrets")?;
    Ok(key.unwrap_or_else(|| rand::random::<[u8; 32]>().to_vec()))
}

pub async fn pack(
    hub: &ClusterClient,
    args: &DeployArgs,
    sorted: Sorted,
    owner: Owner,
) -> Result<(Workload, Vec<Content>)> {
    let mut contents = pack::plain(&sorted.large);
    if !sorted.secrets.is_empty() {
        contents.extend(pack::keyed(&sorted.secrets, &owner, &key(hub, args).await?));
    }
    Ok((
        pack::workload(
            sorted.inline,
            contents.iter().map(|content| content.address),
        ),
        contents,
    ))
}

pub async fn upload(hub: &ClusterClient, contents: &[Content]) -> Result<()> {
    let uploads =
        futures::stream::iter(contents).map(|content| content.pin(&hub.api, &hub.namespace));
    let uploaded = uploads
        .buffer_unordered(UPLOADS_AT_ONCE)
        .try_collect::<()>()
        .await;
    uploaded.with_context(|| format!("cannot store content in the namespace {}", hub.namespace))
}

/// A team's Addon can use only the content that has the team's label.
pub async fn give(hub: &ClusterClient, contents: &[Content], team: &str) -> Result<()> {
    let patch = json!({"metadata": {"labels": {team::label(team): "true"}}});
    for content in contents {
        let path = paths::secret_path(&hub.namespace, &content.address.secret_name(0));
        hub.merge_patch(&path, &patch).await?;
    }
    Ok(())
}
