//! The Addon controller. The leader runs one `reconciler` for each Addon, in these steps:
//!
//! 1. `select` reads the Addon's clusters from the cache.
//! 2. `rollout` decides what each cluster gets, and what the status says. It does no I/O.
//! 3. `history_store` keeps the rollout's progress in a Secret.
//! 4. `render_queue` has `generate` render each work's spec, beside the loop.
//! 5. `write` writes the works.
//!
//! `sources` has `fetch` get what a spec names, before step 1. `preview` answers `pennant diff`,
//! and `dry_run` answers `pennant plan`. `gc` deletes stored content that nothing uses.

mod agent_access;
mod content_store;
mod context;
mod digest_key;
pub mod discarded;
mod dry_run;
mod fetch;
mod gc;
mod generate;
mod history_store;
mod patch_check;
mod peers;
mod preview;
mod reconciler;
mod release;
mod render_queue;
mod rollout;
mod select;
mod sources;
mod stored_render;
mod values_watch;
mod versioned_secret;
mod write;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use pennant_runtime::{
    backoff::Backoff,
    client::{Meta, Request},
    lease::LeaseGuard,
    paths,
    watch::version_of,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::{
    content_store::ContentStore, context::AddonContext, dry_run::PlanResponder, fetch::Fetcher,
    generate::render_for_leader, preview::preview,
};

/// Keeps one task running for each Addon.
pub async fn run(ctx: &Arc<AddonContext>, lease_guard: LeaseGuard) {
    let since = Timestamp::now();
    let _collector =
        AbortOnDropHandle::new(tokio::spawn(gc::run(ctx.clone(), lease_guard.clone())));
    let watching = ctx.clone();
    let _informer = AbortOnDropHandle::new(tokio::spawn(async move {
        let on_loss = || watching.cache.wake_addons();
        watching.content_store.watch(on_loss).await
    }));
    catch_up(ctx).await;
    let mut tasks = HashMap::new();
    let mut changes = ctx.cache.addon_names.subscribe();
    loop {
        let addons = ctx.cache.addons();
        let uids = HashSet::<&String>::from_iter(addons.iter().map(|(it, _)| &it.meta.uid));
        tasks.retain(|uid, _| uids.contains(uid));
        for (addon, wake) in addons {
            tasks.entry(addon.meta.uid.clone()).or_insert_with(|| {
                let span = tracing::info_span!("addon", addon = addon.name);
                let (name, guard) = (addon.name.clone(), lease_guard.clone());
                let reconciling = reconciler::run(ctx.clone(), name, wake, guard, since);
                AbortOnDropHandle::new(tokio::spawn(reconciling.instrument(span)))
            });
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

/// Waits until the cache shows the last leader's writes, or `maxConcurrency` could be exceeded.
async fn catch_up(ctx: &AddonContext) {
    let mut retry = Backoff::quick();
    loop {
        let mut newest = 0;
        let list = Request::get(paths::ALL_WORKS).metadata_list();
        let note = |work: Meta| newest = newest.max(version_of(&work.metadata));
        match ctx.client.for_each(list, note).await {
            Ok(_) => return ctx.cache.wait_for_work(newest).await,
            Err(error) => tracing::warn!(%error, "cannot list the works; retrying"),
        }
        retry.sleep().await;
    }
}
