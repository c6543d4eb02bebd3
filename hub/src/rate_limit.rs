//! What one caller may use of the hub, so that it cannot starve the rest. `docs/security.md` lists
//! the figures.

use std::{collections::HashMap, hash::Hash, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pennant_api::digest::Digest;
use tokio::{sync::Semaphore, time::Instant};

/// Lets `burst` units through at once, and gives one back each `period`.
#[derive(Clone, Copy)]
pub struct Rate {
    burst: u32,
    period: Duration,
}

impl Rate {
    pub const fn new(burst: u32, period: Duration) -> Self {
        Self { burst, period }
    }
}

const OPENINGS: usize = 64;
/// Messages are counted in units of this size, rounded up.
const UNIT_BYTES: usize = 4 << 10;
/// What one stream may send: 64 MiB at once, then 4 MiB or 1,000 messages a second.
pub const INBOUND: Rate = Rate::new(16_384, Duration::from_millis(1));

pub fn units(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(UNIT_BYTES).max(1)).unwrap_or(u32::MAX)
}

/// One caller's use of a rate, stored as the time at which the bucket is full again.
#[derive(Clone, Copy)]
pub struct Bucket(pub Instant);

impl Bucket {
    /// Charges `units`, and returns when the caller will be within the rate's burst again.
    pub fn charge(&mut self, rate: Rate, units: u32, now: Instant) -> Instant {
        self.0 = self.0.max(now) + rate.period * units;
        (self.0.checked_sub(rate.period * rate.burst)).map_or(now, |time| time.max(now))
    }
}

/// A bucket for each caller. The hub issues the keys, so their number is bounded.
pub struct KeyedLimiter<K> {
    rate: Rate,
    buckets: Mutex<HashMap<K, Bucket>>,
}

impl<K: Eq + Hash> KeyedLimiter<K> {
    pub fn new(rate: Rate) -> Self {
        Self {
            rate,
            buckets: Mutex::default(),
        }
    }

    /// A refused attempt is not charged, so a caller that slows down gets through.
    pub fn take(&self, key: K, units: u32, now: Instant) -> bool {
        let mut buckets = self.buckets.lock();
        if buckets.len() == buckets.capacity() {
            buckets.retain(|_, bucket| bucket.0 > now);
        }
        let mut bucket = buckets.get(&key).copied().unwrap_or(Bucket(now));
        let fits = bucket.charge(self.rate, units, now) <= now;
        buckets.extend(fits.then_some((key, bucket)));
        fits
    }
}

/// Limits how many connections or streams each caller has open.
pub struct ConnectionLimit<K> {
    each: usize,
    taken: Arc<Mutex<HashMap<K, usize>>>,
}

pub struct ConnectionPermit<K: Eq + Hash> {
    key: K,
    taken: Arc<Mutex<HashMap<K, usize>>>,
}

impl<K: Clone + Eq + Hash> ConnectionLimit<K> {
    fn new(each: usize) -> Self {
        Self {
            each,
            taken: Arc::default(),
        }
    }

    pub fn take(&self, key: K) -> Option<ConnectionPermit<K>> {
        let mut taken = self.taken.lock();
        let count = taken.entry(key.clone()).or_default();
        (*count < self.each).then(|| {
            *count += 1;
            ConnectionPermit {
                key,
                taken: self.taken.clone(),
            }
        })
    }
}

impl<K: Eq + Hash> Drop for ConnectionPermit<K> {
    fn drop(&mut self) {
        let mut taken = self.taken.lock();
        match taken.get_mut(&self.key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(taken.remove(&self.key)),
        }
    }
}

pub struct Limits {
    /// Attempts to enrol, by token ID. Attempts with unknown tokens share `None`.
    pub enrolments: KeyedLimiter<Option<String>>,
    /// The same for the tokens of groups, whose agents start together.
    pub group_enrolments: KeyedLimiter<Option<String>>,
    /// Streams opened and certificates renewed, by key.
    pub calls: KeyedLimiter<Digest>,
    /// Changes to a cluster's list of APIs, each of which is stored: 4 MiB, then 1 MiB an hour.
    pub apis: KeyedLimiter<String>,
    /// Connections in their handshake or with no certificate, by address.
    pub unauthenticated: ConnectionLimit<IpAddr>,
    /// Authenticated connections, by key.
    pub connections: ConnectionLimit<Digest>,
    /// Streams that are being opened, each of which takes a few requests.
    pub openings: Semaphore,
    /// Streams that are being opened or wait for a permit, by key.
    pub openings_by_key: ConnectionLimit<Digest>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            enrolments: KeyedLimiter::new(Rate::new(20, Duration::from_secs(1))),
            group_enrolments: KeyedLimiter::new(Rate::new(200, Duration::from_millis(100))),
            calls: KeyedLimiter::new(Rate::new(20, Duration::from_secs(1))),
            apis: KeyedLimiter::new(Rate::new(1_024, Duration::from_secs(14))),
            unauthenticated: ConnectionLimit::new(256),
            // Each of an agent's debugging sessions has a connection.
            connections: ConnectionLimit::new(16),
            openings: Semaphore::new(OPENINGS),
            openings_by_key: ConnectionLimit::new(2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_bucket_refills_and_is_each_callers_own() {
        let (limiter, start) = (KeyedLimiter::new(Rate::new(3, SECOND)), Instant::now());
        let granted = |key, after| {
            (0..10)
                .filter(|_| limiter.take(key, 1, start + after))
                .count()
        };
        assert_eq!(granted("greedy", Duration::ZERO), 3);
        assert_eq!(granted("other", Duration::ZERO), 3);
        assert_eq!(granted("greedy", 2 * SECOND), 2);
        assert_eq!(granted("greedy", 100 * SECOND), 3);
    }

    #[test]
    fn refilled_buckets_are_forgotten() {
        let (limiter, start) = (KeyedLimiter::new(Rate::new(1, SECOND)), Instant::now());
        assert!((0..10_000).all(|n| limiter.take(n, 1, start + n * SECOND)));
        assert!(limiter.buckets.lock().len() < 10);
    }

    #[test]
    fn a_stream_past_its_burst_waits_for_what_it_sent() {
        let now = Instant::now();
        let mut bucket = Bucket(now);
        assert_eq!(bucket.charge(INBOUND, units(64 << 20), now), now);
        assert_eq!(bucket.charge(INBOUND, units(4_096_000), now), now + SECOND);
        assert_eq!(units(0), 1);
    }

    #[test]
    fn a_permit_comes_back_when_it_is_dropped() {
        let limit = ConnectionLimit::new(2);
        let both = [limit.take("a").unwrap(), limit.take("a").unwrap()];
        assert!(limit.take("a").is_none() && limit.take("b").is_some());
        drop(both);
        assert!(limit.take("a").is_some() && limit.taken.lock().is_empty());
    }
}
