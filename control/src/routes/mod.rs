//! Turns HTTP triggers into the feed's routes, and says of each whether it is served.
//!
//! - `translate` checks one trigger and makes its route, and `conflicts` checks it against the others.
//! - `table` holds all triggers, and works out what each change affects. `targets` says whether what
//!   a route names exists. `feed_changes` puts the changes in the form that routers get.
//! - `controller` applies the store's changes to the table, and passes the results to the feed and
//!   to the writer of statuses.

mod conflicts;
mod controller;
mod feed_changes;
mod table;
mod targets;
#[cfg(test)]
mod tests;
mod translate;

pub use self::conflicts::{RouteConflict, route_conflicts};
pub(crate) use self::controller::load;
pub(crate) use self::translate::RouteStatus;
