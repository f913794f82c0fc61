//! The transactional store behind asynchronous calls, topics, state, triggers and workflows.
//!
//! It has three kinds of [`Collection`]: queues of [`Job`]s, logs of [`Event`]s, and keyspaces of
//! [`Entry`]s. [`Store::commit`] makes any list of [`Write`]s to them as one transaction, and returns
//! once that is on disk. The store gives no meaning to the bytes that it keeps.
//!
//! A long job may have a *journal*: numbered entries that its worker and others add, and that are kept,
//! counted and deleted with the job.
//!
//! ```
//! use fissile_durable::{Clock, Name, Put, Store, Write};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Store::in_memory(Clock::system())?;
//! let keyspace = Name::new("shop", "carts");
//! let put = Put { expected_version: Some(0), ..Put::new(&keyspace, "first", "tea") };
//! store.commit(vec![Write::Put(put)]).await?;
//! assert_eq!(store.get(&keyspace, "first").await?.unwrap().version, 1);
//! # Ok(())
//! # }
//! ```
//!
//! The rules are written once, and the two backends only load and save rows:
//!
//! 1. `committer` gathers the transactions that are waiting into a group.
//! 2. `needs` lists the rows that the group depends on.
//! 3. The backend, `embedded` (SQLite) or `postgres`, locks the group's namespaces and loads those rows.
//! 4. `apply` runs each transaction on the rows in memory, and undoes any that is refused.
//! 5. The backend saves what has changed, with one sync.

mod apply;
mod backend;
mod clock;
mod columns;
mod committer;
mod embedded;
mod error;
mod format;
mod model;
mod needs;
mod postgres;
mod rows;
mod store;
mod sweep;
mod transfer;
mod write;

pub use clock::Clock;
pub use error::{Error, OpenError, QuotaKind};
pub use model::{Collection, CollectionKind, Entry, Event, Job, JobId, JobState, Lease, Name, Wakeup};
pub use postgres::DatabaseUrl;
pub use store::{Store, Wakeups};
pub use sweep::FinishedLimit;
pub use transfer::{Copied, copy_to_postgres, holds_data};
pub use write::{
    Append, Claim, Claimed, ClaimedJob, Dedup, Ending, Enqueue, Increment, Message, Progress, Put, Quota,
    Retry, Write, Written,
};
