//! Stores a work's status in its AppliedWork and sends it to the hub, even after a failure.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use pennant_api::{Reason, condition, status::WorkStatus};
use pennant_runtime::{client, panic::Panic};

use super::{
    WorkReconciler, plan,
    run::Requeue,
    status::{self, WorkResult},
};
use crate::{
    cluster::ApiResult,
    desired::DesiredWork,
    inventory::Inventory,
    registry::{Report, Snapshot},
};

const RETRY_AFTER_PANIC: Duration = Duration::from_secs(30);

/// Whether the AppliedWork has the status that the hub was last sent.
#[derive(Debug, Default, PartialEq)]
pub enum StatusSync {
    /// Nothing waits to be stored.
    #[default]
    Stored,
    /// The hub has this status, and the AppliedWork gets it once the agent is idle.
    Deferred(WorkStatus),
    /// A reconcile failed or panicked, so the AppliedWork must be reread before the next one.
    Unknown,
}

impl StatusSync {
    pub fn is_deferred(&self) -> bool {
        matches!(self, Self::Deferred(_))
    }

    /// Drops a deferred status, which the new reconcile supersedes.
    pub fn begin_reconcile(&mut self) -> &Self {
        self.take_deferred();
        self
    }

    fn take_deferred(&mut self) -> Option<WorkStatus> {
        match std::mem::take(self) {
            Self::Deferred(status) => return Some(status),
            other => *self = other,
        }
        None
    }
}

impl WorkReconciler {
    /// Leaves `status` to be stored later. `recorded` is the inventory in the AppliedWork.
    pub(super) fn defer_status(
        &mut self,
        desired: &DesiredWork,
        status: &WorkStatus,
        recorded: Arc<Inventory>,
    ) {
        // A diff needs to know what has been applied, whether or not that is stored yet.
        let inventory = match recorded.matches(&self.state.inventory) {
            true => recorded,
            false => Arc::new(self.state.inventory.clone()),
        };
        let dependencies = self.applied_work.dependencies.clone();
        (self.ctx.registry).record(&self.name, inventory, dependencies);
        self.status_sync = StatusSync::Deferred(WorkStatus {
            observed_generation: desired.wire.generation,
            ..status.clone()
        });
    }

    pub(super) async fn store_deferred_status(&mut self) -> ApiResult<()> {
        let Some(status) = self.status_sync.take_deferred() else {
            return Ok(());
        };
        self.store_spec(status.observed_generation).await?;
        self.applied_work.write_status(status).await
    }

    pub(super) async fn store_spec(&mut self, generation: i64) -> ApiResult<()> {
        let (store, state) = (&mut self.applied_work, &self.state);
        let (inventory, release) = (&state.inventory, &state.release);
        let writing = store.write_spec(inventory, release, &state.dependencies, generation);
        writing.await
    }

    pub(super) fn report_failure(&mut self, snapshot: &Snapshot, error: &client::Error) {
        let message = format!("the agent cannot use its cluster: {error}");
        let outcome = match error.is_transient() {
            true => WorkResult::waiting(Reason::ClusterUnavailable, message),
            false => WorkResult::stalled(Reason::AgentRefused, message),
        };
        self.report(snapshot, &outcome);
    }

    pub(super) fn report_panic(&mut self, snapshot: &Snapshot, panic: &Panic) -> Requeue {
        tracing::error!(%panic, "cannot reconcile the work");
        self.status_sync = StatusSync::Unknown;
        let outcome = WorkResult::stalled(Reason::InternalError, panic.to_string());
        self.report(snapshot, &outcome);
        Requeue::after(RETRY_AFTER_PANIC)
    }

    /// Reports a reconcile that ended before it had computed a status.
    fn report(&mut self, snapshot: &Snapshot, outcome: &WorkResult) {
        let desired = snapshot.desired.clone().unwrap_or_else(DesiredWork::nil);
        let mut pauses = plan::pauses(&desired, &snapshot.meta, Timestamp::now());
        pauses.retain(|pause| self.applied_work.status.pauses.contains(pause));
        let status = WorkStatus {
            installed: self.state.release.installed,
            ..status::status(outcome, Vec::new(), &[], pauses)
        };
        self.publish(&desired, snapshot.revision, status);
        self.reported_revision = None;
    }

    pub(super) fn publish(&mut self, desired: &DesiredWork, revision: u64, mut status: WorkStatus) {
        self.reported_revision = Some(revision);
        status.observed_generation = desired.wire.generation;
        status.fit(0);
        let holds = |kind| condition::find_true(&status.conditions, kind).is_some();
        if let Some(ready) = condition::find(&status.conditions, condition::READY) {
            let (generation, paused) = (desired.wire.generation, holds(condition::PAUSED));
            let summary = format!("{generation} {paused} {}", ready.reason);
            if std::mem::replace(&mut self.last_logged, summary.clone()) != summary {
                tracing::info!(
                    generation,
                    paused,
                    reason = ready.reason.as_str(),
                    detail = ready.message,
                    "status changed"
                );
            }
        }
        let report = Report::new(&status, self.local_patches.pending_json(desired));
        self.ctx
            .registry
            .publish(&self.name, revision, holds(condition::READY), report);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reconcile_supersedes_a_deferred_status_but_not_the_need_to_reload() {
        use StatusSync::*;
        for (mut before, wanted) in [
            (Stored, Stored),
            (Deferred(WorkStatus::default()), Stored),
            (Unknown, Unknown),
        ] {
            assert_eq!(*before.begin_reconcile(), wanted);
        }
    }

    #[test]
    fn a_deferred_status_is_stored_once() {
        let mut sync = StatusSync::Deferred(WorkStatus::default());
        assert!(sync.is_deferred() && sync.take_deferred().is_some());
        assert!(!sync.is_deferred() && sync.take_deferred().is_none());
    }
}
