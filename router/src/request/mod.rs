//! Answers one request, whichever protocol carried it.
//!
//! `handler` takes a request through its steps and into router-core. `builtin_paths` answers the paths
//! that are the router's own. `access` checks a route's policy, and `function_call` admits one function's
//! call to another. `asynchronous` queues a request
//! in place of forwarding it, `workflow` starts a run, and `relay` passes a request for the API to the
//! daemon. `exchange` is the state that lasts until the response's last byte.

mod access;
mod asynchronous;
mod builtin_paths;
mod exchange;
mod function_call;
mod handler;
mod relay;
mod workflow;

pub(crate) use builtin_paths::VERSION_PATH;
pub(crate) use exchange::Exchange;
pub(crate) use handler::handle;
pub(crate) use workflow::MAX_RUN_WAITERS;
