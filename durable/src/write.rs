//! The writes that make up a transaction, and what each gives back.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use crate::error::Error;
use crate::model::{CollectionKind, Job, JobId, Lease, Name, ROW_OVERHEAD_BYTES};

const MAX_NAME_BYTES: usize = 600;
/// With two names, this still fits in a row of a PostgreSQL index.
const MAX_KEY_BYTES: usize = 1024;

/// One step of a transaction. If any step is refused, none takes effect.
#[derive(Clone, Debug)]
pub enum Write {
    /// Adds a job. Gives [`Written::Enqueued`] or [`Written::Duplicate`].
    Enqueue(Enqueue),
    /// Takes jobs that are due. Gives [`Written::Claimed`].
    Claim(Claim),
    /// Makes a lease last this much longer. Gives [`Written::Unchanged`] if the lease has been lost.
    Renew(Lease, Duration),
    /// Makes a running job pending again. It is refused if the lease has been lost.
    Retry(Retry),
    /// Ends a running job. It is refused if the lease has been lost.
    Finish(Lease, Ending),
    /// Ends a job that is pending or running. Gives [`Written::Unchanged`] for any other.
    Cancel(Name, JobId, Ending),
    /// Makes a dead job pending, with no attempts used. Gives [`Written::Unchanged`] for any other.
    Redrive(Name, JobId),
    /// Deletes a job that is finished or dead. Gives [`Written::Unchanged`] for any other.
    DeleteJob(Name, JobId),
    /// Deletes the result of a finished job. Gives [`Written::Unchanged`] if there is no such result.
    DeleteResult(Name, JobId),

    /// Claims one job if it is pending, whether or not it is due and however many are running. Gives
    /// [`Written::Claimed`] with that job or none.
    ClaimJob(Name, JobId, Duration),
    /// Records a running job's progress. Gives [`Written::Appended`] with the journal's length. It is
    /// refused if the lease has been lost.
    Progress(Progress),
    /// Adds to the journal of a job, and wakes it. Gives [`Written::Appended`], or [`Written::Unchanged`]
    /// if the job is gone or stays ended.
    Message(Message),

    /// Adds an event to a log. Gives [`Written::Appended`].
    Append(Append),
    /// Deletes a log's events up to and including this number. [`Store::trim`](crate::Store::trim) does
    /// that in steps, for many events.
    Trim(Name, u64),
    /// Forgets a log that has no events, so that it starts again at 1. Gives [`Written::Unchanged`] if it
    /// has some.
    DeleteLog(Name),

    /// Sets a key. Gives [`Written::Version`].
    Put(Put),
    /// Adds to a key's decimal integer, which is 0 if the key is absent. Gives [`Written::Incremented`].
    Increment(Increment),
    /// Deletes a key. Gives [`Written::Unchanged`] if it is absent.
    Delete {
        /// Its keyspace.
        keyspace: Name,
        /// The key.
        key: String,
        /// The write is refused unless the key has this version. 0 stands for an absent key.
        expected_version: Option<u64>,
    },
    /// Removes a key's row if the key has expired.
    DeleteIfExpired(Name, String),
    /// Deletes every key of a keyspace. Their versions still never repeat.
    Clear(Name),
}

/// Limits on a write that makes a collection grow.
///
/// A write without a quota is never refused for its size, and may use the disk's reserve. That is for
/// what follows from work that has been accepted already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// The most items in the collection.
    pub items: u64,
    /// The most bytes in the collection.
    pub bytes: u64,
    /// The most bytes in all of the namespace's collections of that kind.
    pub namespace_bytes: u64,
    /// The most such collections.
    pub namespace_collections: u64,
}

impl Quota {
    /// Only the disk's size is a limit.
    pub const UNLIMITED: Self =
        Self { items: u64::MAX, bytes: u64::MAX, namespace_bytes: u64::MAX, namespace_collections: u64::MAX };
}

/// A new job.
#[derive(Clone, Debug)]
pub struct Enqueue {
    /// Its queue.
    pub queue: Name,
    /// If a job has this id already, nothing is added. So the write may be repeated.
    pub id: JobId,
    /// A small description, which is kept for as long as the job is.
    pub header: Bytes,
    /// Its input.
    pub body: Bytes,
    /// The first entry of its journal, if it is to have one.
    pub journal_entry: Option<Bytes>,
    /// When it may start, or `None` for now. Jobs start in the order of this time, and then in the order
    /// in which they were enqueued.
    pub due_at: Option<Timestamp>,
    /// Adds nothing if another job of the queue has this key.
    pub dedup: Option<Dedup>,
    /// Adds it as a job that has ended already, such as a dead letter.
    pub ending: Option<Ending>,
    /// The queue's limits.
    pub quota: Option<Quota>,
}

impl Enqueue {
    /// A job with a new id, due now, and with no quota.
    pub fn new(queue: &Name, header: impl Into<Bytes>, body: impl Into<Bytes>) -> Self {
        Self {
            queue: queue.clone(),
            id: JobId::generate(),
            header: header.into(),
            body: body.into(),
            journal_entry: None,
            due_at: None,
            dedup: None,
            ending: None,
            quota: None,
        }
    }

    /// What the job counts against a quota.
    pub fn counted_bytes(&self) -> u64 {
        let journal_bytes = self.journal_entry.as_ref().map_or(0, Bytes::len);
        ROW_OVERHEAD_BYTES + (self.header.len() + self.body.len() + journal_bytes) as u64
    }
}

/// Recognizes a job that is sent twice.
#[derive(Clone, Debug)]
pub struct Dedup {
    /// At most 1,024 bytes.
    pub key: Bytes,
    /// An earlier job counts while it is pending or running, and for this long after it has ended with
    /// [`Ending::keeps_dedup_key`].
    pub window: Duration,
}

/// Asks for a queue's jobs: first those whose lease has run out, and then the pending ones that are due.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The queue.
    pub queue: Name,
    /// The most jobs to take.
    pub max_jobs: usize,
    /// The most jobs of the queue that may be running afterwards, on all workers together.
    pub max_running: u64,
    /// How long the leases last.
    pub lease_time: Duration,
}

/// Gives a job back to its queue.
#[derive(Clone, Debug)]
pub struct Retry {
    /// The worker's lease.
    pub lease: Lease,
    /// When it may start again. [`Timestamp::UNIX_EPOCH`] puts it at the front.
    pub due_at: Timestamp,
    /// The new [`Job::attempts`].
    pub attempts: u32,
    /// The new [`Job::outcome`].
    pub outcome: Bytes,
}

/// What a worker records of a job that it holds.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The worker's lease.
    pub lease: Lease,
    /// The write is refused, as a conflict of versions, unless the journal has this many entries. So a
    /// worker can give a job back, or end it, only if it has read every [`Message`].
    pub expected_entries: Option<u64>,
    /// An entry for the journal.
    pub entry: Option<Bytes>,
    /// The new [`Job::outcome`].
    pub outcome: Bytes,
    /// Whether somebody follows the job, and is to get a [`Wakeup::Job`](crate::Wakeup::Job).
    pub is_announced: bool,
}

/// An entry for a job's journal from somebody who doesn't hold the job. A pending job falls due at once.
#[derive(Clone, Debug)]
pub struct Message {
    /// The job's queue.
    pub queue: Name,
    /// The job.
    pub id: JobId,
    /// The entry.
    pub entry: Bytes,
    /// Whether a finished job becomes pending again. Such a message is refused, as a lost lease is, if the job
    /// is gone.
    pub reopens: bool,
    /// The queue's limits.
    pub quota: Option<Quota>,
}

/// How a job has ended.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    /// Whether it is dead rather than finished.
    pub is_dead: bool,
    /// The new [`Job::attempts`], if that changes.
    pub attempts: Option<u32>,
    /// The new [`Job::outcome`], which should be small.
    pub outcome: Bytes,
    /// Its output.
    pub result: Bytes,
    /// How long the job is kept.
    pub keep_for: Duration,
    /// Whether it goes on absorbing jobs that have its key.
    pub keeps_dedup_key: bool,
}

/// A new event.
#[derive(Clone, Debug)]
pub struct Append {
    /// Its log.
    pub log: Name,
    /// What describes the body.
    pub header: Bytes,
    /// Its content.
    pub body: Bytes,
    /// The log's limits.
    pub quota: Option<Quota>,
}

impl Append {
    /// What the event counts against a quota.
    pub fn counted_bytes(&self) -> u64 {
        ROW_OVERHEAD_BYTES + (self.header.len() + self.body.len()) as u64
    }
}

/// A key's new value.
#[derive(Clone, Debug)]
pub struct Put {
    /// Its keyspace.
    pub keyspace: Name,
    /// The key.
    pub key: String,
    /// The value.
    pub value: Bytes,
    /// The write is refused unless the key has this version. 0 stands for an absent key.
    pub expected_version: Option<u64>,
    /// How long the key lasts. It replaces any earlier expiry, unless `keeps_expiry` is set.
    pub time_to_live: Option<Duration>,
    /// Whether a key that exists keeps its expiry, or its lack of one.
    pub keeps_expiry: bool,
    /// The keyspace's limits, which are checked after the version.
    pub quota: Option<Quota>,
}

impl Put {
    /// An unconditional write with no expiry and no quota.
    pub fn new(keyspace: &Name, key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self {
            keyspace: keyspace.clone(),
            key: key.into(),
            value: value.into(),
            expected_version: None,
            time_to_live: None,
            keeps_expiry: false,
            quota: None,
        }
    }
}

/// An addition to a counter.
#[derive(Clone, Debug)]
pub struct Increment {
    /// Its keyspace.
    pub keyspace: Name,
    /// The key.
    pub key: String,
    /// What to add. It may be negative.
    pub by: i64,
    /// How long the key lasts if this write makes it. A key that exists keeps its expiry.
    pub time_to_live: Option<Duration>,
    /// The keyspace's limits.
    pub quota: Option<Quota>,
}

/// What a [`Write`] did.
#[derive(Clone, Debug, PartialEq)]
pub enum Written {
    /// It took effect, and has nothing to report.
    Done,
    /// It found nothing to do.
    Unchanged,
    /// The job was added.
    Enqueued,
    /// This earlier job has the id or the key, so none was added.
    Duplicate(Box<Job>),
    /// The jobs that were claimed.
    Claimed(Claimed),
    /// The number of the event, or of the journal's last entry.
    Appended(u64),
    /// The key's new version.
    Version(u64),
    /// The counter after the addition.
    Incremented {
        /// The sum.
        value: i64,
        /// The key's new version.
        version: u64,
    },
}

/// The answer to a [`Claim`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claimed {
    /// The jobs, in their queue's order.
    pub jobs: Vec<ClaimedJob>,
    /// When a claim may next find a job, unless one is enqueued or ends sooner. It is `None` if the queue
    /// has no pending or running job.
    pub next_due_at: Option<Timestamp>,
}

/// A job that a worker now holds.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimedJob {
    /// The job, from which [`Job::lease`] gives the lease.
    pub job: Job,
    /// The body, unless it is large. [`Store::job_body`](crate::Store::job_body) reads any.
    pub body: Option<Bytes>,
    /// Whether an earlier worker's lease has run out, so that the job may have run already.
    pub was_interrupted: bool,
}

impl Write {
    /// The collection that it writes to.
    pub(crate) fn collection(&self) -> (CollectionKind, &Name) {
        use CollectionKind::{Keyspace, Log, Queue};
        match self {
            Self::Enqueue(Enqueue { queue, .. })
            | Self::Claim(Claim { queue, .. })
            | Self::Message(Message { queue, .. })
            | Self::ClaimJob(queue, ..)
            | Self::Cancel(queue, ..)
            | Self::Redrive(queue, _)
            | Self::DeleteJob(queue, _)
            | Self::DeleteResult(queue, _) => (Queue, queue),
            Self::Renew(lease, _)
            | Self::Retry(Retry { lease, .. })
            | Self::Progress(Progress { lease, .. })
            | Self::Finish(lease, _) => (Queue, &lease.queue),
            Self::Append(Append { log, .. }) | Self::Trim(log, _) | Self::DeleteLog(log) => (Log, log),
            Self::Put(Put { keyspace, .. })
            | Self::Increment(Increment { keyspace, .. })
            | Self::Delete { keyspace, .. }
            | Self::DeleteIfExpired(keyspace, _)
            | Self::Clear(keyspace) => (Keyspace, keyspace),
        }
    }

    /// The key that it writes to, if it is a write to one.
    pub(crate) fn key(&self) -> Option<&str> {
        match self {
            Self::Put(Put { key, .. })
            | Self::Increment(Increment { key, .. })
            | Self::Delete { key, .. }
            | Self::DeleteIfExpired(_, key) => Some(key),
            _ => None,
        }
    }

    /// About how much it sends to the database.
    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Enqueue(enqueue) => (enqueue.counted_bytes() - ROW_OVERHEAD_BYTES) as usize,
            Self::Append(append) => append.header.len() + append.body.len(),
            Self::Progress(progress) => progress.entry.as_ref().map_or(0, Bytes::len),
            Self::Message(message) => message.entry.len(),
            Self::Finish(_, ending) => ending.result.len(),
            Self::Put(put) => put.value.len(),
            _ => 0,
        }
    }

    /// Refuses what a database would, because its refusal would fail the whole group.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        let (_, name) = self.collection();
        validate_name(name.namespace())?;
        validate_name(name.name())?;

        let key_bytes = match self {
            Self::Enqueue(Enqueue { dedup: Some(dedup), .. }) => dedup.key.len(),
            _ => self.key().map_or(0, str::len),
        };
        if key_bytes > MAX_KEY_BYTES {
            return Err(Error::Invalid(format!("a key has {key_bytes} bytes, and may have {MAX_KEY_BYTES}")));
        }
        Ok(())
    }
}

pub(crate) fn validate_name(name: &str) -> Result<(), Error> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        return Err(Error::Invalid(format!(
            "a name must have 1 to {MAX_NAME_BYTES} bytes, and no zero byte"
        )));
    }
    Ok(())
}
