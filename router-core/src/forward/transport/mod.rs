//! Connections to instances.
//!
//! A `socket` is a TCP or Unix stream, and a `connection` adds the buffers that its requests reuse.
//! An `http2_connection` may carry several. `connect` opens a socket for a lease, and `pool` keeps the connections
//! that can take a request.

pub(super) mod connect;
pub(super) mod connection;
pub(super) mod http2_connection;
pub(super) mod pool;
pub(super) mod socket;
