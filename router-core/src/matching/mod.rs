//! Finds the route for a request's method, hostname and path. It knows nothing of slots or queues.
//!
//! - `segments` parses a route's template. `pattern` compiles it for matching, with `expression` for
//!   the parts that are regular expressions. `template` is the public check of both steps.
//! - `route` is a compiled route, with its precedence, its path rewriting and its `cors` policy.
//! - `index` finds a request's route among all routes, in a `table` that is read without locks.
//!   When there is none, it gives a `miss`. Where `reservations` name a namespace, it takes only its routes.
//! - `path` puts request paths in the form that patterns match. `runtime_api` recognises the paths
//!   that callers must never reach, and `evasion` those that are spelled to get around an access policy.
//! - `conflicts` finds routes that lose their requests to other routes. Requests never use it.

pub(crate) mod conflicts;
pub(crate) mod cors;
mod evasion;
pub(crate) mod expression;
pub(crate) mod index;
pub(crate) mod miss;
mod path;
mod pattern;
pub(crate) mod reservations;
pub(crate) mod route;
pub(crate) mod runtime_api;
mod segments;
mod table;
pub(crate) mod template;
