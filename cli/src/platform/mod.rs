//! The connection to the local platform or to a cluster.
//!
//! Every command gets a [`Context`] (`context.rs`), which chooses the platform and connects when it
//! is first asked to. The result is a [`Platform`] (`connection.rs`), whose store is the resource API.
//!
//! The other parts of a platform are reached through `services.rs` (the router and the archive store)
//! and `daemon.rs` (logs, recordings and live figures). On this machine their addresses come from
//! `local.rs`, and in a cluster from `port_forward.rs`. `http.rs` makes the HTTP clients for both.
//! `work.rs` asks the router about asynchronous calls, topics, state and timers.

mod connection;
mod context;
mod daemon;
mod http;
mod local;
mod port_forward;
mod services;
mod work;

pub(crate) use self::{
    connection::Platform,
    context::Context,
    daemon::DaemonClient,
    http::{direct_client, sign},
    local::{ListenersFile, LocalPlatform},
    services::InternalRouter,
    work::{WorkClient, WorkRefusal, WorkRequest},
};
