//! Publishes and collects functions' versions. The daemon and the CLI both do that with this code.
//!
//! - `draft` says what a function would be published as, `publish` writes that as a version, and
//!   `package_copy` gives the version a package of its own.
//! - `collect` deletes old versions, except those that `pins` finds in use.
//! - `controller` follows the store with an `index` for each kind, and has `reconcile` do both as needed.
//! - `dependents` deletes what has lost its owner, which only the embedded store needs.

mod collect;
mod controller;
mod dependents;
mod draft;
mod error;
mod index;
mod package_copy;
mod pins;
mod publish;
mod reconcile;
#[cfg(test)]
mod tests;

pub use fissile_builder::owning_version;

pub use self::collect::{Collection, collect};
pub(crate) use self::controller::run;
pub(crate) use self::dependents::delete_orphans_forever;
pub use self::error::PublishError;
pub use self::pins::alias_targets;
pub(crate) use self::pins::aliases_that_hold;
pub use self::publish::{Publication, list, publish};
pub use self::reconcile::adopt;
