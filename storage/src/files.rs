//! Helpers for local files: temporary names, permissions, and work off the async threads.

use std::path::Path;

use tempfile::TempPath;

use crate::error::Error;

/// The start of the name of every temporary file and folder that this crate makes.
pub(crate) const TEMPORARY_PREFIX: &str = ".fissile-";
/// The size of the buffers through which archives are read and written.
pub(crate) const BUFFER_BYTES: usize = 256 << 10;

pub(crate) const FILE_MODE: u32 = 0o644;
pub(crate) const EXECUTABLE_MODE: u32 = 0o755;
pub(crate) const FOLDER_MODE: u32 = 0o755;
pub(crate) const OWNER_EXECUTE: u32 = 0o100;

/// Starts a temporary file or folder whose name has the [`TEMPORARY_PREFIX`].
pub(crate) fn temporary() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX);
    builder
}

/// Renames a temporary file to `target`, replacing what is there.
pub(crate) fn persist(file: TempPath, target: &Path) -> Result<(), Error> {
    file.persist(target).map_err(|failure| Error::at(target)(failure.error))
}

/// The folder that holds `path`, where a temporary file can be renamed to it.
pub(crate) fn parent_folder(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

/// Runs file work off the async threads.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(join_error) => Err(Error::Backend(join_error.to_string())),
    }
}
