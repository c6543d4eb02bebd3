//! Limits downloads of charts, so that a repository that never answers holds up no other.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

const AT_ONCE: usize = 32;
const PER_REPOSITORY: usize = 2;

pub struct DownloadLimiter {
    all: Semaphore,
    repositories: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Default for DownloadLimiter {
    fn default() -> Self {
        Self {
            all: Semaphore::new(AT_ONCE),
            repositories: Mutex::default(),
        }
    }
}

impl DownloadLimiter {
    pub async fn run<T>(&self, repository: &str, download: impl Future<Output = T>) -> T {
        let own = self.limit_of(repository);
        let _permits = (own.acquire().await, self.all.acquire().await);
        download.await
    }

    fn limit_of(&self, repository: &str) -> Arc<Semaphore> {
        let mut all = self.repositories.lock();
        all.retain(|_, limit| limit.strong_count() > 0);
        let limit = all.get(repository).and_then(Weak::upgrade);
        let limit = limit.unwrap_or_else(|| Arc::new(Semaphore::new(PER_REPOSITORY)));
        all.insert(repository.to_owned(), Arc::downgrade(&limit));
        limit
    }
}
