//! Lists the rows that a group of transactions depends on, so that a backend can load them all at once.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::model::{CollectionKind, JobId, Name};
use crate::write::{Message, Progress, Retry, Write};

/// A claim brings a body up to this size with its job. A larger one would hold up the whole group.
pub(crate) const INLINE_BODY_BYTES: i64 = 16 << 10;
/// A value is loaded for an increment only if it is this short. No integer is longer.
pub(crate) const COUNTER_VALUE_BYTES: i64 = 64;

#[derive(Debug, Default)]
pub(crate) struct Needs {
    /// These are locked before anything is read.
    pub(crate) namespaces: BTreeSet<String>,
    /// Collections, and their namespaces' totals.
    pub(crate) collections: BTreeSet<(CollectionKind, Name)>,
    pub(crate) jobs: BTreeSet<JobId>,
    /// The jobs that have these keys in these queues.
    pub(crate) dedup_keys: BTreeSet<(Name, Bytes)>,
    /// For each queue: this many of its first due jobs that are pending, as many that are running, and
    /// the time at which the next of each falls due.
    pub(crate) due_jobs: BTreeMap<Name, usize>,
    /// For each log: the sizes of its events up to this number.
    pub(crate) event_sizes: BTreeMap<Name, u64>,
    /// These keys, with their values only if those are short.
    pub(crate) entries: BTreeSet<(Name, String)>,
}

impl Needs {
    pub(crate) fn of(group: &[Vec<Write>]) -> Self {
        let mut needs = Self::default();
        for write in group.iter().flatten() {
            needs.add(write);
        }
        needs
    }

    fn add(&mut self, write: &Write) {
        let (kind, name) = write.collection();
        if self.collections.insert((kind, name.clone())) {
            self.collections.insert((kind, name.namespace_total()));
            self.namespaces.insert(name.namespace().to_owned());
        }
        if let Some(key) = write.key() {
            self.entries.insert((name.clone(), key.to_owned()));
        }

        match write {
            Write::Enqueue(enqueue) => {
                self.jobs.insert(enqueue.id);
                if let Some(dedup) = &enqueue.dedup {
                    self.dedup_keys.insert((name.clone(), dedup.key.clone()));
                }
            }
            Write::Claim(claim) => {
                // With at least one, even a claim for none learns whether a job is due.
                let count = self.due_jobs.entry(name.clone()).or_default();
                *count = count.saturating_add(claim.max_jobs.max(1));
            }
            Write::Renew(lease, _)
            | Write::Retry(Retry { lease, .. })
            | Write::Progress(Progress { lease, .. })
            | Write::Finish(lease, _) => {
                self.jobs.insert(lease.id);
            }
            Write::Cancel(_, id, _)
            | Write::ClaimJob(_, id, _)
            | Write::Message(Message { id, .. })
            | Write::Redrive(_, id)
            | Write::DeleteJob(_, id)
            | Write::DeleteResult(_, id) => {
                self.jobs.insert(*id);
            }
            Write::Trim(_, through) => {
                let highest = self.event_sizes.entry(name.clone()).or_default();
                *highest = (*through).max(*highest);
            }
            _ => {}
        }
    }
}
