//! Why a function could not be published.

/// Why a function could not be published.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The named package has yet to be built from its present source.
    #[error("package '{0}' has not been built yet")]
    BuildPending(String),
    /// The named package's build has failed.
    #[error("the build of package '{0}' has failed")]
    BuildFailed(String),
    /// The named package awaits a change to the function.
    #[error(
        "a deploy has changed package '{0}', and has yet to change the function; if it was interrupted, run it again or roll back"
    )]
    HalfWritten(String),
    /// The named package has a URL with no checksum.
    #[error("package '{0}' has a URL without a checksum, so its code could change under a version")]
    NoDigest(String),
    /// The version or its package would have this name, which nothing could refer to.
    #[error(
        "the function's name is too long or has a dot: a version needs the name '{0}', which must be at most \
         63 lower-case letters, digits and hyphens"
    )]
    InvalidName(String),
    /// The version's package needs this name, which another package has.
    #[error("the version needs the name '{0}' for its package, but another package has it")]
    PackageNameTaken(String),
    /// Others took each sequence number first.
    #[error("others keep publishing this function; try again")]
    Contended,
    /// The store could not be read or written.
    #[error(transparent)]
    Store(#[from] fissile_resources::Error),
}
