//! Records Fission's request metrics, through the handles that each route keeps.

use std::{mem::ManuallyDrop, time::Duration};

use http::{Method, Response, StatusCode};
use metrics::{counter, histogram};
use tokio::time::Instant;

use crate::{
    admission::matched::Match,
    forward::{ForwardError, ResponseBody},
    shared::{
        function_name::FunctionName,
        route_metrics::{MethodMetrics, RouteMetrics, function_labels},
    },
};

/// The status that is recorded for a caller who left before the response.
const CALLER_LEFT_STATUS: u16 = 499;

/// A request that has no response head yet. If it is dropped, its caller has left.
pub(super) struct InFlightRequest<'a> {
    metrics: &'a MethodMetrics,
    /// `None` if the request is not for a function.
    function: Option<&'a FunctionName>,
    started_at: Instant,
}

impl<'a> InFlightRequest<'a> {
    pub(super) fn begin(matched: &'a Match, method: &Method, started_at: Instant) -> Self {
        let metrics = method_metrics(matched, method);
        metrics.in_flight.increment(1);
        Self { metrics, function: Some(matched.function()), started_at }
    }

    pub(super) fn without_function(mut self) -> Self {
        self.function = None;
        self
    }

    pub(super) fn end(self, status: StatusCode, now: Instant) {
        // The destructor must not run, since it would record a caller who left.
        ManuallyDrop::new(self).record(status.as_u16(), now);
    }

    fn record(&self, status: u16, now: Instant) {
        let seconds = (now - self.started_at).as_secs_f64();
        self.metrics.in_flight.decrement(1);
        self.metrics.duration.record(seconds);

        let status_metrics = self.metrics.for_status(status, self.function);
        status_metrics.requests.increment(1);
        if let Some(function_metrics) = &status_metrics.function {
            function_metrics.calls.increment(1);
            if let Some(errors) = &function_metrics.errors {
                errors.increment(1);
            }
            function_metrics.overhead.record(seconds);
        }
    }
}

impl Drop for InFlightRequest<'_> {
    fn drop(&mut self) {
        self.record(CALLER_LEFT_STATUS, Instant::now());
        count_failure("router", "client_disconnect");
    }
}

fn method_metrics<'a>(matched: &'a Match, method: &Method) -> &'a MethodMetrics {
    matched.target().metrics.for_method(matched.template(), method)
}

/// Counts a request that matched no route. Its `path` label is empty.
pub(super) fn record_miss(misses: &RouteMetrics, method: &Method, status: StatusCode) {
    let status_metrics = misses.for_method("", method).for_status(status.as_u16(), None);
    status_metrics.requests.increment(1);
}

/// A call is counted with the status of its head. This makes it count as an error too if its body fails.
pub(super) fn record_if_body_fails(response: &mut Response<ResponseBody>, matched: &Match, method: &Method) {
    let is_counted_as_error = response.status().as_u16() >= 400;
    let Some(hook) = response.body_mut().failure_hook() else { return };

    let matched = matched.clone();
    let method = method.clone();
    *hook = Some(Box::new(move |error| {
        record_failure(error);
        if !is_counted_as_error && !error.is_callers_fault() {
            count_function_error(&matched, &method, error.status());
        }
    }));
}

fn count_function_error(matched: &Match, method: &Method, status: StatusCode) {
    let status_metrics =
        method_metrics(matched, method).for_status(status.as_u16(), Some(matched.function()));
    if let Some(function_metrics) = &status_metrics.function
        && let Some(errors) = &function_metrics.errors
    {
        errors.increment(1);
    }
}

pub(super) fn record_hold(matched: &Match, time_held: Duration) {
    let register =
        || Box::new(histogram!("fissile_function_hold_seconds", function_labels(matched.function())));
    matched.target_function().hold_seconds.get_or_init(register).record(time_held);
}

pub(super) fn record_failure(error: &ForwardError) {
    let (component, reason) = error.blame();
    count_failure(component, reason);
}

fn count_failure(component: &'static str, reason: &'static str) {
    counter!("fission_invocation_failures_total", "component" => component, "reason" => reason).increment(1);
}
