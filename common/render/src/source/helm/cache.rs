//! Keeps fetched charts in memory, so that one fetch serves every cluster.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pennant_api::{Problem, digest::Digest};
use tokio::{sync::OnceCell, time::Instant};

use crate::chart::Chart;

const CACHE_BYTES: usize = 64 << 20;
const CACHED_CHARTS: usize = 100;
/// A failed fetch is remembered for this long, so that the next cluster does not repeat it.
const FAILURE_TTL: Duration = Duration::from_secs(3);

type Fetch = OnceCell<(Instant, Result<Arc<Chart>, Problem>)>;

#[derive(Default)]
pub struct ChartCache(Mutex<HashMap<Digest, Arc<Fetch>>>);

impl ChartCache {
    /// Callers that ask for the same chart at once share one fetch.
    pub async fn get_or_fetch(
        &self,
        id: Digest,
        fetch: impl Future<Output = Result<Arc<Chart>, Problem>>,
    ) -> Result<Arc<Chart>, Problem> {
        let fetching = async || {
            let result = fetch.await;
            (Instant::now(), result)
        };
        self.entry(id).get_or_init(fetching).await.1.clone()
    }

    /// Returns the chart's entry, and evicts the oldest charts if the cache is over its limits.
    fn entry(&self, id: Digest) -> Arc<Fetch> {
        let mut cache = self.0.lock();
        cache.retain(|_, fetch| match fetch.get() {
            Some((at, result)) => result.is_ok() || at.elapsed() < FAILURE_TTL,
            None => Arc::strong_count(fetch) > 1,
        });
        let held = cache.iter().filter_map(|(id, fetch)| {
            let (at, result) = fetch.get()?;
            Some((*at, *id, result.as_ref().ok()?.size()))
        });
        let mut held: Vec<_> = held.collect();
        held.sort_unstable();
        let mut bytes = 0;
        for (n, (_, other, size)) in held.into_iter().rev().enumerate() {
            bytes += size;
            if other != id && (bytes > CACHE_BYTES || n >= CACHED_CHARTS) {
                cache.remove(&other);
            }
        }
        cache.entry(id).or_default().clone()
    }
}
