//! What a database has to provide.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;

use crate::apply::Outcome;
use crate::clock::Clock;
use crate::error::Error;
use crate::model::{Collection, CollectionKind, Entry, Event, Job, JobId, JobState, Name, Wakeup};
use crate::rows::BlobPart;
use crate::write::Write;

#[derive(Clone, Copy)]
pub(crate) enum Order {
    Ascending,
    Descending,
}

/// A group that is on disk.
pub(crate) struct Committed {
    /// One for each transaction.
    pub(crate) outcomes: Vec<Outcome>,
    pub(crate) wakeups: BTreeSet<Wakeup>,
}

/// A range of keys, in the order of their bytes.
pub(crate) struct KeyRange {
    /// The first key that may be listed.
    pub(crate) start: Vec<u8>,
    /// The first that may not.
    pub(crate) end: Vec<u8>,
    /// Keys that have expired by this time are left out.
    pub(crate) live_at: Timestamp,
    pub(crate) with_values: bool,
    pub(crate) limit: usize,
}

impl KeyRange {
    /// The keys that begin with `prefix` and come after `after`.
    pub(crate) fn new(
        prefix: &str,
        after: Option<&str>,
        live_at: Timestamp,
        with_values: bool,
        limit: usize,
    ) -> Self {
        // A key's successor is itself with a zero byte added, and no UTF-8 text has the byte 0xff.
        let successor = after.map(|key| [key.as_bytes(), &[0]].concat());
        let start = successor.unwrap_or_default().max(prefix.as_bytes().to_vec());
        let end = [prefix.as_bytes(), &[0xff]].concat();
        Self { start, end, live_at, with_values, limit }
    }
}

/// A read sees every commit that returned before it began. Every error is [`Error::Unavailable`].
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Locks, loads, applies and saves a group as one database transaction. A store makes one
    /// such call at a time.
    async fn commit(&self, group: Vec<Vec<Write>>, clock: &Clock) -> Result<Committed, Error>;

    async fn collection(&self, kind: CollectionKind, name: &Name) -> Result<Option<Collection>, Error>;

    /// Those whose names begin with `prefix`, in order. An empty prefix includes the namespaces' totals.
    async fn collections(
        &self,
        kind: CollectionKind,
        namespace: Option<&str>,
        prefix: &str,
    ) -> Result<Vec<Collection>, Error>;

    async fn job(&self, id: JobId) -> Result<Option<Job>, Error>;

    async fn blob(&self, id: JobId, part: BlobPart) -> Result<Option<Bytes>, Error>;

    /// The entries after the number `after`. Ends with the one that reaches `max_bytes`.
    async fn journal(&self, id: JobId, after: u64, limit: usize, max_bytes: u64)
    -> Result<Vec<Bytes>, Error>;

    /// Sorted by due time and sequence, from the one that follows the pair `after` in that order.
    async fn jobs(
        &self,
        queue: &Name,
        state: JobState,
        order: Order,
        after: (i64, i64),
        limit: usize,
    ) -> Result<Vec<Job>, Error>;

    /// In the order of their ids.
    async fn dead_jobs(
        &self,
        namespace: Option<&str>,
        queue: Option<&str>,
        after: &[u8],
        limit: usize,
    ) -> Result<Vec<Job>, Error>;

    /// Ends with the event that reaches `max_bytes`.
    async fn events(&self, log: &Name, after: u64, limit: usize, max_bytes: u64)
    -> Result<Vec<Event>, Error>;

    /// The entry, even if it has expired.
    async fn entry(&self, keyspace: &Name, key: &str) -> Result<Option<Entry>, Error>;

    async fn entries(&self, keyspace: &Name, range: KeyRange) -> Result<Vec<Entry>, Error>;

    async fn expired_keys(
        &self,
        keyspace: Option<&Name>,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<(Name, String)>, Error>;
}

/// Both databases have only signed integers.
pub(crate) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The first and the last namespace to list. A range lets one plan use the index for one namespace or all.
pub(crate) fn namespace_range(namespace: Option<&str>) -> (&str, &str) {
    namespace.map_or(("", "\u{10ffff}"), |namespace| (namespace, namespace))
}
