//! The hub's metrics. Every replica has the whole cache, so each gives the fleet's figures.

use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;
use pennant_api::{
    condition::{DRIFTED, PAUSED, READY, RECONCILING, STALLED, find_true},
    pause::Pause,
};
use pennant_runtime::metrics::{Labels, MetricsEncoder};

use crate::{
    ca,
    cache::Cache,
    counters::Counters,
    election::Replica,
    model::{Addon, Cluster, Meta},
    tunnel::TunnelContext,
};

const CONDITIONS: [&str; 5] = [READY, RECONCILING, STALLED, PAUSED, DRIFTED];

pub struct ScrapeContext {
    pub cache: Arc<Cache>,
    pub ca: Arc<ca::Store>,
    pub replica: Arc<Replica>,
    pub counters: Arc<Counters>,
    pub tunnel: Arc<TunnelContext>,
}

type Rows = Vec<(Labels, i64)>;

/// Only stalled or paused works get a series each, so series grow with clusters and not works.
#[derive(Default)]
struct FleetMetrics {
    streams: i64,
    connected: Rows,
    works: i64,
    conditions: [i64; CONDITIONS.len()],
    stalled: Rows,
    addon_clusters: Rows,
    addons_stalled: Rows,
    /// When the oldest pause with these labels began.
    pauses: BTreeMap<Labels, i64>,
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).into()
}

impl FleetMetrics {
    fn cluster(&mut self, name: &str, cluster: &Cluster, now: Timestamp) {
        self.streams += cluster.connections.len() as i64;
        if let Some(managed) = cluster.live_managed() {
            let connected = managed.status.is_connected();
            self.connected
                .push((labels([("managed_cluster", name)]), connected.into()));
            self.own_pause(["cluster", name, ""], &managed.meta, now);
        }
        for (work_name, work) in &cluster.works {
            let has = |kind: &str| find_true(&work.status.conditions, kind).is_some();
            self.works += 1;
            for (count, kind) in self.conditions.iter_mut().zip(CONDITIONS) {
                *count += i64::from(has(kind));
            }
            if has(STALLED) {
                self.stalled
                    .push((labels([("managed_cluster", name), ("work", work_name)]), 1));
            }
            self.own_pause(["work", name, work_name], &work.meta, now);
            for pause in work.status.pauses.iter().filter(|it| !it.scope.is_on_hub()) {
                let since = pause.since.as_ref().and_then(|since| since.parse().ok());
                self.pause(["local", name, work_name], pause, since, now);
            }
        }
    }

    fn addon(&mut self, addon: &Addon, now: Timestamp) {
        self.own_pause(["addon", "", &addon.name], &addon.meta, now);
        let counts = addon.status.counts;
        let states = [
            ("desired", counts.desired),
            ("updated", counts.updated),
            ("ready", counts.ready),
            ("unready", counts.unready),
            ("failed", counts.failed),
            ("paused", counts.paused),
            ("patched", counts.patched),
            ("offline", counts.offline),
        ];
        self.addon_clusters.extend(
            states
                .map(|(state, count)| (labels([("addon", &addon.name), ("state", state)]), count)),
        );
        let stalled = find_true(&addon.status.conditions, STALLED).is_some();
        self.addons_stalled
            .push((labels([("addon", &addon.name)]), stalled.into()));
    }

    fn own_pause(&mut self, place: [&str; 3], meta: &Meta, now: Timestamp) {
        if let Some(pause) = &meta.pause {
            self.pause(place, pause, meta.paused_at, now);
        }
    }

    /// A pause with no readable start time counts as old, so that alerts do not miss it.
    fn pause(
        &mut self,
        [scope, cluster, work]: [&str; 3],
        pause: &Pause,
        since: Option<Timestamp>,
        now: Timestamp,
    ) {
        if pause.in_force(now) {
            let expires = pause.expiry().is_some().to_string();
            let key = labels([
                ("scope", scope),
                ("managed_cluster", cluster),
                ("work", work),
                ("expires", &expires),
            ]);
            let oldest = self.pauses.entry(key).or_insert(i64::MAX);
            *oldest = since.unwrap_or_default().as_second().min(*oldest);
        }
    }
}

pub fn write(ctx: &ScrapeContext, metrics: &mut MetricsEncoder<'_>) -> fmt::Result {
    let (now, mut fleet) = (Timestamp::now(), FleetMetrics::default());
    for entry in ctx.cache.entries() {
        fleet.cluster(&entry.name, &entry.state.lock(), now);
    }
    for (addon, _) in ctx.cache.addons() {
        fleet.addon(&addon, now);
    }

    let (ca, counters) = (ctx.ca.get(), &ctx.counters);
    let serving = ca.serving(now).ok().map(|it| ("serving", it.validity.ends));
    metrics.expiries([("ca", ca.ends)].into_iter().chain(serving))?;
    metrics.gauge(
        "hub_leader",
        "Whether this replica leads",
        ctx.replica.leading.is_held().into(),
    )?;
    metrics.gauge(
        "hub_streams",
        "Agents that this replica serves",
        fleet.streams,
    )?;
    metrics.counter("hub_enrolments", "Agents enrolled", &counters.enrolments)?;
    metrics.counter(
        "hub_chart_renders",
        "Charts rendered for a rollout",
        &counters.chart_renders,
    )?;
    metrics.counter("hub_renewals", "Certificates renewed", &counters.renewals)?;
    let refusals = [
        ("token", &counters.bad_tokens),
        ("key", &counters.bad_keys),
        ("ticket", &counters.bad_tickets),
        ("limit", &counters.over_limit),
    ];
    metrics.counters(
        "hub_refusals",
        "Calls and connections refused",
        "reason",
        &refusals,
    )?;
    write_sessions(ctx, metrics)?;
    write_fleet(fleet, metrics)
}

fn write_sessions(ctx: &ScrapeContext, metrics: &mut MetricsEncoder<'_>) -> fmt::Result {
    let (counters, held) = (&ctx.counters, ctx.tunnel.held() as i64);
    metrics.gauge(
        "hub_sessions_open",
        "Debugging sessions that this replica holds",
        held,
    )?;
    let outcomes = [
        ("opened", &counters.sessions_opened),
        ("refused", &counters.sessions_refused),
        ("forwarded", &counters.sessions_forwarded),
    ];
    metrics.counters("hub_sessions", "Debugging sessions", "outcome", &outcomes)
}

fn write_fleet(fleet: FleetMetrics, metrics: &mut MetricsEncoder<'_>) -> fmt::Result {
    metrics.gauges(
        "cluster_connected",
        "Whether the cluster's agent is connected",
        fleet.connected,
    )?;
    metrics.gauge("works_known", "ManifestWorks", fleet.works)?;
    let conditions = CONDITIONS.map(|kind| labels([("condition", kind)]));
    metrics.gauges(
        "works",
        "ManifestWorks for which the condition holds",
        conditions.into_iter().zip(fleet.conditions),
    )?;
    metrics.gauges(
        "work_stalled",
        "1 for each stalled ManifestWork",
        fleet.stalled,
    )?;
    metrics.gauges(
        "pause_start_timestamp_seconds",
        "When a pause in force began",
        fleet.pauses,
    )?;
    metrics.gauges(
        "addon_clusters",
        "An Addon's clusters in each state",
        fleet.addon_clusters,
    )?;
    metrics.gauges(
        "addon_stalled",
        "Whether the Addon is stalled",
        fleet.addons_stalled,
    )
}

#[cfg(test)]
mod tests {
    use pennant_api::pause::Scope;

    use super::*;
    use crate::model::fixtures::{NOW, app, cluster, pause};

    #[test]
    fn a_works_local_pauses_are_one_series_with_the_oldest_start() {
        let mut cluster = cluster();
        let local = |since: &str, until: Option<&str>| Pause {
            since: Some(since.into()),
            until: until.map(Into::into),
            ..pause(Scope::Object, "true")
        };
        app(&mut cluster).status.pauses = vec![
            local("1970-01-01T00:00:09Z", None),
            local("1970-01-01T00:00:07Z", None),
            local("1970-01-01T00:00:01Z", Some("1969-01-01T00:00:00Z")),
        ];
        let mut fleet = FleetMetrics::default();
        fleet.cluster("edge-1", &cluster, NOW);
        let key = labels([
            ("scope", "local"),
            ("managed_cluster", "edge-1"),
            ("work", "app"),
            ("expires", "false"),
        ]);
        assert_eq!(fleet.pauses, [(key, 7)].into());
    }
}
