//! Decides how many writes the hub has in flight, from the latency of its API server.
//!
//! More writes would only queue in a busy API server, and delay a user's pause. But those that are on
//! a slow link take nothing from it. Only the fastest write counts, so load never raises the limit.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};

/// The link is to allow this many writes a second.
const RATE: u64 = 1_500;
const MOST: u32 = 64;
const FEWEST_FOR_STATUS: u32 = 8;
/// A write takes a share of a lane's permits, so the limit can change while writes wait.
const PERMITS: u32 = 1 << 16;

pub struct WriteLimiter {
    fastest_micros: AtomicU64,
    /// The second lane is for pauses, which must not wait behind a rollout.
    lanes: [Semaphore; 2],
}

impl Default for WriteLimiter {
    fn default() -> Self {
        Self {
            fastest_micros: AtomicU64::new(u64::MAX),
            lanes: [(); 2].map(|()| Semaphore::new(PERMITS as usize)),
        }
    }
}

impl WriteLimiter {
    pub fn observe(&self, latency: Duration) {
        let micros = u64::try_from(latency.as_micros()).unwrap_or(u64::MAX);
        self.fastest_micros.fetch_min(micros, Ordering::Relaxed);
    }

    pub fn at_once(&self, fewest: u32) -> u32 {
        let needed = self
            .fastest_micros
            .load(Ordering::Relaxed)
            .checked_mul(RATE);
        let needed = needed.map_or(0, |it| (it / 1_000_000).min(MOST.into()));
        fewest.max(needed as u32)
    }

    /// Waits for the turn of one of the cluster controller's writes.
    pub async fn admit(&self, is_urgent: bool) -> Option<SemaphorePermit<'_>> {
        let share = PERMITS / self.at_once(FEWEST_FOR_STATUS);
        self.lanes[usize::from(is_urgent)]
            .acquire_many(share)
            .await
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_follows_the_fastest_write_within_its_bounds() {
        let limiter = WriteLimiter::default();
        assert_eq!(limiter.at_once(4), 4);
        let after = [900, 22, 900, 1].map(|millis| {
            limiter.observe(Duration::from_millis(millis));
            limiter.at_once(4)
        });
        assert_eq!(after, [64, 33, 33, 4]);
    }
}
