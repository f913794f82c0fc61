//! The calls to each target of a weighted route, by which the control plane judges canaries.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use super::latency::LatencyHistogram;
use crate::shared::function_name::FunctionName;

/// How one call went.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CallResult {
    /// It failed, or got a status of 400 or more.
    pub(super) is_error: bool,
    /// It is an error for which the function or the platform is to blame, and not the caller.
    pub(super) is_failure: bool,
    /// The time from the lease to the response's head.
    pub(super) latency_micros: Option<u32>,
}

impl CallResult {
    /// A call that got no slot.
    pub(super) const REFUSED: Self = Self { is_error: true, is_failure: true, latency_micros: None };
}

#[derive(Debug)]
pub(crate) struct CallCounts {
    pub(crate) route_id: Arc<str>,
    /// In the order of the route's targets.
    targets: Box<[TargetCounters]>,
    /// Whether the reporter knows that the counts have moved. Its load and its clearing are `SeqCst` to
    /// pair with the counters. A request counts and then reads this, while the reporter clears this
    /// and then takes the counts. So the call is in this report, or it asks for another.
    is_report_requested: AtomicBool,
}

/// The counters are `SeqCst`, to pair with [`CallCounts::is_report_requested`] and with each other.
#[derive(Debug)]
struct TargetCounters {
    function: FunctionName,
    calls: AtomicU64,
    errors: AtomicU64,
    failures: AtomicU64,
    latencies: LatencyHistogram,
}

/// One target's counts since they were last taken.
pub(crate) struct TargetCalls<'a> {
    pub(crate) function: &'a FunctionName,
    pub(crate) calls: u64,
    pub(crate) errors: u64,
    pub(crate) failures: u64,
    /// The shortest time and the count of each bucket.
    pub(crate) latencies: Vec<(Duration, u64)>,
}

impl CallCounts {
    pub(super) fn new(route_id: Arc<str>, functions: impl Iterator<Item = FunctionName>) -> Self {
        let new_counters = |function| TargetCounters {
            function,
            calls: AtomicU64::new(0),
            errors: AtomicU64::new(0),
            failures: AtomicU64::new(0),
            latencies: LatencyHistogram::new(),
        };
        Self {
            route_id,
            targets: functions.map(new_counters).collect(),
            is_report_requested: AtomicBool::new(false),
        }
    }

    /// Counts a call, and returns whether the reporter must be told that the counts have moved.
    pub(super) fn count(&self, target_index: usize, result: CallResult) -> bool {
        let target = &self.targets[target_index];
        target.calls.fetch_add(1, SeqCst);
        if result.is_error {
            target.errors.fetch_add(1, SeqCst);
        }
        if result.is_failure {
            target.failures.fetch_add(1, SeqCst);
        }
        if let Some(micros) = result.latency_micros {
            target.latencies.record(micros);
        }

        if self.is_report_requested.load(SeqCst) {
            return false;
        }
        // This `Relaxed` swap pairs with nothing. It only picks one of the requests that got this far.
        !self.is_report_requested.swap(true, Relaxed)
    }

    /// Takes the counts of the targets that were called, and resets them.
    pub(crate) fn take(&self) -> Vec<TargetCalls<'_>> {
        self.is_report_requested.store(false, SeqCst);

        let mut called = Vec::new();
        for target in &self.targets {
            // A call is counted before the rest. Taking them in the other order means that nothing is
            // reported sooner than its call.
            let latencies = target.latencies.take();
            let failures = target.failures.swap(0, SeqCst);
            let errors = target.errors.swap(0, SeqCst);
            let calls = target.calls.swap(0, SeqCst);
            if calls > 0 || errors > 0 || failures > 0 || !latencies.is_empty() {
                called.push(TargetCalls { function: &target.function, calls, errors, failures, latencies });
            }
        }
        called
    }
}
