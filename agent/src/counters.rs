//! What the agent counts for its metrics.

use jiff::Timestamp;
use parking_lot::Mutex;
use pennant_runtime::metrics::Counter;

#[derive(Default)]
pub struct Counters {
    pub connections: Counter,
    pub disconnections: Counter,
    pub renewals: Counter,
    pub repairs: Counter,
    pub writes: Counter,
    pub failed_writes: Counter,
    pub sessions_started: Counter,
    pub sessions_ended: Counter,
    pub session_requests: Counter,
    pub session_refusals: Counter,
    pub certificate_ends: Mutex<Option<Timestamp>>,
}
