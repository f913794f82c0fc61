//! SQLite as a [`Backend`]: each read is one query.

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use rusqlite::params;

use super::commit::{COLLECTION, JOB, commit};
use super::database::Embedded;
use super::query::{all, one, scan};
use crate::backend::{Backend, Committed, KeyRange, Order, namespace_range, signed};
use crate::clock::Clock;
use crate::columns::{self, collection_columns, entry_columns, event_columns, job_columns};
use crate::error::Error;
use crate::model::{Collection, CollectionKind, Entry, Event, Job, JobId, JobState, Name};
use crate::rows::BlobPart;
use crate::write::Write;

const COLLECTIONS: &str = concat!(
    "SELECT ",
    collection_columns!(),
    " FROM collections
     WHERE kind = ?1 AND namespace BETWEEN ?2 AND ?3 AND substr(name, 1, length(?4)) = ?4 ORDER BY namespace, name"
);
const BLOB: &str = "SELECT content FROM blobs WHERE job_id = ? AND part = ?";
const JOBS: &str = concat!(
    "SELECT ",
    job_columns!(),
    " FROM jobs INDEXED BY jobs_in_order
     WHERE state = ? AND namespace = ? AND queue = ? AND (due_at, sequence) > (?, ?)
     ORDER BY due_at, sequence LIMIT ?"
);
const JOBS_BACKWARDS: &str = concat!(
    "SELECT ",
    job_columns!(),
    " FROM jobs INDEXED BY jobs_in_order
     WHERE state = ? AND namespace = ? AND queue = ? AND (due_at, sequence) < (?, ?)
     ORDER BY due_at DESC, sequence DESC LIMIT ?"
);
const JOURNAL: &str = "SELECT content FROM blobs WHERE job_id = ? AND part > ? ORDER BY part LIMIT +?";
const DEAD_JOBS: &str = concat!(
    "SELECT ",
    job_columns!(),
    " FROM jobs INDEXED BY dead_jobs
     WHERE state = 4 AND (?1 IS NULL OR namespace = ?1) AND (?2 IS NULL OR queue = ?2) AND id > ?3
     ORDER BY id LIMIT ?4"
);
const EVENTS: &str = concat!(
    "SELECT ",
    event_columns!(),
    " FROM events WHERE namespace = ? AND log = ? AND sequence > ?
     ORDER BY sequence LIMIT +?"
);
const ENTRY: &str = concat!(
    "SELECT ",
    entry_columns!(),
    ", value FROM entries WHERE namespace = ? AND keyspace = ? AND key = ?"
);
const ENTRIES: &str = concat!(
    "SELECT ",
    entry_columns!(),
    ", CASE WHEN ? THEN value END FROM entries
     WHERE namespace = ? AND keyspace = ? AND key >= ? AND key < ? AND (expires_at IS NULL OR expires_at > ?)
     ORDER BY key LIMIT ?"
);
const EXPIRED_KEYS: &str = "
    SELECT namespace, keyspace, key FROM entries INDEXED BY entries_by_expiry
    WHERE expires_at <= ?1 AND (?2 IS NULL OR (namespace = ?2 AND keyspace = ?3)) LIMIT ?4";

#[async_trait]
impl Backend for Embedded {
    async fn commit(&self, group: Vec<Vec<Write>>, clock: &Clock) -> Result<Committed, Error> {
        let now = clock.now();
        self.write(move |database, connection| commit(database, connection, &group, now)).await
    }

    async fn collection(&self, kind: CollectionKind, name: &Name) -> Result<Option<Collection>, Error> {
        let name = name.clone();
        self.read(move |connection| {
            one(
                connection,
                COLLECTION,
                params![kind as i64, name.namespace(), name.name()],
                columns::collection,
            )
        })
        .await
    }

    async fn collections(
        &self,
        kind: CollectionKind,
        namespace: Option<&str>,
        prefix: &str,
    ) -> Result<Vec<Collection>, Error> {
        let namespace = namespace.map(str::to_owned);
        let prefix = prefix.to_owned();
        self.read(move |connection| {
            let (first, last) = namespace_range(namespace.as_deref());
            all(connection, COLLECTIONS, params![kind as i64, first, last, prefix], columns::collection)
        })
        .await
    }

    async fn job(&self, id: JobId) -> Result<Option<Job>, Error> {
        self.read(move |connection| one(connection, JOB, params![id.0], columns::job)).await
    }

    async fn blob(&self, id: JobId, part: BlobPart) -> Result<Option<Bytes>, Error> {
        self.read(move |connection| one(connection, BLOB, params![id.0, part.number()], |row| row.bytes(0)))
            .await
    }

    async fn jobs(
        &self,
        queue: &Name,
        state: JobState,
        order: Order,
        after: (i64, i64),
        limit: usize,
    ) -> Result<Vec<Job>, Error> {
        let sql = match order {
            Order::Ascending => JOBS,
            Order::Descending => JOBS_BACKWARDS,
        };
        let queue = queue.clone();
        self.read(move |connection| {
            let parameters =
                params![state as i64, queue.namespace(), queue.name(), after.0, after.1, signed(limit)];
            all(connection, sql, parameters, columns::job)
        })
        .await
    }

    async fn journal(
        &self,
        id: JobId,
        after: u64,
        limit: usize,
        max_bytes: u64,
    ) -> Result<Vec<Bytes>, Error> {
        self.read(move |connection| {
            let mut entries = Vec::new();
            let mut bytes = 0;
            let parameters = params![id.0, BlobPart::Journal(after).number(), signed(limit)];
            scan(connection, JOURNAL, parameters, &mut |row| {
                let entry = row.bytes(0)?;
                bytes += entry.len() as u64;
                entries.push(entry);
                Ok(bytes < max_bytes)
            })?;
            Ok(entries)
        })
        .await
    }

    async fn dead_jobs(
        &self,
        namespace: Option<&str>,
        queue: Option<&str>,
        after: &[u8],
        limit: usize,
    ) -> Result<Vec<Job>, Error> {
        let namespace = namespace.map(str::to_owned);
        let queue = queue.map(str::to_owned);
        let after = after.to_vec();
        self.read(move |connection| {
            all(connection, DEAD_JOBS, params![namespace, queue, after, signed(limit)], columns::job)
        })
        .await
    }

    async fn events(
        &self,
        log: &Name,
        after: u64,
        limit: usize,
        max_bytes: u64,
    ) -> Result<Vec<Event>, Error> {
        let log = log.clone();
        self.read(move |connection| {
            let mut events = Vec::new();
            let mut bytes = 0;
            let parameters = params![log.namespace(), log.name(), signed(after), signed(limit)];
            scan(connection, EVENTS, parameters, &mut |row| {
                let event = columns::event(row)?;
                bytes += event.counted_bytes;
                events.push(event);
                Ok(bytes < max_bytes)
            })?;
            Ok(events)
        })
        .await
    }

    async fn entry(&self, keyspace: &Name, key: &str) -> Result<Option<Entry>, Error> {
        let keyspace = keyspace.clone();
        let key = key.as_bytes().to_vec();
        self.read(move |connection| {
            one(connection, ENTRY, params![keyspace.namespace(), keyspace.name(), key], columns::entry)
        })
        .await
    }

    async fn entries(&self, keyspace: &Name, range: KeyRange) -> Result<Vec<Entry>, Error> {
        let keyspace = keyspace.clone();
        self.read(move |connection| {
            let parameters = params![
                range.with_values,
                keyspace.namespace(),
                keyspace.name(),
                range.start,
                range.end,
                range.live_at.as_microsecond(),
                signed(range.limit),
            ];
            all(connection, ENTRIES, parameters, columns::entry)
        })
        .await
    }

    async fn expired_keys(
        &self,
        keyspace: Option<&Name>,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<(Name, String)>, Error> {
        let keyspace = keyspace.cloned();
        self.read(move |connection| {
            let namespace = keyspace.as_ref().map(Name::namespace);
            let name = keyspace.as_ref().map(Name::name);
            let parameters = params![now.as_microsecond(), namespace, name, signed(limit)];
            all(connection, EXPIRED_KEYS, parameters, |row| Ok((row.name(0)?, row.key(2)?)))
        })
        .await
    }
}
