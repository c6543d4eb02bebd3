//! Turns the end of an errand into a finding: health, and what the work's rules say.

use std::time::Duration;

use jiff::Timestamp;
use pennant_api::{
    Reason,
    applied::Outcome,
    condition::{ConditionStatus, READY},
};
use pennant_runtime::{client, client::Request, paths};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{ObjectReconciler, decide::ApplyResult};
use crate::{
    bundle::{Item, rules::RuleResults},
    health::Check,
    live_object::{LiveObject, Summary},
    reconcile::{
        mapping::MappedObject,
        status::{ObjectResult, ObjectState},
    },
};

const RECHECK: Duration = Duration::from_secs(15);

impl ObjectReconciler<'_, '_> {
    pub async fn object_result(
        &mut self,
        mapped: &MappedObject<'_>,
        outcome: Result<ApplyResult, ObjectState>,
    ) -> ObjectResult {
        let now = Timestamp::now();
        let pause = (self
            .summary
            .as_ref()
            .and_then(|summary| summary.pause_in_force(now))
            .cloned())
        .filter(|_| !mapped.is_left_alone());
        self.entry.paused |= pause.is_some();
        (self
            .summary
            .as_ref()
            .and_then(|summary| summary.pause_ends)
            .filter(|end| *end > now))
        .inspect(|end| self.run.wake_at_time(*end));
        let mut observed = RuleResults::default();
        let applied = matches!(
            outcome,
            Ok(ApplyResult::Applied | ApplyResult::Ended(_) | ApplyResult::Expired)
        );
        let mut state = match (outcome, self.summary.clone()) {
            (Err(state), _) => state,
            (Ok(ApplyResult::Ended(outcome)), _) => {
                let kind = if outcome == Outcome::Succeeded {
                    "Complete"
                } else {
                    "Failed"
                };
                observed = self.evaluate(
                    mapped,
                    &json!({"status": {"conditions": [{"type": kind, "status": "True"}]}}),
                );
                match outcome {
                    Outcome::Succeeded => ObjectState::Healthy,
                    Outcome::Failed => ObjectState::Unhealthy("the Job failed".to_owned()),
                }
            }
            (Ok(ApplyResult::Expired), _) => ObjectState::Unhealthy(
                "it ended and expired while the agent was away, so its outcome is not known; to run it again, change its manifest".to_owned(),
            ),
            (Ok(_), Some(summary)) if summary.deleting => {
                ObjectState::Waiting(Reason::Terminating, "it is being deleted".to_owned())
            }
            (Ok(ApplyResult::NotApplied), _) if pause.is_some() => {
                ObjectState::Held(Reason::Paused, "it is paused, and a change waits".to_owned())
            }
            (Ok(ApplyResult::NotApplied), _) => ObjectState::Queued,
            (Ok(ApplyResult::Applied), None) => ObjectState::Progressing("it does not exist".to_owned()),
            (Ok(ApplyResult::Applied), Some(summary)) => match self.observe(mapped, &summary).await {
                Err(state) => state,
                Ok(results) => {
                    observed = results;
                    match observed.conditions.get(READY) {
                        Some((ConditionStatus::True, _)) => ObjectState::Healthy,
                        Some((_, message)) => ObjectState::Progressing(message.clone()),
                        None => self.health(&summary, Some(mapped.item)).await,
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

    /// The object's health, with what only its manifest, its class or its CRD can tell.
    pub async fn health(&mut self, summary: &Summary, item: Option<&Item>) -> ObjectState {
        let ctx = self.run.ctx;
        let is_suspended =
            |item: &Item| item.source().is_ok_and(|it| it["spec"]["suspend"] == true);
        let settled = match summary.check.as_deref() {
            None => Ok(None),
            // A queue may have suspended it, and then it has yet to run.
            Some(Check::SuspendedOnPurpose) => Ok(item
                .is_some_and(is_suspended)
                .then_some(ObjectState::Healthy)),
            Some(Check::BindingMode(class)) => {
                let read = Request::get(format!(
                    "/apis/storage.k8s.io/v1/storageclasses/{}",
                    paths::escape(class)
                ));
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
        settled
            .unwrap_or_else(|why| {
                // No watch shows when that changes.
                self.run.wake_at(Instant::now() + RECHECK);
                Some(ObjectState::Progressing(why))
            })
            .unwrap_or_else(|| summary.health.clone().into())
    }

    /// Runs the work's rules on the object. It is read as the executor, since values reach the hub.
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
        if let Some((_, observed)) = self
            .cache
            .observed
            .as_deref()
            .filter(|(version, _)| *version >= summary.version)
        {
            return Ok(observed.clone());
        }
        if let Some(state) = self.pending_retry() {
            return Err(state);
        }
        let read: Result<Option<LiveObject>, client::Error> = run
            .client()
            .find(Request::get(self.path()).impersonate(run.executor.as_deref()))
            .await;
        let live = read.map_err(|error| self.handle_error(self.failure(&error).into()))?;
        let observed = live
            .map(|live| self.evaluate(mapped, &live.value))
            .unwrap_or_default();
        self.cache.observed = Some(Box::new((summary.version, observed.clone())));
        Ok(observed)
    }

    fn evaluate(&self, mapped: &MappedObject<'_>, object: &Value) -> RuleResults {
        let (settings, open) = (mapped.settings, self.for_rules(object));
        let object = open.as_ref().unwrap_or(object);
        RuleResults {
            feedback: settings
                .feedback
                .map(|rules| rules.values(self.key, &mapped.item.version, object))
                .unwrap_or_default(),
            conditions: settings
                .conditions
                .map(|rules| rules.results(self.key, object))
                .unwrap_or_default(),
        }
    }
}
