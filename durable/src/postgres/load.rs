//! Begins a group's transaction: locks its namespaces, and loads the rows that it needs.
//!
//! Every writer of a namespace holds that namespace's lock until it commits. So what is loaded here stays
//! true, and no row needs a lock of its own.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::connection::Connection;
use super::schema::NAMESPACE_LOCK_CLASS;
use super::statement::Statement;
use crate::backend::signed;
use crate::clock::from_micros;
use crate::columns::{self, Row, collection_columns, entry_columns, job_columns};
use crate::error::Error;
use crate::model::{JobState, Name};
use crate::needs::{COUNTER_VALUE_BYTES, INLINE_BODY_BYTES, Needs};
use crate::rows::Rows;

/// Every daemon takes its locks in the order of their keys, so none deadlocks.
const LOCK: &str = "SELECT count(pg_advisory_xact_lock($1, key)) FROM unnest($2::int[]) AS key";
const COLLECTIONS: &str = concat!(
    "SELECT ",
    collection_columns!(),
    "
     FROM unnest($1::bigint[], $2::text[], $3::text[]) AS wanted (kind, namespace, name)
     JOIN fissile.collections USING (kind, namespace, name)"
);
const JOBS: &str = concat!("SELECT ", job_columns!(), " FROM fissile.jobs WHERE id = ANY ($1::bytea[])");
const JOBS_BY_DEDUP_KEY: &str = concat!(
    "SELECT ",
    job_columns!(),
    "
     FROM unnest($1::text[], $2::text[], $3::bytea[]) AS wanted (namespace, queue, dedup_key)
     JOIN fissile.jobs USING (namespace, queue, dedup_key)"
);
/// The time before which the wanted queue has no job of the wanted state.
macro_rules! earliest_due_at {
    () => {
        "(SELECT CASE wanted.state WHEN 1 THEN pending_from ELSE running_from END FROM fissile.collections
          WHERE kind = 1 AND collections.namespace = wanted.namespace AND name = wanted.queue)"
    };
}
const DUE_JOBS: &str = concat!(
    "SELECT due.*
     FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[]) AS wanted (namespace, queue, state, count),
     LATERAL (
        SELECT ", job_columns!(), ",
            CASE WHEN body_bytes BETWEEN 1 AND $6
                THEN (SELECT content FROM fissile.blobs WHERE job_id = id AND part = 1) END
        FROM fissile.jobs
        WHERE state = wanted.state AND namespace = wanted.namespace AND queue = wanted.queue
            AND due_at <= $5 AND due_at >= ", earliest_due_at!(), "
        ORDER BY due_at, sequence LIMIT wanted.count
     ) AS due"
);
const NEXT_DUE_TIMES: &str = concat!(
    "SELECT namespace, queue, state, (
        SELECT due_at FROM fissile.jobs
        WHERE state = wanted.state AND namespace = wanted.namespace AND queue = wanted.queue
            AND due_at >= greatest($4::bigint + 1, ",
    earliest_due_at!(),
    ")
        ORDER BY due_at LIMIT 1
    )
    FROM unnest($1::text[], $2::text[], $3::bigint[]) AS wanted (namespace, queue, state)"
);
const EVENT_SIZES: &str = "
    SELECT namespace, log, sequence, counted_bytes
    FROM unnest($1::text[], $2::text[], $3::bigint[]) AS wanted (namespace, log, through)
    JOIN fissile.events USING (namespace, log) WHERE sequence <= through";
const SHORT_ENTRIES: &str = concat!(
    "SELECT ",
    entry_columns!(),
    ", CASE WHEN length(value) <= $4::bigint THEN value END, namespace, keyspace
     FROM unnest($1::text[], $2::text[], $3::bytea[]) AS wanted (namespace, keyspace, key)
     JOIN fissile.entries USING (namespace, keyspace, key)"
);

pub(super) async fn begin_and_load(
    connection: &Connection,
    needs: &Needs,
    now: Timestamp,
) -> Result<Rows, Error> {
    let statements = statements(needs, now);
    let results = connection.run_all(&statements).await?;

    let mut rows = Rows::default();
    let mut due_jobs = BTreeMap::<_, Vec<_>>::new();
    for (statement, result) in statements.iter().zip(&results) {
        for row in result {
            match statement.sql {
                COLLECTIONS => rows.load_collection(columns::collection(row)?),
                JOBS | JOBS_BY_DEDUP_KEY => {
                    let job = columns::job(row)?;
                    rows.jobs.load(job.id, job);
                }
                DUE_JOBS => {
                    let (job, body) = columns::job_and_body(row)?;
                    due_jobs.entry((job.queue.clone(), job.state)).or_default().push((job, body));
                }
                // This comes after `DUE_JOBS`, and has a row for every queue and state.
                NEXT_DUE_TIMES => {
                    let queue = row.name(0)?;
                    let state = JobState::from_number(row.integer(2)?);
                    let asked_for = needs.due_jobs.get(&queue).copied().unwrap_or_default();
                    let jobs = due_jobs.remove(&(queue.clone(), state)).unwrap_or_default();
                    rows.load_front(
                        &queue,
                        state,
                        asked_for,
                        jobs,
                        row.optional_integer(3)?.map(from_micros),
                    );
                }
                EVENT_SIZES => rows.load_event_size(&row.name(0)?, row.count(2)?, row.count(3)?),
                SHORT_ENTRIES => {
                    let entry = columns::entry(row)?;
                    rows.entries.load((row.name(5)?, entry.key.clone()), entry);
                }
                _ => {}
            }
        }
    }
    Ok(rows)
}

fn statements(needs: &Needs, now: Timestamp) -> Vec<Statement<'_>> {
    let mut lock_keys: Vec<i32> = needs.namespaces.iter().map(|namespace| lock_key(namespace)).collect();
    lock_keys.sort_unstable();

    let mut statements = vec![
        Statement::new("BEGIN"),
        Statement::new(LOCK).value(NAMESPACE_LOCK_CLASS).value(lock_keys),
        Statement::new(COLLECTIONS)
            .array(&needs.collections, |(kind, _)| *kind as i64)
            .array(&needs.collections, |(_, name)| name.namespace())
            .array(&needs.collections, |(_, name)| name.name()),
    ];
    if !needs.jobs.is_empty() {
        statements.push(Statement::new(JOBS).array(&needs.jobs, |id| &id.0[..]));
    }
    if !needs.dedup_keys.is_empty() {
        let statement = Statement::new(JOBS_BY_DEDUP_KEY)
            .array(&needs.dedup_keys, |(queue, _)| queue.namespace())
            .array(&needs.dedup_keys, |(queue, _)| queue.name())
            .array(&needs.dedup_keys, |(_, key)| &key[..]);
        statements.push(statement);
    }
    if !needs.due_jobs.is_empty() {
        statements.extend(queue_fronts(needs, now));
    }
    if !needs.event_sizes.is_empty() {
        let statement = Statement::new(EVENT_SIZES)
            .array(needs.event_sizes.keys(), Name::namespace)
            .array(needs.event_sizes.keys(), Name::name)
            .array(needs.event_sizes.values(), |through| signed(*through));
        statements.push(statement);
    }
    if !needs.entries.is_empty() {
        let statement = Statement::new(SHORT_ENTRIES)
            .array(&needs.entries, |(keyspace, _)| keyspace.namespace())
            .array(&needs.entries, |(keyspace, _)| keyspace.name())
            .array(&needs.entries, |(_, key)| key.as_bytes())
            .value(COUNTER_VALUE_BYTES);
        statements.push(statement);
    }
    statements
}

fn queue_fronts(needs: &Needs, now: Timestamp) -> [Statement<'_>; 2] {
    let mut fronts = Vec::new();
    for (queue, count) in &needs.due_jobs {
        fronts.push((queue, JobState::Pending, *count));
        fronts.push((queue, JobState::Running, *count));
    }
    let for_each_front = |sql| {
        Statement::new(sql)
            .array(&fronts, |front| front.0.namespace())
            .array(&fronts, |front| front.0.name())
            .array(&fronts, |front| front.1 as i64)
    };
    let due_jobs = for_each_front(DUE_JOBS)
        .array(&fronts, |front| signed(front.2))
        .value(now.as_microsecond())
        .value(INLINE_BODY_BYTES);
    [due_jobs, for_each_front(NEXT_DUE_TIMES).value(now.as_microsecond())]
}

/// FNV-1a. It is part of the format, because every release must take the same lock for a namespace. Two
/// namespaces with one key only wait for each other.
fn lock_key(namespace: &str) -> i32 {
    let mut hash: u32 = 0x811c_9dc5;
    for byte in namespace.bytes() {
        hash = (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    }
    hash.cast_signed()
}
