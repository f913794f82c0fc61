//! The ordered log from which the daemon feeds its routers. It does no I/O, and has no tasks.
//!
//! The executor and the route table [publish](FeedLog::publish) changes, and each is encoded once. A router's
//! stream is a [`Follower`], which starts with whatever that router lacks, and then gets the changes that
//! concern it. `feed.proto` describes what the router sees.
//!
//! - `publication` is a change on its way in, `entry` is its encoded form, and `key` is what it replaces.
//! - `state` is what a router should have now, and `history` is the keys of the latest changes.
//! - `catch_up` compares those two with a router's cursor.
//! - `mailboxes` has the changes that wait for each router, and `follower` packs them into updates.
//! - `log` puts all of that behind one lock, which is what orders the changes.

mod catch_up;
mod entry;
mod follower;
mod history;
mod interest;
mod key;
mod log;
mod mailboxes;
mod publication;
mod state;

pub use follower::{EncodedUpdate, Follower};
pub use interest::Interest;
pub use log::FeedLog;
pub use mailboxes::Ended;
pub use publication::{Epoch, Publication, RouterId};
