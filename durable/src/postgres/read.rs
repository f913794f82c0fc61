//! PostgreSQL as a [`Backend`]: the steps of a commit, and one query for each read.

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;

use super::pool::Postgres;
use super::statement::Statement;
use super::{load, notifications, save};
use crate::apply::apply;
use crate::backend::{Backend, Committed, KeyRange, Order, namespace_range, signed};
use crate::clock::Clock;
use crate::columns::{self, collection_columns, entry_columns, event_columns, job_columns};
use crate::error::Error;
use crate::model::{Collection, CollectionKind, Entry, Event, Job, JobId, JobState, Name};
use crate::needs::Needs;
use crate::rows::BlobPart;
use crate::write::Write;

const COLLECTION: &str = concat!(
    "SELECT ",
    collection_columns!(),
    " FROM fissile.collections WHERE kind = $1 AND namespace = $2 AND name = $3"
);
const COLLECTIONS: &str = concat!(
    "SELECT ",
    collection_columns!(),
    " FROM fissile.collections
     WHERE kind = $1 AND namespace BETWEEN $2 AND $3 AND starts_with(name, $4) ORDER BY namespace, name"
);
const JOB: &str = concat!("SELECT ", job_columns!(), " FROM fissile.jobs WHERE id = $1");
const BLOB: &str = "SELECT content FROM fissile.blobs WHERE job_id = $1 AND part = $2";
const JOBS: &str = concat!(
    "SELECT ",
    job_columns!(),
    " FROM fissile.jobs
     WHERE state = $1 AND namespace = $2 AND queue = $3 AND (due_at, sequence) > ($4, $5)
     ORDER BY due_at, sequence LIMIT $6"
);
const JOBS_BACKWARDS: &str = concat!(
    "SELECT ",
    job_columns!(),
    " FROM fissile.jobs
     WHERE state = $1 AND namespace = $2 AND queue = $3 AND (due_at, sequence) < ($4, $5)
     ORDER BY due_at DESC, sequence DESC LIMIT $6"
);
const JOURNAL: &str = "
    SELECT content FROM (
        SELECT part, content, sum(length(content)) OVER (ORDER BY part) - length(content) AS bytes_before
        FROM fissile.blobs WHERE job_id = $1 AND part > $2 ORDER BY part LIMIT $3
    ) AS page WHERE bytes_before < $4::bigint ORDER BY part";
const DEAD_JOBS: &str = concat!(
    "SELECT ",
    job_columns!(),
    " FROM fissile.jobs
     WHERE state = 4 AND ($1::text IS NULL OR namespace = $1) AND ($2::text IS NULL OR queue = $2) AND id > $3
     ORDER BY id LIMIT $4"
);
const EVENTS: &str = concat!(
    "SELECT ",
    event_columns!(),
    " FROM (
        SELECT *, sum(counted_bytes) OVER (ORDER BY sequence) - counted_bytes AS bytes_before
        FROM fissile.events WHERE namespace = $1 AND log = $2 AND sequence > $3 ORDER BY sequence LIMIT $4
     ) AS page WHERE bytes_before < $5::bigint ORDER BY sequence"
);
const ENTRY: &str = concat!(
    "SELECT ",
    entry_columns!(),
    ", value FROM fissile.entries WHERE namespace = $1 AND keyspace = $2 AND key = $3"
);
const ENTRIES: &str = concat!(
    "SELECT ", entry_columns!(), ", CASE WHEN $1 THEN value END FROM fissile.entries
     WHERE namespace = $2 AND keyspace = $3 AND key >= $4 AND key < $5 AND (expires_at IS NULL OR expires_at > $6)
     ORDER BY key LIMIT $7"
);
const EXPIRED_KEYS: &str = "
    SELECT namespace, keyspace, key FROM fissile.entries
    WHERE expires_at <= $1 AND ($2::text IS NULL OR (namespace = $2 AND keyspace = $3)) LIMIT $4";

#[async_trait]
impl Backend for Postgres {
    async fn commit(&self, group: Vec<Vec<Write>>, clock: &Clock) -> Result<Committed, Error> {
        self.write(|connection| async move {
            let now = clock.now();
            let rows = load::begin_and_load(&connection, &Needs::of(&group), now).await?;
            let (outcomes, changes) = apply(&group, rows, now);

            let mut statements = save::statements(&changes);
            if !changes.wakeups.is_empty() {
                statements.push(notifications::notify(&self.origin, &changes.wakeups));
            }
            // If an earlier statement fails, its error is returned, and the server takes this for ROLLBACK.
            statements.push(Statement::new("COMMIT"));
            connection.run_all(&statements).await?;
            drop(statements);
            Ok(Committed { outcomes, wakeups: changes.wakeups })
        })
        .await
    }

    async fn collection(&self, kind: CollectionKind, name: &Name) -> Result<Option<Collection>, Error> {
        let statement =
            Statement::new(COLLECTION).value(kind as i64).value(name.namespace()).value(name.name());
        Ok(self.read(statement, columns::collection).await?.pop())
    }

    async fn collections(
        &self,
        kind: CollectionKind,
        namespace: Option<&str>,
        prefix: &str,
    ) -> Result<Vec<Collection>, Error> {
        let (first, last) = namespace_range(namespace);
        let statement = Statement::new(COLLECTIONS).value(kind as i64).value(first).value(last).value(prefix);
        self.read(statement, columns::collection).await
    }

    async fn job(&self, id: JobId) -> Result<Option<Job>, Error> {
        Ok(self.read(Statement::new(JOB).value(&id.0[..]), columns::job).await?.pop())
    }

    async fn blob(&self, id: JobId, part: BlobPart) -> Result<Option<Bytes>, Error> {
        let statement = Statement::new(BLOB).value(&id.0[..]).value(part.number());
        Ok(self.read(statement, |row| row.bytes(0)).await?.pop())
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
        let statement = Statement::new(sql)
            .value(state as i64)
            .value(queue.namespace())
            .value(queue.name())
            .value(after.0)
            .value(after.1)
            .value(signed(limit));
        self.read(statement, columns::job).await
    }

    async fn journal(
        &self,
        id: JobId,
        after: u64,
        limit: usize,
        max_bytes: u64,
    ) -> Result<Vec<Bytes>, Error> {
        let statement = Statement::new(JOURNAL)
            .value(&id.0[..])
            .value(BlobPart::Journal(after).number())
            .value(signed(limit))
            .value(signed(max_bytes));
        self.read(statement, |row| row.bytes(0)).await
    }

    async fn dead_jobs(
        &self,
        namespace: Option<&str>,
        queue: Option<&str>,
        after: &[u8],
        limit: usize,
    ) -> Result<Vec<Job>, Error> {
        let statement =
            Statement::new(DEAD_JOBS).value(namespace).value(queue).value(after).value(signed(limit));
        self.read(statement, columns::job).await
    }

    async fn events(
        &self,
        log: &Name,
        after: u64,
        limit: usize,
        max_bytes: u64,
    ) -> Result<Vec<Event>, Error> {
        let statement = Statement::new(EVENTS)
            .value(log.namespace())
            .value(log.name())
            .value(signed(after))
            .value(signed(limit))
            .value(signed(max_bytes));
        self.read(statement, columns::event).await
    }

    async fn entry(&self, keyspace: &Name, key: &str) -> Result<Option<Entry>, Error> {
        let statement =
            Statement::new(ENTRY).value(keyspace.namespace()).value(keyspace.name()).value(key.as_bytes());
        Ok(self.read(statement, columns::entry).await?.pop())
    }

    async fn entries(&self, keyspace: &Name, range: KeyRange) -> Result<Vec<Entry>, Error> {
        let statement = Statement::new(ENTRIES)
            .value(range.with_values)
            .value(keyspace.namespace())
            .value(keyspace.name())
            .value(range.start)
            .value(range.end)
            .value(range.live_at.as_microsecond())
            .value(signed(range.limit));
        self.read(statement, columns::entry).await
    }

    async fn expired_keys(
        &self,
        keyspace: Option<&Name>,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<(Name, String)>, Error> {
        let statement = Statement::new(EXPIRED_KEYS)
            .value(now.as_microsecond())
            .value(keyspace.map(Name::namespace))
            .value(keyspace.map(Name::name))
            .value(signed(limit));
        self.read(statement, |row| Ok((row.name(0)?, row.key(2)?))).await
    }
}
