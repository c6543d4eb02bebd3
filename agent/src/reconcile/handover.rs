//! Letting a work go to another instance, and taking one over.
//!
//! A label on the AppliedWork says which instance runs the work. Only that instance changes it, or
//! another while it holds that one's Lease. So the old one has stopped before the new one starts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use pennant_api::{Reason, applied::UpdatePhase, instance::Instance};
use pennant_runtime::{client, lease::Lease};

use super::{WorkReconciler, run::Requeue, status, status::WorkResult};
use crate::{
    cluster::bundle_store,
    desired::{DesiredWork, Intent},
};

/// Has works take turns at another instance's Lease, so that one does not give it back under another.
#[derive(Default)]
pub struct LeaseLocks(parking_lot::Mutex<BTreeMap<Instance, Arc<tokio::sync::Mutex<()>>>>);

impl WorkReconciler {
    pub(super) fn is_foreign(&self) -> bool {
        (self.applied_work.holder.as_ref()).is_some_and(|holder| *holder != self.agent.instance)
    }

    /// `None` if the work is this instance's to run.
    pub(super) async fn hand_over(
        &mut self,
        desired: &DesiredWork,
    ) -> Result<Option<Requeue>, client::Error> {
        let agent = self.agent.clone();
        if !self.applied_work.exists() && agent.registry.read(|works| works.is_foreign(&self.name))
        {
            self.applied_work.reload(&agent, &self.name).await?;
        }
        let other = self
            .applied_work
            .holder
            .clone()
            .filter(|_| self.is_foreign());
        let is_wanted =
            self.revision > 0 && !matches!(desired.intent, Intent::Release | Intent::Orphan);
        match other {
            None if !matches!(desired.intent, Intent::Release) => return Ok(None),
            Some(holder) if is_wanted => {
                self.take_from(&holder, desired).await?;
                return Ok(Some(Requeue::after(Duration::ZERO)));
            }
            None if self.applied_work.exists() => self.release_work().await?,
            _ => {}
        }
        Ok(Some(Requeue {
            retired: agent.registry.retire(&self.name, self.revision),
            ..Requeue::after(Duration::ZERO)
        }))
    }

    async fn release_work(&mut self) -> Result<(), client::Error> {
        // Nobody may take it, and its dependents must not wait for that.
        let update = &mut self.memory.dependencies.drain.update;
        update.take_if(|update| update.phase != UpdatePhase::Applying);
        self.store_memory(self.applied_work.work_generation).await?;
        self.applied_work
            .hand_to(&self.agent, &self.name, &Instance::released())
            .await?;
        tracing::info!("let the work go");
        Ok(())
    }

    /// Returns early if the order or the AppliedWork changes.
    async fn take_from(
        &mut self,
        holder: &Instance,
        desired: &DesiredWork,
    ) -> Result<(), client::Error> {
        if *holder == Instance::released() {
            return self.take(holder).await;
        }
        let message = format!(
            "waiting for the instance {holder} to let go, or for its Lease to run out; if it runs and cannot reach the hub, stop it"
        );
        let status = status::status(
            &WorkResult::Waiting(Reason::HandingOver, message),
            Vec::new(),
            &[],
            Vec::new(),
        );
        self.publish(desired, self.revision, status);
        self.answered = None;

        let agent = self.agent.clone();
        let lock = agent
            .lease_locks
            .0
            .lock()
            .entry(holder.clone())
            .or_default()
            .clone();
        let mut lease = Lease::new(
            agent.client.clone(),
            &agent.namespace,
            &holder.agent_name(),
            agent.lease_duration,
        );
        let borrowing = async {
            let lock = lock.lock().await;
            lease.acquire(|_| {}).await;
            lock
        };
        let waker = agent.registry.waker(&self.name);
        let _lock = tokio::select! {
            lock = borrowing => lock,
            () = waker.notified() => return Ok(()),
        };
        // A claim that outlasted the Lease would meet the old instance, started again.
        let taken = tokio::time::timeout(agent.lease_duration / 2, self.take(holder)).await;
        lease.release().await;
        taken.unwrap_or_else(|_| {
            Err(client::Error::Transport(
                "the handover took too long".to_owned(),
            ))
        })
    }

    /// All is read before the claim, so a claim whose answer is lost leaves nothing undone.
    async fn take(&mut self, holder: &Instance) -> Result<(), client::Error> {
        let (agent, name) = (self.agent.clone(), self.name.clone());
        self.applied_work.reload(&agent, &name).await?;
        if self.applied_work.holder.as_ref() != Some(holder) {
            return Ok(());
        }
        let mut stores =
            bundle_store::load(&agent.client, &agent.namespace, &agent.key, Some(&name)).await?;
        let (store, applied_work) = (
            stores.remove(&name).unwrap_or_default(),
            std::mem::take(&mut self.applied_work),
        );
        *self = Self {
            revision: self.revision,
            ..Self::new(agent.clone(), name.clone(), store, applied_work)
        };
        self.memory.dependencies.drain.handed_over = true;
        agent.registry.record(
            &name,
            self.applied_work.inventory.clone(),
            self.memory.dependencies.clone(),
        );
        agent
            .registry
            .acknowledge(&name, self.applied_work.reports_paused());
        self.applied_work
            .hand_to(&agent, &name, &agent.instance)
            .await?;
        tracing::info!(from = %holder, "took the work over");
        Ok(())
    }
}
