//! Fetches what no watch covers, for as long as a page asks for it. A page never waits for a fetch.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

/// An answer that no page has asked for in this time is too old to show again.
const UNUSED: Duration = Duration::from_secs(10);
/// A slow fetch is repeated less often, so that it runs for at most a fifth of the time.
const REST_FACTOR: u32 = 4;
const MAX_ENTRIES: usize = 64;

#[derive(Serialize)]
pub struct Answer<T> {
    /// When the fetch began.
    pub at: Timestamp,
    pub value: Option<T>,
    pub error: Option<String>,
}

struct Entry<T> {
    answer: Option<Arc<Answer<T>>>,
    /// The version that was last asked for, and when to ask again. `None` while a fetch runs.
    fetched: Option<(String, Instant)>,
    used: Instant,
}

pub struct OnDemand<T>(Arc<Mutex<HashMap<String, Entry<T>>>>);

impl<T> Default for OnDemand<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + Sync + 'static> OnDemand<T> {
    /// Returns the last answer. Starts `fetch` if that is older than `max_age`, or was fetched for
    /// another `version`.
    pub fn get(
        &self,
        key: &str,
        version: String,
        max_age: Duration,
        fetch: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Option<Arc<Answer<T>>> {
        let (mut entries, now) = (self.0.lock(), Instant::now());
        entries.retain(|_, it| it.fetched.is_none() || now - it.used < UNUSED);
        let answer = match entries.get_mut(key) {
            Some(entry) => {
                entry.used = now;
                if entry
                    .fetched
                    .take_if(|(old, due)| *old != version || *due <= now)
                    .is_none()
                {
                    return entry.answer.clone();
                }
                entry.answer.clone()
            }
            None => {
                if entries.len() == MAX_ENTRIES {
                    return None;
                }
                let entry = Entry {
                    answer: None,
                    fetched: None,
                    used: now,
                };
                entries.insert(key.to_owned(), entry);
                None
            }
        };
        let (entries, key, at) = (self.0.clone(), key.to_owned(), Timestamp::now());
        tokio::spawn(async move {
            let outcome = fetch.await;
            let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
            let max_age = if error.is_some() {
                max_age.min(UNUSED)
            } else {
                max_age
            };
            let due = Instant::now() + max_age.max(now.elapsed() * REST_FACTOR);
            if let Some(entry) = entries.lock().get_mut(&key) {
                entry.answer = Some(Arc::new(Answer {
                    at,
                    value: outcome.ok(),
                    error,
                }));
                entry.fetched = Some((version, due));
            }
        });
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_fetched_again_for_its_age_or_its_version_and_then_forgotten() {
        let cache = OnDemand::default();
        let mut seen = Vec::new();
        let asks = [
            (1, "a"),
            (1, "a"),
            (3, "a"),
            (1, "a"),
            (1, "b"),
            (1, "b"),
            (20, "b"),
        ];
        for (n, (after, version)) in asks.into_iter().enumerate() {
            tokio::time::sleep(Duration::from_secs(after)).await;
            let answer = cache.get("key", version.into(), Duration::from_secs(3), async move {
                Ok(n)
            });
            seen.push(answer.and_then(|it| it.value));
        }
        assert_eq!(
            seen,
            [None, Some(0), Some(0), Some(2), Some(2), Some(4), None]
        );
    }
}
