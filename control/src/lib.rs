//! Fissile's control daemon: resource API, feed server and executor.
//!
//! The `fissile-control` binary is [`main`]. `fissile up` starts the same [`Daemon`] beside a router.
//!
//! ```no_run
//! use fissile_control::{Config, Daemon, home::Home};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let daemon = Daemon::start(Config::new(Home::locate()?)).await?;
//! let feed = daemon.addresses().feed;
//! let token = &daemon.credentials().feed_token;
//! daemon.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! In the source, begin with `daemon`, which starts and stops all the other modules:
//!
//! - `api` serves resources to clients on one machine, and `feed` serves routers.
//! - `routes`, `status`, `canary`, `versions` and `triggers` act on resources.
//! - `work` opens the durable store, and answers what routers pass on for it.
//! - `logs`, `recordings` and `live_figures` keep what running functions produce.
//! - `cluster` has the leader election and the controllers that only Kubernetes needs.

pub mod api;
mod canary;
mod cluster;
mod command;
mod config;
mod daemon;
mod egress;
mod error;
mod feed;
mod flag_values;
pub mod home;
mod live_figures;
mod logs;
mod plain_text_error;
mod policies;
mod recordings;
mod ring_buffers;
mod routes;
mod status;
mod tenants;
mod triggers;
pub mod versions;
mod work;

pub use command::{command_line, main};
pub use config::{BuildOptions, Config, FeedTls, Options};
pub use daemon::{Addresses, Daemon};
pub use egress::EgressOptions;
pub use error::Error;
pub use fissile_executor::process::run_helper;
pub use routes::{RouteConflict, route_conflicts};
pub use triggers::BrokerOptions;
pub use work::{WorkOptions, move_durable_work};
