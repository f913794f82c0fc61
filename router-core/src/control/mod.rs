//! The interface to a control plane: changes come in, and reports go out.
//!
//! - `change` is what a control plane sends. `registry` applies it to the routes, functions and
//!   endpoints that requests use, with the help of `aliases`, and of `snapshot` to see what is stale.
//!   `policies` and `namespaces` keep its access policies, and its namespaces' limits and reservations.
//! - `report` is what a control plane receives. `reporter` decides when to make one, and `measure`
//!   reads a function's counters for it.
//!
//! This layer takes locks, which requests never touch, except to find a policy.

mod aliases;
pub(crate) mod change;
mod measure;
mod namespaces;
#[cfg(feature = "access")]
mod policies;
pub(crate) mod registry;
pub(crate) mod report;
pub(crate) mod reporter;
pub(crate) mod snapshot;
