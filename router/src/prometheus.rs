//! A [`metrics`] recorder that renders Prometheus's text format.
//!
//! Its histograms are fixed buckets of atomic counters. A recorder that keeps raw samples costs
//! a forwarded request more, and needs a periodic task to fold them.

use std::{
    collections::BTreeMap,
    fmt::Write,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use router_core::Router;

use crate::Error;

/// In seconds: Prometheus's usual bounds, extended to warm requests and to the hold timeout.
const BOUNDS: [f64; 18] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
    30.0, 120.0,
];

const HELP: [(&str, &str); 9] = [
    ("fission_function_calls_total", "Requests to functions."),
    ("fission_function_errors_total", "Requests to functions that ended with a status of 400 or more."),
    ("fission_function_overhead_seconds", "Time from a request's arrival to its response's head."),
    ("fission_invocation_failures_total", "Requests that the platform failed, by component and reason."),
    ("fissile_function_held_requests", "Requests that are waiting for a slot."),
    ("fissile_function_hold_seconds", "Time that requests waited for a slot, for those that waited."),
    ("http_requests_total", "Requests, by route."),
    ("http_requests_duration_seconds", "Time to the response's head, by route."),
    ("http_requests_in_flight", "Requests that have no response head yet."),
];

/// The process's metrics, which a [`Server`](crate::Server) serves at `/metrics`.
#[derive(Clone, Debug, Default)]
pub struct Metrics(Arc<Mutex<BTreeMap<String, Family>>>);

#[derive(Debug, Default)]
struct Family {
    help: Option<String>,
    /// By rendered labels.
    series: BTreeMap<String, Series>,
}

#[derive(Clone, Debug)]
enum Series {
    Counter(Arc<AtomicU64>),
    Gauge(Arc<AtomicU64>),
    Histogram(Arc<Buckets>),
}

#[derive(Debug, Default)]
struct Buckets {
    /// Not cumulative. The last is for values above every bound.
    counts: [AtomicU64; BOUNDS.len() + 1],
    sum_micros: AtomicU64,
}

impl HistogramFn for Buckets {
    fn record(&self, seconds: f64) {
        self.counts[BOUNDS.iter().position(|bound| seconds <= *bound).unwrap_or(BOUNDS.len())]
            .fetch_add(1, Relaxed);
        self.sum_micros.fetch_add((seconds * 1e6 + 0.5) as u64, Relaxed);
    }
}

impl Metrics {
    /// Makes this the process's recorder, so that a daemon in the same process shares it.
    pub fn install() -> Result<Self, Error> {
        let metrics = Self::default();
        HELP.iter().for_each(|(name, help)| metrics.describe(name, help));
        metrics::set_global_recorder(metrics.clone()).map_err(|error| Error::Setting(error.to_string()))?;
        Ok(metrics)
    }

    fn with_family<R>(&self, name: &str, edit: impl FnOnce(&mut Family) -> R) -> R {
        edit(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_default())
    }

    fn describe(&self, name: &str, help: &str) {
        self.with_family(name, |family| family.help = Some(help.replace('\\', "\\\\").replace('\n', "\\n")));
    }

    fn series(&self, key: &Key, new: fn() -> Series) -> Series {
        let labels = render_labels(key.labels().map(|label| (label.key(), label.value())));
        self.with_family(key.name(), |family| family.series.entry(labels).or_insert_with(new).clone())
    }

    pub(crate) fn render(&self, router: &Router) -> String {
        // Read from the queues themselves, so that it costs requests nothing and can't drift.
        let depths = router.queue_depths().into_iter().map(|(function, held)| {
            let labels = [("function_namespace", function.namespace()), ("function_name", function.name())];
            (render_labels(labels), Series::Gauge(Arc::new((held as f64).to_bits().into())))
        });
        let depths = depths.collect();
        self.with_family("fissile_function_held_requests", |family| family.series = depths);

        // Copied a family at a time, since a request with new labels waits for this lock.
        let names: Vec<_> = self.0.lock().unwrap_or_else(PoisonError::into_inner).keys().cloned().collect();
        let mut out = String::new();
        for name in names {
            let (help, series) =
                self.with_family(&name, |family| (family.help.clone(), family.series.clone()));
            let kind = match series.values().next() {
                Some(Series::Counter(_)) => "counter",
                Some(Series::Gauge(_)) => "gauge",
                Some(Series::Histogram(_)) => "histogram",
                None => continue,
            };
            help.iter().for_each(|help| _ = writeln!(out, "# HELP {name} {help}"));
            _ = writeln!(out, "# TYPE {name} {kind}");
            series.iter().for_each(|(labels, series)| _ = series.render(&mut out, &name, labels));
        }
        out
    }
}

impl Series {
    fn render(&self, out: &mut String, name: &str, labels: &str) -> std::fmt::Result {
        let braced = if labels.is_empty() { String::new() } else { format!("{{{labels}}}") };
        match self {
            Self::Counter(value) => writeln!(out, "{name}{braced} {}", value.load(Relaxed)),
            Self::Gauge(bits) => writeln!(out, "{name}{braced} {}", f64::from_bits(bits.load(Relaxed))),
            Self::Histogram(buckets) => {
                let (mut count, comma) = (0, if labels.is_empty() { "" } else { "," });
                for (at, bucket) in buckets.counts.iter().enumerate() {
                    count += bucket.load(Relaxed);
                    let bound = BOUNDS.get(at).map_or("+Inf".into(), f64::to_string);
                    writeln!(out, "{name}_bucket{{{labels}{comma}le=\"{bound}\"}} {count}")?;
                }
                writeln!(out, "{name}_sum{braced} {}", buckets.sum_micros.load(Relaxed) as f64 / 1e6)?;
                writeln!(out, "{name}_count{braced} {count}")
            }
        }
    }
}

fn render_labels<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let escape = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let mut pairs: Vec<_> =
        labels.into_iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    pairs.sort();
    pairs.join(",")
}

impl Recorder for Metrics {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(name.as_str(), &help);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(name.as_str(), &help);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(name.as_str(), &help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        match self.series(key, || Series::Counter(Arc::default())) {
            Series::Counter(value) => Counter::from_arc(value),
            _ => Counter::noop(),
        }
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        match self.series(key, || Series::Gauge(Arc::default())) {
            Series::Gauge(bits) => Gauge::from_arc(bits),
            _ => Gauge::noop(),
        }
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        match self.series(key, || Series::Histogram(Arc::default())) {
            Series::Histogram(buckets) => Histogram::from_arc(buckets),
            _ => Histogram::noop(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renders_cumulative_buckets_and_escaped_labels() {
        let recorder = Metrics::default();
        metrics::with_local_recorder(&recorder, || {
            metrics::counter!("calls", "path" => "/{a:\\d\"}\n").increment(2);
            metrics::gauge!("level").set(1.5);
            [0.001, 0.3, 500.0].into_iter().for_each(|seconds| metrics::histogram!("time").record(seconds));
        });
        let text = recorder.render(&Router::new());
        for line in [
            "# TYPE calls counter",
            r#"calls{path="/{a:\\d\"}\n"} 2"#,
            "level 1.5",
            r#"time_bucket{le="0.0005"} 0"#,
            r#"time_bucket{le="0.001"} 1"#,
            r#"time_bucket{le="120"} 2"#,
            r#"time_bucket{le="+Inf"} 3"#,
            "time_sum 500.301",
            "time_count 3",
        ] {
            assert!(text.lines().any(|rendered| rendered == line), "no {line} in\n{text}");
        }
    }
}
