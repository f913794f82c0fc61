//! The embedded backend: one SQLite file, with a write-ahead log that is synced at each commit.
//!
//! `database` opens the file and lends connections. `commit` loads and saves a group, `read` has the
//! other queries, and `query` is what both use to run one.

mod commit;
mod database;
mod query;
mod read;

pub(crate) use database::Embedded;
