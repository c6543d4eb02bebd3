//! The metadata of a cached object.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::pause::{self, Pause, Scope};
use pennant_runtime::watch::version_of;

/// The metadata that the hub uses, and the state of its own writes.
#[derive(Clone, Debug, Default)]
pub struct Meta {
    pub uid: String,
    pub version: u64,
    pub generation: i64,
    pub created: Timestamp,
    pub deleting: bool,
    pub deleted_at: Option<Timestamp>,
    pub pause: Option<Pause>,
    pub paused_at: Option<Timestamp>,
    pub pause_ends: Option<Timestamp>,
    /// A write based on `version` has been sent, so the next write must wait for the watch.
    pub written: bool,
    /// The pauses that the unconfirmed write acknowledges, in case it has succeeded.
    pub acknowledging: Vec<Pause>,
}

impl Meta {
    pub fn read(metadata: &ObjectMeta, scope: Scope, before: Option<Self>) -> Self {
        let version = version_of(metadata);
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
        let before = before
            .filter(|before| before.version == version)
            .unwrap_or_default();
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            version,
            generation: metadata.generation.unwrap_or_default(),
            created: created.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            deleted_at: metadata.deletion_timestamp.as_ref().map(|time| time.0),
            pause: Pause::read(scope, metadata.annotations.as_ref()),
            paused_at: Pause::read_dated(scope, metadata)
                .and_then(|pause| pause.since.and_then(|since| since.parse().ok()).or(created)),
            pause_ends: pause::clear_at(metadata.annotations.as_ref()),
            ..before
        }
    }

    pub fn pause_in_force(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.in_force(now))
    }

    pub fn identity(&self) -> (String, i64) {
        (self.uid.clone(), self.generation)
    }
}
