//! How routes and other triggers start runs.
//!
//! `route` starts one for a request that a router has passed on, and `public` answers the holder of its ticket.
//! `trigger` starts one for a tick, a message or a watched object.

mod public;
mod route;
mod trigger;

pub(crate) use public::ticket_routes;
pub use route::submit;
pub use trigger::RunStarter;

/// Names the run on every answer that tells of one. A router knows a result from a refusal by it.
const RUN_ID_HEADER: &str = "x-fissile-run-id";
