//! Caches the results of one cluster's render for other clusters with the same inputs.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pennant_api::Problem;
use tokio::{sync::OnceCell, time::Instant};

/// How long a failure is reused for other clusters with the same inputs.
const FAILURE_TTL: Duration = Duration::from_secs(1);
const RESULT_TTL: Duration = Duration::from_secs(600);

type SharedResult<V> = OnceCell<(Instant, Result<V, Problem>)>;

pub struct SharedResults<K, V>(Mutex<HashMap<K, Arc<SharedResult<V>>>>);

impl<K, V> Default for SharedResults<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> SharedResults<K, V> {
    /// Only the first caller for a key runs `make`.
    pub async fn get_or(
        &self,
        key: K,
        make: impl Future<Output = Result<V, Problem>>,
    ) -> Result<V, Problem> {
        let entry = self.0.lock().entry(key).or_default().clone();
        let making = async || {
            let result = make.await;
            (Instant::now(), result)
        };
        entry.get_or_init(making).await.1.clone()
    }

    pub fn has(&self, key: &K) -> bool {
        self.0.lock().contains_key(key)
    }

    pub fn insert(&self, key: K, value: V) {
        let entry = OnceCell::from((Instant::now(), Ok(value)));
        self.0.lock().insert(key, Arc::new(entry));
    }

    /// Drops the results that are older than `max_age`, and returns whether any are left.
    pub fn evict_expired(&self, max_age: Duration) -> bool {
        let mut all = self.0.lock();
        all.retain(|_, entry| match entry.get() {
            Some((at, Ok(_))) => at.elapsed() < max_age.min(RESULT_TTL),
            Some((at, Err(_))) => at.elapsed() < FAILURE_TTL,
            None => Arc::strong_count(entry) > 1,
        });
        !all.is_empty()
    }
}
