//! Decides when to report, and what. It looks only at what is in use, so idle functions cost nothing.
//!
//! All times here are microseconds by the router's clock.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tokio::time::timeout_at;

use super::{
    measure::{RUNNING_PERIOD_MICROS, measure_function},
    registry::Registry,
    report::{LatencyBucket, Report, RouteCalls},
};
use crate::admission::{
    call_counts::CallCounts,
    endpoint::Endpoint,
    function::{Function, Notice},
};

#[derive(Default)]
pub(crate) struct Reporter {
    /// The functions that are in use.
    active: HashMap<FunctionKey, ActiveFunction>,
    /// The same functions, in the order in which they are due.
    schedule: BTreeSet<ScheduledFunction>,
    /// The weighted routes that have calls to report, and when they are all due.
    called_routes: Vec<Arc<CallCounts>>,
    routes_due_at: Option<u64>,
}

/// A function's address in memory. Its name won't do, since one that was removed and put again may
/// still have requests under the same name.
type FunctionKey = usize;

struct ActiveFunction {
    function: Arc<Function>,
    measured_at: u64,
    due_at: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ScheduledFunction {
    due_at: u64,
    key: FunctionKey,
}

impl Reporter {
    /// Cancel-safe: it awaits only while it has collected nothing.
    pub(crate) async fn next_report(&mut self, registry: &Registry) -> Report {
        loop {
            let report = self.collect(registry);
            if !report.is_empty() {
                return report;
            }

            let notice = registry.notices.wait_for_notice();
            match self.next_due_at() {
                Some(due_at) => _ = timeout_at(registry.context.clock.instant_at(due_at), notice).await,
                None => notice.await,
            }
        }
    }

    fn next_due_at(&self) -> Option<u64> {
        let function_due_at = self.schedule.first().map(|scheduled| scheduled.due_at);
        [function_due_at, self.routes_due_at].into_iter().flatten().min()
    }

    fn collect(&mut self, registry: &Registry) -> Report {
        let mut report = Report::default();
        let now = registry.context.clock.now_micros();
        for notice in registry.notices.take_present() {
            self.handle_notice(notice, registry, now, &mut report);
        }
        self.report_due_functions(now, &mut report);
        self.report_due_routes(now, &mut report);
        report
    }

    fn handle_notice(&mut self, notice: Notice, registry: &Registry, now: u64, report: &mut Report) {
        match notice {
            Notice::FunctionActive(function) => {
                if let Some(function) = function.upgrade() {
                    self.schedule_function(function, now, now);
                }
            }
            Notice::RouteCalled(call_counts) => {
                self.called_routes.extend(call_counts.upgrade());
                self.routes_due_at.get_or_insert(now + RUNNING_PERIOD_MICROS);
            }
            Notice::CheckEndpoint(endpoint) => acknowledge_endpoint(registry, &endpoint, report),
            Notice::UnknownEndpointDrained(id) => report.drained.push(id),
            // Earlier reports may have gone to another control plane, or nowhere, so say it all again.
            Notice::SnapshotApplied => {
                let functions: Vec<_> = self.active.values().map(|active| active.function.clone()).collect();
                for function in functions {
                    self.schedule_function(function, now, now);
                }
                for endpoint in registry.endpoints() {
                    acknowledge_endpoint(registry, &endpoint, report);
                }
            }
        }
    }

    fn report_due_functions(&mut self, now: u64, report: &mut Report) {
        while let Some(&scheduled) = self.schedule.first()
            && scheduled.due_at <= now
        {
            self.schedule.remove(&scheduled);
            let Some(active) = self.active.remove(&scheduled.key) else { continue };

            let measurement = measure_function(&active.function, active.measured_at, now);
            report.loads.push(measurement.load);
            if let Some(period) = measurement.period_micros {
                // Functions that are due at multiples of their period can share a report.
                let next_multiple = (now / period + 1) * period;
                self.schedule_function(active.function, now, next_multiple);
            }
        }
    }

    fn report_due_routes(&mut self, now: u64, report: &mut Report) {
        if self.routes_due_at.is_none_or(|due_at| due_at > now) {
            return;
        }
        self.routes_due_at = None;

        for call_counts in self.called_routes.drain(..) {
            for target in call_counts.take() {
                let latencies =
                    target.latencies.into_iter().map(|(from, calls)| LatencyBucket { from, calls });
                report.calls.push(RouteCalls {
                    route: call_counts.route_id.to_string(),
                    function: target.function.clone(),
                    calls: target.calls,
                    errors: target.errors,
                    failures: target.failures,
                    latencies: latencies.collect(),
                });
            }
        }
    }

    /// Sets when a function is next measured. The interval of one that wasn't active starts `now`.
    fn schedule_function(&mut self, function: Arc<Function>, now: u64, due_at: u64) {
        let key = Arc::as_ptr(&function).addr();
        let active = self.active.entry(key).or_insert(ActiveFunction { function, measured_at: now, due_at });
        self.schedule.remove(&ScheduledFunction { due_at: active.due_at, key });
        active.due_at = due_at;
        self.schedule.insert(ScheduledFunction { due_at, key });
    }
}

/// Reports an endpoint that has come within a decreased number of slots, or has finished draining.
fn acknowledge_endpoint(registry: &Registry, endpoint: &Arc<Endpoint>, report: &mut Report) {
    if let Some(slots) = endpoint.take_finished_yield() {
        report.yielded.push((endpoint.id.clone(), slots));
    }
    // Asking `is_open` first spares an open endpoint the registry's lock.
    if !endpoint.is_open() && registry.finish_drain(endpoint) {
        report.drained.push(endpoint.id.clone());
    }
}
