use std::{
    io,
    path::{Path, PathBuf},
};

use crate::Digest;

/// Why an archive could not be made, moved or opened. The message includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input makes no sense; trying again won't help.
    #[error("{0}")]
    Invalid(String),
    /// One of the [`limits`](crate::limits) was passed.
    #[error("{0}")]
    Limit(String),
    /// An entry of a zip is unsafe or damaged.
    #[error("archive entry {name:?} {problem}")]
    Entry {
        /// The entry's name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The bytes are not the ones that were promised.
    #[error("checksum mismatch: expected sha256 {expected}, got {actual}")]
    Checksum {
        /// What was promised.
        expected: Digest,
        /// What arrived.
        actual: Digest,
    },
    /// The store has no archive with this id.
    #[error("archive {0:?} is not in the store")]
    NotFound(String),
    /// A server could not be reached, refused, or broke off.
    #[error("{0}")]
    Transfer(String),
    /// The store's folder or bucket failed.
    #[error("archive store: {0}")]
    Backend(String),
    /// A local file could not be read or written.
    #[error("{path:?}: {cause}")]
    File {
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        |cause| Self::File { path: path.to_owned(), cause }
    }

    pub(crate) fn entry(name: &str, problem: impl Into<String>) -> Self {
        Self::Entry { name: name.to_owned(), problem: problem.into() }
    }

    pub(crate) fn too_large(limit: u64) -> Self {
        Self::Limit(format!("the archive is larger than the limit of {} MiB", limit >> 20))
    }

    pub(crate) fn backend(error: object_store::Error) -> Self {
        Self::Backend(error.to_string())
    }

    /// Keeps the innermost cause, which is the one that says something, and leaves out the URL,
    /// which may hold credentials.
    pub(crate) fn transfer(what: &str, error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(inner) = cause.source() {
            cause = inner;
        }
        Self::Transfer(format!("{what}: {cause}"))
    }
}

/// Runs file work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Backend(error.to_string()))?
}
