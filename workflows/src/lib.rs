//! Workflows: graphs of states that call functions, and that run to their end through any crash.
//!
//! A run is one job of the durable store, in the queue `workflow/<name>`. Its `journal` has only what came
//! from outside: the start, the results of calls, timers and signals. The `interpreter` is a pure function
//! from those to what must happen next, so a step and all that follows from it are one write.
//!
//! [`Workflows`] starts, reads and controls runs, and [`routes`] serves that over HTTP. [`drive`] claims runs
//! and makes their calls. A run that has no call in flight goes back to its queue until it is next due.

mod api;
mod control;
mod definition;
mod driver;
mod entry;
mod error;
mod interpreter;
mod journal;
mod objects;
mod record;
mod retention;
mod start;
mod status;
mod threads;
mod watchers;
mod workflows;

pub use api::routes;
pub use driver::drive;
pub use entry::{RunStarter, submit};
pub use error::RunError;
pub use interpreter::{Event, EventType, Phase, StateOutcome};
pub use objects::{reconcile_runs, report_validity};
pub use retention::trim_forever;
pub use start::{NewRun, Started, parse_document};
pub use status::{RunGraph, RunStatus};
pub use workflows::Workflows;
