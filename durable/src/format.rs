//! Format versions. A store's version is the number of its backend's migrations that it has had.
//!
//! A migration that has been released is never edited. A change of format adds one to each backend.

use crate::error::OpenError;

/// The migrations that a store of format `found` still needs.
pub(crate) fn pending_migrations<'a>(
    migrations: &'a [&'a str],
    found: usize,
) -> Result<&'a [&'a str], OpenError> {
    migrations.get(found..).ok_or(OpenError::NewerFormat { found, known: migrations.len() })
}
