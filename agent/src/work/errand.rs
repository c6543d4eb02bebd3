//! The work on one object in one pass: its entry, its memo, and reading it.

use std::{sync::Arc, time::Duration};

use pennant_api::{Reason, applied::Entry};
use pennant_runtime::{backoff::Backoff, client, client::Request};
use tokio::time::Instant;

use super::{
    decide::{Fight, Mode},
    failure::{Failure, Stop},
    pass::Pass,
    report::State,
};
use crate::{
    bundle::rules::Observed,
    cluster::{
        catalog::Served,
        live::{Feed, Seen},
        object::{Object, Summary},
    },
    key::ObjectRef,
    roster::Denial,
};

/// How often an object is read when no watch covers it.
const POLL: Duration = Duration::from_secs(30);

/// What is remembered of an object that is not simply in sync. It keeps passes from repeating
/// requests whose answers cannot have changed.
#[derive(Default)]
pub struct Memo {
    /// It has no label, so it is watched on its own.
    pub unlabelled: bool,
    pub setback: Option<Box<Setback>>,
    pub looked: Option<Box<Looked>>,
    pub fight: Option<Fight>,
    /// When the agent last deleted it.
    pub deleted_at: Option<Instant>,
    /// What the rules made of this version.
    pub observed: Option<Box<(u64, Observed)>>,
}

impl Memo {
    pub fn forgive(&mut self) {
        *self = Self {
            unlabelled: self.unlabelled,
            deleted_at: self.deleted_at,
            ..Self::default()
        };
    }

    fn is_blank(&self) -> bool {
        !self.unlabelled
            && self.setback.is_none()
            && self.looked.is_none()
            && self.fight.is_none()
            && self.deleted_at.is_none()
            && self.observed.is_none()
    }
}

pub struct Setback {
    pub failure: Failure,
    pub drift: Option<String>,
    pub attempts: u32,
    pub again: Instant,
    /// The stamp that the object had. If it changes, someone may have fixed the cause.
    stamp: Option<u64>,
    /// A work in conflict with this one, and the digest of its manifest.
    pub rival: Option<(String, Option<String>)>,
    retry: Backoff,
}

/// A reading after which nothing was written.
pub struct Looked {
    pub version: Option<u64>,
    pub mode: Mode,
    pub until: Option<Instant>,
    pub applied: bool,
    pub drift: Option<String>,
}

pub struct Errand<'a, 'p> {
    pub pass: &'a Pass<'p>,
    pub key: &'a ObjectRef,
    pub served: &'a Served,
    pub entry: Entry,
    pub memo: Memo,
    /// The object as last seen. `None` if it is absent.
    pub summary: Option<Summary>,
    /// How it differs from its manifest, until that is repaired.
    pub drift: Option<String>,
    pub rival: Option<(String, Option<String>)>,
    /// Some of its fields are left as a waiting change wants them.
    pub is_ahead: bool,
    feed: Option<Arc<Feed>>,
}

impl<'a, 'p> Errand<'a, 'p> {
    pub fn begin(pass: &'a Pass<'p>, key: &'a ObjectRef, served: &'a Served) -> Self {
        let memory = &mut pass.state().memory;
        Self {
            entry: memory.inventory.get(key).cloned().unwrap_or_default(),
            memo: memory.memos.remove(key).unwrap_or_default(),
            pass,
            key,
            served,
            summary: None,
            drift: None,
            rival: None,
            is_ahead: false,
            feed: None,
        }
    }

    pub fn end(self) {
        let memory = &mut self.pass.state().memory;
        if let Some(entry) = memory.inventory.get_mut(self.key) {
            *entry = self.entry;
        }
        if !self.memo.is_blank() {
            memory.memos.insert(self.key.clone(), self.memo);
        }
    }

    /// Ends the errand and takes the object out of the inventory.
    pub fn forget(self) {
        self.pass.state().memory.inventory.remove(self.key);
        self.feed.inspect(|feed| feed.forget(self.key));
    }

    pub fn path(&self) -> String {
        self.served.path(self.key)
    }

    /// What the watch shows.
    pub async fn seen(&mut self) -> Seen {
        let only = self.memo.unlabelled.then(|| self.key.clone());
        self.feed = self.pass.feed((self.served.clone(), only)).await;
        let seen = self
            .feed
            .as_ref()
            .map_or(Seen::Unknown, |feed| feed.get(self.key));
        match &seen {
            Seen::Present(summary) => self.saw(summary.clone()),
            Seen::Absent(last) => {
                last.iter().for_each(|summary| self.saw(summary.clone()));
                self.summary = None;
            }
            Seen::Unknown => self.pass.wake_at(Instant::now() + POLL),
        }
        seen
    }

    /// Reads the object from the API server.
    pub async fn read(&mut self) -> Result<Option<Object>, Stop> {
        match self
            .pass
            .agent
            .client
            .send::<Object>(Request::get(self.path()))
            .await
        {
            Ok(object) => {
                self.note(&object).await;
                Ok(Some(object))
            }
            Err(error) if error.is_not_found() && !error.is_unserved() => {
                self.summary = None;
                Ok(None)
            }
            Err(error) => Err(self.stop(&error)),
        }
    }

    /// Takes in an answer from the API server.
    pub async fn note(&mut self, object: &Object) -> Summary {
        let summary = Summary::of(self.key, object);
        if object.is_labelled() {
            if std::mem::take(&mut self.memo.unlabelled) {
                self.feed = self.pass.feed((self.served.clone(), None)).await;
            }
            self.feed
                .iter()
                .for_each(|feed| feed.note(self.key, &summary));
        }
        self.saw(summary.clone());
        summary
    }

    /// For an object that is left as it is: sees to it that a change to it is noticed.
    pub async fn keep_watching(&mut self, object: &Object) {
        if !object.is_labelled() && !std::mem::replace(&mut self.memo.unlabelled, true) {
            let read = self.summary.take();
            self.seen().await;
            // The new feed's listing wakes the work, and may already be ahead of this reading.
            self.summary = read;
        }
    }

    fn saw(&mut self, summary: Summary) {
        if self.entry.uid.as_ref() == Some(&summary.uid) {
            self.entry.outcome = self.entry.outcome.or(summary.outcome);
        }
        self.summary = Some(summary);
    }

    /// Records that this object stands for the manifest with `digest`.
    pub fn settle(&mut self, summary: &Summary, digest: &str, stamp: Option<String>) {
        if self.entry.uid.as_ref() != Some(&summary.uid) {
            self.entry.outcome = summary.outcome;
        }
        self.entry.uid = Some(summary.uid.clone());
        self.entry.digest = Some(digest.to_owned());
        self.entry.stamp = stamp;
        self.drift = None;
        self.memo.looked = None;
    }

    pub fn failure(&self, error: &client::Error) -> Failure {
        let failure = Failure::of(self.is_secret(), &self.secret_values(None), error);
        match self.awaits_schema() && matches!(error.code(), Some(422 | 500)) {
            true => Failure::passing(Reason::Retrying, failure.message),
            false => failure,
        }
    }

    /// Whether a refusal may be due to the schema from before its CRD's update.
    pub fn awaits_schema(&self) -> bool {
        self.pass.agent.discovery.is_redefining(&self.key.group)
    }

    pub fn stop(&self, error: &client::Error) -> Stop {
        if error.is_unserved() {
            self.pass.agent.discovery.doubt();
        }
        match error.is_conflict() {
            true => Stop::Stale,
            false => self.failure(error).into(),
        }
    }

    /// The last failure, if it is too soon to try again.
    pub fn setback(&mut self) -> Option<State> {
        let stamp = self.summary.as_ref().map(|summary| summary.stamp);
        let setback = self
            .memo
            .setback
            .as_ref()
            .filter(|last| Instant::now() < last.again && last.stamp == stamp)?;
        if let Some((work, digest)) = &setback.rival {
            self.pass.follow_others();
            if self.digest_wanted_by(work) != *digest {
                return None;
            }
        }
        self.pass.wake_at(setback.again);
        self.drift.clone_from(&setback.drift);
        Some(setback.failure.state())
    }

    pub fn digest_wanted_by(&self, work: &str) -> Option<String> {
        let order = self
            .pass
            .agent
            .roster
            .read(|board| board.claimant(work, self.key))?;
        Some(
            order
                .as_ref()
                .and_then(|order| order.bundle()?.find(self.key))
                .map(|item| item.digest.clone())
                .unwrap_or_default(),
        )
    }

    /// Turns a stop into a state to report, and sees to the next attempt.
    pub fn stopped(&mut self, stop: Stop) -> State {
        let failure = match stop {
            Stop::Failed(failure) => failure,
            Stop::Stale => Failure::passing(Reason::Retrying, "it keeps changing under the agent"),
            Stop::Denied(denial) => {
                self.pass.follow_others();
                return match denial {
                    Denial::Halted => {
                        self.pass.state().halted = true;
                        State::Waiting(Reason::Retrying, String::new())
                    }
                    Denial::Shielded(work) => State::Held(
                        Reason::Paused,
                        format!("it is shared with the paused work {work}"),
                    ),
                    Denial::Wanted(work) => {
                        State::Held(Reason::Pruning, format!("it is moving to the work {work}"))
                    }
                    Denial::Unsettled => {
                        State::Waiting(Reason::Pruning, "waiting to hear from the hub".to_owned())
                    }
                };
            }
        };
        let fresh = || match failure.transient {
            true => Backoff::new(Duration::from_millis(300), Duration::from_secs(15)),
            false => Backoff::new(Duration::from_secs(2), Duration::from_secs(60)),
        };
        let before = self.memo.setback.take();
        let attempts = before.as_ref().map_or(1, |before| before.attempts + 1);
        if before
            .as_ref()
            .is_none_or(|before| before.failure != failure)
        {
            tracing::warn!(object = %self.key, cause = failure.message, "cannot finish with an object");
        }
        let same = before.filter(|before| before.failure.transient == failure.transient);
        let mut retry = same.map_or_else(fresh, |before| before.retry);
        let again = Instant::now() + retry.next_delay();
        self.pass.wake_at(again);
        if self.rival.is_some() {
            self.pass.follow_others();
        }
        let state = failure.state();
        self.memo.setback = Some(Box::new(Setback {
            failure,
            drift: self.drift.clone(),
            attempts,
            again,
            stamp: self.summary.as_ref().map(|summary| summary.stamp),
            rival: self.rival.take(),
            retry,
        }));
        state
    }
}
