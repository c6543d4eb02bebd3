//! Letting a work go to another instance, and taking one over.
//!
//! A label on the AppliedWork says which instance runs the work. Only that instance changes it, or
//! another while it holds that one's Lease. So the old one has stopped before the new one starts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use pennant_api::{Reason, applied::UpdatePhase, instance::Instance};
use pennant_runtime::{client, lease::Lease};

use super::{Worker, pass::Next, report, report::Verdict};
use crate::{
    cluster::store,
    order::{Intent, Order},
};

/// Has works take turns at another instance's Lease, so that one does not give it back under another.
#[derive(Default)]
pub struct Turns(parking_lot::Mutex<BTreeMap<Instance, Arc<tokio::sync::Mutex<()>>>>);

impl Worker {
    pub(super) fn is_foreign(&self) -> bool {
        (self.ledger.holder.as_ref()).is_some_and(|holder| *holder != self.agent.instance)
    }

    /// `None` if the work is this instance's to run.
    pub(super) async fn hand_over(&mut self, order: &Order) -> Result<Option<Next>, client::Error> {
        let agent = self.agent.clone();
        if !self.ledger.exists() && agent.roster.read(|board| board.is_foreign(&self.name)) {
            self.ledger.reload(&agent, &self.name).await?;
        }
        let other = self.ledger.holder.clone().filter(|_| self.is_foreign());
        let is_wanted =
            self.revision > 0 && !matches!(order.intent, Intent::Release | Intent::Orphan);
        match other {
            None if !matches!(order.intent, Intent::Release) => return Ok(None),
            Some(holder) if is_wanted => {
                self.take_from(&holder, order).await?;
                return Ok(Some(Next::after(Duration::ZERO)));
            }
            None if self.ledger.exists() => self.let_go().await?,
            _ => {}
        }
        Ok(Some(Next {
            retired: agent.roster.retire(&self.name, self.revision),
            ..Next::after(Duration::ZERO)
        }))
    }

    async fn let_go(&mut self) -> Result<(), client::Error> {
        // Nobody may take it, and its dependents must not wait for that.
        let update = &mut self.memory.ties.drain.update;
        update.take_if(|update| update.phase != UpdatePhase::Applying);
        self.store_memory(self.ledger.work_generation).await?;
        self.ledger
            .hand_to(&self.agent, &self.name, &Instance::released())
            .await?;
        tracing::info!("let the work go");
        Ok(())
    }

    /// Returns early if the order or the AppliedWork changes.
    async fn take_from(&mut self, holder: &Instance, order: &Order) -> Result<(), client::Error> {
        if *holder == Instance::released() {
            return self.take(holder).await;
        }
        let message = format!(
            "waiting for the instance {holder} to let go, or for its Lease to run out; if it runs and cannot reach the hub, stop it"
        );
        let status = report::status(
            &Verdict::Waiting(Reason::HandingOver, message),
            Vec::new(),
            &[],
            Vec::new(),
        );
        self.publish(order, self.revision, status);
        self.answered = None;

        let agent = self.agent.clone();
        let turn = agent
            .handovers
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
            let turn = turn.lock().await;
            lease.acquire(|_| {}).await;
            turn
        };
        let waker = agent.roster.waker(&self.name);
        let _turn = tokio::select! {
            turn = borrowing => turn,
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
        self.ledger.reload(&agent, &name).await?;
        if self.ledger.holder.as_ref() != Some(holder) {
            return Ok(());
        }
        let mut stores =
            store::load(&agent.client, &agent.namespace, &agent.key, Some(&name)).await?;
        let (store, ledger) = (
            stores.remove(&name).unwrap_or_default(),
            std::mem::take(&mut self.ledger),
        );
        *self = Self {
            revision: self.revision,
            ..Self::new(agent.clone(), name.clone(), store, ledger)
        };
        self.memory.ties.drain.handed_over = true;
        agent.roster.record(
            &name,
            self.ledger.inventory.clone(),
            self.memory.ties.clone(),
        );
        agent.roster.acknowledge(&name, self.ledger.says_paused());
        self.ledger.hand_to(&agent, &name, &agent.instance).await?;
        tracing::info!(from = %holder, "took the work over");
        Ok(())
    }
}
