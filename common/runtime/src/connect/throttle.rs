//! When a command sends a call again, because the server has asked it to come back later.
//!
//! The servers never do. A write that waited here could start after the Lease had run out, and
//! would hold up a pause; their own backoff checks both again.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::{HeaderMap, Method, StatusCode, header};
use jiff::{Timestamp, fmt::rfc2822};

use crate::backoff::Backoff;

const MOST_RETRIES: usize = 10;
/// For all the waits of one call.
pub const PATIENCE: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_secs(2);

/// A refusal that is safe to try again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Later {
    retry_after: Option<Duration>,
}

impl Later {
    fn of(
        method: &Method,
        status: StatusCode,
        headers: &HeaderMap,
        now: Timestamp,
    ) -> Option<Self> {
        let header = headers.get(header::RETRY_AFTER);
        let retry_after = header.and_then(|it| delay(it.to_str().ok()?, now));
        // After a 429 nothing was done. After a 5xx a write may have been.
        let is_safe = status == StatusCode::TOO_MANY_REQUESTS
            || (status.is_server_error() && method == Method::GET && retry_after.is_some());
        is_safe.then_some(Self { retry_after })
    }
}

/// `Backoff-After` is a number of seconds, or a date.
fn delay(text: &str, now: Timestamp) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(date.duration_since(now).try_into().unwrap_or_default())
    })
}

/// Goes with a request and takes the verdict on its answer, since kube's errors have no headers.
#[derive(Clone, Default)]
pub struct Slot(Arc<OnceLock<Option<Later>>>);

impl Slot {
    pub fn fill(&self, method: &Method, status: StatusCode, headers: &HeaderMap) {
        (self.0).get_or_init(|| Later::of(method, status, headers, Timestamp::now()));
    }

    pub fn later(&self) -> Option<Later> {
        *self.0.get()?
    }
}

/// The waits of one call.
pub struct Waits {
    retries: usize,
    waited: Duration,
    patience: Duration,
    backoff: Backoff,
}

impl Waits {
    pub fn within(patience: Duration) -> Self {
        Self {
            retries: 0,
            waited: Duration::ZERO,
            patience,
            backoff: Backoff::quick(),
        }
    }

    /// `None` to give up. It never waits less than it was asked to.
    pub fn next(&mut self, later: Later) -> Option<Duration> {
        let wait = (later.retry_after).unwrap_or_else(|| self.backoff.next_delay());
        self.waited = self.waited.saturating_add(wait);
        self.retries += 1;
        (self.retries <= MOST_RETRIES && self.waited <= self.patience).then_some(wait)
    }

    /// Whether this wait is the one that takes them past what a person would overlook.
    pub fn become_noticeable(&self, wait: Duration) -> bool {
        self.waited > QUIET && self.waited.saturating_sub(wait) <= QUIET
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn later(method: Method, status: u16, retry_after: Option<&str>) -> Option<Later> {
        let headers = retry_after.map(|it| (header::RETRY_AFTER, it.parse().unwrap()));
        let (status, headers) = (status.try_into().unwrap(), headers.into_iter().collect());
        Later::of(&method, status, &headers, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_write_is_sent_again_only_after_a_429() {
        assert!(later(Method::POST, 429, None).is_some());
        assert!(later(Method::POST, 504, Some("1")).is_none());
        assert!(later(Method::GET, 503, Some("1")).is_some());
        assert!(later(Method::GET, 503, None).is_none());
        assert!(later(Method::GET, 403, Some("1")).is_none());
    }

    #[test]
    fn the_waits_are_as_asked_and_bounded_in_number_and_in_time() {
        let seconds = |retry_after| {
            let (later, mut waits) = (
                later(Method::GET, 429, retry_after),
                Waits::within(PATIENCE),
            );
            let all = std::iter::from_fn(|| waits.next(later?));
            all.map(|wait| wait.as_secs_f64())
                .take(99)
                .collect::<Vec<_>>()
        };
        assert_eq!(seconds(Some("1")), [1.0; 10]);
        assert_eq!(seconds(Some("Thu, 01 Jan 1970 00:00:25 GMT")), [25.0; 2]);
        assert_eq!(seconds(Some("Wed, 31 Dec 1969 00:00:00 GMT")), [0.0; 10]);
        assert!(seconds(Some("18446744073709551615")).is_empty());
        let growing = seconds(Some("soon"));
        assert!(growing[0] < 1.0 && growing[5] > 1.0 && growing.len() <= 10);
    }
}
