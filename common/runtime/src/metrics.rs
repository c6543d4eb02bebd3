//! Metrics are worked out at each scrape, so none can go stale. `docs/monitoring.md` lists them.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
pub use prometheus_client::metrics::counter::Counter;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text::encode},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge, info::Info},
    registry::Registry,
};

/// Label values are not escaped, so they must be fixed words or Kubernetes names.
pub type Labels = Vec<(&'static str, String)>;

/// An encoder writes the metrics of one scrape.
pub struct MetricsEncoder<'a>(DescriptorEncoder<'a>);

impl MetricsEncoder<'_> {
    pub fn gauge(&mut self, name: &str, help: &str, value: i64) -> fmt::Result {
        let encoder = self
            .0
            .encode_descriptor(name, help, None, MetricType::Gauge)?;
        ConstGauge::new(value).encode(encoder)
    }

    pub fn gauges(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (Labels, i64)>,
    ) -> fmt::Result {
        let mut encoder = self
            .0
            .encode_descriptor(name, help, None, MetricType::Gauge)?;
        rows.into_iter().try_for_each(|(labels, value)| {
            ConstGauge::new(value).encode(encoder.encode_family(&labels)?)
        })
    }

    pub fn counter(&mut self, name: &str, help: &str, counter: &Counter) -> fmt::Result {
        counter.encode(
            self.0
                .encode_descriptor(name, help, None, MetricType::Counter)?,
        )
    }

    /// Writes one counter for each value of `label`.
    pub fn counters(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        rows: &[(&str, &Counter)],
    ) -> fmt::Result {
        let mut encoder = self
            .0
            .encode_descriptor(name, help, None, MetricType::Counter)?;
        rows.iter().try_for_each(|(value, counter)| {
            ConstCounter::new(counter.get()).encode(encoder.encode_family(&[(label, *value)])?)
        })
    }

    /// Writes when certificates expire, which both the hub and the agent report.
    pub fn expiries(
        &mut self,
        rows: impl IntoIterator<Item = (&'static str, jiff::Timestamp)>,
    ) -> fmt::Result {
        let row = |(name, end): (&str, jiff::Timestamp)| {
            (vec![("certificate", name.to_owned())], end.as_second())
        };
        self.gauges(
            "certificate_expiry_timestamp_seconds",
            "When a certificate expires",
            rows.into_iter().map(row),
        )
    }
}

struct FnCollector<F>(F);

impl<F> fmt::Debug for FnCollector<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FnCollector")
    }
}

impl<F: Fn(&mut MetricsEncoder<'_>) -> fmt::Result + Send + Sync + 'static> Collector
    for FnCollector<F>
{
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.0(&mut MetricsEncoder(encoder))
    }
}

#[derive(Clone)]
pub struct Metrics(Arc<Mutex<Registry>>);

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("pennant");
        let build = Info::new([("version", pennant_api::VERSION)]);
        registry.register("build", "The running version", build);
        Self(Arc::new(Mutex::new(registry)))
    }
}

impl Metrics {
    /// Names get the prefix `pennant_`, and counters the suffix `_total`.
    pub fn add(
        &self,
        source: impl Fn(&mut MetricsEncoder<'_>) -> fmt::Result + Send + Sync + 'static,
    ) {
        let mut registry = self.0.lock();
        registry.register_collector(Box::new(FnCollector(source)));
    }

    /// Returns all the metrics as OpenMetrics text.
    pub fn scrape(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        encode(&mut text, &self.0.lock())?;
        Ok(text)
    }
}
