//! The rows that a backend has loaded for a group, and the changes that it is to save.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use jiff::Timestamp;

use crate::backend::signed;
use crate::model::{Collection, CollectionKind, Entry, Event, Job, JobId, JobState, Name, Wakeup};

/// A job's large parts have rows of their own, so that a change of state doesn't write them again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BlobPart {
    Body,
    Result,
    /// The journal's entry of this number.
    Journal(u64),
}

impl BlobPart {
    /// What is stored for it.
    pub(crate) fn number(self) -> i64 {
        match self {
            Self::Body => 1,
            Self::Result => 2,
            Self::Journal(entry) => signed(entry).saturating_add(2),
        }
    }
}

/// Some of a table's rows, with a log of what has been done to them.
#[derive(Debug)]
pub(crate) struct Table<K, V> {
    rows: BTreeMap<K, V>,
    /// Each changed key, with the row that it had before.
    undo_log: Vec<(K, Option<V>)>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), undo_log: Vec::new() }
    }
}

impl<K: Clone + Ord, V> Table<K, V> {
    /// Adds a row as it is in the database.
    pub(crate) fn load(&mut self, key: K, row: V) {
        self.rows.insert(key, row);
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.rows.get(key)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.rows.iter()
    }

    pub(crate) fn put(&mut self, key: K, row: V) {
        let before = self.rows.insert(key.clone(), row);
        self.undo_log.push((key, before));
    }

    /// The row need not have been loaded.
    pub(crate) fn delete(&mut self, key: K) {
        let before = self.rows.remove(&key);
        self.undo_log.push((key, before));
    }

    fn roll_back_to(&mut self, length: usize) {
        for (key, before) in self.undo_log.drain(length..).rev() {
            match before {
                Some(row) => self.rows.insert(key, row),
                None => self.rows.remove(&key),
            };
        }
    }

    fn into_changes(mut self) -> TableChanges<K, V> {
        let changed: BTreeSet<K> = self.undo_log.into_iter().map(|(key, _)| key).collect();
        let mut changes = TableChanges::default();
        for key in changed {
            match self.rows.remove(&key) {
                Some(row) => changes.put.push((key, row)),
                None => changes.deleted.push(key),
            }
        }
        changes
    }
}

/// What a backend has found at the front of a queue, among its jobs of one state.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct QueueFront {
    /// If as many jobs were due as were asked for, this is the time and sequence of the last one loaded.
    /// More may follow it.
    pub(crate) cut_after: Option<(Timestamp, u64)>,
    /// When the first job that isn't due yet will be.
    pub(crate) next_due_at: Option<Timestamp>,
}

/// All that a group of transactions works on.
#[derive(Debug, Default)]
pub(crate) struct Rows {
    pub(crate) collections: Table<(CollectionKind, Name), Collection>,
    pub(crate) jobs: Table<JobId, Job>,
    pub(crate) blobs: Table<(JobId, BlobPart), Bytes>,
    /// A loaded event has no header or body.
    pub(crate) events: Table<(Name, u64), Event>,
    /// A loaded entry has no value unless that is short.
    pub(crate) entries: Table<(Name, String), Entry>,
    pub(crate) cleared_keyspaces: Vec<Name>,
    pub(crate) wakeups: Vec<Wakeup>,
    pub(crate) fronts: HashMap<(Name, JobState), QueueFront>,
    /// How much may still be written before the disk's reserve is reached, if the backend can tell.
    pub(crate) free_bytes: Option<u64>,
}

/// A point to which [`Rows`] can be rolled back.
pub(crate) struct Savepoint {
    collections: usize,
    jobs: usize,
    blobs: usize,
    events: usize,
    entries: usize,
    cleared_keyspaces: usize,
    wakeups: usize,
    free_bytes: Option<u64>,
}

impl Rows {
    pub(crate) fn load_collection(&mut self, collection: Collection) {
        self.collections.load((collection.kind, collection.name.clone()), collection);
    }

    /// Takes the first due jobs of one state, in order, each with its body if that is small.
    pub(crate) fn load_front(
        &mut self,
        queue: &Name,
        state: JobState,
        asked_for: usize,
        due_jobs: Vec<(Job, Option<Bytes>)>,
        next_due_at: Option<Timestamp>,
    ) {
        let last_if_full = due_jobs.last().filter(|_| due_jobs.len() >= asked_for);
        let cut_after = last_if_full.map(|(job, _)| (job.due_at, job.sequence));
        self.fronts.insert((queue.clone(), state), QueueFront { cut_after, next_due_at });

        for (job, body) in due_jobs {
            if let Some(body) = body {
                self.blobs.load((job.id, BlobPart::Body), body);
            }
            self.jobs.load(job.id, job);
        }
    }

    pub(crate) fn load_event_size(&mut self, log: &Name, sequence: u64, counted_bytes: u64) {
        let event = Event {
            sequence,
            created_at: Timestamp::UNIX_EPOCH,
            header: Bytes::new(),
            body: Bytes::new(),
            counted_bytes,
        };
        self.events.load((log.clone(), sequence), event);
    }

    pub(crate) fn savepoint(&self) -> Savepoint {
        Savepoint {
            collections: self.collections.undo_log.len(),
            jobs: self.jobs.undo_log.len(),
            blobs: self.blobs.undo_log.len(),
            events: self.events.undo_log.len(),
            entries: self.entries.undo_log.len(),
            cleared_keyspaces: self.cleared_keyspaces.len(),
            wakeups: self.wakeups.len(),
            free_bytes: self.free_bytes,
        }
    }

    pub(crate) fn roll_back_to(&mut self, savepoint: &Savepoint) {
        self.collections.roll_back_to(savepoint.collections);
        self.jobs.roll_back_to(savepoint.jobs);
        self.blobs.roll_back_to(savepoint.blobs);
        self.events.roll_back_to(savepoint.events);
        self.entries.roll_back_to(savepoint.entries);
        self.cleared_keyspaces.truncate(savepoint.cleared_keyspaces);
        self.wakeups.truncate(savepoint.wakeups);
        self.free_bytes = savepoint.free_bytes;
    }

    pub(crate) fn into_changes(self) -> Changes {
        Changes {
            cleared_keyspaces: self.cleared_keyspaces,
            collections: self.collections.into_changes(),
            jobs: self.jobs.into_changes(),
            blobs: self.blobs.into_changes(),
            events: self.events.into_changes(),
            entries: self.entries.into_changes(),
            wakeups: self.wakeups.into_iter().collect(),
        }
    }
}

/// No key is in both lists, or twice in either.
#[derive(Debug)]
pub(crate) struct TableChanges<K, V> {
    pub(crate) put: Vec<(K, V)>,
    pub(crate) deleted: Vec<K>,
}

impl<K, V> Default for TableChanges<K, V> {
    fn default() -> Self {
        Self { put: Vec::new(), deleted: Vec::new() }
    }
}

/// What a backend is to save.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    /// These lose all their keys, before `entries` is saved.
    pub(crate) cleared_keyspaces: Vec<Name>,
    pub(crate) collections: TableChanges<(CollectionKind, Name), Collection>,
    pub(crate) jobs: TableChanges<JobId, Job>,
    pub(crate) blobs: TableChanges<(JobId, BlobPart), Bytes>,
    pub(crate) events: TableChanges<(Name, u64), Event>,
    pub(crate) entries: TableChanges<(Name, String), Entry>,
    pub(crate) wakeups: BTreeSet<Wakeup>,
}
