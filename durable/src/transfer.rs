//! Copies an embedded store's data into PostgreSQL.
//!
//! The copy is one transaction, which also records the embedded store's id. So one that is cut short at any
//! point can be run again.

use std::path::Path;

use jiff::Timestamp;

use crate::backend::{Backend, KeyRange, Order, signed};
use crate::embedded::Embedded;
use crate::error::{Error, OpenError};
use crate::model::{CollectionKind, JobState, Name};
use crate::postgres::{DatabaseUrl, Import};
use crate::rows::{BlobPart, Changes};

const PAGE_ROWS: usize = 1000;
/// Values are large, and a page of entries has no limit in bytes.
const PAGE_ENTRIES: usize = 100;
const PAGE_BYTES: u64 = 8 << 20;

/// What has been copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// Jobs in every state.
    pub jobs: u64,
    /// Events.
    pub events: u64,
    /// Keys.
    pub keys: u64,
}

/// Whether this file exists, and has any data.
pub async fn holds_data(path: &Path) -> Result<bool, OpenError> {
    Ok(open_unless_empty(path).await?.is_some())
}

/// Copies the embedded store at `path` into an empty database, unless this very content is there already.
/// Gives what it has copied.
pub async fn copy_to_postgres(path: &Path, url: &DatabaseUrl) -> Result<Copied, OpenError> {
    let Some(source) = open_unless_empty(path).await? else { return Ok(Copied::default()) };
    let Some(import) = Import::begin(url, &source.id()?).await? else { return Ok(Copied::default()) };

    let mut copied = Copied::default();
    for kind in CollectionKind::ALL {
        let mut counters = Changes::default();
        for collection in source.collections(kind, None, "").await? {
            let name = &collection.name;
            match kind {
                CollectionKind::Queue => copied.jobs += copy_queue(&source, &import, name).await?,
                CollectionKind::Log => copied.events += copy_log(&source, &import, name).await?,
                CollectionKind::Keyspace => copied.keys += copy_keyspace(&source, &import, name).await?,
            }
            counters.collections.put.push(((kind, name.clone()), collection));
        }
        import.save(counters).await?;
    }
    import.commit().await?;
    Ok(copied)
}

async fn open_unless_empty(path: &Path) -> Result<Option<Embedded>, OpenError> {
    if !path.exists() {
        return Ok(None);
    }
    let store = Embedded::open(path)?;
    for kind in CollectionKind::ALL {
        if !store.collections(kind, None, "").await?.is_empty() {
            return Ok(Some(store));
        }
    }
    Ok(None)
}

async fn copy_queue(source: &Embedded, import: &Import, queue: &Name) -> Result<u64, Error> {
    let mut count = 0;
    for state in JobState::ALL {
        let mut after = (i64::MIN, 0);
        loop {
            let jobs = source.jobs(queue, state, Order::Ascending, after, PAGE_ROWS).await?;
            let Some(last) = jobs.last() else { break };
            after = (last.due_at.as_microsecond(), signed(last.sequence));

            let mut changes = Changes::default();
            let mut blob_bytes = 0;
            for job in jobs {
                for (part, length) in [(BlobPart::Body, job.body_bytes), (BlobPart::Result, job.result_bytes)]
                {
                    if length > 0
                        && let Some(blob) = source.blob(job.id, part).await?
                    {
                        changes.blobs.put.push(((job.id, part), blob));
                        blob_bytes += length;
                    }
                }
                let mut copied_entries = 0;
                while copied_entries < job.journal_entries {
                    let entries = source.journal(job.id, copied_entries, PAGE_ROWS, PAGE_BYTES).await?;
                    if entries.is_empty() {
                        break;
                    }
                    for entry in entries {
                        copied_entries += 1;
                        changes.blobs.put.push(((job.id, BlobPart::Journal(copied_entries)), entry));
                    }
                }
                blob_bytes += job.journal_bytes;

                changes.jobs.put.push((job.id, job));
                count += 1;
                if blob_bytes >= PAGE_BYTES {
                    import.save(std::mem::take(&mut changes)).await?;
                    blob_bytes = 0;
                }
            }
            import.save(changes).await?;
        }
    }
    Ok(count)
}

async fn copy_log(source: &Embedded, import: &Import, log: &Name) -> Result<u64, Error> {
    let mut count = 0;
    let mut after = 0;
    loop {
        let events = source.events(log, after, PAGE_ROWS, PAGE_BYTES).await?;
        let Some(last) = events.last() else { return Ok(count) };
        after = last.sequence;
        count += events.len() as u64;

        let mut changes = Changes::default();
        changes.events.put = events.into_iter().map(|event| ((log.clone(), event.sequence), event)).collect();
        import.save(changes).await?;
    }
}

async fn copy_keyspace(source: &Embedded, import: &Import, keyspace: &Name) -> Result<u64, Error> {
    let mut count = 0;
    let mut after = None;
    loop {
        // Expired keys are copied too, since the keyspace's counters still include them.
        let range = KeyRange::new("", after.as_deref(), Timestamp::UNIX_EPOCH, true, PAGE_ENTRIES);
        let entries = source.entries(keyspace, range).await?;
        let Some(last) = entries.last() else { return Ok(count) };
        after = Some(last.key.clone());
        count += entries.len() as u64;

        let mut changes = Changes::default();
        changes.entries.put =
            entries.into_iter().map(|entry| ((keyspace.clone(), entry.key.clone()), entry)).collect();
        import.save(changes).await?;
    }
}
