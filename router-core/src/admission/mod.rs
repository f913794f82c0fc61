//! Leases a slot to a matched request, or holds the request until a slot is free.
//!
//! From the bottom up:
//!
//! - `slots` counts one endpoint's slots, and `queue` holds one function's waiting requests. They
//!   take their atomics from `sync`, so that `tests/loom.rs` can compile them against loom's.
//! - `endpoint` is an instance with its slots, its `streams`, its counters and its `ejection` after failed
//!   connections.
//! - `function` joins a function's endpoints to its queue. It is where slots are taken, waited for and
//!   freed, within the router's limits in `context`. `error` says why a request got no slot.
//! - `activity`, `call_counts` and `latency` count traffic for the reporter, and `notice_queue` wakes it.
//! - `bound_route` joins a route to its functions, and `matched` is one request's route and function.
//! - `sticky` is the key by which a request may choose its function and its endpoint.
//! - `lease` is a request's hold on a slot, and `acquire` has the ways to get one.

mod acquire;
pub(crate) mod activity;
pub(crate) mod bound_route;
pub(crate) mod call_counts;
pub(crate) mod context;
mod ejection;
pub(crate) mod endpoint;
pub(crate) mod error;
pub(crate) mod function;
mod latency;
pub(crate) mod lease;
pub(crate) mod matched;
pub(crate) mod notice_queue;
mod queue;
#[cfg(test)]
mod queue_tests;
mod slots;
mod sticky;
mod streams;
mod sync;
