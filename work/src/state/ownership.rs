//! The record of which functions own a keyspace, and the erasing of the keyspace with the last of them.
//!
//! Every daemon records each change that it sees, and serves a keyspace only once it has done so. So a
//! function that is deleted and created again finds its keyspace erased before its first request. A
//! keyspace is erased in one transaction with a compare-and-swap of its record, and only if the record
//! still has the deleted function's uid. So a daemon that is late erases nothing that is newer.
//!
//! A keyspace that has no record is never erased.

use std::collections::BTreeMap;

use fissile_durable::{Entry, Name, Put, Store, Write};
use fissile_resources::{Function, Resource};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::context::Work;

/// The keyspace of each namespace that has its records, by the names of users' keyspaces.
pub(super) const RECORDS: &str = "state-owners";

/// A keyspace, as users name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Keyspace {
    pub(super) namespace: String,
    pub(super) name: String,
}

impl Keyspace {
    pub(super) fn named_by(function: &Function) -> Option<Self> {
        let name = function.spec.state.as_ref()?.effective_keyspace(function.name());
        Some(Self { namespace: function.namespace().into(), name: name.into() })
    }

    /// Its name in the store.
    pub(super) fn stored_name(&self) -> Name {
        Name::new(&self.namespace, &format!("state/{}", self.name))
    }

    fn records(&self) -> Name {
        Name::new(&self.namespace, RECORDS)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Owner {
    pub(super) uid: String,
    /// Whether the data is to outlast the function.
    pub(super) retains: bool,
}

/// Stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    /// By function.
    pub(super) owners: BTreeMap<String, Owner>,
    /// Since when no function has been found for the keyspace.
    pub(super) orphaned_at: Option<Timestamp>,
}

/// A record as it was read. The writes that it gives are refused if it has changed since.
pub(super) struct StoredRecord {
    pub(super) keyspace: Keyspace,
    pub(super) record: Record,
    version: u64,
}

impl StoredRecord {
    async fn read(store: &Store, keyspace: &Keyspace) -> Result<Self, fissile_durable::Error> {
        let entry = store.get(&keyspace.records(), &keyspace.name).await?;
        Ok(match entry {
            Some(entry) => Self::of_entry(&keyspace.namespace, entry),
            None => Self { keyspace: keyspace.clone(), record: Record::default(), version: 0 },
        })
    }

    pub(super) fn of_entry(namespace: &str, entry: Entry) -> Self {
        // A record that can't be read has no owners, so no deletion erases its keyspace at once.
        let record = serde_json::from_slice(&entry.value).unwrap_or_default();
        let keyspace = Keyspace { namespace: namespace.into(), name: entry.key };
        Self { keyspace, record, version: entry.version }
    }

    pub(super) fn replace(&self, record: &Record) -> Write {
        let value = serde_json::json!(record).to_string();
        let put = Put::new(&self.keyspace.records(), &self.keyspace.name, value);
        Write::Put(Put { expected_version: Some(self.version), ..put })
    }

    pub(super) fn delete(&self) -> Write {
        Write::Delete {
            keyspace: self.keyspace.records(),
            key: self.keyspace.name.clone(),
            expected_version: Some(self.version),
        }
    }
}

/// What a daemon has seen a function do to a keyspace.
#[derive(Clone, Debug)]
pub(super) enum Change {
    /// It names the keyspace.
    Claim { function: String, owner: Owner },
    /// It names the keyspace no longer.
    Release { function: String, uid: String, erases: bool },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RecordError {
    #[error(transparent)]
    Store(#[from] fissile_durable::Error),
    #[error(transparent)]
    Resources(#[from] fissile_resources::Error),
}

/// Brings a keyspace's record into line with a change. It may be repeated.
pub(super) async fn record(work: &Work, keyspace: &Keyspace, change: &Change) -> Result<(), RecordError> {
    loop {
        let stored = StoredRecord::read(work.store(), keyspace).await?;
        let writes = match change {
            Change::Claim { function, owner } => claim(work, &stored, function, owner).await?,
            Change::Release { function, uid, erases } => release(&stored, function, uid, *erases),
        };
        if writes.is_empty() {
            return Ok(());
        }

        let erases = writes.iter().any(|write| matches!(write, Write::Clear(_)));
        match work.store().commit(writes).await {
            // Another daemon has changed the record meanwhile.
            Err(fissile_durable::Error::VersionConflict { .. }) => continue,
            outcome => outcome?,
        };
        if erases {
            let Keyspace { namespace, name } = keyspace;
            tracing::info!(namespace, keyspace = name, "erased the state of a deleted function");
        }
        return Ok(());
    }
}

async fn claim(
    work: &Work,
    stored: &StoredRecord,
    function: &str,
    owner: &Owner,
) -> Result<Vec<Write>, RecordError> {
    let mut record = stored.record.clone();
    record.owners.insert(function.into(), owner.clone());
    record.orphaned_at = None;
    if record == stored.record {
        return Ok(Vec::new());
    }

    // This daemon may be late. It must not put back a function that has since been deleted, or it would
    // go on to erase what that function's successor has written.
    let live = work.resources().find::<Function>(&stored.keyspace.namespace, function).await?;
    let exists = live.is_some_and(|live| live.uid() == owner.uid);
    Ok(if exists { vec![stored.replace(&record)] } else { Vec::new() })
}

fn release(stored: &StoredRecord, function: &str, uid: &str, erases: bool) -> Vec<Write> {
    let mut record = stored.record.clone();
    if record.owners.remove(function).is_none_or(|owner| owner.uid != uid) {
        return Vec::new();
    }

    if !record.owners.is_empty() {
        vec![stored.replace(&record)]
    } else if erases {
        // The record stays, so that a write which was still on its way is erased as an orphan.
        vec![stored.replace(&record), Write::Clear(stored.keyspace.stored_name())]
    } else {
        vec![stored.delete()]
    }
}
