//! What Fissile's processes say to each other: the [`feed`] between daemon and routers, the
//! [`signing`] of internal requests, and each function's [`credential`].
//!
//! The feature `certificate` adds the TLS certificates that they derive from a shared secret, and
//! `scripted` adds a feed server for tests and benchmarks.

#[cfg(feature = "certificate")]
pub mod certificate;
pub mod credential;
mod cursor;
pub mod feed;
#[cfg(feature = "scripted")]
pub mod scripted;
pub mod signing;
