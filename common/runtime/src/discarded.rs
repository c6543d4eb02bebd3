//! Packs and reads the diff of discarded edits, which the agent and the hub each store in a Secret.

use k8s_openapi::api::core::v1::Secret;
use pennant_api::limits;
use pennant_manifest::diff::{self, Diff};
use pennant_proto::blob;

use crate::client::{self, Client, Request};

/// The diff is under this key of the Secret.
pub const KEY: &str = "diff";

pub fn pack(mut diff: Diff) -> Vec<u8> {
    for section in [&mut diff.edits, &mut diff.work_edits] {
        diff::fit(section, limits::DISCARDED_BYTES);
    }
    blob::compress(&diff.encode()).unwrap_or_default()
}

/// Returns the `Diff` in the Secret at `path` as JSON, or no bytes if there is none.
pub async fn read(client: &Client, path: String) -> Result<Vec<u8>, client::Error> {
    let secret: Option<Secret> = client.find(Request::get(path)).await?;
    let diff = secret.and_then(|secret| secret.data?.remove(KEY));
    Ok(diff
        .and_then(|diff| blob::decompress(&diff.0, limits::DIFF_BYTES).ok())
        .unwrap_or_default())
}
