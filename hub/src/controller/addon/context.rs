//! What the reconcilers of all Addons share.

use std::{sync::Arc, time::Duration};

use pennant_render::Renderer;
use pennant_runtime::{client::Client, paths};

use super::{content_store::ContentStore, fetch::Fetcher};
use crate::{cache::Cache, content_cache::ContentCache};

pub struct AddonContext {
    pub client: Client,
    pub namespace: String,
    pub cache: Arc<Cache>,
    pub content_cache: Arc<ContentCache>,
    pub content_store: ContentStore,
    pub content_retention: Duration,
    pub renderer: Renderer,
    pub fetcher: Fetcher,
}

impl AddonContext {
    pub fn secret_path(&self, name: &str) -> String {
        paths::secret_path(&self.namespace, name)
    }
}
