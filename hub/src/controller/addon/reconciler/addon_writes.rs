//! Writes to the Addon itself: its finalizer, its expired pause and its status.

use std::time::Duration;

use jiff::Timestamp;
use pennant_api::{Problem, addon::AddonStatus, finalizer, pause};
use pennant_runtime::{
    client::{self, Meta, Request},
    paths,
    watch::version_of,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::AddonReconciler;
use crate::{
    controller::{
        addon::{
            context::AddonContext,
            rollout::{History, Observations, Summary, status},
            select::select,
        },
        deletion_guard,
    },
    events::changes,
    model::Addon,
};

/// The least time between two status writes that differ only in counts and messages.
const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// How often a deletion that has not finished is checked again.
const RECHECK: Duration = Duration::from_secs(15);

impl AddonReconciler {
    /// Updates the finalizer, and clears an expired pause. Returns true to end this reconcile.
    pub(super) async fn reconcile_metadata(
        &mut self,
        addon: &Addon,
        now: Timestamp,
    ) -> Result<bool, Problem> {
        match (addon.meta.deleting, addon.has_finalizer()) {
            (true, false) => {}
            (true, true) if self.is_detaching(addon).await? => {
                tracing::info!("detaching the Addon; its works stay");
                self.remove_finalizer(addon).await?;
            }
            (false, false) => {
                let all = finalizer::added(&addon.finalizers);
                self.set_metadata(addon, "finalizers", json!(all)).await?;
            }
            _ if addon.meta.pause_ends.is_some_and(|end| end <= now) => {
                self.set_metadata(addon, "annotations", json!(pause::removal_patch()))
                    .await?;
            }
            _ => {
                self.wake_at(addon.meta.pause_ends);
                self.wake_at(addon.meta.deleted_at.and(now.checked_add(RECHECK).ok()));
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Deleting a CRD marks its Addons as deleted too, and that must not remove their works.
    async fn is_detaching(&mut self, addon: &Addon) -> Result<bool, client::Error> {
        if self
            .removal_checked
            .is_some_and(|at| at.elapsed() < RECHECK)
        {
            return Ok(false);
        }
        let is_detaching =
            deletion_guard::is_addon_detaching(&self.ctx.client, &addon.name).await?;
        self.removal_checked = (!is_detaching).then(Instant::now);
        Ok(is_detaching)
    }

    pub(super) async fn remove_finalizer(&mut self, addon: &Addon) -> Result<bool, Problem> {
        let others = finalizer::without(&addon.finalizers);
        self.set_metadata(addon, "finalizers", json!(others)).await
    }

    async fn set_metadata(
        &mut self,
        addon: &Addon,
        field: &str,
        value: Value,
    ) -> Result<bool, Problem> {
        let patch =
            json!({"metadata": {"resourceVersion": addon.meta.version.to_string(), field: value}});
        self.write_addon(Request::merge_patch(paths::addon_path(&self.name), &patch).metadata())
            .await
    }

    pub(super) async fn write_status(
        &mut self,
        addon: &Addon,
        mut status: AddonStatus,
    ) -> Result<(), Problem> {
        let team = addon.team().and_then(|name| self.ctx.cache.team(name));
        status.team_selector = team.map(|it| it.cluster_selector.clone());
        let key_fields = |status: &AddonStatus| {
            let conditions = status.conditions.iter();
            let conditions = Vec::from_iter(conditions.map(|it| (it.status, it.reason.clone())));
            (
                status.observed_generation,
                (status.revision, status.stage.clone()),
                conditions,
                status.pauses.clone(),
                status.held_removals.clone(),
            )
        };
        if status == addon.status {
            return Ok(());
        }
        if key_fields(&status) == key_fields(&addon.status)
            && self.written.1.elapsed() < STATUS_INTERVAL
        {
            self.wake_at(Timestamp::now().checked_add(STATUS_INTERVAL).ok());
            return Ok(());
        }
        if self.write_addon(status_request(addon, &status)).await? {
            (self.ctx).record(addon, changes::of_addon(&addon.status, &status));
        }
        Ok(())
    }

    /// Returns false if the Addon has changed meanwhile, so that nothing was written.
    async fn write_addon(&mut self, call: Request) -> Result<bool, Problem> {
        match self.ctx.client.send::<Meta>(call).await {
            Ok(answer) => self.written = (version_of(&answer.metadata), Instant::now()),
            Err(error) if error.is_conflict() || error.is_not_found() => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }
}

/// Writes an error that stopped the whole reconcile to the Addon's status.
pub(super) async fn report_failure(ctx: &AddonContext, addon: &Addon, error: Problem) {
    let before = &addon.status;
    let history = History {
        revisions: before.revisions.clone(),
        retried: before.retried.clone(),
        warnings: before.warnings.clone(),
        ..History::default()
    };
    let now = Timestamp::now();
    let targets = select(&ctx.cache, addon, None, &mut Observations::new(), now).render_targets;
    let summary = Summary::Stalled(error.reason, error.message);
    let mut status = status::finish(before.clone(), &summary, addon, &history, &targets, now);
    status.undo.clone_from(&before.undo);
    if status != *before && ctx.client.run(status_request(addon, &status)).await.is_ok() {
        ctx.record(addon, changes::of_addon(before, &status));
    }
}

fn status_request(addon: &Addon, status: &AddonStatus) -> Request {
    Request::set(
        format!("{}/status", paths::addon_path(&addon.name)),
        &addon.meta.version.to_string(),
        "status",
        status,
    )
    .metadata()
}
