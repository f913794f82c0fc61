//! Durable work in the daemon. The crate `fissile-work` has the work itself.
//!
//! `options` has the flags, and opens the store that they choose. `service` answers what routers pass on.
//! `tasks` runs what goes on in the background.

mod options;
mod service;
mod tasks;

pub use options::{WorkOptions, move_durable_work};
pub(crate) use service::WorkService;
pub(crate) use tasks::{Dispatcher, spawn_cleanup};
