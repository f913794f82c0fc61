//! The statements that save a group's changes: at most one deletion and one upsert for each table.

use jiff::Timestamp;

use super::statement::Statement;
use crate::backend::signed;
use crate::columns::{collection_columns, job_columns};
use crate::model::Name;
use crate::rows::Changes;

const CLEAR_KEYSPACES: &str = "
    DELETE FROM fissile.entries AS stored USING unnest($1::text[], $2::text[]) AS gone (namespace, keyspace)
    WHERE (stored.namespace, stored.keyspace) = (gone.namespace, gone.keyspace)";
const DELETE_COLLECTIONS: &str = "
    DELETE FROM fissile.collections AS stored
    USING unnest($1::bigint[], $2::text[], $3::text[]) AS gone (kind, namespace, name)
    WHERE (stored.kind, stored.namespace, stored.name) = (gone.kind, gone.namespace, gone.name)";
const DELETE_JOBS: &str = "DELETE FROM fissile.jobs WHERE id = ANY ($1::bytea[])";
const DELETE_BLOBS: &str = "
    DELETE FROM fissile.blobs AS stored USING unnest($1::bytea[], $2::bigint[]) AS gone (job_id, part)
    WHERE (stored.job_id, stored.part) = (gone.job_id, gone.part)";
const DELETE_EVENTS: &str = "
    DELETE FROM fissile.events AS stored
    USING unnest($1::text[], $2::text[], $3::bigint[]) AS gone (namespace, log, sequence)
    WHERE (stored.namespace, stored.log, stored.sequence) = (gone.namespace, gone.log, gone.sequence)";
const DELETE_ENTRIES: &str = "
    DELETE FROM fissile.entries AS stored
    USING unnest($1::text[], $2::text[], $3::bytea[]) AS gone (namespace, keyspace, key)
    WHERE (stored.namespace, stored.keyspace, stored.key) = (gone.namespace, gone.keyspace, gone.key)";

const PUT_COLLECTIONS: &str = concat!(
    "INSERT INTO fissile.collections (",
    collection_columns!(),
    ")
     SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[],
        $7::bigint[], $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[], $13::bigint[],
        $14::bigint[])
     ON CONFLICT (kind, namespace, name) DO UPDATE SET
        items = excluded.items, bytes = excluded.bytes, last_number = excluded.last_number,
        running = excluded.running, dead = excluded.dead, finished = excluded.finished,
        finished_bytes = excluded.finished_bytes, version_floor = excluded.version_floor,
        result_bytes = excluded.result_bytes, pending_from = excluded.pending_from,
        running_from = excluded.running_from"
);
const PUT_JOBS: &str = concat!(
    "INSERT INTO fissile.jobs (",
    job_columns!(),
    ")
     SELECT * FROM unnest($1::bytea[], $2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[],
        $7::bigint[], $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bytea[], $13::bytea[],
        $14::bigint[], $15::bigint[], $16::bytea[], $17::bigint[], $18::bigint[])
     ON CONFLICT (id) DO UPDATE SET
        state = excluded.state, due_at = excluded.due_at, queued_at = excluded.queued_at,
        changed_at = excluded.changed_at, starts = excluded.starts, attempts = excluded.attempts,
        outcome = excluded.outcome, body_bytes = excluded.body_bytes, result_bytes = excluded.result_bytes,
        dedup_key = excluded.dedup_key, journal_entries = excluded.journal_entries,
        journal_bytes = excluded.journal_bytes"
);
const PUT_BLOBS: &str = "
    INSERT INTO fissile.blobs SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bytea[])
    ON CONFLICT (job_id, part) DO UPDATE SET content = excluded.content";
const PUT_EVENTS: &str = "
    INSERT INTO fissile.events
    SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bytea[], $7::bytea[])
    ON CONFLICT (namespace, log, sequence) DO UPDATE SET
        created_at = excluded.created_at, counted_bytes = excluded.counted_bytes,
        header = excluded.header, body = excluded.body";
const PUT_ENTRIES: &str = "
    INSERT INTO fissile.entries
    SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bytea[])
    ON CONFLICT (namespace, keyspace, key) DO UPDATE SET
        version = excluded.version, expires_at = excluded.expires_at,
        counted_bytes = excluded.counted_bytes, value = excluded.value";

pub(super) fn statements(changes: &Changes) -> Vec<Statement<'_>> {
    let steps = [
        clear_keyspaces,
        delete_collections,
        delete_jobs,
        delete_blobs,
        delete_events,
        delete_entries,
        put_collections,
        put_jobs,
        put_blobs,
        put_events,
        put_entries,
    ];
    steps.into_iter().filter_map(|step| step(changes)).collect()
}

fn non_empty<T>(rows: &[T]) -> Option<&[T]> {
    (!rows.is_empty()).then_some(rows)
}

fn clear_keyspaces(changes: &Changes) -> Option<Statement<'_>> {
    let names = non_empty(&changes.cleared_keyspaces)?;
    Some(Statement::new(CLEAR_KEYSPACES).array(names, Name::namespace).array(names, Name::name))
}

fn delete_collections(changes: &Changes) -> Option<Statement<'_>> {
    let keys = non_empty(&changes.collections.deleted)?;
    let statement = Statement::new(DELETE_COLLECTIONS)
        .array(keys, |(kind, _)| *kind as i64)
        .array(keys, |(_, name)| name.namespace())
        .array(keys, |(_, name)| name.name());
    Some(statement)
}

fn delete_jobs(changes: &Changes) -> Option<Statement<'_>> {
    let ids = non_empty(&changes.jobs.deleted)?;
    Some(Statement::new(DELETE_JOBS).array(ids, |id| &id.0[..]))
}

fn delete_blobs(changes: &Changes) -> Option<Statement<'_>> {
    let keys = non_empty(&changes.blobs.deleted)?;
    Some(Statement::new(DELETE_BLOBS).array(keys, |(id, _)| &id.0[..]).array(keys, |(_, part)| part.number()))
}

fn delete_events(changes: &Changes) -> Option<Statement<'_>> {
    let keys = non_empty(&changes.events.deleted)?;
    let statement = Statement::new(DELETE_EVENTS)
        .array(keys, |(log, _)| log.namespace())
        .array(keys, |(log, _)| log.name())
        .array(keys, |(_, sequence)| signed(*sequence));
    Some(statement)
}

fn delete_entries(changes: &Changes) -> Option<Statement<'_>> {
    let keys = non_empty(&changes.entries.deleted)?;
    let statement = Statement::new(DELETE_ENTRIES)
        .array(keys, |(keyspace, _)| keyspace.namespace())
        .array(keys, |(keyspace, _)| keyspace.name())
        .array(keys, |(_, key)| key.as_bytes());
    Some(statement)
}

fn put_collections(changes: &Changes) -> Option<Statement<'_>> {
    let rows = non_empty(&changes.collections.put)?;
    let statement = Statement::new(PUT_COLLECTIONS)
        .array(rows, |(_, row)| row.kind as i64)
        .array(rows, |(_, row)| row.name.namespace())
        .array(rows, |(_, row)| row.name.name())
        .array(rows, |(_, row)| signed(row.items))
        .array(rows, |(_, row)| signed(row.bytes))
        .array(rows, |(_, row)| signed(row.last_number))
        .array(rows, |(_, row)| signed(row.running))
        .array(rows, |(_, row)| signed(row.dead))
        .array(rows, |(_, row)| signed(row.finished))
        .array(rows, |(_, row)| signed(row.finished_bytes))
        .array(rows, |(_, row)| signed(row.version_floor))
        .array(rows, |(_, row)| signed(row.result_bytes))
        .array(rows, |(_, row)| row.pending_from.as_microsecond())
        .array(rows, |(_, row)| row.running_from.as_microsecond());
    Some(statement)
}

fn put_jobs(changes: &Changes) -> Option<Statement<'_>> {
    let rows = non_empty(&changes.jobs.put)?;
    let statement = Statement::new(PUT_JOBS)
        .array(rows, |(id, _)| &id.0[..])
        .array(rows, |(_, job)| job.queue.namespace())
        .array(rows, |(_, job)| job.queue.name())
        .array(rows, |(_, job)| job.state as i64)
        .array(rows, |(_, job)| job.due_at.as_microsecond())
        .array(rows, |(_, job)| signed(job.sequence))
        .array(rows, |(_, job)| job.created_at.as_microsecond())
        .array(rows, |(_, job)| job.queued_at.as_microsecond())
        .array(rows, |(_, job)| job.changed_at.as_microsecond())
        .array(rows, |(_, job)| signed(job.starts))
        .array(rows, |(_, job)| i64::from(job.attempts))
        .array(rows, |(_, job)| &job.header[..])
        .array(rows, |(_, job)| &job.outcome[..])
        .array(rows, |(_, job)| signed(job.body_bytes))
        .array(rows, |(_, job)| signed(job.result_bytes))
        .array(rows, |(_, job)| job.dedup_key.as_deref())
        .array(rows, |(_, job)| signed(job.journal_entries))
        .array(rows, |(_, job)| signed(job.journal_bytes));
    Some(statement)
}

fn put_blobs(changes: &Changes) -> Option<Statement<'_>> {
    let rows = non_empty(&changes.blobs.put)?;
    let statement = Statement::new(PUT_BLOBS)
        .array(rows, |((id, _), _)| &id.0[..])
        .array(rows, |((_, part), _)| part.number())
        .array(rows, |(_, content)| &content[..]);
    Some(statement)
}

fn put_events(changes: &Changes) -> Option<Statement<'_>> {
    let rows = non_empty(&changes.events.put)?;
    let statement = Statement::new(PUT_EVENTS)
        .array(rows, |((log, _), _)| log.namespace())
        .array(rows, |((log, _), _)| log.name())
        .array(rows, |(_, event)| signed(event.sequence))
        .array(rows, |(_, event)| event.created_at.as_microsecond())
        .array(rows, |(_, event)| signed(event.counted_bytes))
        .array(rows, |(_, event)| &event.header[..])
        .array(rows, |(_, event)| &event.body[..]);
    Some(statement)
}

fn put_entries(changes: &Changes) -> Option<Statement<'_>> {
    let rows = non_empty(&changes.entries.put)?;
    let statement = Statement::new(PUT_ENTRIES)
        .array(rows, |((keyspace, _), _)| keyspace.namespace())
        .array(rows, |((keyspace, _), _)| keyspace.name())
        .array(rows, |(_, entry)| entry.key.as_bytes())
        .array(rows, |(_, entry)| signed(entry.version))
        .array(rows, |(_, entry)| entry.expires_at.map(Timestamp::as_microsecond))
        .array(rows, |(_, entry)| signed(entry.counted_bytes))
        .array(rows, |(_, entry)| &entry.value[..]);
    Some(statement)
}
