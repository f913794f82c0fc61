//! The router's listening sockets.
//!
//! `bind` opens them, and `accept` gives each new connection to a worker. `limits` works out how many
//! connections each may have, and `tls` holds the certificates of the TLS listener.

mod accept;
mod bind;
mod limits;
pub(crate) mod tls;

pub(crate) use accept::Acceptor;
pub use bind::{Addresses, Listeners};
pub(crate) use limits::ConnectionLimits;
