//! Limits how many requests the agent has under way. Each one more takes a connection, with its
//! handshake and its buffers, and a busy API server gets no more done.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

/// Works that are starting on a new bundle. The others wait whole, so that results reach the hub in
/// a steady flow, and a pause or a repair does not queue behind the requests of them all.
const BUNDLES: usize = 8;
/// Objects being read or written, across all works. One work alone takes half of them at most.
const OBJECTS: usize = 24;
/// A bundle or an object that takes longer, as behind a slow webhook, gives its slot to another.
const SLOT_TIMEOUT: Duration = Duration::from_millis(500);
const RECORDS: usize = 4;
/// How long what nothing waits for gives way to the rest.
const MAX_DEFERRAL: Duration = Duration::from_secs(30);

/// Ends when it is dropped, or after [`SLOT_TIMEOUT`].
pub type Slot = AbortOnDropHandle<()>;

pub struct Limits {
    bundles: Arc<Semaphore>,
    objects: Arc<Semaphore>,
    records: Semaphore,
    deferred_status: Semaphore,
    /// Has a receiver for each slot of the first three kinds that is taken or waited for.
    busy: watch::Sender<()>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            bundles: Arc::new(Semaphore::new(BUNDLES)),
            objects: Arc::new(Semaphore::new(OBJECTS)),
            records: Semaphore::new(RECORDS),
            deferred_status: Semaphore::new(1),
            busy: watch::Sender::new(()),
        }
    }
}

impl Limits {
    pub async fn for_bundle(&self) -> Slot {
        self.acquire_briefly(&self.bundles).await
    }

    pub async fn for_object(&self) -> Slot {
        self.acquire_briefly(&self.objects).await
    }

    async fn acquire_briefly(&self, limits: &Arc<Semaphore>) -> Slot {
        let slot = (self.busy.subscribe(), limits.clone().acquire_owned().await);
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(SLOT_TIMEOUT).await;
            drop(slot);
        }))
    }

    /// For a write of the agent's own records.
    pub async fn for_own_write(&self) -> impl Sized {
        (self.busy.subscribe(), self.records.acquire().await)
    }

    /// For storing what the hub was told at `told`, which nothing waits for.
    pub async fn for_deferred_status(&self, told: Instant) -> impl Sized {
        loop {
            let is_overdue = (timeout_at(told + MAX_DEFERRAL, self.busy.closed()).await).is_err();
            let slot = self.deferred_status.acquire().await;
            if is_overdue || self.busy.is_closed() {
                return slot;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn what_nothing_waits_for_comes_after_the_rest() {
        let (limits, now) = (Limits::default(), Instant::now());
        let record = limits.for_own_write().await;
        let mut patient = std::pin::pin!(limits.for_deferred_status(now));
        assert!(patient.as_mut().now_or_never().is_none());
        let overdue = limits.for_deferred_status(now - MAX_DEFERRAL);
        drop(timeout_at(now + MAX_DEFERRAL / 2, overdue).await.unwrap());
        drop(record);
        assert!(patient.now_or_never().is_some());
    }

    async fn outwait(kind: &Semaphore, count: usize, take: impl AsyncFn() -> Slot) {
        let mut held = Vec::new();
        for _ in 0..count {
            held.push(take().await);
        }
        assert_eq!(kind.available_permits(), 0);
        let next = tokio::time::timeout(Duration::from_secs(30), take());
        assert!(next.await.is_ok());
    }

    #[tokio::test]
    async fn what_hangs_keeps_no_other_waiting_for_good() {
        let limits = Limits::default();
        outwait(&limits.objects, OBJECTS, || limits.for_object()).await;
        outwait(&limits.bundles, BUNDLES, || limits.for_bundle()).await;
    }
}
