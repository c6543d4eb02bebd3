//! Writes the agent's metrics for a scrape.

use std::fmt;

use pennant_runtime::metrics::MetricsEncoder;

use crate::{
    cluster::writer::Writer,
    registry::{RegistryState, WorkRegistry},
};

pub fn write(
    writer: &Writer,
    registry: &WorkRegistry,
    metrics: &mut MetricsEncoder<'_>,
) -> fmt::Result {
    let Writer {
        counters,
        lease_guard,
        ..
    } = writer;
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
    let open = (counters.sessions_started.get()).saturating_sub(counters.sessions_ended.get());
    metrics.gauge(
        "agent_sessions_open",
        "Debugging sessions that have roles",
        open as i64,
    )?;
    let requests = [
        ("sent", &counters.session_requests),
        ("refused", &counters.session_refusals),
    ];
    metrics.counters(
        "agent_session_requests",
        "Requests of debugging sessions",
        "outcome",
        &requests,
    )?;
    let works = registry.read(RegistryState::count_by_state);
    let row = |(state, count): (&str, usize)| (vec![("state", state.to_owned())], count as i64);
    metrics.gauges("agent_works", "Works in each state", works.map(row))
}
