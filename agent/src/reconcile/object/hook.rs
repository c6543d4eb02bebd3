//! Runs one Helm hook, and cleans up after it.
//!
//! A hook's object carries its run id in place of a digest, so a restarted agent can tell this
//! run's object from an earlier one.

use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    Reason,
    applied::{Entry, Outcome},
    pause::Pause,
};
use pennant_manifest::object_ref::ObjectRef;

use super::{ATTEMPTS, ObjectReconciler, deletion_guard::Clearance};
use crate::{
    bundle::hook::Hook,
    cluster::informer::Seen,
    health::Health,
    labels,
    live_object::Summary,
    reconcile::{
        error::{Failure, ObjectError, Result},
        mapping::MappedObject,
        status::ObjectState,
    },
    registry::Purpose,
};

/// Whether an inventory entry holds a hook's run id, and not a digest, which is all hex digits.
pub fn is_run_id(digest: &str) -> bool {
    digest.contains('-')
}

/// What the informer alone says about a run of a hook.
#[derive(Debug, PartialEq)]
enum HookAction<'a> {
    /// The object belongs to this run, so its state is the run's state.
    Check(&'a Summary),
    /// The run's object was deleted before it was seen to succeed.
    Fail(&'a str),
    /// Read the object, and start the run unless the object shows that it has started.
    Read,
}

/// `expires` says that Kubernetes deletes the object once it has finished.
fn hook_action<'a>(entry: &Entry, run_id: &str, seen: &'a Seen, expires: bool) -> HookAction<'a> {
    let running = entry.digest.as_deref() == Some(run_id) && entry.outcome.is_none();
    let is_this_run = |summary: &&Summary| entry.uid.as_ref() == Some(&summary.uid);
    match seen {
        Seen::Present(summary) if running && is_this_run(&summary) => HookAction::Check(summary),
        Seen::Absent(last) if running => {
            let health = last.as_ref().filter(is_this_run).map(|it| &it.health);
            HookAction::Fail(match health {
                None if expires => {
                    "it ended and expired while the agent was away, so its outcome is not known"
                }
                Some(Health::Failed(why)) => why,
                _ => "it was deleted or evicted before it finished",
            })
        }
        _ => HookAction::Read,
    }
}

#[derive(Debug, PartialEq)]
enum HookProgress<'a> {
    Succeeded,
    Failed(&'a str),
    TimedOut,
    AwaitingCrd,
    RunningUntil(Timestamp),
}

/// Only Jobs and Pods run. Any other hook has succeeded once it exists, or is an established CRD.
fn progress<'a>(
    key: &ObjectRef,
    timeout: SignedDuration,
    summary: &'a Summary,
    now: Timestamp,
) -> HookProgress<'a> {
    let deadline = summary.created.and_then(|at| at.checked_add(timeout).ok());
    let deadline = deadline.unwrap_or(Timestamp::MAX);
    match &summary.health {
        _ if summary.outcome == Some(Outcome::Succeeded) => HookProgress::Succeeded,
        Health::Failed(why) => HookProgress::Failed(why),
        Health::Progressing(_) if key.is_crd() => HookProgress::AwaitingCrd,
        _ if !key.is_job() && !key.is("", "Pod") => HookProgress::Succeeded,
        _ if now >= deadline => HookProgress::TimedOut,
        _ => HookProgress::RunningUntil(deadline),
    }
}

/// The state of a hook that has yet to succeed, or `None` once it has.
type HookResult = Result<Option<ObjectState>>;

fn still_running(why: &str) -> HookResult {
    Ok(Some(ObjectState::waiting(Reason::RunningHook, why)))
}

impl ObjectReconciler<'_, '_> {
    /// Starts or checks the hook. Returns `None` once it has succeeded.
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
            result = match hook_action(&self.entry, run_id, &seen, mapped.item.expires) {
                HookAction::Check(summary) => self.check_hook(hook, summary).await,
                HookAction::Fail(why) => Err(self.fail(why)),
                HookAction::Read => self.start_hook(mapped, hook, run_id).await,
            };
            if !matches!(result, Err(ObjectError::Stale)) {
                break;
            }
        }
        result.unwrap_or_else(|error| Some(self.handle_error(error)))
    }

    async fn start_hook(
        &mut self,
        mapped: &MappedObject<'_>,
        hook: &Hook,
        run_id: &str,
    ) -> HookResult {
        let failed = self.entry.digest.as_deref() == Some(run_id)
            && self.entry.outcome == Some(Outcome::Failed);
        let live = self.read().await?;
        let body = self.with_markers(mapped.item.manifest()?, run_id, live.as_ref());
        let marker = labels::applied(self.run.work);
        let summary = match live.zip(self.summary.clone()) {
            None => {
                let permit = self.permit(Purpose::Write)?;
                self.create(&permit, body).await?
            }
            Some((live, summary)) if !failed && live.annotation(&marker) == Some(run_id) => summary,
            Some((live, old)) if old.deleting || old.pause_in_force(Timestamp::now()).is_some() => {
                self.keep_watching(&live).await;
                let end = old.pause.as_deref().and_then(Pause::expiry);
                end.inspect(|end| self.run.wake_at_time(*end));
                return still_running("its last run is paused, or still being deleted");
            }
            Some((live, old)) => match self.guard_hook_replacement(hook, &live, &old)? {
                Clearance::Delete(permit) => {
                    self.delete(&permit).await?;
                    return Err(ObjectError::Stale);
                }
                Clearance::Keep(permit, ()) => {
                    let applied = self.apply(&permit, &body, &old, true).await;
                    applied.map_err(|error| self.object_error(&error))?
                }
            },
        };
        self.record_applied(&summary, run_id, None);
        self.entry.outcome = None;
        self.check_hook(hook, &summary).await
    }

    async fn check_hook(&mut self, hook: &Hook, summary: &Summary) -> HookResult {
        let why = match progress(self.key, hook.timeout, summary, Timestamp::now()) {
            HookProgress::Succeeded => {
                self.entry.outcome = Some(Outcome::Succeeded);
                self.cache.retry = None;
                return Ok(None);
            }
            HookProgress::AwaitingCrd => return still_running("not yet established"),
            HookProgress::RunningUntil(deadline) => {
                self.run.wake_at_time(deadline);
                return match self.pod_failure(summary).await {
                    Some(cause) => Ok(Some(ObjectState::waiting(Reason::PodsFailing, cause))),
                    None => still_running("running"),
                };
            }
            HookProgress::Failed(why) => why.to_owned(),
            HookProgress::TimedOut => match self.secret_fields().is_empty() {
                true => format!("it did not finish within {:#}", hook.timeout),
                false => "it did not finish within its timeout".to_owned(),
            },
        };
        if hook.delete_on_failure
            && let Some(permit) = self.guard_hook_cleanup(summary)?
            && let Ok(true) = self.delete(&permit).await
        {
            self.summary = None;
        }
        Err(self.fail(&why))
    }

    fn fail(&mut self, why: &str) -> ObjectError {
        self.entry.outcome = Some(Outcome::Failed);
        let why = self.secret_values(None).cut_from(why);
        Failure::permanent(Reason::HookFailed, format!("{why}; it will be run again")).into()
    }

    /// Deletes a successful hook's object if its policy says so. Returns `None` when done.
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
            if let Some(summary) = &self.summary
                && self.entry.uid.as_ref() == Some(&summary.uid)
                && let Some(permit) = self.guard_hook_cleanup(summary)?
            {
                self.delete(&permit).await?;
            }
            Ok(())
        };
        deleting.await.err().map(|error| self.handle_error(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_fixtures::{NOW, key, summary};

    #[test]
    fn a_run_fails_if_its_object_goes_before_it_is_seen_to_succeed() {
        let running = Entry {
            uid: Some("uid".into()),
            digest: Some("run-1".into()),
            ..Entry::default()
        };
        let failed = Entry {
            outcome: Some(Outcome::Failed),
            ..running.clone()
        };
        let other = Summary {
            uid: "other".into(),
            ..summary()
        };
        let crashed = Summary {
            health: Health::Failed("crashed".into()),
            ..summary()
        };
        for (entry, run_id, seen, expires, wanted) in [
            (&running, "run-1", Seen::Present(summary()), false, "Check"),
            (&running, "run-2", Seen::Present(summary()), false, "Read"),
            (
                &running,
                "run-1",
                Seen::Present(other.clone()),
                false,
                "Read",
            ),
            (&running, "run-1", Seen::Unknown, true, "Read"),
            (&failed, "run-1", Seen::Absent(None), true, "Read"),
            (
                &running,
                "run-1",
                Seen::Absent(Some(crashed)),
                true,
                "crashed",
            ),
            (
                &running,
                "run-1",
                Seen::Absent(Some(other)),
                true,
                "expired",
            ),
            (
                &running,
                "run-1",
                Seen::Absent(Some(summary())),
                true,
                "evicted",
            ),
            (&running, "run-1", Seen::Absent(None), false, "evicted"),
        ] {
            let found = format!("{:?}", hook_action(entry, run_id, &seen, expires));
            assert!(found.contains(wanted), "{seen:?}: {found}");
        }
    }

    #[test]
    fn only_jobs_and_pods_run_and_they_have_until_their_timeout() {
        use HookProgress::*;
        let (job, pod) = (key("batch", "Job", "ns", "a"), key("", "Pod", "ns", "a"));
        let crd = key("apiextensions.k8s.io", "CustomResourceDefinition", "", "a");
        let plain = key("apps", "Deployment", "ns", "a");
        let timeout = SignedDuration::from_mins(5);
        let (end, won) = (NOW + timeout, Some(Outcome::Succeeded));
        let (busy, broken) = (
            Health::Progressing(String::new()),
            Health::Failed("x".into()),
        );
        for (key, health, outcome, now, wanted) in [
            (&job, &Health::Ready, won, end, Succeeded),
            (&job, &broken, None, end, Failed("x")),
            (&job, &busy, None, end, TimedOut),
            (&job, &busy, None, NOW, RunningUntil(end)),
            (&pod, &Health::Ready, None, NOW, RunningUntil(end)),
            (&crd, &busy, None, end, AwaitingCrd),
            (&crd, &Health::Ready, None, end, Succeeded),
            (&plain, &busy, None, end, Succeeded),
            (&plain, &broken, None, NOW, Failed("x")),
        ] {
            let summary = Summary {
                health: health.clone(),
                outcome,
                created: Some(NOW),
                ..summary()
            };
            assert_eq!(
                progress(key, timeout, &summary, now),
                wanted,
                "{key} {health:?}"
            );
        }
    }
}
