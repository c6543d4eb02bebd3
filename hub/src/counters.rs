//! The counts of events that the metrics report.

use pennant_runtime::metrics::Counter;

#[derive(Default)]
pub struct Counters {
    pub enrolments: Counter,
    pub renewals: Counter,
    pub chart_renders: Counter,
    pub bad_tokens: Counter,
    pub bad_keys: Counter,
    pub bad_tickets: Counter,
    pub over_limit: Counter,
    pub sessions_opened: Counter,
    pub sessions_refused: Counter,
    pub sessions_forwarded: Counter,
}
