//! Limits how many requests the agent has in flight. Each extra request costs a connection, with
//! its handshake and buffers, and makes a busy API server no faster.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

/// How many works may start on a new bundle at once. The rest wait, so that results reach the hub
/// steadily, and a pause or a repair does not queue behind every work's requests.
const BUNDLES: usize = 8;
/// How many objects may be read or written at once. A single work takes at most half the slots.
const OBJECTS: usize = 24;
/// A bundle or an object loses its slot after this long, for example behind a slow webhook.
const SLOT_TIMEOUT: Duration = Duration::from_millis(500);
const OWN_WRITES: usize = 4;
/// The longest time that a deferred status write gives way to other requests.
const MAX_DEFERRAL: Duration = Duration::from_secs(30);

/// A slot is freed when it is dropped, or after [`SLOT_TIMEOUT`].
pub type Slot = AbortOnDropHandle<()>;

pub struct Limits {
    bundles: Arc<Semaphore>,
    objects: Arc<Semaphore>,
    own_writes: Semaphore,
    deferred_status: Semaphore,
    /// Has a receiver for each slot that is taken or waited for, except in `deferred_status`.
    busy: watch::Sender<()>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            bundles: Arc::new(Semaphore::new(BUNDLES)),
            objects: Arc::new(Semaphore::new(OBJECTS)),
            own_writes: Semaphore::new(OWN_WRITES),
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

    /// Waits for a slot to write an AppliedWork or one of the agent's Secrets.
    pub async fn for_own_write(&self) -> impl Sized {
        (self.busy.subscribe(), self.own_writes.acquire().await)
    }

    /// Waits until the agent is idle, or the wait is overdue, to store a status that the hub has.
    pub async fn for_deferred_status(&self, since: Instant) -> impl Sized {
        loop {
            let is_overdue = (timeout_at(since + MAX_DEFERRAL, self.busy.closed()).await).is_err();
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
    async fn a_deferred_status_waits_for_other_requests() {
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
    async fn a_hung_request_loses_its_slot() {
        let limits = Limits::default();
        outwait(&limits.objects, OBJECTS, || limits.for_object()).await;
        outwait(&limits.bundles, BUNDLES, || limits.for_bundle()).await;
    }
}
