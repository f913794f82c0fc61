//! Reads one function's counters into a [`Load`], and decides how soon to read them again.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::report::{EndpointLoad, Load};
use crate::admission::{activity::ActivityLevel, endpoint::Endpoint, function::Function};

/// While requests join the queue, or leave it as others complete.
const QUEUE_MOVING_PERIOD_MICROS: u64 = 10_000;
/// While requests wait for busy endpoints. The control plane adds instances by how long it has seen
/// nothing complete, so this is short too.
const ENDPOINTS_BUSY_PERIOD_MICROS: u64 = 20_000;
/// While requests wait for a first endpoint.
const COLD_START_PERIOD_MICROS: u64 = 100_000;
/// While requests run and none waits.
pub(super) const RUNNING_PERIOD_MICROS: u64 = 250_000;

pub(super) struct Measurement {
    pub(super) load: Load,
    /// How often to measure the function from now on. `None` means that it has gone quiet.
    pub(super) period_micros: Option<u64>,
}

/// Takes the counts since `last_measured_at`. Times are by the router's clock.
pub(super) fn measure_function(function: &Arc<Function>, last_measured_at: u64, now: u64) -> Measurement {
    // An ejection may have ended with requests still waiting, and nothing announces that.
    function.serve_waiters();

    let has_queued = function.activity.take_has_queued();
    let load = take_load(function, last_measured_at, now);
    let has_waiters = load.held > 0;
    let has_completions = load.endpoints.iter().any(|endpoint| endpoint.completed > 0);
    if has_queued || (has_waiters && has_completions) {
        return Measurement { load, period_micros: Some(QUEUE_MOVING_PERIOD_MICROS) };
    }

    let has_busy_endpoints = !load.endpoints.is_empty();
    let is_in_use = has_waiters || has_busy_endpoints || load.errors > 0;
    lower_activity_level(function, if is_in_use { ActivityLevel::InUse } else { ActivityLevel::Idle });

    let period_micros = if has_waiters && has_busy_endpoints {
        Some(ENDPOINTS_BUSY_PERIOD_MICROS)
    } else if has_waiters {
        Some(COLD_START_PERIOD_MICROS)
    } else if is_in_use {
        Some(RUNNING_PERIOD_MICROS)
    } else {
        None
    };
    Measurement { load, period_micros }
}

fn take_load(function: &Function, last_measured_at: u64, now: u64) -> Load {
    let held = function.queue.held();
    let oldest_wait_micros =
        function.queue.oldest_joined_at().map_or(0, |joined_at| now.saturating_sub(joined_at));
    let endpoints =
        function.view().endpoints.iter().filter_map(|endpoint| take_endpoint_load(endpoint)).collect();
    Load {
        function: function.name.clone(),
        held: held as u32,
        oldest_wait: Duration::from_micros(oldest_wait_micros),
        interval: Duration::from_micros(now - last_measured_at),
        endpoints,
        errors: function.activity.take_errors(),
        busy: function.activity.take_busy_time(),
    }
}

/// `None` for an endpoint that has not been in use since the last report.
fn take_endpoint_load(endpoint: &Endpoint) -> Option<EndpointLoad> {
    let state = endpoint.slots.state();
    let running = state.running();
    let tunnels = endpoint.tunnels();

    // These counters are `Relaxed` and pair with nothing: what this report misses is in the next.
    let counters = &endpoint.counters;
    let completed_earlier = counters.completed_at_last_report.swap(state.completed(), Relaxed);
    let completed = state.completed_since(completed_earlier);
    let connect_failures = counters.connect_failures.swap(0, Relaxed);
    let timeouts = counters.timeouts.swap(0, Relaxed);
    let stuck = counters.stuck.swap(0, Relaxed);

    if [running, tunnels, completed, connect_failures, timeouts, stuck].iter().all(|count| *count == 0) {
        return None;
    }
    Some(EndpointLoad {
        id: endpoint.id.clone(),
        running,
        tunnels,
        streams: endpoint.streams.count(),
        completed,
        connect_failures,
        timeouts,
        stuck,
        declined: counters.declined.load(Relaxed),
    })
}

/// Lowers the level, so that the next request that raises it wakes the reporter.
fn lower_activity_level(function: &Arc<Function>, level: ActivityLevel) {
    function.activity.set_level(level);

    // A request that came after the counts were taken, but before that store, saw the old level and
    // sent no notice. So look for such a request, and send its notice for it.
    if function.activity.has_queued() {
        function.signal_activity(ActivityLevel::Queueing);
    } else if function.activity.has_errors() || function.view().endpoints.iter().any(has_unreported_use) {
        function.signal_activity(ActivityLevel::InUse);
    }
}

fn has_unreported_use(endpoint: &Arc<Endpoint>) -> bool {
    // This `Relaxed` load pairs with nothing, since only the reporter writes the value.
    let reported = endpoint.counters.completed_at_last_report.load(Relaxed);
    !endpoint.is_idle() || endpoint.slots.state().completed() != reported
}
