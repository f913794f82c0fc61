//! The types and helpers that more than one layer uses. Nothing here imports a layer.
//!
//! - `spec`, `function_name`, `address` and `start_failure` are how a control plane describes
//!   functions, routes and endpoints. `fault` says what can be wrong with such a description.
//! - `headers` and `method` hold facts about HTTP, and `reserved` lists the headers that a caller may not set.
//! - `identity` is a caller whom a policy has recognised.
//! - `clock` gives times that fit in an atomic.
//! - `route_metrics` holds the metric handles that admission stores and the service records to.

pub(crate) mod address;
pub(crate) mod clock;
pub(crate) mod fault;
pub(crate) mod function_name;
pub(crate) mod headers;
pub(crate) mod identity;
pub(crate) mod method;
pub(crate) mod reserved;
#[cfg(feature = "service")]
pub(crate) mod route_metrics;
pub(crate) mod spec;
pub(crate) mod start_failure;
