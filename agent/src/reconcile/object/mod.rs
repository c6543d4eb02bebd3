//! Reconciles one object within a run. This file has its state, its reads and its retries.
//!
//! | Modules, from the top | Job |
//! |---|---|
//! | `apply`, `hook`, `prune`, `diff`, `adopt` | what a stage asks of one object |
//! | `update`, `create`, `health`, `pods` | updating it, creating it, and the state to report |
//! | `write` | the requests that change it |
//! | `deletion_guard` | whether it may be deleted |
//! | `ignored_fields`, `pending_fields`, `mutations`, `redact` | non-drift and secret fields |
//! | `decide`, `allocations`, `nulls` | pure decisions |

mod adopt;
mod allocations;
pub mod apply;
mod create;
mod decide;
pub mod deletion_guard;
pub mod diff;
mod health;
pub mod hook;
mod ignored_fields;
mod mutations;
mod nulls;
mod pending_fields;
mod pods;
pub mod prune;
mod redact;
mod update;
mod write;

use std::{sync::Arc, time::Duration};

use pennant_api::{Reason, applied::Entry};
use pennant_manifest::object_ref::ObjectRef;
use pennant_runtime::{
    backoff::Backoff,
    client::{self, Request},
};
use tokio::time::Instant;

use self::decide::DesiredObject;
use super::{
    cache::{ObjectCache, RetryState},
    error::{Failure, ObjectError, Result},
    mapping::MappedObject,
    run::ReconcileRun,
    status::ObjectState,
};
use crate::{
    cluster::informer::{Informer, Seen},
    discovery::ServedResource,
    live_object::{LiveObject, Summary},
    registry::{Denial, Permit, Purpose},
};

/// How often to start over when an object changes between reading and writing it.
pub const ATTEMPTS: usize = 5;

/// How often an object is read when no watch covers it.
const POLL: Duration = Duration::from_secs(30);

pub struct ObjectReconciler<'a, 'p> {
    pub run: &'a ReconcileRun<'p>,
    pub key: &'a ObjectRef,
    pub served: &'a ServedResource,
    pub entry: Entry,
    pub cache: ObjectCache,
    /// The object as last seen. `None` if it is absent.
    pub summary: Option<Summary>,
    /// How the object differs from its manifest, until that is repaired.
    pub drift: Option<String>,
    pub conflict: Option<(String, Option<String>)>,
    /// Some fields keep the values that a waiting change will give them.
    pub has_pending_fields: bool,
    informer: Option<Arc<Informer>>,
}

impl<'a, 'p> ObjectReconciler<'a, 'p> {
    pub fn begin(
        run: &'a ReconcileRun<'p>,
        key: &'a ObjectRef,
        served: &'a ServedResource,
    ) -> Self {
        let state = &mut *run.state();
        Self {
            entry: state.inventory.get(key).cloned().unwrap_or_default(),
            cache: state.objects.remove(key).unwrap_or_default(),
            run,
            key,
            served,
            summary: None,
            drift: None,
            conflict: None,
            has_pending_fields: false,
            informer: None,
        }
    }

    pub fn end(self) {
        let state = &mut *self.run.state();
        if let Some(entry) = state.inventory.get_mut(self.key) {
            *entry = self.entry;
        }
        if !self.cache.is_blank() {
            state.objects.insert(self.key.clone(), self.cache);
        }
    }

    /// Ends the reconcile, and removes the object from the inventory.
    pub fn forget(self) {
        self.run.state().inventory.remove(self.key);
        self.informer.inspect(|informer| informer.forget(self.key));
    }

    pub fn permit(&self, purpose: Purpose) -> Result<Permit<'p>, Denial> {
        let run = self.run;
        if !run.ctx.writer.lease_guard.is_held() {
            return Err(Denial::Halted);
        }
        let registry = &run.ctx.registry;
        registry.permit(run.work, run.revision, self.key, purpose)
    }

    pub fn path(&self) -> String {
        self.served.path(self.key)
    }

    /// Returns what the informer knows of the object, and starts an informer if needed.
    pub async fn seen(&mut self) -> Seen {
        let only = self.cache.unlabelled.then(|| self.key.clone());
        self.informer = self.run.informer((self.served.clone(), only)).await;
        let informer = self.informer.as_ref();
        let seen = informer.map_or(Seen::Unknown, |it| it.get(self.key));
        match &seen {
            Seen::Present(summary) => self.set_summary(summary.clone()),
            Seen::Absent(last) => {
                last.iter().for_each(|it| self.set_summary(it.clone()));
                self.summary = None;
            }
            Seen::Unknown => self.run.wake_at(Instant::now() + POLL),
        }
        seen
    }

    /// Reads the object from the API server.
    pub async fn read(&mut self) -> Result<Option<LiveObject>> {
        let read = Request::get(self.path()).impersonate(self.run.reader(self.key));
        match self.run.client().send::<LiveObject>(read).await {
            Ok(object) => {
                self.record_response(&object).await;
                Ok(Some(object))
            }
            Err(error) if error.is_not_found() && !error.is_unserved() => {
                self.summary = None;
                Ok(None)
            }
            Err(error) => Err(self.object_error(&error)),
        }
    }

    /// Records an object that the API server returned, here and in the informer.
    pub async fn record_response(&mut self, object: &LiveObject) -> Summary {
        let summary = Summary::of(self.key, object);
        if object.is_labelled() {
            if std::mem::take(&mut self.cache.unlabelled) {
                self.informer = self.run.informer((self.served.clone(), None)).await;
            }
            self.informer
                .iter()
                .for_each(|informer| informer.record_response(self.key, &summary));
        }
        self.set_summary(summary.clone());
        summary
    }

    /// Makes sure that changes are noticed to an object that stays unwritten and has no label.
    pub async fn keep_watching(&mut self, object: &LiveObject) {
        if !object.is_labelled() && !std::mem::replace(&mut self.cache.unlabelled, true) {
            let read = self.summary.take();
            self.seen().await;
            // The new informer may be ahead of this read. Its first list wakes the work anyway.
            self.summary = read;
        }
    }

    fn set_summary(&mut self, summary: Summary) {
        if self.entry.uid.as_ref() == Some(&summary.uid) {
            self.entry.outcome = self.entry.outcome.or(summary.outcome);
        }
        self.summary = Some(summary);
    }

    /// Records that the live object corresponds to the manifest with `digest`.
    pub fn record_applied(&mut self, summary: &Summary, digest: &str, stamp: Option<String>) {
        if self.entry.uid.as_ref() != Some(&summary.uid) {
            self.entry.outcome = summary.outcome;
        }
        self.entry.uid = Some(summary.uid.clone());
        self.entry.digest = Some(digest.to_owned());
        self.entry.stamp = stamp;
        self.drift = None;
        self.cache.observation = None;
    }

    /// Records that the object matches its manifest, so that it is not read again until it changes.
    pub fn record_in_sync(&mut self, mapped: &MappedObject<'_>, summary: &Summary) {
        let desired = DesiredObject::of(mapped);
        self.record_applied(summary, desired.digest, Some(desired.stamp(summary)));
    }

    /// Reads the object as the executor. Use it for any values that reach the hub.
    pub async fn read_as_executor(&self) -> Result<Option<LiveObject>, Failure> {
        let read = Request::get(self.path()).impersonate(self.run.executor.as_deref());
        let live = self.run.client().find(read).await;
        live.map_err(|error| self.failure(&error))
    }

    pub fn failure(&self, error: &client::Error) -> Failure {
        let failure = Failure::of(self.is_secret(), &self.secret_values(None), error);
        match self.awaits_schema() && matches!(error.code(), Some(422 | 500)) {
            true => Failure::transient(Reason::Retrying, failure.problem.message),
            false => failure,
        }
    }

    /// Whether a refusal may be due to the schema from before its CRD's update.
    pub fn awaits_schema(&self) -> bool {
        self.run.ctx.discovery.schema_may_lag(&self.key.group)
    }

    pub fn object_error(&self, error: &client::Error) -> ObjectError {
        if error.is_unserved() {
            self.run.ctx.discovery.invalidate();
        }
        match error.is_conflict() {
            true => ObjectError::Stale,
            false => self.failure(error).into(),
        }
    }

    /// Returns the last failure, if it is too soon to try again.
    pub fn pending_retry(&mut self) -> Option<ObjectState> {
        let stamp = self.summary.as_ref().map(|summary| summary.stamp);
        let holds = |last: &&RetryState| Instant::now() < last.again && last.stamp == stamp;
        let retry = self.cache.retry.as_deref().filter(holds)?;
        if let Some((work, digest)) = &retry.conflict {
            self.run.wake_on_others();
            if self.digest_wanted_by(work) != *digest {
                return None;
            }
        }
        self.run.wake_at(retry.again);
        self.drift.clone_from(&retry.drift);
        Some(retry.failure.state())
    }

    pub fn digest_wanted_by(&self, work: &str) -> Option<String> {
        let desired = self.run.registry(|works| works.claimant(work, self.key))?;
        let item = desired.as_ref().and_then(|it| it.find(self.key));
        Some(item.map(|it| it.digest.clone()).unwrap_or_default())
    }

    /// Turns an error into a state to report, and schedules the next attempt.
    pub fn handle_error(&mut self, error: ObjectError) -> ObjectState {
        let failure = match error {
            ObjectError::Failed(failure) => failure,
            ObjectError::Stale => {
                Failure::transient(Reason::Retrying, "it keeps changing under the agent")
            }
            ObjectError::Denied(denial) => {
                self.run.wake_on_others();
                self.run.lock().halted |= denial == Denial::Halted;
                return denial.into();
            }
        };
        let fresh = || match failure.transient {
            true => Backoff::new(Duration::from_millis(300), Duration::from_secs(15)),
            false => Backoff::new(Duration::from_secs(2), Duration::from_secs(60)),
        };
        let before = self.cache.retry.take();
        let attempts = before.as_ref().map_or(1, |before| before.attempts + 1);
        if before.as_ref().is_none_or(|it| it.failure != failure) {
            tracing::warn!(object = %self.key, cause = failure.problem.message, "cannot finish with an object");
        }
        let same = before.filter(|before| before.failure.transient == failure.transient);
        let mut backoff = same.map_or_else(fresh, |before| before.backoff);
        let again = Instant::now() + backoff.next_delay();
        self.run.wake_at(again);
        if self.conflict.is_some() {
            self.run.wake_on_others();
        }
        let state = failure.state();
        self.cache.retry = Some(Box::new(RetryState {
            failure,
            drift: self.drift.clone(),
            attempts,
            again,
            stamp: self.summary.as_ref().map(|summary| summary.stamp),
            conflict: self.conflict.take(),
            backoff,
        }));
        state
    }
}
