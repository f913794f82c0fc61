//! A whole router as one tower service: match, hold, forward and count.
//!
//! Metrics go to the [`metrics`](::metrics) recorder that is installed when a route is first used.

// `router_service` takes a request through its steps. `metrics` counts it, and `error_context` keeps
// what an error response would need to know of it.

mod error_context;
mod metrics;
mod router_service;

pub use router_service::{RouterService, Served};

pub use crate::shared::route_metrics::function_labels;
