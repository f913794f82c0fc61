//! Erases the keyspaces whose functions have gone without any daemon seeing them deleted.
//!
//! That can't be told from a resource store that is yet to be restored, so it waits for a week.

use std::collections::HashMap;
use std::time::Duration;

use fissile_durable::{CollectionKind, Error, Name, Write};
use fissile_resources::{Function, Query, Resource};
use jiff::{SignedDuration, Timestamp};

use super::ownership::{Keyspace, RECORDS, RecordError, StoredRecord};
use crate::context::Work;

const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const ORPHAN_RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);
const RECORDS_PER_PAGE: usize = 1000;

/// The keyspace that each function of a namespace names, if any.
type Functions = HashMap<String, Option<Keyspace>>;

/// Erases orphaned keyspaces, for ever. Only the leading daemon runs it.
pub async fn erase_forever(work: Work) {
    loop {
        // It sleeps first, so that a platform that has been off for a week has time for a restore.
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let keyspaces = match work.store().collections(CollectionKind::Keyspace, None).await {
            Ok(keyspaces) => keyspaces,
            Err(error) => {
                tracing::warn!("can't look for orphaned keyspaces: {error}");
                continue;
            }
        };
        for records in keyspaces.iter().filter(|keyspace| keyspace.name.name() == RECORDS) {
            if let Err(error) = sweep_namespace(&work, &records.name).await {
                tracing::warn!(
                    namespace = records.name.namespace(),
                    "can't look for orphaned keyspaces: {error}"
                );
            }
        }
    }
}

async fn sweep_namespace(work: &Work, records: &Name) -> Result<(), RecordError> {
    let namespace = records.namespace();
    let mut after = None;
    loop {
        let entries = work.store().entries(records, "", after.as_deref(), RECORDS_PER_PAGE).await?;
        let Some(last) = entries.last() else { return Ok(()) };
        after = Some(last.key.clone());

        // The functions are read after the records. So one that this listing lacks has yet to claim its
        // keyspace, and either that claim comes after the write below, or it makes that write fail.
        let functions = list_functions(work, namespace).await?;
        for entry in entries {
            let stored = StoredRecord::of_entry(namespace, entry);
            let writes = review(&stored, &functions, work.store().clock().now());
            if writes.is_empty() {
                continue;
            }
            let erases = writes.iter().any(|write| matches!(write, Write::Clear(_)));
            match work.store().commit(writes).await {
                Ok(_) if erases => {
                    tracing::info!(namespace, keyspace = stored.keyspace.name, "erased an orphaned keyspace");
                }
                Ok(_) | Err(Error::VersionConflict { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// It fails if any function is unreadable, since that one may name any keyspace.
async fn list_functions(work: &Work, namespace: &str) -> Result<Functions, fissile_resources::Error> {
    let mut functions = Functions::new();
    for function in work.resources().list_if_served::<Function>(&Query::namespace(namespace)).await? {
        let function = function?;
        functions.insert(function.name().into(), Keyspace::named_by(&function));
    }
    Ok(functions)
}

fn review(stored: &StoredRecord, functions: &Functions, now: Timestamp) -> Vec<Write> {
    let mut record = stored.record.clone();
    let is_this = |named: &Option<Keyspace>| named.as_ref() == Some(&stored.keyspace);
    // The owners are tried first, which spares most keyspaces a look at every function.
    let has_named_owner = record.owners.keys().any(|name| functions.get(name).is_some_and(is_this));

    if has_named_owner || functions.values().any(is_this) {
        record.owners.retain(|name, _| functions.get(name).is_some_and(is_this));
        record.orphaned_at = None;
    } else if record.owners.iter().any(|(name, owner)| owner.retains || functions.contains_key(name)) {
        // An owner has left the data behind on purpose, so it stays until an administrator clears it.
        return vec![stored.delete()];
    } else if now.duration_since(*record.orphaned_at.get_or_insert(now)) >= ORPHAN_RETENTION {
        return vec![stored.delete(), Write::Clear(stored.keyspace.stored_name())];
    }
    if record == stored.record { Vec::new() } else { vec![stored.replace(&record)] }
}
