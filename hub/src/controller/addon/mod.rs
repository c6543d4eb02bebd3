//! Addons. The replica that holds the Lease `pennant-hub` runs one task for each.
//!
//! A task surveys the cache (`survey`, `member`, `observed`), decides (`plan`, `removal`, `status`),
//! keeps its progress in a Secret (`history`, `changes`, `shelf`), renders (`workshop`, `generate`,
//! `patch_check`) and writes works (`write`).
//! `record` and `policy` read an Addon, `secrets` follows its values, `preview` answers `pennant diff`,
//! `discarded` keeps a copy of hand edits, and `collect` deletes content that nothing uses.
//! For a chart, `release` tells an install from an upgrade, and `stored_render` keeps what each cluster was given.

mod content_store;
mod digest_key;
pub mod discarded;
mod gc;
mod generate;
mod history_store;
mod patch_check;
mod preview;
mod reconciler;
mod release;
mod render_queue;
mod rollout;
mod select;
mod stored_render;
mod values_watch;
mod write;

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use pennant_runtime::lease::LeaseGuard;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::{content_store::ContentStore, preview::preview};
use crate::app::Hub;

/// Keeps one task running for each Addon.
pub async fn run(hub: &Arc<Hub>, lease_guard: LeaseGuard) {
    let since = Timestamp::now();
    let _collector =
        AbortOnDropHandle::new(tokio::spawn(gc::run(hub.clone(), lease_guard.clone())));
    let watching = hub.clone();
    let _informer = AbortOnDropHandle::new(tokio::spawn(async move {
        watching
            .content_store
            .watch(|| watching.cache.wake_addons())
            .await
    }));
    let mut tasks = HashMap::new();
    let mut changes = hub.cache.addon_names.subscribe();
    loop {
        let addons = hub.cache.addons();
        tasks.retain(|uid, _| addons.iter().any(|(addon, _)| addon.meta.uid == *uid));
        for (addon, wake) in addons {
            tasks.entry(addon.meta.uid.clone()).or_insert_with(|| {
                let span = tracing::info_span!("addon", addon = addon.name);
                AbortOnDropHandle::new(tokio::spawn(
                    reconciler::run(
                        hub.clone(),
                        addon.name.clone(),
                        wake,
                        lease_guard.clone(),
                        since,
                    )
                    .instrument(span),
                ))
            });
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}
