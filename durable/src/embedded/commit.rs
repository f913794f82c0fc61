//! Loads, applies and saves one group on SQLite. There is one writer, so nothing needs a lock.

use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::database::Database;
use super::query::{all, execute, one, scan};
use crate::apply::apply;
use crate::backend::{Committed, signed};
use crate::clock::from_micros;
use crate::columns::{self, collection_columns, entry_columns, job_columns};
use crate::error::Error;
use crate::model::{JobState, Name};
use crate::needs::{COUNTER_VALUE_BYTES, INLINE_BODY_BYTES, Needs};
use crate::rows::{Changes, Rows};
use crate::write::Write;

const PAGE_BYTES: u64 = 4096;
/// The file keeps this many free pages for reuse, and gives any more back to the disk.
const KEPT_FREE_PAGES: u64 = 4096;

pub(super) const COLLECTION: &str = concat!(
    "SELECT ",
    collection_columns!(),
    " FROM collections WHERE kind = ? AND namespace = ? AND name = ?"
);
pub(super) const JOB: &str = concat!("SELECT ", job_columns!(), " FROM jobs WHERE id = ?");
const JOB_BY_DEDUP_KEY: &str =
    concat!("SELECT ", job_columns!(), " FROM jobs WHERE dedup_key = ? AND namespace = ? AND queue = ?");
const DUE_JOBS: &str = concat!(
    "SELECT ", job_columns!(), ",
        CASE WHEN body_bytes BETWEEN 1 AND ? THEN (SELECT content FROM blobs WHERE job_id = id AND part = 1) END
     FROM jobs INDEXED BY jobs_in_order
     WHERE state = +? AND namespace = ? AND queue = ? AND due_at <= ? ORDER BY due_at, sequence LIMIT +?"
);
const NEXT_DUE_TIME: &str = "
    SELECT due_at FROM jobs INDEXED BY jobs_in_order
    WHERE state = +? AND namespace = ? AND queue = ? AND due_at > ? ORDER BY due_at LIMIT 1";
const EVENT_SIZES: &str =
    "SELECT sequence, counted_bytes FROM events WHERE namespace = ? AND log = ? AND sequence <= ?";
const SHORT_ENTRY: &str = concat!(
    "SELECT ",
    entry_columns!(),
    ", CASE WHEN length(value) <= ? THEN value END
     FROM entries WHERE namespace = ? AND keyspace = ? AND key = ?"
);

const PUT_COLLECTION: &str = concat!(
    "REPLACE INTO collections (",
    collection_columns!(),
    ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
);
const PUT_JOB: &str = concat!(
    "INSERT INTO jobs (",
    job_columns!(),
    ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
     ON CONFLICT (id) DO UPDATE SET
        state = excluded.state, due_at = excluded.due_at, queued_at = excluded.queued_at,
        changed_at = excluded.changed_at, starts = excluded.starts, attempts = excluded.attempts,
        outcome = excluded.outcome, body_bytes = excluded.body_bytes, result_bytes = excluded.result_bytes,
        dedup_key = excluded.dedup_key, journal_entries = excluded.journal_entries,
        journal_bytes = excluded.journal_bytes"
);

pub(super) fn commit(
    database: &Database,
    connection: &Connection,
    group: &[Vec<Write>],
    now: Timestamp,
) -> Result<Committed, Error> {
    execute(connection, "BEGIN IMMEDIATE", [])?;
    let outcome = run_and_commit(database, connection, group, now);
    // After some errors SQLite has rolled back by itself.
    if !connection.is_autocommit() {
        execute(connection, "ROLLBACK", [])?;
    }
    outcome
}

fn run_and_commit(
    database: &Database,
    connection: &Connection,
    group: &[Vec<Write>],
    now: Timestamp,
) -> Result<Committed, Error> {
    let mut rows = load(connection, &Needs::of(group), now)?;
    rows.free_bytes = database.free_bytes(free_pages(connection)? * PAGE_BYTES)?;
    let (outcomes, changes) = apply(group, rows, now);
    save(connection, &changes)?;

    if free_pages(connection)? > KEPT_FREE_PAGES {
        // It frees one page for each row that is read from it.
        scan(connection, "PRAGMA incremental_vacuum(1024)", [], &mut |_| Ok(true))?;
    }
    execute(connection, "COMMIT", [])?;
    Ok(Committed { outcomes, wakeups: changes.wakeups })
}

fn free_pages(connection: &Connection) -> Result<u64, Error> {
    Ok(one(connection, "PRAGMA freelist_count", [], |row| row.count(0))?.unwrap_or_default())
}

fn load(connection: &Connection, needs: &Needs, now: Timestamp) -> Result<Rows, Error> {
    let mut rows = Rows::default();
    for (kind, name) in &needs.collections {
        let parameters = params![*kind as i64, name.namespace(), name.name()];
        if let Some(collection) = one(connection, COLLECTION, parameters, columns::collection)? {
            rows.load_collection(collection);
        }
    }
    for id in &needs.jobs {
        if let Some(job) = one(connection, JOB, params![id.0], columns::job)? {
            rows.jobs.load(job.id, job);
        }
    }
    for (queue, key) in &needs.dedup_keys {
        let parameters = params![&key[..], queue.namespace(), queue.name()];
        if let Some(job) = one(connection, JOB_BY_DEDUP_KEY, parameters, columns::job)? {
            rows.jobs.load(job.id, job);
        }
    }
    for (queue, count) in &needs.due_jobs {
        for state in [JobState::Pending, JobState::Running] {
            load_front(connection, &mut rows, queue, state, *count, now)?;
        }
    }
    for (log, through) in &needs.event_sizes {
        scan(connection, EVENT_SIZES, params![log.namespace(), log.name(), signed(*through)], &mut |row| {
            rows.load_event_size(log, row.count(0)?, row.count(1)?);
            Ok(true)
        })?;
    }
    for (keyspace, key) in &needs.entries {
        let parameters = params![COUNTER_VALUE_BYTES, keyspace.namespace(), keyspace.name(), key.as_bytes()];
        if let Some(entry) = one(connection, SHORT_ENTRY, parameters, columns::entry)? {
            rows.entries.load((keyspace.clone(), key.clone()), entry);
        }
    }
    Ok(rows)
}

/// The queries have `+?` where SQLite would otherwise look at the value, and plan again for each one.
fn load_front(
    connection: &Connection,
    rows: &mut Rows,
    queue: &Name,
    state: JobState,
    count: usize,
    now: Timestamp,
) -> Result<(), Error> {
    let now = now.as_microsecond();
    let parameters =
        params![INLINE_BODY_BYTES, state as i64, queue.namespace(), queue.name(), now, signed(count)];
    let due_jobs = all(connection, DUE_JOBS, parameters, columns::job_and_body)?;

    let parameters = params![state as i64, queue.namespace(), queue.name(), now];
    let next_due_at = one(connection, NEXT_DUE_TIME, parameters, |row| row.integer(0))?;
    rows.load_front(queue, state, count, due_jobs, next_due_at.map(from_micros));
    Ok(())
}

fn save(connection: &Connection, changes: &Changes) -> Result<(), Error> {
    // Deletions come first, so that their pages are reused.
    save_deletions(connection, changes)?;

    for (_, row) in &changes.collections.put {
        let values = params![
            row.kind as i64,
            row.name.namespace(),
            row.name.name(),
            signed(row.items),
            signed(row.bytes),
            signed(row.last_number),
            signed(row.running),
            signed(row.dead),
            signed(row.finished),
            signed(row.finished_bytes),
            signed(row.version_floor),
            signed(row.result_bytes),
            row.pending_from.as_microsecond(),
            row.running_from.as_microsecond(),
        ];
        execute(connection, PUT_COLLECTION, values)?;
    }
    for (_, job) in &changes.jobs.put {
        let values = params![
            job.id.0,
            job.queue.namespace(),
            job.queue.name(),
            job.state as i64,
            job.due_at.as_microsecond(),
            signed(job.sequence),
            job.created_at.as_microsecond(),
            job.queued_at.as_microsecond(),
            job.changed_at.as_microsecond(),
            signed(job.starts),
            job.attempts,
            &job.header[..],
            &job.outcome[..],
            signed(job.body_bytes),
            signed(job.result_bytes),
            job.dedup_key.as_deref(),
            signed(job.journal_entries),
            signed(job.journal_bytes),
        ];
        execute(connection, PUT_JOB, values)?;
    }
    for ((id, part), content) in &changes.blobs.put {
        execute(
            connection,
            "REPLACE INTO blobs VALUES (?, ?, ?)",
            params![id.0, part.number(), &content[..]],
        )?;
    }
    for ((log, _), event) in &changes.events.put {
        let values = params![
            log.namespace(),
            log.name(),
            signed(event.sequence),
            event.created_at.as_microsecond(),
            signed(event.counted_bytes),
            &event.header[..],
            &event.body[..],
        ];
        execute(connection, "REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", values)?;
    }
    for ((keyspace, _), entry) in &changes.entries.put {
        let values = params![
            keyspace.namespace(),
            keyspace.name(),
            entry.key.as_bytes(),
            signed(entry.version),
            entry.expires_at.map(Timestamp::as_microsecond),
            signed(entry.counted_bytes),
            &entry.value[..],
        ];
        execute(connection, "REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", values)?;
    }
    Ok(())
}

fn save_deletions(connection: &Connection, changes: &Changes) -> Result<(), Error> {
    for keyspace in &changes.cleared_keyspaces {
        let sql = "DELETE FROM entries WHERE namespace = ? AND keyspace = ?";
        execute(connection, sql, params![keyspace.namespace(), keyspace.name()])?;
    }
    for (kind, name) in &changes.collections.deleted {
        let sql = "DELETE FROM collections WHERE kind = ? AND namespace = ? AND name = ?";
        execute(connection, sql, params![*kind as i64, name.namespace(), name.name()])?;
    }
    for id in &changes.jobs.deleted {
        execute(connection, "DELETE FROM jobs WHERE id = ?", params![id.0])?;
    }
    for (id, part) in &changes.blobs.deleted {
        execute(connection, "DELETE FROM blobs WHERE job_id = ? AND part = ?", params![id.0, part.number()])?;
    }
    for (log, sequence) in &changes.events.deleted {
        let sql = "DELETE FROM events WHERE namespace = ? AND log = ? AND sequence = ?";
        execute(connection, sql, params![log.namespace(), log.name(), signed(*sequence)])?;
    }
    for (keyspace, key) in &changes.entries.deleted {
        let sql = "DELETE FROM entries WHERE namespace = ? AND keyspace = ? AND key = ?";
        execute(connection, sql, params![keyspace.namespace(), keyspace.name(), key.as_bytes()])?;
    }
    Ok(())
}
