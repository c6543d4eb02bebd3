//! Runs one Helm hook, and cleans up after it.
//!
//! A hook's object carries the id of its run in place of a digest, so a restarted agent can tell this
//! run's object from an earlier one.

use jiff::Timestamp;
use pennant_api::{Reason, applied::Outcome};

use super::{ATTEMPTS, ObjectReconciler};
use crate::{
    bundle::hook::Hook,
    cluster::informer::Seen,
    health::Health,
    labels,
    live_object::Summary,
    reconcile::{
        error::{Failure, ObjectError},
        mapping::MappedObject,
        status::ObjectState,
    },
    registry::Purpose,
};

/// Whether an inventory entry has a hook's run in place of a digest, which is all hex digits.
pub fn is_run_id(digest: &str) -> bool {
    digest.contains('-')
}

impl ObjectReconciler<'_, '_> {
    /// `None` once the hook has succeeded.
    pub async fn run_hook(
        &mut self,
        mapped: &MappedObject<'_>,
        hook: &Hook,
        run_id: &str,
    ) -> Option<ObjectState> {
        let succeeded = |object: &Self| {
            object.entry.digest.as_deref() == Some(run_id)
                && object.entry.outcome == Some(Outcome::Succeeded)
        };
        if succeeded(self) {
            return None;
        }
        let reported = self.entry.outcome;
        let seen = self.seen().await;
        if succeeded(self) {
            return None;
        }
        // A failure has to be reported, and waited out, before the hook is run again.
        self.entry.outcome = reported;
        if let Some(state) = self.pending_retry() {
            return Some(state);
        }
        let mut result = Err(ObjectError::Stale);
        for _ in 0..ATTEMPTS {
            result = self.advance(mapped, hook, run_id, &seen).await;
            if !matches!(result, Err(ObjectError::Stale)) {
                break;
            }
        }
        result.unwrap_or_else(|error| Some(self.handle_error(error)))
    }

    async fn advance(
        &mut self,
        mapped: &MappedObject<'_>,
        hook: &Hook,
        run_id: &str,
        seen: &Seen,
    ) -> Result<Option<ObjectState>, ObjectError> {
        let running = self.entry.digest.as_deref() == Some(run_id) && self.entry.outcome.is_none();
        let is_this_run = |summary: &Summary| self.entry.uid.as_ref() == Some(&summary.uid);
        match seen {
            Seen::Present(summary) if running && is_this_run(summary) => {
                return self.judge(hook, summary).await;
            }
            Seen::Absent(last) if running => {
                return match last.as_ref().filter(|last| is_this_run(last)) {
                    None if mapped.item.expires => Err(self.fail("it ended and expired while the agent was away, so its outcome is not known")),
                    Some(Summary {
                        health: Health::Failed(why),
                        ..
                    }) => Err(self.fail(why)),
                    _ => Err(self.fail("it was deleted or evicted before it finished")),
                };
            }
            _ => {}
        }

        let failed = self.entry.digest.as_deref() == Some(run_id)
            && self.entry.outcome == Some(Outcome::Failed);
        let live = self.read().await?;
        let body = self.with_markers(mapped.item.manifest()?, run_id, live.as_ref());
        let summary = match live.zip(self.summary.clone()) {
            None => {
                let permit = self.permit(Purpose::Write)?;
                self.create(&permit, body).await?
            }
            Some((live, summary))
                if !failed && live.annotation(&labels::applied(self.run.work)) == Some(run_id) =>
            {
                summary
            }
            Some((live, summary)) => {
                let waiting = |why: &str| {
                    Ok(Some(ObjectState::Waiting(
                        Reason::RunningHook,
                        why.to_owned(),
                    )))
                };
                if summary.deleting || summary.pause_in_force(Timestamp::now()).is_some() {
                    self.keep_watching(&live).await;
                    summary
                        .pause
                        .iter()
                        .filter_map(|p| p.expiry())
                        .for_each(|end| self.run.wake_at_time(end));
                    return waiting("its last run is paused, or still being deleted");
                }
                let permit = self.permit(Purpose::Write)?;
                if !self.must_stay() {
                    if !hook.replaces && live.works().next().is_none() {
                        let message = "someone else's object has its name, and its delete policy lacks before-hook-creation";
                        return Err(Failure::permanent(Reason::HookFailed, message).into());
                    }
                    self.delete(&permit, &summary).await?;
                    return Err(ObjectError::Stale);
                }
                self.apply(&permit, &body, &summary, true)
                    .await
                    .map_err(|error| self.object_error(&error))?
            }
        };
        self.record_applied(&summary, run_id, None);
        self.entry.outcome = None;
        self.judge(hook, &summary).await
    }

    async fn judge(
        &mut self,
        hook: &Hook,
        summary: &Summary,
    ) -> Result<Option<ObjectState>, ObjectError> {
        let run_ids = self.key.is_job() || self.key.is("", "Pod");
        let deadline = summary
            .created
            .and_then(|start| start.checked_add(hook.timeout).ok())
            .unwrap_or(Timestamp::MAX);
        let why = match (&summary.health, summary.outcome) {
            (_, Some(Outcome::Succeeded)) => return self.succeed(),
            (Health::Failed(why), _) => why.clone(),
            (Health::Progressing(_), _) if self.key.is_crd() => {
                return Ok(Some(ObjectState::Waiting(
                    Reason::RunningHook,
                    "not yet established".to_owned(),
                )));
            }
            _ if !run_ids => return self.succeed(),
            _ if Timestamp::now() >= deadline => match self.secret_fields().is_empty() {
                true => format!("it did not finish within {:#}", hook.timeout),
                false => "it did not finish within its timeout".to_owned(),
            },
            _ => {
                self.run.wake_at_time(deadline);
                return Ok(Some(ObjectState::Waiting(
                    Reason::RunningHook,
                    "running".to_owned(),
                )));
            }
        };
        if hook.delete_on_failure && self.may_delete(summary) {
            let permit = self.permit(Purpose::Write)?;
            if let Ok(true) = self.delete(&permit, summary).await {
                self.summary = None;
            }
        }
        Err(self.fail(&why))
    }

    fn succeed(&mut self) -> Result<Option<ObjectState>, ObjectError> {
        self.entry.outcome = Some(Outcome::Succeeded);
        self.cache.retry = None;
        Ok(None)
    }

    fn fail(&mut self, why: &str) -> ObjectError {
        self.entry.outcome = Some(Outcome::Failed);
        let why = self.secret_values(None).cut_from(why);
        Failure::permanent(Reason::HookFailed, format!("{why}; it will be run again")).into()
    }

    /// Whether deleting the object would cost data, or take it from another work.
    fn must_stay(&self) -> bool {
        self.key.holds_data()
            || self
                .run
                .registry(|works| works.is_shared(self.run.work, self.key))
    }

    fn may_delete(&self, summary: &Summary) -> bool {
        !self.must_stay() && !summary.deleting && summary.pause_in_force(Timestamp::now()).is_none()
    }

    /// `None` once the object of a hook that succeeded is gone, if its policy says that it goes.
    pub async fn clean_up(&mut self, hook: &Hook) -> Option<ObjectState> {
        if !hook.delete_on_success {
            return None;
        }
        self.seen().await;
        if let Some(state) = self.pending_retry() {
            return Some(state);
        }
        let deleting = async {
            self.read().await?;
            if let Some(summary) = self
                .summary
                .clone()
                .filter(|s| self.entry.uid.as_ref() == Some(&s.uid) && self.may_delete(s))
            {
                let permit = self.permit(Purpose::Write)?;
                self.delete(&permit, &summary).await?;
            }
            Ok(())
        };
        deleting.await.err().map(|error| self.handle_error(error))
    }
}
