//! Carries out the goal that `plan` chose for a work, and reports the result.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use pennant_api::{
    applied::{Dependencies, DrainState},
    condition, names,
    pause::{self, Pause},
    status::WorkStatus,
};
use serde_json::json;
use tokio::time::Instant;

use super::{
    WorkReconciler,
    drain::DrainPlan,
    local_patches,
    plan::Goal,
    run::{self, Requeue},
    stages,
    status::{self, WorkResult},
};
use crate::{
    bundle::Bundle,
    cluster::{ApiResult, bundle_store::StoredWork},
    desired::DesiredWork,
    registry::Snapshot,
};

impl WorkReconciler {
    pub(super) async fn execute(
        &mut self,
        goal: Goal<&Bundle>,
        desired: &Arc<DesiredWork>,
        snapshot: &Snapshot,
        pauses: Vec<Pause>,
        now: Timestamp,
    ) -> ApiResult<Requeue> {
        let goal = self.prepare(goal, desired, !pauses.is_empty()).await?;
        let enforced = self.store_desired(&goal, desired, snapshot).await?;
        if pauses.is_empty() {
            self.ctx.registry.acknowledge(&self.name, false);
        }
        let from_hub = snapshot.desired.as_ref();
        if from_hub.is_some_and(|it| self.local_patches.is_on_hub(it)) {
            // Remove the annotation first, since a listed Secret that is missing stalls the work.
            let no_list = json!({names::KEPT: null});
            self.applied_work.annotate(no_list).await?;
            self.local_patches.delete(&self.ctx.writer).await?;
            return Ok(Requeue::now());
        }

        let may_defer = self.failures == 0
            && pauses.is_empty()
            && self.applied_work.status.pauses.is_empty()
            && self.applied_work.dependencies == Dependencies::default();
        let run = self.begin_run(desired, enforced.as_deref());
        let outcome = match (&goal, run.enforced_bundle()) {
            (Goal::Observe(outcome), _) => stages::observe(&run, outcome.clone()).await?,
            (Goal::Enforce(plan), Some(bundle)) => plan.enforce(&run, bundle).await?,
            (Goal::Enforce(_), None) => stages::observe(&run, WorkResult::Unfinished).await?,
            (Goal::Remove, _) => stages::remove(&run).await?,
        };
        if outcome == WorkResult::Removed && desired.is_removal() {
            drop(run);
            return self.forget().await;
        }
        let recorded = run.recorded().await;
        let defers = may_defer && run.can_defer_status_write(&recorded);
        if !defers || run.lock().halted {
            run.save().await?;
        }
        let Some((results, mut requeue)) = run.end() else {
            return Ok(Requeue::after(Duration::from_millis(10)));
        };
        let is_paused = !pauses.is_empty();
        if is_paused {
            self.ctx.registry.acknowledge(&self.name, true);
            self.ctx.registry.writes_ended(&self.name).await;
        }

        let pause_ends = [pause::next_expiry(&pauses, now), snapshot.meta.pause_ends];
        let status = WorkStatus {
            installed: self.state.release.installed,
            ..status::status(&outcome, results, &self.state.released, pauses)
        };
        self.schedule(&mut requeue, &goal, &status, pause_ends);
        match defers {
            true => self.defer_status(desired, &status, recorded),
            false => self.applied_work.write_status(status.clone()).await?,
        }
        if is_paused {
            self.ctx.registry.allow_edits(&self.name);
        }
        self.publish(desired, self.revision, status);
        Ok(requeue)
    }

    /// Resumes after a pause, and advances the drain record. A faulty drain rule stalls the work.
    async fn prepare(
        &mut self,
        goal: Goal<&Bundle>,
        desired: &Arc<DesiredWork>,
        is_paused: bool,
    ) -> ApiResult<Goal<DrainPlan>> {
        if ![0, self.state.released_in].contains(&desired.wire.generation) {
            self.state.released.clear();
            self.state.released_in = desired.wire.generation;
        }
        let last = self.last_enforced(desired);
        let last = last.as_deref().and_then(DesiredWork::bundle);
        self.state.is_fallback = last.is_some_and(|it| it.digest != self.state.release.digest);
        if !is_paused {
            self.resume(desired).await?;
        }
        let depends_on = desired.options.depends_on.iter();
        self.state.dependencies.depends_on = depends_on.map(|it| it.name.clone()).collect();
        let goal = match goal {
            Goal::Enforce(bundle) => match self.plan_drain(desired, bundle) {
                Ok(plan) => return Ok(Goal::Enforce(plan)),
                Err(problem) => Goal::Observe(WorkResult::Stalled(problem)),
            },
            Goal::Observe(outcome) => Goal::Observe(outcome),
            Goal::Remove => Goal::Remove,
        };
        self.suspend_drain(desired);
        Ok(goal)
    }

    /// Stores the latest and the enforced bundle before any object is written. Returns the latter.
    async fn store_desired(
        &mut self,
        goal: &Goal<DrainPlan>,
        desired: &Arc<DesiredWork>,
        snapshot: &Snapshot,
    ) -> ApiResult<Option<Arc<DesiredWork>>> {
        let enforced = match goal {
            Goal::Enforce(plan) => Some(plan.enforced.clone()),
            Goal::Remove if self.state.inventory.is_empty() => None,
            Goal::Remove | Goal::Observe(_) => self.last_enforced(desired),
        };
        let (ctx, work) = (&self.ctx, &self.name);
        if snapshot.desired.is_some() {
            let stored = StoredWork {
                latest: snapshot.desired.clone(),
                enforced: enforced.clone(),
            };
            let saving = self.store.save(&ctx.writer, &ctx.hmac_key, work, stored);
            saving.await?;
        }
        let is_fallback = self.state.is_fallback && !matches!(goal, Goal::Enforce(_));
        (ctx.registry).set_current(work, desired.clone(), enforced.clone(), is_fallback);
        Ok(enforced)
    }

    /// Adds the work's own reasons for another reconcile to those that its objects gave.
    fn schedule(
        &self,
        requeue: &mut Requeue,
        goal: &Goal<DrainPlan>,
        status: &WorkStatus,
        pause_ends: [Option<Timestamp>; 2],
    ) {
        for end in pause_ends.into_iter().flatten() {
            requeue.no_later_than(run::instant_of(end));
        }
        if self.local_patches.lost_problem(&self.name).is_some() {
            requeue.no_later_than(Instant::now() + local_patches::RECHECK);
        }
        let drain = &self.state.dependencies.drain;
        // Once the work is Ready, its update is over.
        let is_ready = condition::find_true(&status.conditions, condition::READY).is_some();
        if drain.update.is_some() && is_ready && matches!(goal, Goal::Enforce(_)) {
            requeue.no_later_than(Instant::now());
        }
        // A drained work answers requests to drain even while it is paused.
        requeue.on_others |= drain.state == DrainState::Drained;
    }
}
