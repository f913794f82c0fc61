//! Why a transaction was refused, and why a store could not be opened.

use std::{fmt, path::PathBuf};

/// Why a read or a transaction failed. Nothing was written, except perhaps after [`Error::Unavailable`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The database is away or has failed. A transaction may have been committed all the same.
    #[error("the durable store is unavailable: {0}")]
    Unavailable(String),
    /// The write would use the disk's reserve, which is kept so that accepted work can finish.
    #[error("the durable store's disk is full")]
    DiskFull,
    /// The write would pass a limit of its [`Quota`](crate::Quota).
    #[error("the quota of {limit} {kind} is used up")]
    QuotaExceeded {
        /// Which limit.
        kind: QuotaKind,
        /// Its value.
        limit: u64,
    },
    /// The key doesn't have the expected version.
    #[error("the key's version is not the expected one")]
    VersionConflict {
        /// The version that it has, which is 0 if it is absent.
        current: u64,
    },
    /// The job has been cancelled, finished or claimed again since this lease was given.
    #[error("the job's lease has been lost")]
    LeaseLost,
    /// An increment met another value than a decimal integer, or the sum doesn't fit in 64 bits.
    #[error("the value, or the sum, is not a decimal integer of 64 bits")]
    NotAnInteger,
    /// A name or a key can't be stored.
    #[error("{0}")]
    Invalid(String),
}

/// One of the limits of a [`Quota`](crate::Quota).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaKind {
    /// The collection's jobs, events or keys.
    Items,
    /// The collection's bytes.
    Bytes,
    /// The bytes of all collections of that kind in the namespace.
    NamespaceBytes,
    /// The number of such collections.
    NamespaceCollections,
}

impl fmt::Display for QuotaKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Items => "items",
            Self::Bytes => "bytes",
            Self::NamespaceBytes => "bytes in the namespace",
            Self::NamespaceCollections => "collections in the namespace",
        })
    }
}

/// Why a store could not be opened or moved.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// Another process has the file open.
    #[error("{0} is in use; stop the platform first")]
    InUse(PathBuf),
    /// The file can't be read or written, or is damaged.
    #[error("can't open the durable store {0}: {1}")]
    File(PathBuf, String),
    /// A later release has written the store.
    #[error(
        "the durable store has format {found}, and this release knows formats up to {known}; upgrade Fissile"
    )]
    NewerFormat {
        /// The store's format.
        found: usize,
        /// The newest that this release knows.
        known: usize,
    },
    /// The server has refused the login or the schema, or its TLS settings can't be used.
    #[error("can't use the database: {0}")]
    Database(String),
    /// The platform with this id has used the database.
    #[error(
        "the database belongs to another platform; give this one a database of its own, or if it replaces \
         that one, restore its functions first and then add --adopt-database {0}"
    )]
    OtherPlatform(String),
    /// The database lacks the schema, although it should have had it.
    #[error(
        "the database is empty, although this platform has kept work in one; correct the URL, or restore the \
         database with the platform stopped, or add --adopt-database empty to start afresh"
    )]
    Emptied,
    /// A move would mix two platforms' data.
    #[error("the database already holds durable work; move into an empty one")]
    TargetNotEmpty,
    /// A read or a write failed.
    #[error(transparent)]
    Store(#[from] Error),
}
