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

use super::{
    errand::Errand,
    pass,
    place::Placed,
    report::{Finding, State},
    sync::Standing,
};
use crate::{
    bundle::{Item, rules::Observed},
    cluster::object::{Object, Summary},
    health::Check,
};

const RECHECK: Duration = Duration::from_secs(15);

impl Errand<'_, '_> {
    pub async fn finding(
        &mut self,
        placed: &Placed<'_>,
        standing: Result<Standing, State>,
    ) -> Finding {
        let now = Timestamp::now();
        let pause = (self
            .summary
            .as_ref()
            .and_then(|summary| summary.pause_in_force(now))
            .cloned())
        .filter(|_| !placed.is_left_alone());
        self.entry.paused |= pause.is_some();
        (self
            .summary
            .as_ref()
            .and_then(|summary| summary.pause_ends)
            .filter(|end| *end > now))
        .inspect(|end| self.pass.wake_at(pass::instant_of(*end)));
        let mut observed = Observed::default();
        let applied = matches!(
            standing,
            Ok(Standing::Applied | Standing::Ended(_) | Standing::Expired)
        );
        let mut state = match (standing, self.summary.clone()) {
            (Err(state), _) => state,
            (Ok(Standing::Ended(outcome)), _) => {
                let kind = if outcome == Outcome::Succeeded {
                    "Complete"
                } else {
                    "Failed"
                };
                observed = self.evaluate(
                    placed,
                    &json!({"status": {"conditions": [{"type": kind, "status": "True"}]}}),
                );
                match outcome {
                    Outcome::Succeeded => State::Healthy,
                    Outcome::Failed => State::Unhealthy("the Job failed".to_owned()),
                }
            }
            (Ok(Standing::Expired), _) => State::Unhealthy(
                "it ended and expired while the agent was away, so its outcome is not known; to run it again, change its manifest".to_owned(),
            ),
            (Ok(_), Some(summary)) if summary.deleting => {
                State::Waiting(Reason::Terminating, "it is being deleted".to_owned())
            }
            (Ok(Standing::NotApplied), _) if pause.is_some() => {
                State::Held(Reason::Paused, "it is paused, and a change waits".to_owned())
            }
            (Ok(Standing::NotApplied), _) => State::Queued,
            (Ok(Standing::Applied), None) => State::Progressing("it does not exist".to_owned()),
            (Ok(Standing::Applied), Some(summary)) => match self.observe(placed, &summary).await {
                Err(state) => state,
                Ok(results) => {
                    observed = results;
                    match observed.conditions.get(READY) {
                        Some((ConditionStatus::True, _)) => State::Healthy,
                        Some((_, message)) => State::Progressing(message.clone()),
                        None => self.health(&summary, Some(placed.item)).await,
                    }
                }
            },
        };
        if let State::Progressing(message) | State::Unhealthy(message) = &mut state {
            *message = self.secret_values(None).cut_from(message);
        }
        Finding {
            drift: self.drift.clone(),
            pause,
            observed,
            ..Finding::new(self.key.clone(), applied, state)
        }
    }

    /// The object's health, with what only its manifest, its class or its CRD can tell.
    pub async fn health(&mut self, summary: &Summary, item: Option<&Item>) -> State {
        let agent = self.pass.agent;
        let is_suspended =
            |item: &Item| item.source().is_ok_and(|it| it["spec"]["suspend"] == true);
        let settled = match summary.check.as_deref() {
            None => Ok(None),
            // A queue may have suspended it, and then it has yet to run.
            Some(Check::SuspendedOnPurpose) => {
                Ok(item.is_some_and(is_suspended).then_some(State::Healthy))
            }
            Some(Check::BindingMode(class)) => {
                let read = Request::get(format!(
                    "/apis/storage.k8s.io/v1/storageclasses/{}",
                    paths::escape(class)
                ));
                match agent.client.find::<Value>(read).await {
                    Ok(Some(class)) => Ok((class["volumeBindingMode"] == "WaitForFirstConsumer")
                        .then_some(State::Healthy)),
                    Ok(None) => Err(format!("its StorageClass {class} does not exist")),
                    Err(error) => Err(format!("its StorageClass cannot be read: {error}")),
                }
            }
            Some(Check::ReadyColumn(reported)) => match agent
                .discovery
                .ready_column(&agent.client, self.served)
                .await
            {
                Ok(needed) => Ok((*reported < needed).then(|| {
                    State::Progressing("its operator has yet to say that it is ready".to_owned())
                })),
                Err(error) => Err(format!("its CRD cannot be read: {error}")),
            },
        };
        settled
            .unwrap_or_else(|why| {
                // No watch shows when that changes.
                self.pass.wake_at(Instant::now() + RECHECK);
                Some(State::Progressing(why))
            })
            .unwrap_or_else(|| summary.health.clone().into())
    }

    /// Runs the work's rules on the object. It is read as the executor, since values reach the hub.
    async fn observe(&mut self, placed: &Placed<'_>, summary: &Summary) -> Result<Observed, State> {
        let (pass, settings) = (self.pass, placed.settings);
        if settings.feedback.is_none()
            && settings.conditions.is_none()
            && !(placed.is_read_only() && pass.executor.is_some())
        {
            return Ok(Observed::default());
        }
        if let Some((_, observed)) = self
            .memo
            .observed
            .as_deref()
            .filter(|(version, _)| *version >= summary.version)
        {
            return Ok(observed.clone());
        }
        if let Some(state) = self.setback() {
            return Err(state);
        }
        let read: Result<Option<Object>, client::Error> = pass
            .agent
            .client
            .find(Request::get(self.path()).impersonate(pass.executor.as_deref()))
            .await;
        let live = read.map_err(|error| self.stopped(self.failure(&error).into()))?;
        let observed = live
            .map(|live| self.evaluate(placed, &live.value))
            .unwrap_or_default();
        self.memo.observed = Some(Box::new((summary.version, observed.clone())));
        Ok(observed)
    }

    fn evaluate(&self, placed: &Placed<'_>, object: &Value) -> Observed {
        let (settings, open) = (placed.settings, self.for_rules(object));
        let object = open.as_ref().unwrap_or(object);
        Observed {
            feedback: settings
                .feedback
                .map(|rules| rules.values(self.key, &placed.item.version, object))
                .unwrap_or_default(),
            conditions: settings
                .conditions
                .map(|rules| rules.results(self.key, object))
                .unwrap_or_default(),
        }
    }
}
