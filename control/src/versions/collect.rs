//! Deletes a function's old versions.

use fissile_resources::{Error, Function, FunctionVersion, Resource, Store};

use super::package_copy::delete_exactly;
use super::{pins, publish};

/// What a collection did with a function's versions.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Collection {
    /// How many old ones it deleted.
    pub deleted: usize,
    /// How many old ones it left, because they are in use.
    pub skipped: usize,
    /// How many it left because they are the newest.
    pub retained: usize,
}

/// Deletes all but the newest `keep` versions, and those that another object depends on.
///
/// The newest always stays, because the next sequence number is counted from it.
pub async fn collect(store: &Store, function: &Function, keep: usize) -> Result<Collection, Error> {
    let versions = publish::list(store, function).await?;
    collect_among(store, function, &versions.iter().collect::<Vec<_>>(), keep).await
}

/// All but the newest `keep`, of versions that come oldest first.
pub(super) fn surplus<T>(versions: &[T], keep: usize) -> &[T] {
    &versions[..versions.len().saturating_sub(keep.max(1))]
}

/// [`collect`], for a caller that knows the function's versions.
pub(super) async fn collect_among(
    store: &Store,
    function: &Function,
    versions: &[&FunctionVersion],
    keep: usize,
) -> Result<Collection, Error> {
    let surplus = surplus(versions, keep);
    let mut collection = Collection { retained: versions.len() - surplus.len(), ..Collection::default() };
    if surplus.is_empty() {
        return Ok(collection);
    }

    // No store has a transaction over several objects, so a pin that is written after this read is
    // missed. Its alias or trigger then reports the version as not found.
    let pinned = pins::read_pinned(store, function, versions).await?;
    for &version in surplus {
        if pinned.contains(version.name()) {
            collection.skipped += 1;
        } else if delete_exactly(store, version).await? {
            collection.deleted += 1;
        }
    }
    Ok(collection)
}
