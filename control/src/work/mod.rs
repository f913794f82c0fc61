//! Durable work in the daemon. The crate `fissile-work` has the work itself.
//!
//! `options` has the flags, and `location` opens the store that they choose. `service` answers what routers
//! pass on, and `tasks` runs what goes on in the background.

mod location;
mod options;
mod service;
mod tasks;

pub use location::move_durable_work;
pub use options::WorkOptions;
pub(crate) use service::WorkService;
pub(crate) use tasks::{Dispatcher, spawn_cleanup};
