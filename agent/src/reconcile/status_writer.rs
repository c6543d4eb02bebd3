//! Tells the hub how a work stands, also when its step has failed or panicked.

use std::time::Duration;

use jiff::Timestamp;
use pennant_api::{Problem, Reason, condition, status::WorkStatus};
use pennant_runtime::{client, panic::Panic};

use super::{WorkReconciler, nil_work, pauses, run::Requeue, status, status::WorkResult};
use crate::{
    desired::DesiredWork,
    registry::{Report, Snapshot},
};

const RETRY_AFTER_PANIC: Duration = Duration::from_secs(30);

impl WorkReconciler {
    pub(super) fn report_failure(&mut self, snapshot: &Snapshot, error: &client::Error) {
        let message = format!("the agent cannot use its cluster: {error}");
        let outcome = match error.is_transient() {
            true => WorkResult::Waiting(Reason::ClusterUnavailable, message),
            false => WorkResult::Stalled(Problem::new(Reason::AgentRefused, message)),
        };
        self.report(snapshot, &outcome);
    }

    pub(super) fn report_panic(&mut self, snapshot: &Snapshot, panic: &Panic) -> Requeue {
        tracing::error!(%panic, "cannot reconcile the work");
        (self.needs_reload, self.unstored_status) = (true, None);
        let problem = Problem::new(Reason::InternalError, panic.to_string());
        self.report(snapshot, &WorkResult::Stalled(problem));
        Requeue::after(RETRY_AFTER_PANIC)
    }

    /// Tells the hub of a step that did not get as far as a status of its own.
    fn report(&mut self, snapshot: &Snapshot, outcome: &WorkResult) {
        let desired = snapshot.desired.clone().unwrap_or_else(nil_work);
        let mut pauses = pauses(&desired, snapshot, Timestamp::now());
        pauses.retain(|pause| self.applied_work.status.pauses.contains(pause));
        let status = WorkStatus {
            installed: self.state.release.installed,
            ..status::status(outcome, Vec::new(), &[], pauses)
        };
        self.publish(&desired, snapshot.revision, status);
        self.answered = None;
    }

    pub(super) fn publish(&mut self, desired: &DesiredWork, revision: u64, mut status: WorkStatus) {
        self.answered = Some(revision);
        status.observed_generation = desired.wire.generation;
        status.fit(0);
        let holds = |kind| condition::holds(&status.conditions, kind).is_some();
        if let Some(ready) = condition::find(&status.conditions, condition::READY) {
            let (generation, paused) = (desired.wire.generation, holds(condition::PAUSED));
            let summary = format!("{generation} {paused} {}", ready.reason);
            if std::mem::replace(&mut self.logged, summary.clone()) != summary {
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
