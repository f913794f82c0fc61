//! Function state: a keyspace of versioned values for each function that has `spec.state`.
//!
//! - `api` has the routes, `scope` decides which keyspace a request reaches, and `writes` reads what it
//!   asks to write.
//! - `directory` follows the functions and keeps their `index`, so that a request reads nothing but its key.
//! - `ownership` keeps a record of each keyspace's functions, and erases it with the last of them.
//! - `orphans` erases the keyspaces of functions whose deletion no daemon saw.

mod api;
mod directory;
mod error;
mod index;
mod orphans;
mod ownership;
mod scope;
mod writes;

pub use api::routes;
pub use orphans::erase_forever;
