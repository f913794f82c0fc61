//! The router's metrics, whose series last as long as their functions and routes.

use std::{collections::HashSet, time::Duration};

use fissile_metrics::{Registry, Series};
use router_core::{FunctionName, Router, service::function_labels};

use crate::error::Error;

const PRUNE_PERIOD: Duration = Duration::from_secs(30);

/// The name and the help text of each metric.
const HELP: [(&str, &str); 10] = [
    ("fission_function_calls_total", "Requests to functions."),
    ("fission_function_errors_total", "Requests to functions that ended with a status of 400 or more."),
    ("fission_function_overhead_seconds", "Time from a request's arrival to its response's head."),
    ("fission_invocation_failures_total", "Requests that the platform failed, by component and reason."),
    ("fissile_function_held_requests", "Requests that are waiting for a slot."),
    ("fissile_function_hold_seconds", "Time that requests waited for a slot, for those that waited."),
    (
        "fissile_router_work_failures_total",
        "Requests for durable work that the daemon didn't answer, by reason.",
    ),
    ("http_requests_total", "Requests, by route."),
    ("http_requests_duration_seconds", "Time to the response's head, by route."),
    ("http_requests_in_flight", "Requests that have no response head yet."),
];

/// The process's metrics, which a [`Server`](crate::Server) serves at `/metrics`.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    registry: Registry,
}

impl Metrics {
    /// Makes this the process's recorder, so that a daemon in the same process shares it.
    pub fn install() -> Result<Self, Error> {
        let registry = Registry::install().map_err(|error| Error::Setting(error.to_string()))?;
        for (name, help) in HELP {
            registry.describe(name, help);
        }
        Ok(Self { registry })
    }

    pub(crate) fn render(&self, router: &Router) -> String {
        self.update_held_requests(router);

        let targets = router.route_targets();
        let filter = SeriesFilter::new(router, &targets);
        self.registry.render(|series| filter.is_current(series))
    }

    /// Frees the series of deleted functions and routes, whether or not anyone scrapes them.
    pub(crate) async fn prune_forever(self, router: Router) {
        loop {
            tokio::time::sleep(PRUNE_PERIOD).await;

            let metrics = self.clone();
            let router = router.clone();
            _ = tokio::task::spawn_blocking(move || metrics.prune(&router)).await;
        }
    }

    fn prune(&self, router: &Router) {
        let targets = router.route_targets();
        let filter = SeriesFilter::new(router, &targets);
        self.registry.prune(|series| filter.is_current(series));
    }

    /// This gauge is read from the queues at each scrape, so it costs requests nothing and can't drift.
    fn update_held_requests(&self, router: &Router) {
        let depths = router.queue_depths().into_iter();
        let gauges = depths.map(|(function, held)| (function_labels(&function), held as f64));
        self.registry.replace_gauges("fissile_function_held_requests", gauges);
    }
}

/// Tells whether the function and the route that a series names still exist.
///
/// Whether anything holds a handle to the series doesn't tell that. A route drops its handles at each
/// update, and keeps those of a function that has been deleted.
struct SeriesFilter<'a> {
    router: &'a Router,
    paths: HashSet<&'a str>,
    /// Each route's path, with each function that the route sends requests to.
    targets: HashSet<(&'a str, &'a FunctionName)>,
}

impl<'a> SeriesFilter<'a> {
    fn new(router: &'a Router, targets: &'a [(String, FunctionName)]) -> Self {
        Self {
            router,
            paths: targets.iter().map(|(path, _)| path.as_str()).collect(),
            targets: targets.iter().map(|(path, function)| (path.as_str(), function)).collect(),
        }
    }

    fn is_current(&self, series: &Series) -> bool {
        // Misses and internal requests have an empty path.
        let path = series.label("path").filter(|path| !path.is_empty());

        match (function_of(series), path) {
            (Some(function), Some(path)) => {
                self.targets.contains(&(path, &function)) && self.router.has_function(&function)
            }
            (Some(function), None) => self.router.has_function(&function),
            (None, Some(path)) => self.paths.contains(path),
            (None, None) => series.is_in_use(),
        }
    }
}

fn function_of(series: &Series) -> Option<FunctionName> {
    let namespace = series.label("function_namespace")?;
    let name = series.label("function_name")?;
    match series.label("function_version") {
        Some(version) => Some(FunctionName::new(namespace, &format!("{name}:{version}"))),
        None => Some(FunctionName::new(namespace, name)),
    }
}
