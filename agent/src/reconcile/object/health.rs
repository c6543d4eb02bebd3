//! Works out the state that is reported for one object: its health, and what the work's rules say.

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;
use pennant_api::{
    Reason,
    applied::Outcome,
    condition::{ConditionStatus, READY},
};
use pennant_runtime::{client::Request, paths};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{ObjectReconciler, decide::ApplyResult};
use crate::{
    bundle::{Item, rules::RuleResults},
    health::Check,
    live_object::Summary,
    reconcile::{
        mapping::MappedObject,
        status::{ObjectResult, ObjectState},
    },
};

const RECHECK: Duration = Duration::from_secs(15);

const EXPIRED: &str = "it ended and expired while the agent was away, so its outcome is not known; to run it again, change its manifest";

/// Breaks with the object's state, or continues if that depends on its health.
fn state_before_health(
    outcome: Result<ApplyResult, ObjectState>,
    summary: Option<&Summary>,
    is_paused: bool,
) -> ControlFlow<ObjectState, &Summary> {
    use ApplyResult::{Applied, Ended, Expired, NotApplied};
    ControlFlow::Break(match (outcome, summary) {
        (Err(state), _) => state,
        (Ok(Ended(Outcome::Succeeded)), _) => ObjectState::Healthy,
        (Ok(Ended(Outcome::Failed)), _) => ObjectState::Unhealthy("the Job failed".to_owned()),
        (Ok(Expired), _) => ObjectState::Unhealthy(EXPIRED.to_owned()),
        (_, Some(summary)) if summary.deleting => {
            ObjectState::waiting(Reason::Terminating, "it is being deleted")
        }
        (Ok(NotApplied), _) if is_paused => {
            ObjectState::held(Reason::Paused, "it is paused, and a change waits")
        }
        (Ok(NotApplied), _) => ObjectState::Queued,
        (Ok(Applied), None) => ObjectState::Progressing("it does not exist".to_owned()),
        (Ok(Applied), Some(summary)) => return ControlFlow::Continue(summary),
    })
}

impl ObjectReconciler<'_, '_> {
    pub async fn object_result(
        &mut self,
        mapped: &MappedObject<'_>,
        outcome: Result<ApplyResult, ObjectState>,
    ) -> ObjectResult {
        let now = Timestamp::now();
        let summary = self.summary.clone();
        let pause = summary.as_ref().and_then(|it| it.pause_in_force(now));
        let pause = pause.filter(|_| !mapped.is_left_alone()).cloned();
        self.entry.paused |= pause.is_some();
        if let Some(end) = summary.as_ref().and_then(|it| it.pause_ends)
            && end > now
        {
            self.run.wake_at_time(end);
        }
        let applied = !matches!(outcome, Err(_) | Ok(ApplyResult::NotApplied));
        let mut observed = RuleResults::default();
        if let Ok(ApplyResult::Ended(outcome)) = outcome {
            let kind = match outcome {
                Outcome::Succeeded => "Complete",
                Outcome::Failed => "Failed",
            };
            let ended = json!({"status": {"conditions": [{"type": kind, "status": "True"}]}});
            observed = self.evaluate(mapped, &ended);
        }
        let mut state = match state_before_health(outcome, summary.as_ref(), pause.is_some()) {
            ControlFlow::Break(state) => state,
            ControlFlow::Continue(summary) => match self.observe(mapped, summary).await {
                Err(state) => state,
                Ok(results) => {
                    observed = results;
                    match observed.conditions.get(READY) {
                        Some((ConditionStatus::True, _)) => ObjectState::Healthy,
                        Some((_, message)) => ObjectState::Progressing(message.clone()),
                        None => self.health(summary, Some(mapped.item)).await,
                    }
                }
            },
        };
        if let ObjectState::Progressing(message) | ObjectState::Unhealthy(message) = &mut state {
            *message = self.secret_values(None).cut_from(message);
        }
        ObjectResult {
            drift: self.drift.clone(),
            pause,
            observed,
            ..ObjectResult::new(self.key.clone(), applied, state)
        }
    }

    /// Returns the object's health, checking its manifest, StorageClass or CRD where needed.
    pub async fn health(&mut self, summary: &Summary, item: Option<&Item>) -> ObjectState {
        let ctx = self.run.ctx;
        let is_suspended =
            |item: &Item| item.source().is_ok_and(|it| it["spec"]["suspend"] == true);
        let settled = match summary.check.as_deref() {
            None => Ok(None),
            // A Job that a queue suspended has yet to run, so only the manifest's value counts.
            Some(Check::SuspendedOnPurpose) => Ok(item
                .is_some_and(is_suspended)
                .then_some(ObjectState::Healthy)),
            Some(Check::BindingMode(class)) => {
                let name = paths::escape(class);
                let read = Request::get(format!("/apis/storage.k8s.io/v1/storageclasses/{name}"));
                match ctx.client.find::<Value>(read).await {
                    Ok(Some(class)) => Ok((class["volumeBindingMode"] == "WaitForFirstConsumer")
                        .then_some(ObjectState::Healthy)),
                    Ok(None) => Err(format!("its StorageClass {class} does not exist")),
                    Err(error) => Err(format!("its StorageClass cannot be read: {error}")),
                }
            }
            Some(Check::ReadyColumn(reported)) => {
                match ctx.discovery.ready_column(self.served).await {
                    Ok(needed) => Ok((*reported < needed).then(|| {
                        ObjectState::Progressing(
                            "its operator has yet to say that it is ready".to_owned(),
                        )
                    })),
                    Err(error) => Err(format!("its CRD cannot be read: {error}")),
                }
            }
        };
        let state = settled
            .unwrap_or_else(|why| {
                // No watch covers the StorageClass or the CRD, so poll.
                self.run.wake_at(Instant::now() + RECHECK);
                Some(ObjectState::Progressing(why))
            })
            .unwrap_or_else(|| summary.health.clone().into());
        self.with_pod_failure(summary, state).await
    }

    /// Runs the work's rules on the object, which it reads as the executor: values reach the hub.
    async fn observe(
        &mut self,
        mapped: &MappedObject<'_>,
        summary: &Summary,
    ) -> Result<RuleResults, ObjectState> {
        let (run, settings) = (self.run, mapped.settings);
        if settings.feedback.is_none()
            && settings.conditions.is_none()
            && !(mapped.is_read_only() && run.executor.is_some())
        {
            return Ok(RuleResults::default());
        }
        if let Some((version, observed)) = self.cache.observed.as_deref()
            && *version >= summary.version
        {
            return Ok(observed.clone());
        }
        if let Some(state) = self.pending_retry() {
            return Err(state);
        }
        let live = self.read_as_executor().await;
        let live = live.map_err(|failure| self.handle_error(failure.into()))?;
        let observed = live
            .map(|live| self.evaluate(mapped, &live.value))
            .unwrap_or_default();
        self.cache.observed = Some(Box::new((summary.version, observed.clone())));
        Ok(observed)
    }

    fn evaluate(&self, mapped: &MappedObject<'_>, object: &Value) -> RuleResults {
        let (settings, open) = (mapped.settings, self.for_rules(object));
        let object = open.as_ref().unwrap_or(object);
        let (key, version) = (self.key, &mapped.item.version);
        let feedback = settings.feedback.map(|it| it.values(key, version, object));
        let conditions = settings.conditions.map(|it| it.results(key, object));
        RuleResults {
            feedback: feedback.unwrap_or_default(),
            conditions: conditions.unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_fixtures::{deleting, summary};

    #[test]
    fn health_counts_only_for_an_applied_object_that_exists_and_stays() {
        use ApplyResult::*;
        let (there, going) = (summary(), deleting(summary()));
        for (outcome, summary, is_paused, wanted) in [
            (Err(ObjectState::Queued), Some(&going), true, "Queued"),
            (
                Ok(Ended(Outcome::Succeeded)),
                Some(&going),
                false,
                "Healthy",
            ),
            (Ok(Ended(Outcome::Failed)), None, false, "the Job failed"),
            (Ok(Expired), None, false, "expired"),
            (Ok(Applied), Some(&going), false, "Terminating"),
            (Ok(NotApplied), Some(&going), true, "Terminating"),
            (Ok(NotApplied), Some(&there), true, "a change waits"),
            (Ok(NotApplied), None, false, "Queued"),
            (Ok(Applied), None, false, "does not exist"),
            (Ok(Applied), Some(&there), true, "Continue"),
        ] {
            let found = format!("{:?}", state_before_health(outcome, summary, is_paused));
            assert!(found.contains(wanted), "{wanted}: {found}");
        }
    }
}
