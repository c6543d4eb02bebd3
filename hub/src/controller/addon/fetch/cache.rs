//! Shares one request to a server between all the Addons that need its answer.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pennant_api::Problem;
use tokio::time::Instant;

/// A failure is tried again after this long at most.
const FAILURE_TTL: Duration = Duration::from_secs(15);

/// An answer, and the time until which a caller with the same `max_age` would get it again.
pub struct Cached<V> {
    pub result: Result<V, Problem>,
    pub expires: Instant,
}

type Entry<V> = Arc<tokio::sync::Mutex<Option<(Instant, Result<V, Problem>)>>>;

pub struct RequestCache<K, V>(Arc<Mutex<HashMap<K, Entry<V>>>>);

impl<K, V> Default for RequestCache<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K, V> RequestCache<K, V>
where
    K: Clone + Eq + Hash + Send + 'static,
    V: Clone + Send + 'static,
{
    /// Callers with the same key wait for one request, and those with other keys for none.
    pub async fn get(
        &self,
        key: K,
        max_age: Duration,
        request: impl Future<Output = Result<V, Problem>>,
    ) -> Cached<V> {
        let entry = self.0.lock().entry(key.clone()).or_default().clone();
        let mut slot = entry.lock().await;
        let cached = |(at, result): &(Instant, Result<V, Problem>)| Cached {
            expires: *at
                + if result.is_ok() {
                    max_age
                } else {
                    max_age.min(FAILURE_TTL)
                },
            result: result.clone(),
        };
        if let Some(found) = slot
            .as_ref()
            .map(cached)
            .filter(|it| Instant::now() < it.expires)
        {
            return found;
        }
        let _eviction = Eviction {
            all: self.0.clone(),
            key,
            delay: max_age,
        };
        let result = request.await;
        cached(slot.insert((Instant::now(), result)))
    }
}

/// Removes an entry once it has expired, also if its request was cancelled.
struct Eviction<K: Clone + Eq + Hash + Send + 'static, V: Send + 'static> {
    all: Arc<Mutex<HashMap<K, Entry<V>>>>,
    key: K,
    delay: Duration,
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Send + 'static> Drop for Eviction<K, V> {
    fn drop(&mut self) {
        let (all, key, delay) = (self.all.clone(), self.key.clone(), self.delay);
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            let mut all = all.lock();
            let is_expired = |entry: &Entry<V>| {
                let slot = entry.try_lock();
                slot.is_ok_and(|slot| slot.as_ref().is_none_or(|(at, _)| at.elapsed() >= delay))
            };
            if all.get(&key).is_some_and(is_expired) {
                all.remove(&key);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures::FutureExt;

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test]
    async fn callers_share_an_answer_until_it_is_too_old_for_them() {
        let (cache, requests) = (RequestCache::default(), AtomicU32::new(0));
        let get = |max_age| {
            let request = async {
                tokio::task::yield_now().await;
                Ok(requests.fetch_add(1, Ordering::Relaxed))
            };
            cache
                .get("a", max_age, request)
                .map(|it| it.result.unwrap())
        };
        assert_eq!(
            futures::future::join_all([HOUR; 20].map(get)).await,
            [0; 20]
        );
        assert_eq!(get(Duration::ZERO).await, 1);
    }

    #[tokio::test]
    async fn a_request_that_hangs_holds_up_no_other_key() {
        let cache = RequestCache::default();
        let mut hanging = Box::pin(cache.get("slow", HOUR, std::future::pending()));
        assert!((&mut hanging).now_or_never().is_none());
        let other = cache.get("other", HOUR, async { Ok(1) }).now_or_never();
        assert_eq!(other.unwrap().result.unwrap(), 1);
    }
}
