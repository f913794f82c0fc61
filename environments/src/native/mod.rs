//! What the runtimes that are written in Rust share: [`binary`](crate::binary) and [`server`](crate::server).
//!
//! `listener` accepts connections, and `connection` gives their requests to a runtime's `Host`. A load
//! is read by `load_request`, with its `variables`, and `package` looks at its files. A call waits for
//! one of the `slots`, and holds it by a `lease`. `response` makes a runtime's own responses.

pub(crate) mod connection;
pub(crate) mod lease;
pub(crate) mod listener;
pub(crate) mod load_request;
pub(crate) mod package;
pub(crate) mod process;
pub(crate) mod response;
pub(crate) mod slots;
pub(crate) mod variables;
