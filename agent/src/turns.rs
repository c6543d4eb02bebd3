//! How much the agent has under way. Each request more takes a connection, with its handshake and
//! its buffers, and a busy API server gets no more done.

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
/// A bundle or an object that takes longer, as behind a slow webhook, gives its turn to another.
const PATIENCE: Duration = Duration::from_millis(500);
const RECORDS: usize = 4;
/// How long what nothing waits for gives way to the rest.
const DEFERRAL: Duration = Duration::from_secs(30);

/// Ends when it is dropped, or after [`PATIENCE`].
pub type Turn = AbortOnDropHandle<()>;

pub struct Turns {
    bundles: Arc<Semaphore>,
    objects: Arc<Semaphore>,
    records: Semaphore,
    afterwards: Semaphore,
    /// Has a receiver for each turn of the first three kinds that is taken or waited for.
    busy: watch::Sender<()>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            bundles: Arc::new(Semaphore::new(BUNDLES)),
            objects: Arc::new(Semaphore::new(OBJECTS)),
            records: Semaphore::new(RECORDS),
            afterwards: Semaphore::new(1),
            busy: watch::Sender::new(()),
        }
    }
}

impl Turns {
    pub async fn for_bundle(&self) -> Turn {
        self.for_a_while(&self.bundles).await
    }

    pub async fn for_object(&self) -> Turn {
        self.for_a_while(&self.objects).await
    }

    async fn for_a_while(&self, turns: &Arc<Semaphore>) -> Turn {
        let turn = (self.busy.subscribe(), turns.clone().acquire_owned().await);
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(PATIENCE).await;
            drop(turn);
        }))
    }

    /// For a write of the agent's own records.
    pub async fn for_record(&self) -> impl Sized {
        (self.busy.subscribe(), self.records.acquire().await)
    }

    /// For storing what the hub was told at `told`, which nothing waits for.
    pub async fn for_afterwards(&self, told: Instant) -> impl Sized {
        loop {
            let is_overdue = (timeout_at(told + DEFERRAL, self.busy.closed()).await).is_err();
            let turn = self.afterwards.acquire().await;
            if is_overdue || self.busy.is_closed() {
                return turn;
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
        let (turns, now) = (Turns::default(), Instant::now());
        let record = turns.for_record().await;
        let mut patient = std::pin::pin!(turns.for_afterwards(now));
        assert!(patient.as_mut().now_or_never().is_none());
        let overdue = turns.for_afterwards(now - DEFERRAL);
        drop(timeout_at(now + DEFERRAL / 2, overdue).await.unwrap());
        drop(record);
        assert!(patient.now_or_never().is_some());
    }

    async fn outwait(kind: &Semaphore, count: usize, take: impl AsyncFn() -> Turn) {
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
        let turns = Turns::default();
        outwait(&turns.objects, OBJECTS, || turns.for_object()).await;
        outwait(&turns.bundles, BUNDLES, || turns.for_bundle()).await;
    }
}
