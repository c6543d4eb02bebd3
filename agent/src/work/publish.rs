//! Tells the hub how a work stands, also when its step has failed or panicked.

use std::time::Duration;

use jiff::Timestamp;
use pennant_api::{Problem, Reason, condition, status::WorkStatus};
use pennant_runtime::{client, panic::Panic};

use super::{Worker, no_order, pass::Next, pauses, report, report::Verdict};
use crate::{
    order::Order,
    roster::{Report, Snapshot},
};

const RETRY_AFTER_PANIC: Duration = Duration::from_secs(30);

impl Worker {
    pub(super) fn report_failure(&mut self, snapshot: &Snapshot, error: &client::Error) {
        let message = format!("the agent cannot use its cluster: {error}");
        let verdict = match error.is_transient() {
            true => Verdict::Waiting(Reason::ClusterUnavailable, message),
            false => Verdict::Stalled(Problem::new(Reason::AgentRefused, message)),
        };
        self.report(snapshot, &verdict);
    }

    pub(super) fn report_panic(&mut self, snapshot: &Snapshot, panic: &Panic) -> Next {
        tracing::error!(%panic, "cannot reconcile the work");
        (self.in_doubt, self.told) = (true, None);
        let refusal = Problem::new(Reason::InternalError, panic.to_string());
        self.report(snapshot, &Verdict::Stalled(refusal));
        Next::after(RETRY_AFTER_PANIC)
    }

    /// Tells the hub of a step that did not get as far as a status of its own.
    fn report(&mut self, snapshot: &Snapshot, verdict: &Verdict) {
        let order = snapshot.order.clone().unwrap_or_else(no_order);
        let mut pauses = pauses(&order, snapshot, Timestamp::now());
        pauses.retain(|pause| self.ledger.status.pauses.contains(pause));
        let status = WorkStatus {
            installed: self.memory.release.installed,
            ..report::status(verdict, Vec::new(), &[], pauses)
        };
        self.publish(&order, snapshot.revision, status);
        self.answered = None;
    }

    pub(super) fn publish(&mut self, order: &Order, revision: u64, mut status: WorkStatus) {
        self.answered = Some(revision);
        status.observed_generation = order.wire.generation;
        status.fit(0);
        let holds = |kind| condition::holds(&status.conditions, kind).is_some();
        if let Some(ready) = condition::find(&status.conditions, condition::READY) {
            let (generation, paused) = (order.wire.generation, holds(condition::PAUSED));
            let gist = format!("{generation} {paused} {}", ready.reason);
            if std::mem::replace(&mut self.logged, gist.clone()) != gist {
                tracing::info!(
                    generation,
                    paused,
                    reason = ready.reason.as_str(),
                    detail = ready.message,
                    "status changed"
                );
            }
        }
        let report = Report::new(&status, self.kept.for_the_hub(order));
        self.agent
            .roster
            .publish(&self.name, revision, holds(condition::READY), report);
    }
}
