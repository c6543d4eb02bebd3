//! Keeps a copy of the hand edits to a generated work before its Addon overwrites them.
//!
//! The copy is a Secret in the hub's namespace, which the Addon owns. The next one replaces it.

use std::time::Duration;

use k8s_openapi::ByteString;
use pennant_api::{limits, names::prefix, work::ManifestWork};
use pennant_manifest::diff::Diff;
use pennant_proto::blob;
use pennant_runtime::{
    client::{self, Request},
    discarded, paths,
    watch::{RawObject, version_of},
};
use serde_json::json;

use super::{context::AddonContext, preview};
use crate::model::Addon;

/// Limits the diff, which may need a render and blocks the Addon's other writes.
const DIFF_TIME: Duration = Duration::from_secs(5);

fn secret_name(cluster: &str, work: &str) -> String {
    format!("{}{cluster}.{work}", prefix::DISCARDED)
}

fn path(ctx: &AddonContext, cluster: &str, work: &str) -> String {
    ctx.secret_path(&secret_name(cluster, work))
}

/// Stores the hand edits of the work whose resourceVersion is `version`.
pub async fn keep(
    ctx: &AddonContext,
    cluster: &str,
    addon: &Addon,
    version: u64,
) -> Result<(), client::Error> {
    let name = &addon.name;
    let read = Request::get(paths::work_path(cluster, name));
    let work: RawObject<ManifestWork> = ctx.client.send(read).await?;
    // The edits may be overwritten already. The caller's write will get a conflict too.
    if version_of(&work.metadata) != version {
        return Ok(());
    }
    let edits = tokio::time::timeout(DIFF_TIME, preview::hand_edits(ctx, cluster, name)).await;
    let diff = match edits {
        Ok(Ok(work_edits)) => Diff {
            work_edits,
            ..Diff::default()
        },
        _ => Diff {
            errors: vec![format!(
                "hand edits to the ManifestWork were discarded and cannot be shown; the hub's Secret {} has its spec",
                secret_name(cluster, name)
            )],
            ..Diff::default()
        },
    };
    let spec = work.spec_text().as_bytes();
    let (key, spec) = match spec.len() <= limits::SECRET_PART_BYTES {
        true => ("spec", spec.to_vec()),
        false => ("spec.zst", blob::compress(spec).unwrap_or_default()),
    };
    let owner = json!({"apiVersion": "pennant.dev/v1", "kind": "Addon", "name": name, "uid": addon.meta.uid});
    let mut secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret_name(cluster, name), "ownerReferences": [owner]},
        "type": "pennant.dev/edits",
        "data": {discarded::KEY: ByteString(discarded::pack(diff))},
    });
    if spec.len() <= limits::SECRET_PART_BYTES {
        secret["data"][key] = json!(ByteString(spec));
    }
    let store = Request::apply(path(ctx, cluster, name), &secret)
        .query("fieldManager", "pennant-hub")
        .query("force", "true");
    ctx.client.run(store.metadata()).await
}

/// Returns the `Diff` of the discarded edits as JSON, or no bytes if there are none.
pub async fn read(ctx: &AddonContext, cluster: &str, work: &str) -> Result<Vec<u8>, client::Error> {
    discarded::read(&ctx.client, path(ctx, cluster, work)).await
}
