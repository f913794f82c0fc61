//! A platform's objects, as both the commands and `spec apply` need them.
//!
//! `access.rs` reads and edits one object. The other files wait for the daemon to act on a write, by
//! polling with the delays of `polling.rs`: `conditions.rs` for any object's conditions, `builds.rs`
//! for a package's build, and `route_conflicts.rs` for a route's place in the routing table.
//! `rollouts.rs` follows an update of a function until it serves, and `deploy_marks.rs` makes two writes one update.
//! `aliases.rs` finds an alias by its name, and waits for it. `policies.rs` checks that an access policy is in force.

mod access;
pub(crate) mod aliases;
pub(crate) mod builds;
pub(crate) mod conditions;
pub(crate) mod deploy_marks;
pub(crate) mod policies;
mod polling;
pub(crate) mod queue_triggers;
pub(crate) mod rollouts;
pub(crate) mod route_conflicts;

pub(crate) use self::{
    access::{is_missing, namespace_of, not_found, read, update, validate, warn_if_missing},
    polling::PollBackoff,
};
