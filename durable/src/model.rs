//! What the store keeps.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use jiff::Timestamp;

/// What each job, event and key counts against a quota beyond its own bytes, for its row and indexes.
pub(crate) const ROW_OVERHEAD_BYTES: u64 = 128;

/// Names a queue, a log or a keyspace. Collections of different kinds may have the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    namespace: Arc<str>,
    name: Arc<str>,
}

impl Name {
    /// Neither part may be empty, have more than 600 bytes, or contain a zero byte.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The name within the namespace.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the row that sums up the namespace's collections of one kind.
    pub(crate) fn namespace_total(&self) -> Self {
        Self { namespace: self.namespace.clone(), name: Arc::default() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

/// The kinds of collection. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CollectionKind {
    /// Jobs, each of which one worker at a time may claim.
    Queue = 1,
    /// Events, numbered from 1.
    Log = 2,
    /// Keys with versioned values.
    Keyspace = 3,
}

impl CollectionKind {
    pub(crate) const ALL: [Self; 3] = [Self::Queue, Self::Log, Self::Keyspace];

    pub(crate) fn from_number(number: i64) -> Self {
        // A constraint in each schema admits no other number.
        Self::ALL.into_iter().find(|kind| *kind as i64 == number).unwrap_or(Self::Keyspace)
    }
}

/// The counters of a queue, a log or a keyspace. Its first write makes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collection {
    /// Its kind.
    pub kind: CollectionKind,
    /// Its name.
    pub name: Name,
    /// Its events, its keys, or its jobs that are pending, running or dead.
    pub items: u64,
    /// What those items count against a quota.
    pub bytes: u64,
    /// The highest sequence number of a job or an event, or version of a key, that it has given out.
    pub last_number: u64,
    /// A queue's running jobs.
    pub running: u64,
    /// A queue's dead jobs.
    pub dead: u64,
    /// A queue's finished jobs, which count against no quota.
    pub finished: u64,
    /// The bytes of those, without their results.
    pub finished_bytes: u64,
    /// The bytes of their results.
    pub result_bytes: u64,
    /// The highest version of any key that a keyspace has lost. A new key starts above it.
    pub version_floor: u64,
    /// No pending job of a queue is due before this, and no running one before `running_from`. A claim on
    /// PostgreSQL starts there, and so skips the dead rows that earlier jobs have left until a vacuum.
    pub(crate) pending_from: Timestamp,
    pub(crate) running_from: Timestamp,
}

impl Collection {
    /// A collection that has never been written to.
    pub fn empty(kind: CollectionKind, name: Name) -> Self {
        Self {
            kind,
            name,
            items: 0,
            bytes: 0,
            last_number: 0,
            running: 0,
            dead: 0,
            finished: 0,
            finished_bytes: 0,
            result_bytes: 0,
            version_floor: 0,
            pending_from: Timestamp::UNIX_EPOCH,
            running_from: Timestamp::UNIX_EPOCH,
        }
    }

    /// A queue's pending jobs, whether or not they are due.
    pub fn pending(&self) -> u64 {
        self.items.saturating_sub(self.running + self.dead)
    }
}

/// Identifies a job in the whole store. It is written as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub [u8; 16]);

impl JobId {
    /// A new id. Its first six bytes are the time, so that ids sort by age and stay together in an index.
    pub fn generate() -> Self {
        let mut bytes = uuid::Uuid::new_v4().into_bytes();
        bytes[..6].copy_from_slice(&Timestamp::now().as_millisecond().to_be_bytes()[2..]);
        Self(bytes)
    }

    /// Reads 32 hexadecimal digits.
    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text, &mut bytes).ok()?;
        Some(Self(bytes))
    }

    /// Reads the same, or a UUID with its hyphens.
    pub fn parse_uuid(text: &str) -> Option<Self> {
        uuid::Uuid::try_parse(text).ok().map(|uuid| Self(uuid.into_bytes()))
    }

    /// Its digits with the hyphens of a UUID.
    pub fn to_uuid(self) -> String {
        uuid::Uuid::from_bytes(self.0).to_string()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

/// Where a job stands. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JobState {
    /// It waits for its time, or for a worker.
    Pending = 1,
    /// A worker has claimed it.
    Running = 2,
    /// It is over, well or badly. Its body is gone.
    Finished = 3,
    /// It has been given up, and keeps its body so that it can be redriven.
    Dead = 4,
}

impl JobState {
    pub(crate) const ALL: [Self; 4] = [Self::Pending, Self::Running, Self::Finished, Self::Dead];

    pub(crate) fn from_number(number: i64) -> Self {
        // A constraint in each schema admits no other number.
        Self::ALL.into_iter().find(|state| *state as i64 == number).unwrap_or(Self::Dead)
    }
}

/// A job, without its body and its result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// Its queue.
    pub queue: Name,
    /// Where it stands.
    pub state: JobState,
    /// When a pending job may start, when a running job's lease ends, and when any other expires.
    pub due_at: Timestamp,
    /// Its place among the queue's jobs that are due at the same time.
    pub sequence: u64,
    /// When it was enqueued.
    pub created_at: Timestamp,
    /// When it was last redriven, or else enqueued.
    pub queued_at: Timestamp,
    /// When it came to its present state.
    pub changed_at: Timestamp,
    /// How often it has been claimed. A redrive doesn't reset this.
    pub starts: u64,
    /// The attempts that its workers have counted as used.
    pub attempts: u32,
    /// What was given when it was enqueued.
    pub header: Bytes,
    /// What a worker last wrote of how it went.
    pub outcome: Bytes,
    /// The length of its body.
    pub body_bytes: u64,
    /// The length of its result. It is 0 if the disk had no room for that, or it has been deleted.
    pub result_bytes: u64,
    /// The key by which it absorbs later jobs.
    pub dedup_key: Option<Bytes>,
    /// How many entries its journal has. They are numbered from 1.
    pub journal_entries: u64,
    /// Their length together.
    pub journal_bytes: u64,
}

impl Job {
    /// The lease of the worker that claimed the job last.
    pub fn lease(&self) -> Lease {
        Lease { queue: self.queue.clone(), id: self.id, start: self.starts }
    }

    pub(crate) fn counted_bytes(&self) -> u64 {
        ROW_OVERHEAD_BYTES
            + self.header.len() as u64
            + self.body_bytes
            + self.result_bytes
            + self.journal_bytes
    }
}

/// A worker's hold on a job. It outlasts its time until somebody else claims or cancels the job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub(crate) queue: Name,
    pub(crate) id: JobId,
    pub(crate) start: u64,
}

/// An item of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Its number. A log's events are numbered without gaps, and appear in that order.
    pub sequence: u64,
    /// When it was appended.
    pub created_at: Timestamp,
    /// What describes the body.
    pub header: Bytes,
    /// Its content.
    pub body: Bytes,
    /// What it counts against a quota.
    pub counted_bytes: u64,
}

/// A key and its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The key, of at most 1,024 bytes.
    pub key: String,
    /// It rises by 1 with each write. A key never has the same version twice, even after a deletion.
    pub version: u64,
    /// When it comes to count as absent.
    pub expires_at: Option<Timestamp>,
    /// The value.
    pub value: Bytes,
    /// What it counts against a quota.
    pub counted_bytes: u64,
}

impl Entry {
    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }
}

/// Says that a commit, by this process or another, has given consumers something to do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wakeup {
    /// A job of this queue has become pending. It may not be due yet.
    Queue(Name),
    /// A running job of this queue has been cancelled, so its worker's next renewal fails.
    Cancelled(Name),
    /// This job has a journal. It has ended, announced its progress, or got a message while it is running.
    Job(JobId),
    /// This log has a new event.
    Log(Name),
    /// Wake-ups may have been missed, so look at everything.
    All,
}
