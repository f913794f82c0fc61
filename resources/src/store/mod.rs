//! Where objects are kept: an embedded database, or anything that speaks the Kubernetes API.
//!
//! [`Backend`] is the interface, on JSON, which `embedded` and `kubernetes` implement. [`Store`] adds
//! types, retries of conflicts, a watch that reconnects, and one shared cache for each kind.

mod backend;
mod cache;
#[cfg(feature = "conformance")]
pub mod conformance;
mod embedded;
mod kubernetes;
mod listed_namespaces;
mod typed;
mod watch;

pub use backend::{Backend, Change, Changes, Deletion, Listing, Mode, ObjectText};
pub use embedded::OpenError;
pub use typed::Store;
pub use watch::Event;
