//! Works out the [`Tenancy`](fissile_resources::Tenancy) that the rest of the daemon reads from its store.
//!
//! - `options` has the flags, and says which namespaces each mode serves.
//! - `follower` follows the tenants and the namespaces. Every daemon runs it.
//! - `controller` makes tenants for labelled namespaces, and writes statuses. Only the leader runs it.

mod controller;
mod follower;
mod options;
#[cfg(test)]
mod tests;

pub(crate) use self::follower::Tenants;
pub(crate) use self::options::TenancyOptions;
