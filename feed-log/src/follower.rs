//! One router's stream: it packs the router's snapshot, and then its mailbox, into numbered updates.

use std::{collections::BTreeSet, fmt, sync::Arc, vec};

use bytes::Bytes;
use fissile_protocol::feed::{BUCKETS, Bucket, Buckets, Digest, Part, Position};
use tokio::sync::Notify;

use crate::{
    Ended, Epoch, FeedLog,
    catch_up::CatchUp,
    entry::{Entry, Mark},
    mailboxes::MailboxId,
};

/// More changes than this are split over several updates. Each stream keeps a buffer as large as its largest.
const MAX_UPDATE_BYTES: usize = 64 * 1024;

/// On the wire this is a [`feed::Update`](fissile_protocol::feed::Update). Its changes are encoded already.
#[derive(Clone, prost::Message)]
pub struct EncodedUpdate {
    /// The update's number on its stream.
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    #[prost(enumeration = "Part", tag = "2")]
    part: i32,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    changes: Vec<Bytes>,
    #[prost(message, optional, tag = "4")]
    position: Option<Position>,
    #[prost(message, repeated, tag = "5")]
    digests: Vec<Digest>,
    #[prost(message, optional, tag = "6")]
    replaced: Option<Buckets>,
}

/// Gives one router its updates.
pub struct Follower {
    log: FeedLog,
    mailbox: MailboxId,
    wakeup: Arc<Notify>,
    /// Set until the snapshot's last part has been given.
    snapshot_end: Option<SnapshotEnd>,
    /// Taken from the log, and not yet packed.
    unsent: vec::IntoIter<Arc<Entry>>,
    /// How far the router has got once it has those.
    end_of_unsent: Mark,
    /// What the router's digests are after the snapshot, and after each delta so far.
    digests: Vec<u64>,
    sequence: u64,
    epoch: Epoch,
}

struct SnapshotEnd {
    changed_digests: Vec<Digest>,
    replaced: Option<Buckets>,
}

impl Follower {
    pub(crate) fn new(
        log: FeedLog,
        mailbox: MailboxId,
        wakeup: Arc<Notify>,
        routers_digests: Option<Vec<u64>>,
        snapshot: CatchUp,
        end_of_snapshot: Mark,
    ) -> Self {
        let CatchUp { changes, replaced, digests } = snapshot;
        let routers_digests = routers_digests.unwrap_or_else(|| vec![0; BUCKETS]);
        let changed =
            Bucket::all().filter(|bucket| digests[bucket.index()] != routers_digests[bucket.index()]);
        let snapshot_end = SnapshotEnd {
            changed_digests: changed.map(|bucket| digest_of(bucket, &digests)).collect(),
            replaced: replaced
                .map(|buckets| Buckets { numbers: buckets.into_iter().map(u32::from).collect() }),
        };
        Self {
            log,
            mailbox,
            wakeup,
            snapshot_end: Some(snapshot_end),
            unsent: changes.into_iter(),
            end_of_unsent: end_of_snapshot,
            digests,
            sequence: 0,
            epoch: Epoch::default(),
        }
    }

    /// Waits until [`next_update`](Self::next_update) would give more than a heartbeat. Cancel-safe.
    pub async fn wait_for_changes(&mut self) {
        while !self.has_changes() {
            self.wakeup.notified().await;
        }
    }

    /// Whether [`next_update`](Self::next_update) would give more than a heartbeat.
    pub fn has_changes(&mut self) -> bool {
        self.refill().is_err() || self.is_sending()
    }

    /// The next part of the snapshot, or else the changes that are waiting, or else a heartbeat.
    pub fn next_update(&mut self) -> Result<EncodedUpdate, Ended> {
        self.refill()?;
        self.sequence += 1;
        let entries = self.take_one_updates_worth();
        let changes = entries.iter().map(|entry| entry.encoded.clone()).collect();
        let mut update = EncodedUpdate { sequence: self.sequence, changes, ..EncodedUpdate::default() };

        let next_entry = self.unsent.as_slice().first();
        if self.snapshot_end.is_some() && next_entry.is_some() {
            update.part = Part::Snapshot.into();
            return Ok(update);
        }
        // A router that has only a part of a batch resumes from before it.
        let reached = next_entry.map_or(self.end_of_unsent, |entry| entry.batch_start);
        self.epoch = reached.epoch;
        update.position = Some(Position { log: self.log.id(), changes: reached.changes });

        if let Some(SnapshotEnd { changed_digests, replaced }) = self.snapshot_end.take() {
            update.part = Part::SnapshotEnd.into();
            update.digests = changed_digests;
            update.replaced = replaced;
        } else {
            update.digests = self.add_to_digests(&entries);
        }
        Ok(update)
    }

    /// The last epoch that the router has all of, once it has applied the updates so far.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    fn is_sending(&self) -> bool {
        self.snapshot_end.is_some() || !self.unsent.as_slice().is_empty()
    }

    fn refill(&mut self) -> Result<(), Ended> {
        if !self.is_sending() {
            let (waiting, end) = self.log.take_waiting(self.mailbox)?;
            self.unsent = waiting.into_iter();
            self.end_of_unsent = end;
        }
        Ok(())
    }

    fn take_one_updates_worth(&mut self) -> Vec<Arc<Entry>> {
        let mut bytes = 0;
        let fitting = self.unsent.as_slice().iter().take_while(|entry| {
            bytes += entry.encoded.len();
            bytes <= MAX_UPDATE_BYTES
        });
        // A change that is larger than that travels alone.
        let count = fitting.count().max(1);
        self.unsent.by_ref().take(count).collect()
    }

    /// Returns the digests that have changed.
    fn add_to_digests(&mut self, entries: &[Arc<Entry>]) -> Vec<Digest> {
        let mut changed = BTreeSet::new();
        for entry in entries {
            let digest = &mut self.digests[entry.bucket.index()];
            *digest = digest.wrapping_add(entry.difference);
            changed.insert(entry.bucket);
        }
        changed.into_iter().map(|bucket| digest_of(bucket, &self.digests)).collect()
    }
}

fn digest_of(bucket: Bucket, digests: &[u64]) -> Digest {
    Digest { bucket: bucket.into(), value: digests[bucket.index()] }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.log.remove_mailbox(self.mailbox);
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("sequence", &self.sequence).finish_non_exhaustive()
    }
}
