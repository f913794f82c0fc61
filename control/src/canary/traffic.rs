//! The calls that routers report, summed for the routes that have a canary.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_protocol::feed::RouteCalls;
use parking_lot::Mutex;

use super::verdict::Sample;

/// A canary's two sides, as routers name them.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Sides {
    pub(super) old: String,
    pub(super) new: String,
    /// `<namespace>/<function>:<alias>`, if the route names an alias. Other routes may name it too.
    pub(super) alias: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct SideCounts {
    pub(super) old: Sample,
    pub(super) new: Sample,
}

/// The counts of every canary, by the id of its route. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct CanaryTraffic(Arc<Mutex<HashMap<String, CountedRoute>>>);

struct CountedRoute {
    sides: Sides,
    max_latency: Option<Duration>,
    counts: SideCounts,
}

/// One canary's exclusive hold on a route and its alias. Counting ends when it is dropped.
pub(super) struct RouteCounter {
    traffic: CanaryTraffic,
    route_id: String,
    pub(super) sides: Sides,
}

impl CanaryTraffic {
    pub(crate) fn record(&self, reports: &[RouteCalls]) {
        for report in reports {
            if let Some(counted) = self.0.lock().get_mut(&report.route) {
                counted.record(report);
            }
        }
    }

    /// Starts counting a route's calls, unless another canary has the route or its alias.
    pub(super) fn start_counting(
        &self,
        route_id: String,
        sides: Sides,
        max_latency: Option<Duration>,
    ) -> Option<RouteCounter> {
        let mut routes = self.0.lock();
        let is_alias_taken =
            sides.alias.is_some() && routes.values().any(|other| other.sides.alias == sides.alias);
        if routes.contains_key(&route_id) || is_alias_taken {
            return None;
        }
        let counted = CountedRoute { sides: sides.clone(), max_latency, counts: SideCounts::default() };
        routes.insert(route_id.clone(), counted);
        Some(RouteCounter { traffic: self.clone(), route_id, sides })
    }
}

impl CountedRoute {
    fn record(&mut self, report: &RouteCalls) {
        let side = match &report.function {
            Some(function) if function.name == self.sides.new => &mut self.counts.new,
            Some(function) if function.name == self.sides.old => &mut self.counts.old,
            _ => return,
        };
        let slow = self.max_latency.map_or(0, |bound| calls_slower_than(bound, report));
        *side =
            *side + Sample { calls: report.calls, failures: report.failures.unwrap_or(report.errors), slow };
    }
}

/// The bucket that has the bound inside it counts as fast enough.
fn calls_slower_than(bound: Duration, report: &RouteCalls) -> u64 {
    let slow = report.latencies.iter().filter(|bucket| Duration::from_micros(bucket.from_micros) >= bound);
    slow.fold(0, |sum, bucket| sum.saturating_add(bucket.calls))
}

impl RouteCounter {
    /// What has been counted since the last call.
    pub(super) fn take_counts(&self) -> SideCounts {
        match self.traffic.0.lock().get_mut(&self.route_id) {
            Some(counted) => std::mem::take(&mut counted.counts),
            None => SideCounts::default(),
        }
    }
}

impl Drop for RouteCounter {
    fn drop(&mut self) {
        self.traffic.0.lock().remove(&self.route_id);
    }
}
