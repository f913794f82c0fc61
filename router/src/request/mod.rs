//! Answers one request, whichever protocol carried it.
//!
//! `handler` takes a request through its steps and into router-core. `builtin_paths` answers the paths
//! that are the router's own. `function_call` admits one function's call to another.
//! `exchange` is the state that lasts until the response's last byte.

mod builtin_paths;
mod exchange;
mod function_call;
mod handler;

pub(crate) use exchange::Exchange;
pub(crate) use handler::handle;
