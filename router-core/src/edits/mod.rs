//! The path and headers that a function receives. This is the part of forwarding that does no I/O,
//! so a proxy with a client of its own uses it too.
//!
//! `request` works them out from the match or the lease, the caller's `peer` and the `request_id`.
//! `caller` marks a request as a function's.

pub(crate) mod caller;
pub(crate) mod peer;
pub(crate) mod request;
pub(crate) mod request_id;
