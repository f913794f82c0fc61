//! What a [`Router`](crate::Router) tells its control plane.

use std::time::Duration;

use crate::shared::function_name::FunctionName;

/// Demand and acknowledgements, from [`Router::next_report`](crate::Router::next_report).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Functions in use. One is reported at once when its queue forms, every 10 ms while requests
    /// queue and are served, every 20 ms while they wait for busy endpoints, every 100 ms while they
    /// wait for a first one, every 250 ms while they run, and a last time when all has gone quiet.
    pub loads: Vec<Load>,
    /// Endpoints that take no more requests and have none in flight. They may be stopped.
    pub drained: Vec<String>,
    /// Endpoints that now keep within a decreased slot count, and that count.
    pub yielded: Vec<(String, u32)>,
    /// Calls through routes that have several targets.
    pub calls: Vec<RouteCalls>,
}

/// One function's traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// The function.
    pub function: FunctionName,
    /// Requests in the queue now.
    pub held: u32,
    /// At least as long as the oldest of them has waited.
    pub oldest_wait: Duration,
    /// Time since the function's last load, or since it came into use.
    pub interval: Duration,
    /// Its endpoints that are in use, or were in the interval. Draining ones count.
    pub endpoints: Vec<EndpointLoad>,
    /// Requests in the interval that failed or got a status of 400 or more.
    pub errors: u64,
    /// Sum of the times from lease to response head, over the interval.
    pub busy: Duration,
}

/// One endpoint's traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointLoad {
    /// The endpoint's id.
    pub id: String,
    /// Slots in use now.
    pub running: u32,
    /// Open tunnels that hold no slot.
    pub tunnels: u32,
    /// Open tunnels and event streams, whether or not they hold a slot.
    pub streams: u32,
    /// Requests that ended in the interval.
    pub completed: u32,
    /// Connections that failed in the interval.
    pub connect_failures: u32,
    /// Requests that got no response in time, in the interval.
    pub timeouts: u32,
    /// Requests that were found still running long after their timeout, in the interval.
    pub stuck: u32,
    /// Slots among `running` that hold no request, and are kept because the instance declined one.
    pub declined: u32,
}

/// Calls to one target of a weighted route since they were last reported.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteCalls {
    /// The route's id.
    pub route: String,
    /// The target.
    pub function: FunctionName,
    /// All calls.
    pub calls: u64,
    /// Those that failed or got a status of 400 or more.
    pub errors: u64,
    /// Those that were refused a slot, broke, timed out or got a status of 500 or more. What follows from a
    /// caller's hanging up is left out.
    pub failures: u64,
    /// The times from lease to response head. A call that timed out without a head is in the last bucket.
    pub latencies: Vec<LatencyBucket>,
}

/// One bucket of a histogram that has eight for each doubling. Empty ones are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LatencyBucket {
    /// The shortest time in the bucket.
    pub from: Duration,
    /// How many calls it has.
    pub calls: u64,
}

impl Report {
    pub(crate) fn is_empty(&self) -> bool {
        self.loads.is_empty() && self.drained.is_empty() && self.yielded.is_empty() && self.calls.is_empty()
    }
}
