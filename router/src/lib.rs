//! Fissile's router: listeners, TLS, login, workers and shutdown around [`router_core`].
//!
//! The `fissile-router` binary is [`main`]. `fissile up` starts the same [`Server`] beside its daemon.
//!
//! A request passes through three folders, in this order:
//!
//! 1. `listener/` accepts a connection and gives it to a worker thread.
//! 2. `connection/` speaks TLS, HTTP/1.1 or HTTP/2 on it, and applies its timeouts.
//! 3. `request/` checks each request, answers the router's own paths, and gives the rest to
//!    [`router_core`], which matches, queues and forwards it.
//!
//! Those three use the other folders, and never the other way round:
//!
//! - `context/` is the state that is kept for the server, for each worker and for each connection.
//! - `auth/` is login for callers, signatures for internal requests, and functions' tokens.
//! - `telemetry/` is metrics, the access log and traces.
//! - `recording/` copies chosen requests and responses to the daemon.
//! - `work/` carries asynchronous calls, and requests for topics and state, to the daemon.
//! - `message/` is the parts of HTTP messages: bodies, and the router's own replies.
//! - `config/` is the flags and environment variables.

mod auth;
mod command;
mod config;
mod connection;
mod context;
mod error;
mod feed;
mod listener;
mod message;
mod recording;
mod request;
mod server;
mod signals;
mod telemetry;
mod work;

pub use command::{command_line, main};
pub use config::Options;
pub use error::Error;
pub use feed::Feed;
pub use listener::{Addresses, Listeners};
pub use server::Server;
pub use signals::Signals;
pub use telemetry::Metrics;
