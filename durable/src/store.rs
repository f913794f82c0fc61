//! The handle through which the store is read and written.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use crate::backend::{Backend, KeyRange, Order, signed};
use crate::clock::Clock;
use crate::committer::{self, Request};
use crate::embedded::Embedded;
use crate::error::{Error, OpenError};
use crate::model::{Collection, CollectionKind, Entry, Event, Job, JobId, JobState, Name, Wakeup};
use crate::postgres::{DatabaseUrl, Postgres};
use crate::rows::BlobPart;
use crate::write::{Write, Written, validate_name};

/// A commit that takes longer fails as unavailable, although it may still take effect.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_WAITING_COMMITS: usize = 4096;
/// A subscriber that is this far behind gets [`Wakeup::All`] instead.
const MAX_WAITING_WAKEUPS: usize = 1024;
/// How much one call of [`Store::events`] or [`Store::journal`] reads, apart from its last item.
const PAGE_BYTES: u64 = 4 << 20;
/// How many rows one transaction deletes when there are many.
pub(crate) const DELETE_BATCH: usize = 500;

/// A durable store. Clones share it, and it is closed soon after the last is dropped.
///
/// Every way to open one needs a tokio runtime.
#[derive(Clone)]
pub struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    clock: Clock,
    requests: mpsc::Sender<Request>,
    wakeups: broadcast::Sender<Wakeup>,
    /// The bytes of results that have been committed since the last sweep.
    pub(crate) unswept_result_bytes: watch::Sender<u64>,
    is_in_memory: bool,
}

impl Store {
    /// Opens or creates the embedded store in this file, which no other process may then open.
    pub fn open(path: &Path, clock: Clock) -> Result<Self, OpenError> {
        let embedded = Embedded::open(path)?;
        embedded.begin_work();
        Ok(Self::new(Arc::new(embedded), clock, broadcast::Sender::new(MAX_WAITING_WAKEUPS)))
    }

    /// An embedded store that lasts only as long as the process.
    pub fn in_memory(clock: Clock) -> Result<Self, OpenError> {
        let wakeups = broadcast::Sender::new(MAX_WAITING_WAKEUPS);
        Ok(Self { is_in_memory: true, ..Self::new(Arc::new(Embedded::in_memory()?), clock, wakeups) })
    }

    /// Uses a PostgreSQL database, which any number of processes may share.
    ///
    /// It fails if the server refuses us. A server that is only out of reach is tried again on each use.
    pub async fn connect(url: &DatabaseUrl, clock: Clock) -> Result<Self, OpenError> {
        let wakeups = broadcast::Sender::new(MAX_WAITING_WAKEUPS);
        let postgres = Postgres::connect(url, wakeups.clone()).await?;
        Ok(Self::new(Arc::new(postgres), clock, wakeups))
    }

    fn new(backend: Arc<dyn Backend>, clock: Clock, wakeups: broadcast::Sender<Wakeup>) -> Self {
        let (requests, waiting) = mpsc::channel(MAX_WAITING_COMMITS);
        tokio::spawn(committer::run(backend.clone(), clock.clone(), waiting, wakeups.clone()));
        let unswept_result_bytes = watch::Sender::new(0);
        Self { backend, clock, requests, wakeups, unswept_result_bytes, is_in_memory: false }
    }

    /// Whether its data is lost when the process ends.
    pub fn is_in_memory(&self) -> bool {
        self.is_in_memory
    }

    /// The clock by which its jobs fall due.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The wake-ups of every commit from now on. Subscribe first and read second, so that none is missed.
    pub fn subscribe(&self) -> Wakeups {
        Wakeups(self.wakeups.subscribe())
    }

    /// Makes all of the writes or none, in order, and returns what each did once they are on disk.
    ///
    /// If the future is dropped, the transaction may or may not be committed.
    pub async fn commit(&self, writes: Vec<Write>) -> Result<Vec<Written>, Error> {
        let mut keyspace = None;
        for write in &writes {
            write.validate()?;
            if let (CollectionKind::Keyspace, name) = write.collection() {
                keyspace = Some(name.clone());
            }
        }
        let Some(keyspace) = keyspace else { return self.submit(writes).await };

        // Expired keys count against a quota until they are swept, but must not cause a refusal.
        loop {
            let outcome = self.submit(writes.clone()).await;
            let is_over_quota = matches!(outcome, Err(Error::QuotaExceeded { .. }));
            if !is_over_quota || self.delete_expired_keys(Some(&keyspace)).await? == 0 {
                return outcome;
            }
        }
    }

    /// [`commit`](Self::commit) for a single write.
    pub async fn write(&self, write: Write) -> Result<Written, Error> {
        let mut written = self.commit(vec![write]).await?;
        Ok(written.pop().unwrap_or(Written::Unchanged))
    }

    async fn submit(&self, writes: Vec<Write>) -> Result<Vec<Written>, Error> {
        let finishes = writes.iter().filter(|write| matches!(write, Write::Finish(..)));
        let result_bytes = finishes.map(Write::payload_bytes).sum::<usize>() as u64;

        let (reply, outcome) = oneshot::channel();
        let round_trip = async {
            self.requests.send(Request { writes, reply }).await.ok()?;
            outcome.await.ok()
        };
        let written = match tokio::time::timeout(COMMIT_TIMEOUT, round_trip).await {
            Ok(Some(outcome)) => outcome?,
            Ok(None) => return Err(Error::Unavailable("its writer has stopped".into())),
            Err(_) => return Err(Error::Unavailable(format!("a write took over {COMMIT_TIMEOUT:?}"))),
        };
        if result_bytes > 0 {
            self.unswept_result_bytes.send_modify(|unswept| *unswept += result_bytes);
        }
        Ok(written)
    }

    /// Deletes one batch of expired keys, and says how many it found.
    pub(crate) async fn delete_expired_keys(&self, keyspace: Option<&Name>) -> Result<usize, Error> {
        let expired = self.backend.expired_keys(keyspace, self.clock.now(), DELETE_BATCH).await?;
        let count = expired.len();
        if count > 0 {
            let writes = expired.into_iter().map(|(keyspace, key)| Write::DeleteIfExpired(keyspace, key));
            self.submit(writes.collect()).await?;
        }
        Ok(count)
    }

    /// Deletes a log's events up to and including `through`, in transactions of a bounded size.
    pub async fn trim(&self, log: &Name, through: u64) -> Result<(), Error> {
        let counters = self.collection(CollectionKind::Log, log).await?;
        let through = through.min(counters.last_number);
        let mut trimmed = counters.last_number.saturating_sub(counters.items);
        while trimmed < through {
            trimmed = through.min(trimmed + DELETE_BATCH as u64);
            self.write(Write::Trim(log.clone(), trimmed)).await?;
        }
        Ok(())
    }

    /// A collection's counters. They are all 0 if it has never been written to.
    pub async fn collection(&self, kind: CollectionKind, name: &Name) -> Result<Collection, Error> {
        validate(name)?;
        let stored = self.backend.collection(kind, name).await?;
        Ok(stored.unwrap_or_else(|| Collection::empty(kind, name.clone())))
    }

    /// What a namespace's collections of one kind count against its quota together.
    pub async fn namespace_bytes(&self, kind: CollectionKind, namespace: &str) -> Result<u64, Error> {
        validate_name(namespace)?;
        let total = self.backend.collection(kind, &Name::new(namespace, "")).await?;
        Ok(total.map_or(0, |total| total.bytes))
    }

    /// The collections of one kind, in one namespace or in all, in the order of their names.
    pub async fn collections(
        &self,
        kind: CollectionKind,
        namespace: Option<&str>,
    ) -> Result<Vec<Collection>, Error> {
        self.collections_with_prefix(kind, namespace, "").await
    }

    /// As [`collections`](Self::collections), but only those whose names begin with `prefix`.
    pub async fn collections_with_prefix(
        &self,
        kind: CollectionKind,
        namespace: Option<&str>,
        prefix: &str,
    ) -> Result<Vec<Collection>, Error> {
        namespace.map(validate_name).transpose()?;
        let mut collections = self.backend.collections(kind, namespace, prefix).await?;
        collections.retain(|collection| collection.name != collection.name.namespace_total());
        Ok(collections)
    }

    /// A job, in whichever queue it is.
    pub async fn job(&self, id: JobId) -> Result<Option<Job>, Error> {
        self.backend.job(id).await
    }

    /// A job's body. It is `None` if it was empty, or the job is finished or gone.
    pub async fn job_body(&self, id: JobId) -> Result<Option<Bytes>, Error> {
        self.backend.blob(id, BlobPart::Body).await
    }

    /// A job's result. It is `None` if it was empty, or the job has none.
    pub async fn job_result(&self, id: JobId) -> Result<Option<Bytes>, Error> {
        self.backend.blob(id, BlobPart::Result).await
    }

    /// A queue's jobs of one state, in the order of [`Job::due_at`] and [`Job::sequence`]. `after` is
    /// those two of the last job on the previous page.
    pub async fn jobs(
        &self,
        queue: &Name,
        state: JobState,
        after: Option<(jiff::Timestamp, u64)>,
        limit: usize,
    ) -> Result<Vec<Job>, Error> {
        validate(queue)?;
        let after = after.map(|(due_at, sequence)| (due_at.as_microsecond(), signed(sequence)));
        self.backend.jobs(queue, state, Order::Ascending, after.unwrap_or((i64::MIN, 0)), limit).await
    }

    /// As [`jobs`](Self::jobs), from the other end.
    pub async fn jobs_backwards(
        &self,
        queue: &Name,
        state: JobState,
        before: Option<(jiff::Timestamp, u64)>,
        limit: usize,
    ) -> Result<Vec<Job>, Error> {
        validate(queue)?;
        let before = before.map(|(due_at, sequence)| (due_at.as_microsecond(), signed(sequence)));
        self.backend.jobs(queue, state, Order::Descending, before.unwrap_or((i64::MAX, 0)), limit).await
    }

    /// The entries of a job's journal that follow the number `after`. It reads at most `limit`, and stops
    /// early at 4 MiB, so only an empty list means that there are no more.
    pub async fn journal(&self, id: JobId, after: u64, limit: usize) -> Result<Vec<Bytes>, Error> {
        self.backend.journal(id, after, limit, PAGE_BYTES).await
    }

    /// Dead jobs in the order of their ids: all, or those of a namespace, or of a queue's name, or both.
    pub async fn dead_jobs(
        &self,
        namespace: Option<&str>,
        queue: Option<&str>,
        after: Option<JobId>,
        limit: usize,
    ) -> Result<Vec<Job>, Error> {
        namespace.map(validate_name).transpose()?;
        queue.map(validate_name).transpose()?;
        let after = after.as_ref().map_or(&[][..], |id| &id.0);
        self.backend.dead_jobs(namespace, queue, after, limit).await
    }

    /// The events that follow the number `after`. It reads at most `limit`, and stops early at 4 MiB, so
    /// only an empty list means that there are no more.
    pub async fn events(&self, log: &Name, after: u64, limit: usize) -> Result<Vec<Event>, Error> {
        validate(log)?;
        self.backend.events(log, after, limit, PAGE_BYTES).await
    }

    /// A key's entry, unless it is absent or has expired.
    pub async fn get(&self, keyspace: &Name, key: &str) -> Result<Option<Entry>, Error> {
        validate(keyspace)?;
        let entry = self.backend.entry(keyspace, key).await?;
        Ok(entry.filter(|entry| !entry.has_expired(self.clock.now())))
    }

    /// The keys that begin with `prefix` and come after `after`, in the order of their bytes.
    pub async fn keys(
        &self,
        keyspace: &Name,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<String>, Error> {
        validate(keyspace)?;
        let entries = self.backend.entries(keyspace, self.key_range(prefix, after, false, limit)).await?;
        Ok(entries.into_iter().map(|entry| entry.key).collect())
    }

    /// As [`keys`](Self::keys), with their values.
    pub async fn entries(
        &self,
        keyspace: &Name,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>, Error> {
        validate(keyspace)?;
        self.backend.entries(keyspace, self.key_range(prefix, after, true, limit)).await
    }

    fn key_range(&self, prefix: &str, after: Option<&str>, with_values: bool, limit: usize) -> KeyRange {
        KeyRange::new(prefix, after, self.clock.now(), with_values, limit)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Store").finish_non_exhaustive()
    }
}

fn validate(name: &Name) -> Result<(), Error> {
    validate_name(name.namespace())?;
    validate_name(name.name())
}

/// One subscriber's wake-ups.
#[derive(Debug)]
pub struct Wakeups(broadcast::Receiver<Wakeup>);

impl Wakeups {
    /// Waits for the next wake-up. It may be cancelled without losing one.
    pub async fn next(&mut self) -> Wakeup {
        match self.0.recv().await {
            Ok(wakeup) => wakeup,
            Err(broadcast::error::RecvError::Lagged(_)) => Wakeup::All,
            Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
        }
    }

    /// Waits until a log may have a new event.
    pub async fn of_log(&mut self, log: &Name) {
        loop {
            match self.next().await {
                Wakeup::All => return,
                Wakeup::Log(name) if name == *log => return,
                _ => {}
            }
        }
    }
}
