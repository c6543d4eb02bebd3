//! Lifts pauses that were set on this cluster, for someone who can reach only the hub.

use pennant_api::pause::{self, Pause, Scope};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{cluster::ApiResult, reconcile::context::Context, registry::WorkView};

const ATTEMPTS: usize = 5;

pub async fn resume(ctx: &Context, work: &str, view: &WorkView, pauses: &[Pause]) -> ApiResult<()> {
    let mapper = ctx.discovery.read(None).await?;
    let executor = view.executor();
    for pause in pauses {
        let place = match pause.scope {
            Scope::AppliedWork => Some((paths::applied_path(work), None)),
            Scope::Object => {
                let mut keys = view.inventory.keys();
                let key = keys.find(|key| Some(key.to_string()) == pause.object);
                key.and_then(|key| Some((mapper.find(key, None)?.path(key), executor.as_deref())))
            }
            Scope::ManifestWork | Scope::ManagedCluster | Scope::Addon => None,
        };
        if let Some((path, user)) = place {
            clear(ctx, &path, user, pause).await?;
        }
    }
    Ok(())
}

/// Removes the pause, unless it has changed since the caller saw it.
async fn clear(ctx: &Context, path: &str, user: Option<&str>, pause: &Pause) -> ApiResult<()> {
    let mut attempts = 0;
    loop {
        let found: Option<Meta> = ctx.client.find(Request::get(path).metadata()).await?;
        let is_it = |found: &Meta| {
            Pause::read(pause.scope, found.metadata.annotations.as_ref())
                .is_some_and(|live| live.id == pause.id)
        };
        let Some(found) = found.filter(is_it) else {
            return Ok(());
        };
        let metadata = json!({"resourceVersion": found.metadata.resource_version, "annotations": pause::removal_patch()});
        let call = Request::merge_patch(path, &json!({"metadata": metadata})).impersonate(user);
        attempts += 1;
        match ctx.writer.write::<IgnoredAny>(call.metadata()).await {
            Err(error) if error.is_conflict() && attempts < ATTEMPTS => {}
            Err(error) => return Err(error),
            Ok(_) => break tracing::info!(pause = pause.describe(), "lifted a pause on request"),
        }
    }
    Ok(())
}
