//! Reads the Addons' resourceVersions uncached, once for all streams that open together.

use std::sync::Arc;

use pennant_runtime::{
    client::{self, Client, Meta, Request},
    paths,
    watch::version_of,
};
use tokio::{sync::Mutex, time::Instant};

type Versions = Arc<[(String, u64)]>;

/// The last read's start time and result.
#[derive(Default)]
pub struct AddonVersions(Mutex<Option<(Instant, Versions)>>);

impl AddonVersions {
    pub async fn since(&self, client: &Client, time: Instant) -> Result<Versions, client::Error> {
        let mut last = self.0.lock().await;
        if let Some((_, versions)) = last.as_ref().filter(|(began, _)| *began > time) {
            return Ok(versions.clone());
        }
        let began = Instant::now();
        let all = client.metadata(Request::get(paths::ADDONS)).await?;
        let version = |Meta { metadata }| {
            (
                metadata.name.clone().unwrap_or_default(),
                version_of(&metadata),
            )
        };
        let versions: Versions = all.into_iter().map(version).collect();
        *last = Some((began, versions.clone()));
        Ok(versions)
    }
}
