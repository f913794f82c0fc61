//! The errors of the daemon's start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::home;

/// Why the daemon could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The platform's folder can't be used.
    #[error(transparent)]
    Home(#[from] home::Error),
    /// The store can't be opened. Another daemon may have it.
    #[error(transparent)]
    Store(#[from] fissile_resources::store::OpenError),
    /// The durable store can't be opened or moved.
    #[error(transparent)]
    Durable(#[from] fissile_durable::OpenError),
    /// The database's URL can't be read.
    #[error("can't read --database-url or FISSILE_DATABASE_URL: {0}")]
    DatabaseUrl(String),
    /// No database is named, although the platform has used one.
    #[error(
        "this platform's durable work is in PostgreSQL at {location}; give --database-url, or delete {note} to \
         go on without that work"
    )]
    WorkIsInDatabase {
        /// The server and the database.
        location: String,
        /// The file that says so.
        note: PathBuf,
    },
    /// The id by which a database knows this platform can't be read.
    #[error("can't read the platform's id: {0}")]
    Identity(fissile_resources::Error),
    /// A database is named, and work that was accepted earlier is still in this file.
    #[error("{0} still holds durable work; move it to the database first, with `fissile database import`")]
    UnmovedWork(PathBuf),
    /// The archives' folder can't be used.
    #[error(transparent)]
    Archives(#[from] fissile_storage::Error),
    /// A file or folder can't be used.
    #[error("can't use {0}: {1}")]
    File(PathBuf, io::Error),
    /// The address of this flag can't be listened on.
    #[error("can't listen on {1}: {2}; choose another address with {0}")]
    Listen(&'static str, SocketAddr, io::Error),
    /// The feed's certificate or key can't be used.
    #[error("can't use the feed's certificate and key: {0}")]
    FeedTls(String),
    /// The admission service can't be set up as asked.
    #[error("can't use --admission-url: {0}")]
    Admission(String),
    /// Logs can't be forwarded as asked.
    #[error("can't forward logs to InfluxDB: {0}")]
    InfluxDb(String),
    /// Triggers can't call the router.
    #[error(transparent)]
    Router(#[from] fissile_invoke::RouterInvokerError),
    /// The store or a task failed during the start.
    #[error(transparent)]
    Task(#[from] fissile_tasks::Failure),
}
