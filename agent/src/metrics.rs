//! The agent's metrics.

use std::fmt;

use jiff::Timestamp;
use parking_lot::Mutex;
use pennant_runtime::{
    lease::LeaseGuard,
    metrics::{Counter, MetricsEncoder},
};

use crate::registry::{RegistryState, WorkRegistry};

#[derive(Default)]
pub struct Counters {
    pub connections: Counter,
    pub disconnections: Counter,
    pub renewals: Counter,
    pub repairs: Counter,
    pub writes: Counter,
    pub failed_writes: Counter,
    pub certificate_ends: Mutex<Option<Timestamp>>,
}

pub fn write(
    counters: &Counters,
    lease_guard: &LeaseGuard,
    registry: &WorkRegistry,
    metrics: &mut MetricsEncoder<'_>,
) -> fmt::Result {
    let connected = counters.connections.get() > counters.disconnections.get();
    metrics.expiries(counters.certificate_ends.lock().map(|end| ("agent", end)))?;
    metrics.gauge(
        "agent_active",
        "Whether this agent holds the Lease",
        lease_guard.is_held().into(),
    )?;
    metrics.gauge(
        "agent_connected",
        "Whether it has a stream to the hub",
        connected.into(),
    )?;
    metrics.counter("agent_connections", "Streams opened", &counters.connections)?;
    metrics.counter("agent_renewals", "Certificates renewed", &counters.renewals)?;
    metrics.counter(
        "agent_repairs",
        "Objects restored after drift",
        &counters.repairs,
    )?;
    let writes = [("ok", &counters.writes), ("error", &counters.failed_writes)];
    metrics.counters("agent_writes", "Writes to this cluster", "outcome", &writes)?;
    let works = registry.read(RegistryState::count_by_state);
    let row = |(state, count): (&str, usize)| (vec![("state", state.to_owned())], count as i64);
    metrics.gauges("agent_works", "Works in each state", works.map(row))
}
