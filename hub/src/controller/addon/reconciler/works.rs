//! Turns a plan's actions into renders and writes.

use std::collections::HashSet;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use pennant_api::{Problem, Reason, digest::Digest};
use pennant_render::layers;
use pennant_runtime::lease::LeaseGuard;

use super::AddonReconciler;
use crate::{
    controller::addon::{
        render_queue::RenderKey,
        rollout::{
            GeneratedWork, RenderTarget, RolloutPlan, RolloutTarget, TargetAction, TargetState,
        },
        select::Selection,
        sources::team,
        write::{self, WorkWrite},
    },
    events::changes,
    model::{Addon, RenderedSource},
};

/// After a restore every work needs its cluster's new UID, and a pause must not wait for all.
const UIDS_AT_ONCE: usize = 100;
const REMOVAL_RETRY: SignedDuration = SignedDuration::from_secs(5);

impl AddonReconciler {
    /// Starts the renders that the plan needs. Returns the writes that are ready, and whether every
    /// work is known to be up to date.
    pub(super) async fn dispatch(
        &mut self,
        addon: &Addon,
        selection: &Selection,
        plan: &RolloutPlan,
    ) -> (Vec<(usize, WorkWrite)>, bool) {
        let (mut writes, mut all_up_to_date, mut in_use) = (Vec::new(), true, HashSet::new());
        for (n, (target, render_target)) in selection.iter().enumerate() {
            let action = &plan.actions[n];
            let revision = match action {
                Some(TargetAction::Revision(revision)) => revision.clone(),
                Some(removal) => {
                    let write = self.removal_write(addon, &target.name, render_target, removal);
                    writes.extend(write.map(|write| (n, write)));
                    continue;
                }
                // Render without writing, to see whether the error has gone.
                None if target.render_error.is_some()
                    && target.stage.is_some()
                    && plan.states[n] != TargetState::Paused =>
                {
                    self.store.history.latest().to_owned()
                }
                None => {
                    // A pause must not make the queue forget why the render failed.
                    in_use.extend(target.render_error.as_ref().map(|_| target.name.as_str()));
                    continue;
                }
            };
            let Some(key) = self.render_key(&target.name, render_target, revision) else {
                continue;
            };
            in_use.insert(target.name.as_str());
            all_up_to_date &= self.renders.is_up_to_date(&target.name, &key);
            if let Some(prepared) = self
                .renders
                .prepared(&target.name, &key)
                .filter(|_| action.is_some())
            {
                writes.push((n, WorkWrite::Spec(Box::new(prepared.clone()))));
            } else if self.renders.has_room(selection.targets.len())
                && self.renders.needs_job(&target.name, &key)
            {
                let mut template = self.store.template(&self.ctx, &key.revision).await;
                template
                    .iter_mut()
                    .for_each(|it| team::impose(it, self.team.as_ref()));
                template
                    .iter()
                    .for_each(|template| self.values.watch(&self.ctx, template, &self.wake));
                self.renders
                    .start(&target.name, key, template, render_target);
            }
        }
        self.renders.keep_only(&in_use);
        if writes.is_empty() {
            writes.extend(self.unrecorded_clusters(selection).await);
        }
        (writes, all_up_to_date)
    }

    /// Returns `None` if the removal is written already, or has failed and is not due again yet.
    fn removal_write(
        &mut self,
        addon: &Addon,
        cluster: &str,
        target: &RenderTarget,
        action: &TargetAction,
    ) -> Option<WorkWrite> {
        if let Some(&(retry_at, _)) = self.failed_removals.get(cluster)
            && Timestamp::now() < retry_at
        {
            self.wake_at([retry_at]);
            return None;
        }
        let spec = addon.spec.as_ref();
        let option = spec.and_then(|spec| spec.addon_template.work.delete_option.clone());
        let write = match action {
            TargetAction::Empty => WorkWrite::Empty(option),
            _ => WorkWrite::Delete(option),
        };
        (!write.is_done(target.work.as_ref()?)).then_some(write)
    }

    /// Returns updates for works that name no ManagedCluster, or an earlier one of that name.
    async fn unrecorded_clusters(&mut self, selection: &Selection) -> Vec<(usize, WorkWrite)> {
        let is_due = |(_, (target, render_target)): &(usize, (&RolloutTarget, &RenderTarget))| {
            let work = render_target
                .work
                .as_ref()
                .filter(|work| target.stage.is_some() && !work.deleting);
            work.is_some_and(|work| work.provenance.cluster_uid != render_target.cluster_uid)
        };
        let all = selection.iter().enumerate().filter(is_due);
        let due: Vec<usize> = all.take(UIDS_AT_ONCE).map(|(n, _)| n).collect();
        if !due.is_empty() && Timestamp::now() < self.uids_retry_at {
            self.wake_at([self.uids_retry_at]);
            return Vec::new();
        }
        let mut writes = Vec::new();
        for n in due {
            // A paused work may have been rendered for other labels than its cluster has now.
            let source = match selection.targets[n].paused {
                true => None,
                false => self.source_by_spec(&selection.render_targets[n]).await,
            };
            writes.push((n, WorkWrite::Annotations(source)));
        }
        writes
    }

    /// Returns the source that the work's revision names for its cluster.
    async fn source_by_spec(&mut self, target: &RenderTarget) -> Option<RenderedSource> {
        let revision = &target.work.as_ref()?.provenance.revision;
        let template = self.store.template(&self.ctx, revision).await.ok()?;
        let choice = layers::choose(&template, &target.facts.as_ref()?.0.labels).ok()??;
        Some(RenderedSource::of(&choice, None))
    }

    /// Adds render errors, refused writes and slow renders to the plan's states, for the status.
    pub(super) fn add_obstacles(&mut self, selection: &Selection, plan: &mut RolloutPlan) {
        let mut failed_removals = std::mem::take(&mut self.failed_removals);
        let planned = selection.targets.iter().zip(&plan.actions);
        for ((target, action), state) in planned.zip(&mut plan.states) {
            let obstacle = match action {
                Some(TargetAction::Revision(revision)) if target.render_error.is_none() => {
                    self.renders.render_error(&target.name, revision)
                }
                Some(TargetAction::Empty | TargetAction::Delete) => failed_removals
                    .remove_entry(&target.name)
                    .map(|(name, refusal)| {
                        let problem = refusal.1.clone();
                        self.failed_removals.insert(name, refusal);
                        problem
                    }),
                _ => None,
            };
            match (obstacle, self.renders.notice(&target.name)) {
                (Some(error), _) if !error.is_waiting() => {
                    *state = TargetState::Unrenderable(error)
                }
                (None, Some(notice)) if *state == TargetState::Queued => {
                    *state = TargetState::Updating(notice)
                }
                _ => {}
            }
        }
    }

    pub(super) fn render_key(
        &self,
        cluster: &str,
        render_target: &RenderTarget,
        revision: String,
    ) -> Option<RenderKey> {
        let work = render_target.work.as_ref().map(|work| {
            let provenance = &work.provenance;
            let digest = Digest::of_parts([
                &provenance.revision,
                &provenance.inputs,
                &provenance.capabilities,
                &provenance.spec,
                &work.digest,
            ]);
            // Only a chart's render depends on whether its release is installed.
            (
                digest,
                work.spec.release.as_ref().map(|_| work.release),
                work.lacks_content,
            )
        });
        Some(RenderKey {
            revision,
            facts: render_target.facts.as_ref()?.1,
            secrets: self.values.version(cluster),
            losses: self.ctx.content_store.losses(),
            work,
        })
    }

    pub(super) async fn write_works(
        &mut self,
        addon: &Addon,
        selection: &Selection,
        writes: Vec<(usize, WorkWrite)>,
        lease_guard: &LeaseGuard,
    ) {
        let ctx = &*self.ctx;
        // A large batch takes seconds, and must not go on past a pause or an undo.
        let is_still_due = || {
            let state = |it: &Addon| (it.meta.identity(), it.meta.pause.clone(), it.meta.deleting);
            lease_guard.is_held()
                && ctx
                    .cache
                    .addon(&addon.name)
                    .is_some_and(|it| state(&it) == state(addon))
        };
        let only_uids = writes
            .iter()
            .all(|(_, write)| matches!(write, WorkWrite::Annotations(_)));
        let each = writes.into_iter().map(|(n, write)| async move {
            let (cluster, target) = (&selection.targets[n].name, &selection.render_targets[n]);
            let renders = matches!(write, WorkWrite::Spec(_));
            // An emptied work is deleted once its agent has removed everything.
            let is_emptied = |work: &GeneratedWork| work.provenance.is_emptied() && !work.deleting;
            let ends_removal = matches!(write, WorkWrite::Delete(_))
                && !addon.meta.deleting
                && target.work.as_ref().is_some_and(is_emptied);
            let outcome = match is_still_due() {
                true => write::perform(ctx, addon, cluster, target, write).await,
                false => Ok(None),
            };
            (cluster, renders, ends_removal, outcome)
        });
        let outcomes: Vec<_> = futures::stream::iter(each.collect::<Vec<_>>())
            .buffer_unordered(ctx.write_limits.of_addon)
            .collect()
            .await;
        let (mut newest, mut removed) = (0, Vec::new());
        for (cluster, renders, ends_removal, outcome) in outcomes {
            let error = match outcome {
                Ok(Some(version)) => {
                    newest = newest.max(version);
                    self.failed_removals.remove(cluster);
                    removed.extend(ends_removal.then_some(cluster.as_str()));
                    continue;
                }
                Err(error) if error.is_transient() && !error.is_conflict() => Problem::from(error),
                Err(error) if !error.is_conflict() && !error.is_not_found() => Problem::clipped(
                    Reason::WorkRefused,
                    format!("the hub's API server refuses the change to its work: {error}"),
                ),
                // The cache was stale. The watch will soon show what has changed.
                Ok(None) | Err(_) => {
                    self.wake_at([Timestamp::now() + SignedDuration::from_millis(500)]);
                    continue;
                }
            };
            let retry_at = Timestamp::now() + REMOVAL_RETRY;
            match renders {
                true => {
                    self.inlines.record_failure(cluster, error.clone());
                    self.renders.record_failure(cluster, error);
                }
                false if only_uids => self.uids_retry_at = retry_at,
                false => drop(
                    self.failed_removals
                        .insert(cluster.clone(), (retry_at, error)),
                ),
            }
            self.wake.notify_one();
        }
        self.ctx.record(addon, changes::of_removals(&removed));
        self.ctx.cache.wait_for_work(newest).await;
    }
}
