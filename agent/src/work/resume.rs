//! The end of a pause: the copy of its edits, and the bundle that they are measured against.

use std::sync::Arc;

use pennant_api::{Reason, condition, pause::Scope};
use pennant_runtime::client;

use super::{Worker, flow, pass::Pass};
use crate::order::Order;

impl Worker {
    /// If the stored bundle has been lost, the latest one is the best measure of hand edits.
    pub(super) fn last_enforced(&self, latest: &Arc<Order>) -> Option<Arc<Order>> {
        let stands_in = || {
            let mut entries = self.memory.inventory.iter();
            latest.bundle().is_some() && entries.any(|(_, entry)| entry.stamp.is_some())
        };
        (self.store.orders.enforced.clone()).or_else(|| stands_in().then(|| latest.clone()))
    }

    /// Before anything is undone: keeps the edits of pauses that have ended, and takes back the
    /// word that the work is paused.
    pub(super) async fn resume(&mut self, order: &Arc<Order>) -> Result<(), client::Error> {
        let agent = self.agent.clone();
        let whole = self.ledger.says_paused();
        if !order.is_removal()
            && (whole || self.memory.inventory.iter().any(|(_, entry)| entry.paused))
        {
            let enforced = self.last_enforced(order);
            let pass = Pass::begin(
                &agent,
                &self.name,
                order,
                enforced.as_deref(),
                self.revision,
                &mut self.memory,
                &mut self.ledger,
            );
            flow::keep_edits(&pass, whole).await?;
            // Or a restart would find the edits undone, and keep none.
            pass.save().await?;
        }
        if whole {
            tracing::info!("resuming");
            self.memory.forgive();
            let mut status = self.ledger.status.clone();
            status.pauses.retain(|pause| pause.scope == Scope::Object);
            let resuming =
                condition::Condition::new(condition::PAUSED, false, Reason::Resuming, "");
            condition::set(&mut status.conditions, resuming);
            if self.ledger.exists() {
                self.ledger
                    .write_status(&agent, &self.name, status.clone())
                    .await?;
            }
            // With a new order, the rest of this status would be out of date, and the hub knows.
            if self.answered == Some(self.revision) {
                self.publish(order, self.revision, status);
            }
        }
        agent.roster.acknowledge(&self.name, false);
        Ok(())
    }
}
