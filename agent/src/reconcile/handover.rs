//! Releases a work to another agent instance, or takes one over.
//!
//! A label on the AppliedWork names the instance that runs the work. Another instance changes it
//! only while holding that instance's Lease, so the old one has stopped before the new one starts.

use pennant_api::{Reason, applied::UpdatePhase, instance::Instance};
use pennant_runtime::{client, lease::Lease};

use super::{
    WorkReconciler,
    plan::Lifecycle,
    run::Requeue,
    status::{self, WorkResult},
};
use crate::{
    cluster::{ApiResult, bundle_store},
    desired::DesiredWork,
};

impl WorkReconciler {
    pub(super) fn is_foreign(&self) -> bool {
        (self.applied_work.holder.as_ref())
            .is_some_and(|holder| *holder != self.ctx.writer.instance)
    }

    /// Takes over, releases or retires the work. Returns `None` if this instance is to run it.
    pub(super) async fn hand_over(&mut self, desired: &DesiredWork) -> ApiResult<Option<Requeue>> {
        let registry = &self.ctx.registry;
        if !self.applied_work.exists() && registry.read(|works| works.is_foreign(&self.name)) {
            self.applied_work.reload().await?;
        }
        let (holder, own) = (self.applied_work.holder.as_ref(), &self.ctx.writer.instance);
        match Lifecycle::of(holder, own, &desired.intent, self.revision > 0) {
            Lifecycle::Running => return Ok(None),
            Lifecycle::TakingOver(holder) => {
                self.take_from(&holder, desired).await?;
                return Ok(Some(Requeue::now()));
            }
            Lifecycle::Releasing => self.release_work().await?,
            Lifecycle::Retiring => {}
        }
        Ok(Some(self.retire()))
    }

    async fn release_work(&mut self) -> ApiResult<()> {
        // The work may never be taken over, so its dependents must not wait for its update.
        let update = &mut self.state.dependencies.drain.update;
        update.take_if(|update| update.phase != UpdatePhase::Applying);
        self.store_spec(self.applied_work.work_generation).await?;
        self.applied_work.hand_to(&Instance::released()).await?;
        tracing::info!("let the work go");
        Ok(())
    }

    /// Takes the work from `holder`. Returns early if the order or the AppliedWork changes.
    async fn take_from(&mut self, holder: &Instance, desired: &DesiredWork) -> ApiResult<()> {
        if *holder == Instance::released() {
            return self.take(holder).await;
        }
        let message = format!(
            "waiting for the instance {holder} to let go, or for its Lease to run out; if it runs and cannot reach the hub, stop it"
        );
        let outcome = WorkResult::waiting(Reason::HandingOver, message);
        let status = status::status(&outcome, Vec::new(), &[], Vec::new());
        self.publish(desired, self.revision, status);
        self.reported_revision = None;

        let ctx = self.ctx.clone();
        let lock = ctx.lease_locks.of(holder);
        let mut lease = Lease::new(
            ctx.client.clone(),
            &ctx.writer.namespace,
            &holder.agent_name(),
            ctx.lease_duration,
        );
        let borrowing = async {
            let lock = lock.lock().await;
            lease.acquire(|_| {}).await;
            lock
        };
        let waker = ctx.registry.waker(&self.name);
        let _lock = tokio::select! {
            lock = borrowing => lock,
            () = waker.notified() => return Ok(()),
        };
        // The takeover must end within the Lease, or it could race with a restarted old instance.
        let taken = tokio::time::timeout(ctx.lease_duration / 2, self.take(holder)).await;
        lease.release(None).await;
        taken.map_err(|_| client::Error::Transport("the handover took too long".to_owned()))?
    }

    /// Reads everything before it changes the label, so a lost response leaves nothing undone.
    async fn take(&mut self, holder: &Instance) -> ApiResult<()> {
        let (ctx, name) = (self.ctx.clone(), self.name.clone());
        self.applied_work.reload().await?;
        if self.applied_work.holder.as_ref() != Some(holder) {
            return Ok(());
        }
        let (namespace, key) = (&ctx.writer.namespace, &ctx.hmac_key);
        let mut stores = bundle_store::load(&ctx.client, namespace, key, Some(&name)).await?;
        let store = stores.remove(&name).unwrap_or_default();
        let applied_work = std::mem::replace(&mut self.applied_work, ctx.applied_work(&name));
        *self = Self {
            revision: self.revision,
            ..Self::new(ctx.clone(), store, applied_work)
        };
        self.state.dependencies.drain.handed_over = true;
        let inventory = self.applied_work.inventory.clone();
        (ctx.registry).record(&name, inventory, self.state.dependencies.clone());
        ctx.registry
            .acknowledge(&name, self.applied_work.reports_paused());
        self.applied_work.hand_to(&ctx.writer.instance).await?;
        tracing::info!(from = %holder, "took the work over");
        Ok(())
    }
}
