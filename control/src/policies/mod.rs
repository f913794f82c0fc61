//! Turns access policies into the feed's, and says of each whether it is in force.
//!
//! - `translate` makes one policy's message, with the digests that `api_keys` reads from its secret.
//! - `controller` follows the policies and their secrets, and passes the results to the feed and to the writer
//!   of statuses.

mod api_keys;
mod controller;
mod translate;

pub(crate) use self::controller::load;
pub(crate) use self::translate::PolicyStatus;
