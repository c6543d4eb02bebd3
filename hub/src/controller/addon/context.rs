//! What the reconcilers of all Addons share.

use std::{sync::Arc, time::Duration};

use pennant_render::Renderer;
use pennant_runtime::{client::Client, paths};

use super::{content_store::ContentStore, fetch::Fetcher, peers::Peers};
use crate::{
    cache::Cache,
    content_cache::ContentCache,
    controller::write_limits::WriteLimits,
    counters::Counters,
    events::{Event, EventRecorder, Subject, SubjectKind},
    model::Addon,
};

pub struct AddonContext {
    pub client: Client,
    pub namespace: String,
    pub cache: Arc<Cache>,
    pub content_cache: Arc<ContentCache>,
    pub content_store: ContentStore,
    pub content_retention: Duration,
    pub renderer: Renderer,
    pub fetcher: Fetcher,
    pub events: Arc<EventRecorder>,
    pub peers: Peers,
    pub write_limits: WriteLimits,
    pub counters: Arc<Counters>,
}

impl AddonContext {
    pub fn record(&self, addon: &Addon, events: impl IntoIterator<Item = Event>) {
        let subject = Subject {
            kind: SubjectKind::Addon,
            name: addon.name.clone(),
            uid: addon.meta.uid.clone(),
        };
        self.events.record(&subject, events);
    }

    pub fn secret_path(&self, name: &str) -> String {
        paths::secret_path(&self.namespace, name)
    }
}
