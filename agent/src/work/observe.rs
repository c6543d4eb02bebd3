//! Turns the end of an errand into a finding: health, and what the work's rules say.

use jiff::Timestamp;
use pennant_common::{
    api::{
        applied::Outcome,
        condition::{READY, Truth},
    },
    client::{self, Call},
};
use serde_json::{Value, json};

use super::{
    errand::Errand,
    pass,
    place::Placed,
    report::{Finding, State},
    sync::Standing,
};
use crate::{
    bundle::rules::Observed,
    cluster::object::{Object, Summary},
};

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
                State::Waiting("Terminating", "it is being deleted".to_owned())
            }
            (Ok(Standing::NotApplied), _) if pause.is_some() => {
                State::Held("Paused", "it is paused, and a change waits".to_owned())
            }
            (Ok(Standing::NotApplied), _) => State::Queued,
            (Ok(Standing::Applied), None) => State::Progressing("it does not exist".to_owned()),
            (Ok(Standing::Applied), Some(summary)) => match self.observe(placed, &summary).await {
                Err(state) => state,
                Ok(results) => {
                    observed = results;
                    match observed.conditions.get(READY) {
                        Some((Truth::True, _)) => State::Healthy,
                        Some((_, message)) => State::Progressing(message.clone()),
                        None => summary.health.into(),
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
            .find(Call::get(self.path()).impersonate(pass.executor.as_deref()))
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
