//! Deletes what the hub has stored, once nothing has used it for `--content-retention`.
//!
//! One round marks unused Secrets, and a later round deletes those that are still marked. Using a
//! Secret again removes its mark, which makes a concurrent deletion fail its precondition.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use pennant_api::{addon::Pin, names};
use pennant_runtime::{
    client::{self, Meta, Request},
    content::{self, ContentDigest, UNUSED_SINCE},
    lease::LeaseGuard,
    paths,
};
use serde_json::json;

use super::{
    context::AddonContext,
    rollout::History,
    stored_render::{self, RenderSecret},
    versioned_secret::HISTORY_KEY,
};

#[derive(Debug, PartialEq)]
enum GcAction {
    Mark,
    Unmark,
    Delete,
}

pub async fn run(ctx: Arc<AddonContext>, lease_guard: LeaseGuard) {
    let interval =
        (ctx.content_retention / 4).clamp(Duration::from_millis(500), Duration::from_secs(3600));
    loop {
        tokio::time::sleep(interval).await;
        if let Err(error) = round(&ctx, &lease_guard).await {
            tracing::warn!(%error, "cannot collect unused content; trying again later");
        }
    }
}

async fn round(ctx: &AddonContext, lease_guard: &LeaseGuard) -> Result<(), client::Error> {
    let list = Request::get(paths::secrets_path(&ctx.namespace)).query(
        "labelSelector",
        &format!("{}={}", content::LABEL, content::RENDERED),
    );
    let mut stored: Vec<Meta> = ctx.client.list(list.clone().metadata_list()).await?;
    let list = list.query("fieldSelector", &format!("type=pennant.dev/{HISTORY_KEY}"));
    let histories: Vec<Secret> = ctx.client.list(list).await?;
    let Some(mut used) = used(ctx, histories) else {
        return Ok(());
    };
    for inputs in inputs_to_keep(ctx) {
        let stored = RenderSecret::open(ctx, &inputs).await?.stored;
        let refs = stored.iter().flat_map(|it| it.manifests.refs());
        used.extend(refs.map(|it| it.secret_name(0)));
    }
    // Sorting puts a content's first part first. If that part is kept, so are the others.
    stored.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    let mut kept = HashSet::new();
    for Meta { metadata } in &stored {
        let name = metadata.name.as_deref().unwrap_or_default();
        let now = Timestamp::now();
        let (path, head) = (ctx.secret_path(name), content::first_part_name(name));
        let action = decide(metadata, used.contains(head), ctx.content_retention, now)
            .filter(|action| *action != GcAction::Delete || !kept.contains(head));
        let mark = |value: Option<Timestamp>| {
            Request::merge_patch(
                &path,
                &json!({"metadata": {"annotations": {UNUSED_SINCE: value}}}),
            )
        };
        let call = action.as_ref().map(|action| match action {
            GcAction::Mark => mark(Some(now)),
            GcAction::Unmark => mark(None),
            GcAction::Delete => Request::delete(
                &path,
                &json!({"preconditions": {"resourceVersion": metadata.resource_version}}),
            ),
        });
        let done = match call.filter(|_| lease_guard.is_held()) {
            Some(call) => match ctx.client.run(call.metadata()).await {
                Err(error) if error.is_conflict() || error.is_not_found() => false,
                other => other.map(|()| true)?,
            },
            None => false,
        };
        if !done || action != Some(GcAction::Delete) {
            kept.insert(head);
        }
    }
    Ok(())
}

fn decide(
    secret: &ObjectMeta,
    used: bool,
    retention: Duration,
    now: Timestamp,
) -> Option<GcAction> {
    let mark = secret
        .annotations
        .as_ref()
        .and_then(|all| all.get(UNUSED_SINCE));
    match mark.map(|text| text.parse::<Timestamp>()) {
        None if used => None,
        Some(_) if used => Some(GcAction::Unmark),
        Some(Ok(since)) => Duration::try_from(now.duration_since(since))
            .is_ok_and(|age| age >= retention)
            .then_some(GcAction::Delete),
        None | Some(Err(_)) => Some(GcAction::Mark),
    }
}

/// Returns the input digests of the works that may name other content than their last render: those
/// that are emptied, edited by hand, or inline since a pause. Going back to that render needs it.
fn inputs_to_keep(ctx: &AddonContext) -> Vec<String> {
    let mut all = Vec::new();
    for entry in ctx.cache.entries() {
        for work in entry.state.lock().works.values() {
            let provenance = work.provenance.as_ref().filter(|it| {
                !work.is_intact()
                    || it.is_emptied()
                    || (work.spec.release.is_some() && !work.spec.has_only_refs())
            });
            all.extend(provenance.map(|it| it.last_inputs().to_owned()));
        }
    }
    all
}

/// Returns the names of the Secrets in use, or `None` if the hub cannot be sure of them.
fn used(ctx: &AddonContext, histories: Vec<Secret>) -> Option<HashSet<String>> {
    let name_of = |digest: &str| Some(digest.parse::<ContentDigest>().ok()?.secret_name(0));
    let mut used = HashSet::new();
    for secret in histories {
        let name = secret.metadata.name?;
        if name
            .strip_prefix(names::prefix::HISTORY)
            .is_some_and(|addon| ctx.cache.addon(addon).is_some())
        {
            used.insert(name.clone());
        }
        let read = |data: BTreeMap<String, ByteString>| {
            serde_json::from_slice::<History>(&data.get(HISTORY_KEY)?.0).ok()
        };
        let Some(history) = secret.data.and_then(read) else {
            tracing::warn!(
                secret = name,
                "collecting nothing, since this history is unreadable"
            );
            return None;
        };
        for revision in &history.revisions {
            let fetched = revision.pins.iter().flat_map(Pin::digests);
            used.extend(fetched.chain([&*revision.digest]).filter_map(name_of));
        }
    }
    for entry in ctx.cache.entries() {
        let cluster = entry.state.lock();
        let managed = cluster.managed.as_ref();
        used.extend(managed.and_then(|it| name_of(&it.status.apis_digest)));
        for work in cluster.works.values() {
            used.extend(work.spec.refs().iter().map(|it| it.secret_name(0)));
            let inputs = work.provenance.as_ref().map(|it| it.last_inputs());
            used.extend(inputs.map(stored_render::secret_name));
        }
    }
    ctx.cache.is_synced().then_some(used)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_has_been_unused_for_the_whole_time_is_deleted() {
        let action = |mark: Option<&str>, used| {
            let annotations = mark.map(|text| [(UNUSED_SINCE.to_owned(), text.to_owned())].into());
            decide(
                &ObjectMeta {
                    annotations,
                    ..ObjectMeta::default()
                },
                used,
                Duration::from_secs(3600),
                "2030-01-01T12:00:00Z".parse().unwrap(),
            )
        };
        assert_eq!(
            (action(None, true), action(None, false)),
            (None, Some(GcAction::Mark))
        );
        assert_eq!(action(Some("2030-01-01T11:00:01Z"), false), None);
        assert_eq!(action(Some("2031-01-01T00:00:00Z"), false), None);
        assert_eq!(
            action(Some("2030-01-01T11:00:00Z"), false),
            Some(GcAction::Delete)
        );
        assert_eq!(
            action(Some("2030-01-01T11:00:00Z"), true),
            Some(GcAction::Unmark)
        );
        assert_eq!(action(Some("never"), false), Some(GcAction::Mark));
    }
}
