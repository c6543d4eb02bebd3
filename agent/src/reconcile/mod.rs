//! Reconciles works. Each work has one task, which sleeps until something changes, makes one *run*
//! over the work's objects, and then stores and reports the status. An *order* is what the hub
//! sends for a work, and [`DesiredWork`] is its parsed form.
//!
//! | Modules, from the top | Job |
//! |---|---|
//! | this one | the loop: wait, reconcile, requeue |
//! | `execute` | carries out a goal, and reports the result |
//! | `handover`, `resume`, `drain`, `status_writer` | handovers, resumes, drains, status writes |
//! | `plan` | decides the lifecycle state and the next action |
//! | `stages` | the order of a run that enforces, removes or observes |
//! | `hooks`, `prune`, `adopt`, `helm_release`, `retention`, `diff` | one stage each |
//! | `object` | one object: what to do, doing it, and the deletion guard |
//! | `run`, `mapping`, `local_patches` | a run's state, served kinds, locally kept edits |
//! | `context`, `cache`, `error`, `status` | plain data, and the status computed from it |

mod adopt;
mod cache;
pub mod context;
pub mod diff;
mod drain;
mod error;
mod execute;
mod handover;
mod helm_release;
mod hooks;
mod local_patches;
mod mapping;
mod object;
mod plan;
mod prune;
mod resume;
mod retention;
mod run;
mod stages;
pub mod status;
mod status_writer;

use std::{pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use pennant_api::{pause, status::ResourceState};
use pennant_runtime::{backoff::Backoff, panic};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tracing::Instrument;

use self::{
    context::Context,
    local_patches::LocalPatches,
    plan::{WorkAction, WorkSnapshot},
    run::{ReconcileRun, Requeue, WorkState},
    status_writer::StatusSync,
};
use crate::{
    cluster::{ApiResult, applied_work::AppliedWorkStore, bundle_store::BundleStore},
    concurrency::Slot,
    desired::DesiredWork,
    registry::Snapshot,
};

/// How many reconciles in a row must fail before the hub is told.
const UNREPORTED_FAILURES: u32 = 4;

pub struct WorkReconciler {
    ctx: Arc<Context>,
    name: String,
    store: BundleStore,
    applied_work: AppliedWorkStore,
    state: WorkState,
    local_patches: LocalPatches,
    drain_clock: drain::DrainClock,
    revision: u64,
    /// The revision that the AppliedWork's status is known to describe.
    reported_revision: Option<u64>,
    status_sync: StatusSync,
    /// When a status was first deferred. Later runs keep it, so they cannot defer for ever.
    deferred_since: Option<Instant>,
    /// How many reconciles in a row could not use the work's own records.
    failures: u32,
    /// The generation, pause state and Ready reason that were last logged.
    last_logged: String,
}

impl WorkReconciler {
    pub fn new(ctx: Arc<Context>, store: BundleStore, applied_work: AppliedWorkStore) -> Self {
        let resources = applied_work.status.resources.iter();
        let state = WorkState {
            inventory: (*applied_work.inventory).clone(),
            release: applied_work.release.clone(),
            dependencies: applied_work.dependencies.clone(),
            released: resources
                .filter(|entry| entry.state == ResourceState::Released)
                .cloned()
                .collect(),
            released_in: applied_work.work_generation,
            ..WorkState::default()
        };
        Self {
            ctx,
            name: applied_work.work.clone(),
            store,
            applied_work,
            state,
            local_patches: LocalPatches::default(),
            drain_clock: drain::DrainClock::default(),
            revision: 0,
            reported_revision: None,
            status_sync: StatusSync::Stored,
            deferred_since: None,
            failures: 0,
            last_logged: String::new(),
        }
    }

    pub async fn run(self) {
        let span = tracing::info_span!("work", work = self.name);
        self.run_loop().instrument(span).await;
    }

    async fn run_loop(mut self) {
        let ctx = self.ctx.clone();
        let waker = ctx.registry.waker(&self.name);
        let mut changes = ctx.registry.changes();
        let mut retry = Backoff::quick();
        loop {
            let slot = self.wait_for_slot(&waker).await;
            // This reconcile sees every change so far, so discard the pending wake-ups.
            waker.notified().now_or_never();
            changes.mark_unchanged();
            let Some(snapshot) = ctx.registry.snapshot(&self.name, Timestamp::now()) else {
                if let Err(error) = Box::pin(self.store_deferred_status()).await {
                    tracing::warn!(%error, "cannot store the last status before stopping");
                }
                return;
            };
            if !snapshot.hub_synced_or_timed_out || !ctx.writer.lease_guard.is_held() {
                tokio::select! {
                    () = ctx.writer.lease_guard.held(), if snapshot.hub_synced_or_timed_out => {}
                    _ = changes.changed() => {}
                }
                continue;
            }
            let outcome = match self.status_sync.begin_reconcile() {
                StatusSync::Unknown => match self.reload().await {
                    Ok(()) => continue,
                    Err(error) => Err(error),
                },
                // The future is boxed, so that an idle work does not hold the memory for a run.
                _ => panic::recover(Box::pin(self.reconcile(&snapshot)))
                    .await
                    .unwrap_or_else(|panic| Ok(self.report_panic(&snapshot, &panic))),
            };
            drop(slot);
            let outcome = match outcome {
                // A deferred status can be computed from the objects again, so storing it yields to
                // other works, and to this work's next run.
                Ok(requeue) if self.status_sync.is_deferred() => {
                    let since = *self.deferred_since.get_or_insert_with(Instant::now);
                    tokio::select! {
                        biased;
                        _slot = ctx.limits.for_deferred_status(since) => {
                            self.deferred_since = None;
                            Box::pin(self.store_deferred_status()).await.map(|()| requeue)
                        }
                        () = wait_until_due(&requeue, &waker, &mut changes) => Ok(Requeue::now()),
                    }
                }
                outcome => outcome,
            };
            let requeue = match outcome {
                Ok(Requeue { retired: true, .. }) => return,
                Ok(requeue) => {
                    self.failures = 0;
                    retry.reset();
                    requeue
                }
                Err(error) => {
                    self.status_sync = StatusSync::Unknown;
                    self.failures += 1;
                    if self.failures >= UNREPORTED_FAILURES {
                        self.report_failure(&snapshot, &error);
                    }
                    match error.is_conflict() && self.failures < UNREPORTED_FAILURES {
                        true => Requeue::now(),
                        false => Requeue::after(retry.next_delay()),
                    }
                }
            };
            wait_until_due(&requeue, &waker, &mut changes).await;
        }
    }

    /// Waits for a concurrency slot, but only while the next run would start a new bundle.
    async fn wait_for_slot(&self, waker: &Notify) -> Option<Slot> {
        let mut slot = pin!(self.ctx.limits.for_bundle());
        loop {
            let now = Timestamp::now();
            let snapshot = self.ctx.registry.snapshot(&self.name, now)?;
            let desired = snapshot.desired.as_ref()?;
            let is_new = snapshot.revision != self.revision
                && desired.bundle()?.digest != self.state.release.digest;
            // A deferred status and a pause must not be delayed, and a handover needs no slot.
            let may_wait = !self.status_sync.is_deferred()
                && plan::pauses(desired, &snapshot.meta, now).is_empty()
                && !self.ctx.registry.read(|works| works.is_foreign(&self.name));
            if !(is_new && may_wait) {
                return None;
            }
            tokio::select! {
                biased;
                slot = &mut slot => return Some(slot),
                () = waker.notified() => {}
            }
        }
    }

    /// Gathers a snapshot, asks `plan` for the next action, and takes it.
    async fn reconcile(&mut self, snapshot: &Snapshot) -> ApiResult<Requeue> {
        let (meta, now) = (&snapshot.meta, Timestamp::now());
        self.applied_work.catch_up(meta);
        if std::mem::replace(&mut self.revision, snapshot.revision) != snapshot.revision {
            self.state.reset_backoff();
        }
        let desired = snapshot.desired.clone().unwrap_or_else(DesiredWork::nil);
        if let Some(requeue) = self.hand_over(&desired).await? {
            return Ok(requeue);
        }
        let (ctx, patches) = (&self.ctx, &mut self.local_patches);
        let refreshing = patches.refresh(&ctx.writer, &self.name, &meta.patch_secrets);
        if refreshing.await? {
            self.state.reset_backoff();
        }
        let desired = patches.overlay(&ctx.hmac_key, &desired);
        let pauses = plan::pauses(&desired, meta, now);
        let enforced = self.store.stored.enforced.as_ref();
        let work = WorkSnapshot {
            has_applied_work: self.applied_work.exists(),
            has_inventory: !self.state.inventory.is_empty(),
            has_expired_pause: meta.pause_ends.is_some_and(|end| end <= now),
            is_paused: !pauses.is_empty(),
            pause_arriving: snapshot.pause_arriving,
            lost_patches: patches.lost_problem(&self.name),
            require_executor: ctx.require_executor,
            enforced_has_executor: enforced.is_some_and(|it| it.options.executor.is_some()),
        };
        match plan::next_action(&desired, &work) {
            WorkAction::Forget => self.forget().await,
            WorkAction::LiftExpiredPause => {
                self.applied_work
                    .annotate(pause::removal_patch().into())
                    .await?;
                Ok(Requeue::now())
            }
            WorkAction::AwaitOrder => Ok(Requeue::after(Duration::from_secs(5))),
            WorkAction::Run(goal) => self.execute(goal, &desired, snapshot, pauses, now).await,
        }
    }

    fn begin_run<'a>(
        &'a mut self,
        desired: &'a DesiredWork,
        enforced: Option<&'a DesiredWork>,
    ) -> ReconcileRun<'a> {
        let (ctx, work, revision) = (&self.ctx, &self.name, self.revision);
        let (state, applied_work) = (&mut self.state, &mut self.applied_work);
        ReconcileRun::begin(ctx, work, desired, enforced, revision, state, applied_work)
    }

    /// Ends the work's task, unless a newer order has arrived meanwhile.
    fn retire(&self) -> Requeue {
        Requeue {
            retired: self.ctx.registry.retire(&self.name, self.revision),
            ..Requeue::now()
        }
    }

    async fn reload(&mut self) -> ApiResult<()> {
        self.applied_work.reload().await?;
        self.status_sync = StatusSync::Stored;
        if self.is_foreign() {
            return Ok(());
        }
        // The AppliedWork may be new to this task, if it was restored or made by hand.
        self.state
            .inventory
            .merge(self.applied_work.inventory.groups());
        if self.applied_work.release.number > self.state.release.number {
            self.state.release = self.applied_work.release.clone();
        }
        self.applied_work.share_claims();
        Ok(())
    }

    /// Deletes the work's records. The stored order goes last, so a restart repeats this step.
    async fn forget(&mut self) -> ApiResult<Requeue> {
        self.local_patches.delete(&self.ctx.writer).await?;
        self.applied_work.delete().await?;
        self.state = WorkState::default();
        self.store.clear(&self.ctx.writer, &self.name).await?;
        tracing::info!("forgot the work");
        Ok(self.retire())
    }
}

/// Waits until the next run is due.
async fn wait_until_due(requeue: &Requeue, waker: &Notify, changes: &mut watch::Receiver<()>) {
    tokio::select! {
        () = waker.notified() => {}
        _ = changes.changed(), if requeue.on_others => {}
        () = tokio::time::sleep_until(requeue.at.unwrap_or_else(Instant::now)), if requeue.at.is_some() => {}
    }
}
