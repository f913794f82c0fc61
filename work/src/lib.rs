//! Durable work: asynchronous [`calls`], [`topics`] and function [`state`], on the durable store.
//!
//! All three start from one [`Work`]. Each has its part of the HTTP API, whose requests routers
//! authenticate and relay; [`api`] has what those parts share.

pub mod api;
pub mod calls;
mod context;
mod mirror;
pub mod state;
pub mod topics;

pub use context::{Settings, Work};
pub use mirror::Mirror;
