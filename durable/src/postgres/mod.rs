//! The PostgreSQL backend, which any number of daemons may share.
//!
//! A group costs two round trips, however many writes it has: one to lock and `load`, and one to `save`
//! and commit. Each statement takes its rows as arrays. `read` has the other queries.
//!
//! `url` and `tls` read the address, `connection` connects and runs statements, and `schema` migrates.
//! `notifications` carries wake-ups between daemons, and `import` takes an embedded store's data.

mod connection;
mod import;
mod load;
mod notifications;
mod pool;
mod read;
mod save;
mod schema;
mod statement;
mod tls;
mod url;

pub(crate) use import::Import;
pub(crate) use pool::Postgres;
pub use url::DatabaseUrl;
