//! Keeps the counters of collections and of their namespaces, and checks them against quotas.
//!
//! A namespace has a total for each kind of collection. It is a collection's row with an empty name,
//! whose `items` is the number of collections.

use crate::error::{Error, QuotaKind};
use crate::model::{Collection, CollectionKind, Name};
use crate::rows::Rows;
use crate::write::Quota;

/// A copy of a collection's counters, to change and [`save`].
pub(super) fn counters(rows: &Rows, kind: CollectionKind, name: &Name) -> Collection {
    let stored = rows.collections.get(&(kind, name.clone()));
    stored.cloned().unwrap_or_else(|| Collection::empty(kind, name.clone()))
}

/// Checks the step from a collection's stored counters to `changed`. Only what grows is checked, so a
/// collection that is over a lowered quota can still shrink.
pub(super) fn check(rows: &mut Rows, changed: &Collection, quota: Option<&Quota>) -> Result<(), Error> {
    let Some(quota) = quota else { return Ok(()) };
    let stored = rows.collections.get(&(changed.kind, changed.name.clone()));
    let total = counters(rows, changed.kind, &changed.name.namespace_total());
    let exceeded = |kind, limit| Err(Error::QuotaExceeded { kind, limit });

    if stored.is_none() && total.items >= quota.namespace_collections {
        return exceeded(QuotaKind::NamespaceCollections, quota.namespace_collections);
    }
    if changed.items > stored.map_or(0, |stored| stored.items) && changed.items > quota.items {
        return exceeded(QuotaKind::Items, quota.items);
    }

    let added_bytes = changed.bytes.saturating_sub(stored.map_or(0, |stored| stored.bytes));
    if added_bytes == 0 {
        return Ok(());
    }
    if changed.bytes > quota.bytes {
        return exceeded(QuotaKind::Bytes, quota.bytes);
    }
    if total.bytes + added_bytes > quota.namespace_bytes {
        return exceeded(QuotaKind::NamespaceBytes, quota.namespace_bytes);
    }
    if !take_disk_space(rows, added_bytes) {
        return Err(Error::DiskFull);
    }
    Ok(())
}

/// Says whether the disk has this much room above its reserve, and if so counts it as used.
pub(super) fn take_disk_space(rows: &mut Rows, bytes: u64) -> bool {
    match &mut rows.free_bytes {
        Some(free) if *free < bytes => false,
        Some(free) => {
            *free -= bytes;
            true
        }
        None => true,
    }
}

/// Stores a collection's counters, and brings its namespace's total into line.
pub(super) fn save(rows: &mut Rows, changed: Collection) {
    let key = (changed.kind, changed.name.clone());
    update_total(rows, &key, Some(changed.bytes));
    rows.collections.put(key, changed);
}

/// Removes a collection's counters.
pub(super) fn forget(rows: &mut Rows, kind: CollectionKind, name: &Name) {
    let key = (kind, name.clone());
    update_total(rows, &key, None);
    rows.collections.delete(key);
}

/// `new_bytes` is `None` for a collection that is being removed.
fn update_total(rows: &mut Rows, key: &(CollectionKind, Name), new_bytes: Option<u64>) {
    let old_bytes = rows.collections.get(key).map(|stored| stored.bytes);
    if old_bytes == new_bytes {
        return;
    }

    let (kind, name) = key;
    let mut total = counters(rows, *kind, &name.namespace_total());
    if let Some(bytes) = old_bytes {
        total.items = total.items.saturating_sub(1);
        total.bytes = total.bytes.saturating_sub(bytes);
    }
    if let Some(bytes) = new_bytes {
        total.items += 1;
        total.bytes += bytes;
    }

    let total_key = (*kind, total.name.clone());
    if total.items == 0 {
        rows.collections.delete(total_key);
    } else {
        rows.collections.put(total_key, total);
    }
}
