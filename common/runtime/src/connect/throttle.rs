//! Decides when the CLI repeats a request that the API server has asked it to retry later.
//!
//! The hub and the agent never retry here. A write that waited could start after the Lease had run
//! out, and would delay a pause. Their own backoff checks both again.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::{HeaderMap, Method, StatusCode, header};
use jiff::{Timestamp, fmt::rfc2822};

use crate::backoff::Backoff;

const MAX_RETRIES: usize = 10;
/// All the waits of one request may add up to this.
pub const MAX_TOTAL_WAIT: Duration = Duration::from_secs(60);
const UNNOTICED_WAIT: Duration = Duration::from_secs(2);

/// A hint says that a refused request is safe to send again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryHint {
    retry_after: Option<Duration>,
}

impl RetryHint {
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

/// `Retry-After` is a number of seconds, or a date.
fn delay(text: &str, now: Timestamp) -> Option<Duration> {
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(date.duration_since(now).try_into().unwrap_or_default())
    })
}

/// A slot travels with a request and receives the hint from its response, since kube's errors have
/// no headers.
#[derive(Clone, Default)]
pub struct RetrySlot(Arc<OnceLock<Option<RetryHint>>>);

impl RetrySlot {
    pub fn fill(&self, method: &Method, status: StatusCode, headers: &HeaderMap) {
        (self.0).get_or_init(|| RetryHint::of(method, status, headers, Timestamp::now()));
    }

    pub fn hint(&self) -> Option<RetryHint> {
        *self.0.get()?
    }
}

/// The budget limits the number and the total time of one request's retries.
pub struct RetryBudget {
    retries: usize,
    waited: Duration,
    max_total_wait: Duration,
    backoff: Backoff,
}

impl RetryBudget {
    pub fn within(max_total_wait: Duration) -> Self {
        Self {
            retries: 0,
            waited: Duration::ZERO,
            max_total_wait,
            backoff: Backoff::quick(),
        }
    }

    /// Returns the next wait, or `None` to give up. The wait is never shorter than the server asked
    /// for.
    pub fn next(&mut self, hint: RetryHint) -> Option<Duration> {
        let wait = (hint.retry_after).unwrap_or_else(|| self.backoff.next_delay());
        self.waited = self.waited.saturating_add(wait);
        self.retries += 1;
        (self.retries <= MAX_RETRIES && self.waited <= self.max_total_wait).then_some(wait)
    }

    /// Returns whether this is the wait that makes the total long enough for a person to notice.
    pub fn becomes_noticeable(&self, wait: Duration) -> bool {
        self.waited > UNNOTICED_WAIT && self.waited.saturating_sub(wait) <= UNNOTICED_WAIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint(method: Method, status: u16, retry_after: Option<&str>) -> Option<RetryHint> {
        let headers = retry_after.map(|it| (header::RETRY_AFTER, it.parse().unwrap()));
        let (status, headers) = (status.try_into().unwrap(), headers.into_iter().collect());
        RetryHint::of(&method, status, &headers, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_write_is_sent_again_only_after_a_429() {
        assert!(hint(Method::POST, 429, None).is_some());
        assert!(hint(Method::POST, 504, Some("1")).is_none());
        assert!(hint(Method::GET, 503, Some("1")).is_some());
        assert!(hint(Method::GET, 503, None).is_none());
        assert!(hint(Method::GET, 403, Some("1")).is_none());
    }

    #[test]
    fn the_waits_are_as_asked_and_bounded_in_number_and_in_time() {
        let seconds = |retry_after| {
            let (hint, mut budget) = (
                hint(Method::GET, 429, retry_after),
                RetryBudget::within(MAX_TOTAL_WAIT),
            );
            let all = std::iter::from_fn(|| budget.next(hint?));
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
