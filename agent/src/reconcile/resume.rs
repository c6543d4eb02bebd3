//! Ends a pause: saves the edits made during it, and finds the bundle to compare them with.

use std::sync::Arc;

use futures::FutureExt;
use pennant_api::{Reason, condition, pause::Scope};

use super::{
    WorkReconciler, diff, mapping,
    object::diff::edits_after_pause,
    run::{self, ReconcileRun},
};
use crate::{
    cluster::{ApiResult, bundle_store},
    desired::DesiredWork,
};

impl WorkReconciler {
    /// Returns the last enforced bundle. If it was lost, `latest` is the best baseline for edits.
    pub(super) fn last_enforced(&self, latest: &Arc<DesiredWork>) -> Option<Arc<DesiredWork>> {
        let inventory = &self.state.inventory;
        let is_fallback = || latest.bundle().is_some() && inventory.any(|it| it.stamp.is_some());
        (self.store.stored.enforced.clone()).or_else(|| is_fallback().then(|| latest.clone()))
    }

    /// Saves the edits of pauses that have ended, and stops reporting the work as paused. It must
    /// run before any edit is undone.
    pub(super) async fn resume(&mut self, desired: &Arc<DesiredWork>) -> ApiResult<()> {
        if self.ctx.registry.end_edits(&self.name).await {
            // The informers may not have seen a session's last write yet.
            self.state.inventory.invalidate(|_| true);
        }
        let whole = self.applied_work.reports_paused();
        if !desired.is_removal() && (whole || self.state.inventory.any(|it| it.paused)) {
            let enforced = self.last_enforced(desired);
            let run = self.begin_run(desired, enforced.as_deref());
            keep_edits(&run, whole).await?;
            // Otherwise a restart would find the edits undone, and replace the saved copy.
            run.save().await?;
        }
        if whole {
            tracing::info!("resuming");
            self.state.reset_backoff();
            let mut status = self.applied_work.status.clone();
            status.pauses.retain(|pause| pause.scope == Scope::Object);
            let resuming =
                condition::Condition::new(condition::PAUSED, false, Reason::Resuming, "");
            condition::set(&mut status.conditions, resuming);
            if self.applied_work.exists() {
                self.applied_work.write_status(status.clone()).await?;
            }
            // With a new order this status is out of date, and the hub knows of the resume.
            if self.reported_revision == Some(self.revision) {
                self.publish(desired, self.revision, status);
            }
        }
        Ok(())
    }
}

/// Stores, as patches, the edits that the end of a pause is about to undo.
async fn keep_edits(run: &ReconcileRun<'_>, whole: bool) -> ApiResult<()> {
    let bundle = run.enforced_bundle();
    let mapper = mapping::rest_mapper(run, bundle).await?;
    let objects = bundle.map_or_else(Vec::new, |it| mapping::map_bundle(it, &mapper).objects);
    let results = run::concurrently(&objects, |it| edits_after_pause(run, it, whole).boxed()).await;
    let listed = objects.iter().zip(results);
    let listed = listed.filter_map(|(mapped, result)| Some((mapped.key.clone(), result?)));
    let unlisted = match whole {
        true => diff::unlisted_edits(run, &mapper).await,
        false => Vec::new(),
    };
    let (mut ended, mut patches, mut diffs) = (Vec::new(), Vec::new(), Vec::new());
    for (key, result) in listed.chain(unlisted) {
        match result {
            Ok(None) => {}
            Ok(Some(edit)) => {
                patches.extend(edit.patches);
                diffs.push(edit.diff);
            }
            // Do not wait for the object: it may become readable only through the resume.
            Err(error) => {
                tracing::warn!(object = %key, cause = ?error, "cannot read it to keep its edits")
            }
        }
        ended.push(key);
    }
    if whole || !ended.is_empty() {
        bundle_store::keep_edits(&run.ctx.writer, run.work, &patches, diffs).await?;
    }
    let inventory = &mut run.state().inventory;
    for key in ended {
        if let Some(entry) = inventory.get_mut(&key) {
            entry.paused = false;
        }
    }
    Ok(())
}
