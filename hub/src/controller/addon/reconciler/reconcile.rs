//! One reconcile of an Addon: select clusters, plan, store the history, write status, write works.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use pennant_api::{Problem, addon::AddonStatus};
use pennant_runtime::{
    client::{self, Meta, Request},
    lease::LeaseGuard,
    paths,
    watch::version_of,
};
use tokio::time::Instant;

use super::{AddonReconciler, source::Source};
use crate::{
    controller::addon::{
        rollout::{History, PlanInput, Policy, Progress, Summary, ValidatedSpec, plan, status},
        select::{Selection, select},
        sources::Resolution,
        write::WorkWrite,
    },
    events::Event,
    model::Addon,
};

/// The least time between reconciles for each of the Addon's clusters, since each reads them all.
const BUSY_INTERVAL: Duration = Duration::from_micros(15);
/// The same after a reconcile with nothing to do.
const IDLE_INTERVAL: Duration = Duration::from_micros(100);

impl AddonReconciler {
    pub(super) async fn reconcile(
        &mut self,
        addon: &Addon,
        lease_guard: &LeaseGuard,
    ) -> Result<(), Problem> {
        let now = Timestamp::now();
        self.renders.collect_finished();
        self.rebuilds.collect_finished();
        self.inlines.collect_finished();
        if addon.meta.version < self.written.0 || self.reconcile_metadata(addon, now).await? {
            return Ok(());
        }
        if self.is_name_taken(addon) {
            return self.refuse_name(addon).await;
        }
        self.follow_team(addon);
        let validated = ValidatedSpec::read(addon.spec.as_deref(), |it| self.ctx.cache.team(it));
        let template = validated.as_ref().ok().map(|it| it.template);
        let source = self.source(template.filter(|_| !addon.meta.deleting), &addon.approve);
        if !self
            .sync_history(addon, template.map(|_| &source), now)
            .await?
        {
            return Ok(());
        }
        let validated = source.obstacle().map_or(validated, Err);
        let spec = validated.as_ref().ok();
        let mut selection = select(&self.ctx.cache, addon, spec, &mut self.observations, now);
        if !self.ctx.cache.is_synced() {
            self.wake.notify_one();
            return Ok(());
        }
        let policy = match &validated {
            Ok(spec) => &spec.policy,
            Err(_) if addon.meta.deleting => {
                let own = addon.spec.as_deref().and_then(|it| Policy::read(it).ok());
                &own.unwrap_or_else(Policy::all_at_once)
            }
            Err(summary) => {
                self.renders.keep_only(&HashSet::new());
                let status = AddonStatus {
                    warnings: self.rebuild_lost_content(&selection, &[]).await,
                    unresolved: matches!(source, Source::Missing(_)),
                    ..AddonStatus::default()
                };
                let (history, targets) = (&self.store.history, &selection.render_targets);
                let status = status::finish(status, summary, addon, history, targets, now);
                return self.write_status(addon, status).await;
            }
        };
        if addon.meta.deleting && selection.targets.is_empty() {
            self.store.discard(&self.ctx).await?;
            let event = Event::normal(
                "Removed",
                "removed from every cluster, since it was deleted",
            );
            let is_gone = self.remove_finalizer(addon).await?;
            self.ctx.record(addon, is_gone.then_some(event));
            return Ok(());
        }

        let mut history = self.store.history.clone();
        if history.retry(&addon.retry, now) {
            self.observations.clear();
            selection = select(&self.ctx.cache, addon, spec, &mut self.observations, now);
            self.renders.retry_now();
        }
        for (target, render_target) in selection.targets.iter_mut().zip(&selection.render_targets) {
            self.renders.retry_if_ready(&target.name, render_target);
            target.render_error = self.renders.render_error(&target.name, history.latest());
        }
        if let Some(spec) = spec {
            let retry_at = self
                .patch_checks
                .update(spec, &history, &mut selection, now);
            self.wake_at(retry_at);
        }
        let input = PlanInput {
            policy,
            now,
            leading_since: self.leading_since,
            promote: &addon.promote,
            approve: &addon.approve,
            approve_stage: &addon.approve_stage,
            ignore_windows: &addon.ignore_windows,
            deleting: addon.meta.deleting,
        };
        self.roll_out(addon, &input, &selection, &source, history, lease_guard)
            .await
    }

    /// Restores a lost key or history, and records a new spec. Returns false for a stale Addon.
    /// An invalid spec has no `source`.
    async fn sync_history(
        &mut self,
        addon: &Addon,
        source: Option<&Source>,
        now: Timestamp,
    ) -> Result<bool, Problem> {
        if addon.meta.deleting {
            return Ok(true);
        }
        let ctx = &*self.ctx;
        let lost = ctx.content_store.record_losses();
        if lost != self.restored {
            self.store.restore_records(ctx).await?;
            self.restored = lost;
        }
        // A change is recorded with its revision, so that an undo takes both back together.
        if source == Some(&Source::Missing(None)) {
            return Ok(true);
        }
        let losses = ctx.content_store.losses();
        let recorded = Some((
            (addon.meta.identity(), addon.change_cause.clone()),
            source.cloned().unwrap_or(Source::AsWritten),
            losses,
        ));
        if let Some(spec) = addon.spec.as_ref().filter(|_| self.recorded != recorded) {
            if !self.is_current(addon).await? {
                return Ok(false);
            }
            let resolution = match source {
                Some(Source::AsWritten) => Some(Arc::new(Resolution::of(&spec.addon_template))),
                Some(Source::Resolved(resolution)) => Some(resolution.clone()),
                _ => None,
            };
            self.store
                .record_change(ctx, addon, spec, resolution.as_deref(), now)
                .await?;
            self.store.restore_revisions(ctx).await?;
            self.recorded = recorded;
            self.renders.retry_now();
            self.rebuilds.retry_now();
        }
        Ok(true)
    }

    /// Plans the next step, and carries it out. The history is stored before any work is written.
    async fn roll_out(
        &mut self,
        addon: &Addon,
        input: &PlanInput<'_>,
        selection: &Selection,
        source: &Source,
        mut history: History,
        lease_guard: &LeaseGuard,
    ) -> Result<(), Problem> {
        let Selection {
            targets,
            render_targets,
        } = selection;
        let mut plan = plan::plan(input, targets, &mut history);
        self.wake_at(plan.wake);
        self.generator
            .set_clusters(targets.iter().filter(|it| it.stage.is_some()).count());
        let (mut writes, all_up_to_date) = self.dispatch(addon, selection, &plan).await;
        writes.extend(self.inline_paused(selection).await);
        let mut warnings = self.rebuild_lost_content(selection, &plan.actions).await;
        for (_, write) in &writes {
            if let WorkWrite::Spec(prepared) = write
                && prepared.provenance.revision == history.latest()
            {
                prepared.warnings.iter().for_each(|it| history.warn(it));
            }
        }
        let interval = if all_up_to_date && writes.is_empty() {
            IDLE_INTERVAL
        } else {
            BUSY_INTERVAL
        };
        self.idle_until = Instant::now() + interval * render_targets.len() as u32;

        let moved = history != self.store.history;
        if (moved || !writes.is_empty())
            && !(self.is_current(addon).await? && lease_guard.is_held())
        {
            self.wake_at([input.now + SignedDuration::from_secs(1)]);
            return Ok(());
        }
        if moved {
            if let (None, Some(cause)) = (&self.store.history.halt, &history.halt) {
                tracing::warn!(revision = history.number(), cause, "rollout halted");
            }
            self.store.save(&self.ctx, history).await?;
        }

        self.add_obstacles(selection, &mut plan);
        let history = &self.store.history;
        let (status, summary) = Progress {
            name: &self.name,
            input,
            targets,
            history,
            plan: &plan,
        }
        .summarize();
        let summary = source.summary(summary, history.number(), &mut warnings);
        // Report Ready only once every work has been checked against its render.
        if all_up_to_date || !matches!(summary, Summary::Ready(..)) {
            let status = AddonStatus { warnings, ..status };
            let status =
                status::finish(status, &summary, addon, history, render_targets, input.now);
            self.write_status(addon, status).await?;
        }
        self.write_works(addon, selection, writes, lease_guard)
            .await;
        Ok(())
    }

    /// Whether the cached Addon is current. A stale spec would be recorded as a new revision.
    async fn is_current(&self, addon: &Addon) -> Result<bool, client::Error> {
        let read = Request::get(paths::addon_path(&self.name)).metadata();
        let live: Option<Meta> = self.ctx.client.find(read).await?;
        Ok(live.is_some_and(|live| version_of(&live.metadata) == addon.meta.version))
    }
}
