//! The state that the code which serves requests works with, at three scopes.
//!
//! A [`ConnectionContext`] points to its [`Worker`], which points to the one [`ServerContext`].
//! `activity` is the part of a connection's state that its timeouts read, and `pipe_pool` is the part
//! of the server's state that large responses use. `call_graph` is the part that stops endless recursion.

mod activity;
mod call_graph;
mod connection;
#[cfg(target_os = "linux")]
mod pipe_pool;
mod server;
mod worker;

pub(crate) use activity::Phase;
pub(crate) use call_graph::{CallPermit, MAX_RECURSIVE_CALLS};
pub(crate) use connection::{ConnectionContext, ListenerKind};
#[cfg(target_os = "linux")]
pub(crate) use pipe_pool::Pipe;
pub(crate) use server::ServerContext;
pub(crate) use worker::{ConnectionPermit, Worker};
