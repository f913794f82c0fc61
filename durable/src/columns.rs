//! Turns a database's rows into the store's types. Both schemas have the same columns.
//!
//! Times are microseconds since 1970, and keys are stored as bytes so that they sort as bytes.

use bytes::Bytes;

use crate::clock::from_micros;
use crate::error::Error;
use crate::model::{Collection, CollectionKind, Entry, Event, Job, JobId, JobState, Name};

/// The columns that [`collection`] reads.
macro_rules! collection_columns {
    () => {
        "kind, namespace, name, items, bytes, last_number, running, dead, finished, finished_bytes, \
         version_floor, result_bytes, pending_from, running_from"
    };
}

/// The columns that [`job`] reads.
macro_rules! job_columns {
    () => {
        "id, namespace, queue, state, due_at, sequence, created_at, queued_at, changed_at, starts, attempts, \
         header, outcome, body_bytes, result_bytes, dedup_key, journal_entries, journal_bytes"
    };
}

/// The columns that [`event`] reads.
macro_rules! event_columns {
    () => {
        "sequence, created_at, counted_bytes, header, body"
    };
}

/// The columns that [`entry`] reads before the value, which a query may leave out.
macro_rules! entry_columns {
    () => {
        "key, version, expires_at, counted_bytes"
    };
}

pub(crate) use {collection_columns, entry_columns, event_columns, job_columns};

/// The place of a column that a query adds after [`job_columns`].
const AFTER_JOB_COLUMNS: usize = 18;

/// One row of a query's result.
pub(crate) trait Row {
    fn optional_integer(&self, column: usize) -> Result<Option<i64>, Error>;
    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>, Error>;
    fn text(&self, column: usize) -> Result<&str, Error>;

    fn integer(&self, column: usize) -> Result<i64, Error> {
        Ok(self.optional_integer(column)?.unwrap_or_default())
    }

    fn count(&self, column: usize) -> Result<u64, Error> {
        self.integer(column)?.try_into().map_err(|_| damaged("a negative count"))
    }

    fn bytes(&self, column: usize) -> Result<Bytes, Error> {
        Ok(Bytes::copy_from_slice(self.optional_bytes(column)?.unwrap_or_default()))
    }

    /// A namespace and a name, in two columns.
    fn name(&self, first_column: usize) -> Result<Name, Error> {
        Ok(Name::new(self.text(first_column)?, self.text(first_column + 1)?))
    }

    fn key(&self, column: usize) -> Result<String, Error> {
        String::from_utf8(self.bytes(column)?.into()).map_err(|_| damaged("a key that is not UTF-8"))
    }
}

fn damaged(what: &str) -> Error {
    Error::Unavailable(format!("a row is damaged: it has {what}"))
}

pub(crate) fn collection(row: &dyn Row) -> Result<Collection, Error> {
    Ok(Collection {
        kind: CollectionKind::from_number(row.integer(0)?),
        name: row.name(1)?,
        items: row.count(3)?,
        bytes: row.count(4)?,
        last_number: row.count(5)?,
        running: row.count(6)?,
        dead: row.count(7)?,
        finished: row.count(8)?,
        finished_bytes: row.count(9)?,
        version_floor: row.count(10)?,
        result_bytes: row.count(11)?,
        pending_from: from_micros(row.integer(12)?),
        running_from: from_micros(row.integer(13)?),
    })
}

pub(crate) fn job(row: &dyn Row) -> Result<Job, Error> {
    let id = row.optional_bytes(0)?.unwrap_or_default();
    Ok(Job {
        id: JobId(id.try_into().map_err(|_| damaged("an id of the wrong length"))?),
        queue: row.name(1)?,
        state: JobState::from_number(row.integer(3)?),
        due_at: from_micros(row.integer(4)?),
        sequence: row.count(5)?,
        created_at: from_micros(row.integer(6)?),
        queued_at: from_micros(row.integer(7)?),
        changed_at: from_micros(row.integer(8)?),
        starts: row.count(9)?,
        attempts: row.count(10)?.try_into().unwrap_or(u32::MAX),
        header: row.bytes(11)?,
        outcome: row.bytes(12)?,
        body_bytes: row.count(13)?,
        result_bytes: row.count(14)?,
        dedup_key: row.optional_bytes(15)?.map(Bytes::copy_from_slice),
        journal_entries: row.count(16)?,
        journal_bytes: row.count(17)?,
    })
}

/// A job, followed by its body if the query has found a small one.
pub(crate) fn job_and_body(row: &dyn Row) -> Result<(Job, Option<Bytes>), Error> {
    Ok((job(row)?, row.optional_bytes(AFTER_JOB_COLUMNS)?.map(Bytes::copy_from_slice)))
}

pub(crate) fn event(row: &dyn Row) -> Result<Event, Error> {
    Ok(Event {
        sequence: row.count(0)?,
        created_at: from_micros(row.integer(1)?),
        counted_bytes: row.count(2)?,
        header: row.bytes(3)?,
        body: row.bytes(4)?,
    })
}

pub(crate) fn entry(row: &dyn Row) -> Result<Entry, Error> {
    Ok(Entry {
        key: row.key(0)?,
        version: row.count(1)?,
        expires_at: row.optional_integer(2)?.map(from_micros),
        counted_bytes: row.count(3)?,
        value: row.bytes(4)?,
    })
}
