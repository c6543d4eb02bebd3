//! One task per work. It sleeps until something changes, makes a pass, and stores and reports the result.
//!
//! | Module | Job |
//! |---|---|
//! | `run` | what a pass knows and remembers |
//! | `place` | matches manifests to served kinds |
//! | `flow` | the order of a pass: enforcing, removing or only looking |
//! | `object`, `decide`, `sync`, `update`, `write` | one object: its state, what to do, doing it, and the requests |
//! | `recreate`, `scarce`, `nulls`, `mutations` | what the server refuses or changes in a write |
//! | `helm_release`, `hooks`, `prune`, `spare`, `retention` | Helm hooks, pruning, and what is released instead |
//! | `observe`, `failure`, `report`, `publish`, `secrecy` | health, errors and status, and what they must not say |
//! | `compare`, `unlisted`, `resume`, `local_patches`, `ahead` | hand edits: showing them, and keeping them until the hub has them |
//! | `handover`, `draining`, `adopt` | between instances, before an update, and from another tool |

mod adopt;
mod cache;
pub mod context;
pub mod diff;
mod drain;
mod error;
mod handover;
mod helm_release;
mod hooks;
mod local_patches;
mod mapping;
mod object;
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
use pennant_api::{
    Problem, Reason,
    applied::{Dependencies, DrainState},
    condition, names, pause,
    pause::Pause,
    status::{ResourceState, WorkStatus},
};
use pennant_proto::v1;
use pennant_runtime::{backoff::Backoff, client, panic};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tracing::Instrument;

use self::{
    context::Context,
    local_patches::LocalPatches,
    run::{ReconcileRun, Requeue, WorkState},
    status::WorkResult,
};
use crate::{
    cluster::{
        applied_work::AppliedWorkStore,
        bundle_store::{BundleStore, StoredWork},
    },
    concurrency::Slot,
    desired::{DesiredWork, Intent},
    registry::Snapshot,
};

/// How often the agent's own records may fail to be written before the hub is told.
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
    /// The revision that the AppliedWork's status is known to answer.
    answered: Option<u64>,
    /// What the last pass told the hub and left to be stored.
    unstored_status: Option<WorkStatus>,
    /// Since when the AppliedWork has been behind what the hub was told.
    behind_since: Option<Instant>,
    /// The last write of the AppliedWork failed, so what it holds is not known.
    needs_reload: bool,
    /// Steps in a row that could not use the work's records.
    failures: u32,
    /// The last reason and message that were logged.
    logged: String,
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
            answered: None,
            unstored_status: None,
            behind_since: None,
            needs_reload: false,
            failures: 0,
            logged: String::new(),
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
            // The pass sees all that has happened so far, so none of it calls for another.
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
            self.unstored_status = None;
            let outcome = match self.needs_reload {
                true => match self.reload().await {
                    Ok(()) => continue,
                    Err(error) => Err(error),
                },
                // Boxed, so that a work at rest does not carry the room for a pass.
                false => match panic::recover(Box::pin(self.reconcile(&snapshot))).await {
                    Ok(outcome) => outcome,
                    Err(panic) => Ok(self.report_panic(&snapshot, &panic)),
                },
            };
            drop(slot);
            let outcome = match outcome {
                // It can be worked out from the objects again, so it gives way to other works, and
                // to this one's next pass.
                Ok(requeue) if self.unstored_status.is_some() => {
                    let since = *self.behind_since.get_or_insert_with(Instant::now);
                    tokio::select! {
                        biased;
                        _slot = ctx.limits.for_deferred_status(since) => {
                            self.behind_since = None;
                            Box::pin(self.store_deferred_status()).await.map(|()| requeue)
                        }
                        () = wait_until_due(&requeue, &waker, &mut changes) => Ok(Requeue::after(Duration::ZERO)),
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
                    (self.needs_reload, self.failures) = (true, self.failures + 1);
                    if self.failures >= UNREPORTED_FAILURES {
                        self.report_failure(&snapshot, &error);
                    }
                    let soon = error.is_conflict() && self.failures < UNREPORTED_FAILURES;
                    Requeue::after(if soon {
                        Duration::ZERO
                    } else {
                        retry.next_delay()
                    })
                }
            };
            wait_until_due(&requeue, &waker, &mut changes).await;
        }
    }

    /// Waits for a turn, for as long as the next pass would be the first for a bundle.
    async fn wait_for_slot(&self, waker: &Notify) -> Option<Slot> {
        let mut slot = pin!(self.ctx.limits.for_bundle());
        loop {
            let now = Timestamp::now();
            let snapshot = self.ctx.registry.snapshot(&self.name, now)?;
            let desired = snapshot.desired.as_ref()?;
            let is_new = snapshot.revision != self.revision
                && desired.bundle()?.digest != self.state.release.digest;
            // A handover only waits, and a result that is not stored yet must not grow old in line.
            let may_wait = self.unstored_status.is_none()
                && pauses(desired, &snapshot, now).is_empty()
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

    async fn reconcile(&mut self, snapshot: &Snapshot) -> Result<Requeue, client::Error> {
        let (ctx, now) = (self.ctx.clone(), Timestamp::now());
        self.applied_work.catch_up(&snapshot.meta);
        if std::mem::replace(&mut self.revision, snapshot.revision) != snapshot.revision {
            self.state.reset_backoff();
        }
        let desired = snapshot.desired.clone().unwrap_or_else(nil_work);
        if let Some(requeue) = self.hand_over(&desired).await? {
            return Ok(requeue);
        }
        let desired = self.overlaid(&desired, snapshot).await?;
        if matches!(desired.intent, Intent::Orphan) && !self.applied_work.exists() {
            return self.forget().await;
        }
        if snapshot.meta.pause_ends.is_some_and(|end| end <= now) {
            self.applied_work.annotate(pause::lifted().into()).await?;
            return Ok(Requeue::after(Duration::ZERO));
        }
        let pauses = pauses(&desired, snapshot, now);
        if snapshot.pause_arriving && pauses.is_empty() {
            return Ok(Requeue::after(Duration::from_secs(5)));
        }
        if ![0, self.state.released_in].contains(&desired.wire.generation) {
            self.state.released.clear();
            self.state.released_in = desired.wire.generation;
        }

        let last = self.last_enforced(&desired);
        let last = last.as_deref().and_then(DesiredWork::bundle);
        self.state.is_fallback =
            last.is_some_and(|bundle| bundle.digest != self.state.release.digest);
        let mut hold = self.hold(&desired, &pauses);
        if pauses.is_empty() {
            self.resume(&desired).await?;
        }
        let depends_on = desired.options.depends_on.iter();
        self.state.dependencies.depends_on = depends_on.map(|it| it.name.clone()).collect();
        let bundle = desired.bundle().filter(|_| hold.is_none());
        let drain_plan = (bundle
            .map(|bundle| self.plan_drain(&desired, bundle))
            .transpose())
        .unwrap_or_else(|problem| {
            hold = Some(WorkResult::Stalled(problem));
            None
        });
        if drain_plan.is_none() {
            self.suspend_drain(&desired);
        }
        let enforced = match (&hold, &drain_plan) {
            (_, Some(drain_plan)) => Some(drain_plan.enforced.clone()),
            (None, None) if self.state.inventory.is_empty() => None,
            _ => self.last_enforced(&desired),
        };
        let orders = StoredWork {
            latest: snapshot.desired.clone(),
            enforced: enforced.clone(),
        };
        if orders.latest.is_some() {
            self.store
                .save(&ctx.writer, &ctx.hmac_key, &self.name, orders)
                .await?;
        }
        ctx.registry.set_current(
            &self.name,
            desired.clone(),
            enforced.clone(),
            self.state.is_fallback && drain_plan.is_none(),
        );
        if snapshot
            .desired
            .as_ref()
            .is_some_and(|stored| self.local_patches.is_on_hub(stored))
        {
            // The list goes first, since a Secret that it names must not be missing.
            self.applied_work
                .annotate(json!({names::KEPT: null}))
                .await?;
            self.local_patches.delete(&ctx.writer).await?;
            return Ok(Requeue::after(Duration::ZERO));
        }

        let was_independent = self.applied_work.status.pauses.is_empty()
            && self.applied_work.dependencies == Dependencies::default();
        let run = ReconcileRun::begin(
            &ctx,
            &self.name,
            &desired,
            enforced.as_deref(),
            self.revision,
            &mut self.state,
            &mut self.applied_work,
        );
        let outcome = match (hold, drain_plan.as_ref().zip(run.enforced_bundle())) {
            (Some(outcome), _) => stages::observe(&run, outcome).await?,
            (None, Some((drain_plan, bundle))) => drain_plan.enforce(&run, bundle).await?,
            (None, None) if desired.bundle().is_none() => stages::remove(&run).await?,
            (None, None) => stages::observe(&run, WorkResult::Unfinished).await?,
        };
        if outcome == WorkResult::Removed && desired.is_removal() {
            drop(run);
            return self.forget().await;
        }
        let recorded = run.recorded().await;
        let can_defer_status_write = self.failures == 0
            && pauses.is_empty()
            && was_independent
            && run.can_defer_status_write(&recorded);
        if !can_defer_status_write || run.lock().halted {
            run.save().await?;
        }
        let Some((results, mut requeue)) = run.end() else {
            return Ok(Requeue::after(Duration::from_millis(10)));
        };
        if !pauses.is_empty() {
            ctx.registry.acknowledge(&self.name, true);
            ctx.registry.writes_ended(&self.name).await;
        }
        for end in pause::next_expiry(&pauses, now)
            .into_iter()
            .chain(snapshot.meta.pause_ends)
        {
            requeue.no_later_than(run::instant_of(end));
        }
        if self.local_patches.lost_problem(&self.name).is_some() {
            requeue.no_later_than(Instant::now() + local_patches::RECHECK);
        }
        let status = WorkStatus {
            installed: self.state.release.installed,
            ..status::status(&outcome, results, &self.state.released, pauses)
        };
        let record = &self.state.dependencies.drain;
        // Once it is Ready its update is over. One that is drained answers requests while paused too.
        if record.update.is_some()
            && condition::holds(&status.conditions, condition::READY).is_some()
            && drain_plan.is_some()
        {
            requeue.no_later_than(Instant::now());
        }
        requeue.on_others |= record.state == DrainState::Drained;
        if can_defer_status_write {
            // A diff needs to know what has been applied, whether or not that is stored yet.
            let inventory = match recorded.matches(&self.state.inventory) {
                true => recorded,
                false => Arc::new(self.state.inventory.clone()),
            };
            (ctx.registry).record(
                &self.name,
                inventory,
                self.applied_work.dependencies.clone(),
            );
            self.unstored_status = Some(WorkStatus {
                observed_generation: desired.wire.generation,
                ..status.clone()
            });
        } else {
            self.applied_work.write_status(status.clone()).await?;
        }
        self.publish(&desired, self.revision, status);
        Ok(requeue)
    }

    async fn store_deferred_status(&mut self) -> Result<(), client::Error> {
        let Some(status) = self.unstored_status.take() else {
            return Ok(());
        };
        self.store_memory(status.observed_generation).await?;
        (self.applied_work.write_status(status)).await
    }

    async fn store_memory(&mut self, generation: i64) -> Result<(), client::Error> {
        let WorkState {
            inventory,
            release,
            dependencies,
            ..
        } = &self.state;
        (self.applied_work)
            .write_spec(inventory, release, dependencies, generation)
            .await
    }

    /// The hub's order, with the patches that were kept on this cluster and that it lacks.
    async fn overlaid(
        &mut self,
        desired: &Arc<DesiredWork>,
        snapshot: &Snapshot,
    ) -> Result<Arc<DesiredWork>, client::Error> {
        if self
            .local_patches
            .refresh(&self.ctx.writer, &self.name, &snapshot.meta.patch_secrets)
            .await?
        {
            self.state.reset_backoff();
        }
        Ok(self.local_patches.overlay(&self.ctx.hmac_key, desired))
    }

    /// Why this pass may not write, if it may not.
    fn hold(&self, desired: &DesiredWork, pauses: &[Pause]) -> Option<WorkResult> {
        let executor = desired.executor().or_else(|| {
            self.store
                .stored
                .enforced
                .as_ref()
                .filter(|_| desired.is_removal())?
                .executor()
        });
        let has_objects = desired.bundle().is_some() || !self.state.inventory.is_empty();
        Some(match &desired.intent {
            Intent::Nil => WorkResult::Nil,
            Intent::Orphan | Intent::Release => WorkResult::Orphan,
            Intent::Stall(problem) => WorkResult::Stalled(problem.clone()),
            _ if !pauses.is_empty() => WorkResult::Paused,
            Intent::Apply(_) if let Some(problem) = self.local_patches.lost_problem(&self.name) => {
                WorkResult::Stalled(problem)
            }
            _ if self.ctx.require_executor && executor.is_none() && has_objects => {
                WorkResult::Stalled(Problem::new(
                    Reason::ExecutorRequired,
                    "this agent runs with --require-executor; set spec.executor",
                ))
            }
            Intent::Apply(_) | Intent::Empty | Intent::Remove => return None,
        })
    }

    async fn reload(&mut self) -> Result<(), client::Error> {
        self.applied_work.reload().await?;
        self.needs_reload = false;
        if self.is_foreign() {
            return Ok(());
        }
        // It may be a record that this task has never seen, restored or made by hand.
        self.state
            .inventory
            .merge(self.applied_work.inventory.groups());
        if self.applied_work.release.number > self.state.release.number {
            self.state.release = self.applied_work.release.clone();
        }
        self.applied_work.share_claims();
        Ok(())
    }

    /// Deletes the work's records. The order goes last, so that a crash in between resumes here.
    async fn forget(&mut self) -> Result<Requeue, client::Error> {
        self.local_patches.delete(&self.ctx.writer).await?;
        self.applied_work.delete().await?;
        self.state = WorkState::default();
        self.store.clear(&self.ctx.writer, &self.name).await?;
        tracing::info!("forgot the work");
        Ok(Requeue {
            retired: self.ctx.registry.retire(&self.name, self.revision),
            ..Requeue::after(Duration::ZERO)
        })
    }
}

/// Waits until the next pass is due.
async fn wait_until_due(requeue: &Requeue, waker: &Notify, changes: &mut watch::Receiver<()>) {
    tokio::select! {
        () = waker.notified() => {}
        _ = changes.changed(), if requeue.on_others => {}
        () = tokio::time::sleep_until(requeue.at.unwrap_or_else(Instant::now)), if requeue.at.is_some() => {}
    }
}

/// The pauses that stop this work. A removal goes ahead despite them.
fn pauses(desired: &DesiredWork, snapshot: &Snapshot, now: Timestamp) -> Vec<Pause> {
    let all = desired.pauses.iter().chain(&snapshot.meta.pause);
    all.filter(|pause| pause.stops_writes(now) && !desired.is_removal())
        .cloned()
        .collect()
}

/// Stands in for an order that was lost. Like any silence, it removes nothing.
fn nil_work() -> Arc<DesiredWork> {
    let nil = v1::Order {
        intent: Some(v1::order::Intent::Nil(v1::Nil {})),
        ..v1::Order::default()
    };
    DesiredWork::read(nil, None, &[])
}
