//! A page of Prometheus metrics, whose values are collected anew for each scrape.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::influx::BackendStatus;

/// A histogram of durations from 1 ms to 65 s. Clones share their counts.
#[derive(Debug, Clone)]
pub struct Durations(Histogram);

impl Default for Durations {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(0.001, 2.0, 17)))
    }
}

impl Durations {
    /// Counts one duration.
    pub fn observe(&self, duration: Duration) {
        self.0.observe(duration.as_secs_f64());
    }
}

/// The value of one series.
#[derive(Debug)]
pub enum Sample {
    /// A count or a size.
    Whole(u64),
    /// A ratio, a rate or a time.
    Fraction(f64),
    /// A histogram.
    Durations(Durations),
}

impl From<u64> for Sample {
    fn from(value: u64) -> Self {
        Self::Whole(value)
    }
}

impl From<f64> for Sample {
    fn from(value: f64) -> Self {
        if value == (value as u64) as f64 { Self::Whole(value as u64) } else { Self::Fraction(value) }
    }
}

impl From<Durations> for Sample {
    fn from(value: Durations) -> Self {
        Self::Durations(value)
    }
}

impl Sample {
    fn encode(&self, kind: MetricType, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        match (self, kind) {
            (Self::Durations(durations), _) => durations.0.encode(encoder),
            (Self::Whole(value), MetricType::Counter) => {
                encoder.encode_counter::<Labels, _, u64>(value, None)
            }
            (Self::Whole(value), _) => encoder.encode_gauge(&i64::try_from(*value).unwrap_or(i64::MAX)),
            (Self::Fraction(value), _) => encoder.encode_gauge(value),
        }
    }
}

type Labels = Vec<(&'static str, String)>;
type Series = Vec<(Labels, Sample)>;

/// The help text and the series of each metric, by its name.
#[derive(Debug, Default)]
pub struct MetricsPage(BTreeMap<&'static str, (&'static str, Series)>);

impl MetricsPage {
    /// The media type of the page.
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// Adds a series of `lancer_NAME`, which is a counter if the name ends in `_total`.
    pub fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: impl Into<Sample>,
    ) {
        let labels = labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect();
        self.0.entry(name).or_insert((help, Vec::new())).1.push((labels, value.into()));
    }

    /// Adds the metrics of an InfluxDB server.
    pub fn add_backend(&mut self, status: &BackendStatus) {
        status
            .metrics()
            .for_each(|(name, help, value)| self.add(name, help, &[("backend", &status.backend)], value));
    }

    /// Encodes the page in Prometheus's text format.
    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("lancer"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}

impl Collector for MetricsPage {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, (help, series)) in &self.0 {
            let (name, kind) = match (name.strip_suffix("_total"), series.first()) {
                (Some(stem), _) => (stem, MetricType::Counter),
                (_, Some((_, Sample::Durations(_)))) => (*name, MetricType::Histogram),
                _ => (*name, MetricType::Gauge),
            };
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            if let [(labels, only)] = &series[..]
                && labels.is_empty()
            {
                only.encode(kind, metric)?;
                continue;
            }
            for (labels, sample) in series {
                sample.encode(kind, metric.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}

#[test]
fn a_page_has_counters_gauges_and_histograms_with_escaped_labels() {
    let (mut page, times) = (MetricsPage::default(), Durations::default());
    times.observe(Duration::from_millis(3));
    page.add("sent_total", "Sent.", &[("to", "a\"b")], 3);
    page.add("busy", "Busy.", &[], 0.5);
    page.add("wait_seconds", "Waits.", &[], times);
    let text = page.into_text();
    for line in [
        "# TYPE lancer_sent_total counter",
        r#"lancer_sent_total{to="a\"b"} 3"#,
        "lancer_busy 0.5",
        r#"lancer_wait_seconds_bucket{le="0.002"} 0"#,
        r#"lancer_wait_seconds_bucket{le="0.004"} 1"#,
    ] {
        assert!(text.lines().any(|found| found == line), "no {line} in {text}");
    }
}
