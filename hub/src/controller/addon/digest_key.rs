//! Finds the HMAC key for render digests, or a copy of it. With another key, every cluster would
//! seem to have new values, and its charts would generate new passwords.

use k8s_openapi::api::core::v1::Secret;
use pennant_api::{Problem, Reason, names::prefix};
use pennant_runtime::{
    client::{self, Meta, Request},
    content, paths,
};

use super::{
    context::AddonContext,
    rollout::History,
    stored_render::RenderSecret,
    versioned_secret::{HISTORY_KEY, RENDER_KEY},
};

/// Makes a new key only if no chart has been rendered with an earlier one.
pub async fn obtain(ctx: &AddonContext) -> Result<Vec<u8>, Problem> {
    let (client, namespace) = (&ctx.client, &ctx.namespace);
    if let Some(key) = content::find_key(client, namespace).await? {
        return Ok(key);
    }
    let copy = match copy_in_a_history(ctx).await? {
        Some(copy) => Some(copy),
        None => copy_in_a_render(ctx).await?,
    };
    match copy {
        Some(copy) => Ok(content::key_or(client, namespace, copy).await?),
        None if has_releases(ctx) => Err(Problem::clipped(
            Reason::DigestKeyLost,
            format!(
                "the Secret {namespace}/{} and every copy of it are gone; restore it from a backup, \
                 or create it with a random `key`, which makes every chart's generated values anew",
                content::KEY_SECRET
            ),
        )),
        None => Ok(content::key(client, namespace).await?),
    }
}

fn secrets_of_type(ctx: &AddonContext, name: &str) -> Request {
    Request::get(paths::secrets_path(&ctx.namespace))
        .query("fieldSelector", &format!("type=pennant.dev/{name}"))
}

async fn copy_in_a_history(ctx: &AddonContext) -> Result<Option<Vec<u8>>, client::Error> {
    let copy = |secret: Secret| {
        let history: History = serde_json::from_slice(&secret.data?.get(HISTORY_KEY)?.0).ok()?;
        Some(history.key?.0)
    };
    let all = ctx.client.list(secrets_of_type(ctx, HISTORY_KEY)).await?;
    Ok(all.into_iter().find_map(copy))
}

async fn copy_in_a_render(ctx: &AddonContext) -> Result<Option<Vec<u8>>, client::Error> {
    let list = secrets_of_type(ctx, RENDER_KEY).metadata_list();
    let all: Vec<Meta> = ctx.client.list(list).await?;
    let newest = (all.iter().map(|it| &it.metadata)).max_by_key(|it| &it.creation_timestamp);
    let Some(inputs) = newest.and_then(|it| it.name.as_ref()?.strip_prefix(prefix::RENDER)) else {
        return Ok(None);
    };
    let render = RenderSecret::open(ctx, inputs).await?.stored;
    Ok(render.and_then(|it| Some(it.key?.0)))
}

fn has_releases(ctx: &AddonContext) -> bool {
    ctx.cache.entries().iter().any(|entry| {
        let cluster = entry.state.lock();
        (cluster.works.values())
            .any(|work| work.provenance.is_some() && work.spec.release.is_some())
    })
}
