//! Reads OCM's objects from its hub.

use anyhow::{Context, Result, ensure};
use pennant_render::pack::Manifest;
use pennant_runtime::client::Request;
use serde_json::Value;

use super::catalog::KINDS;
use crate::{client::ClusterClient, flags::Connection};

pub async fn read(flags: &Connection) -> Result<Vec<Manifest>> {
    let client = ClusterClient::connect(flags).await?.api;
    let (mut objects, mut served) = (Vec::new(), false);
    for kind in KINDS {
        let (group, plural) = (kind.group(), kind.plural());
        for version in kind.versions {
            let list = Request::get(format!("/apis/{group}/{version}/{plural}"));
            let items = match client.list::<Value>(list).await {
                Err(error) if error.is_not_found() => continue,
                // Going on without a kind would make its objects look absent.
                other => other.with_context(|| format!("cannot list {plural}.{group}"))?,
            };
            objects.extend(items);
            served = true;
            break;
        }
    }
    ensure!(
        served,
        "{} serves none of OCM's kinds; name its hub with --context, or files with -f",
        client.url()
    );
    let manifests = objects.into_iter().map(|object| Manifest {
        place: String::new(),
        object,
    });
    Ok(manifests.collect())
}
