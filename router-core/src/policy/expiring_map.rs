//! A map of bounded size, whose values are of no use after a time.
//!
//! When it is full, it drops the values that would expire first. Keys are hashes, and times are the router's
//! nanoseconds.

use std::collections::HashMap;

use parking_lot::{Mutex, MutexGuard};

const SHARDS: usize = 16;
/// A shard this small is not worth a look for expired values.
const MIN_BYTES_TO_PRUNE: usize = 4096;

pub(super) trait Expiring {
    fn expires_at(&self) -> u64;

    /// About how much memory it takes, with its share of the map. This must not change while it is there.
    fn bytes(&self) -> usize;
}

pub(super) struct ExpiringMap<V> {
    shards: [Mutex<Shard<V>>; SHARDS],
}

pub(super) struct Shard<V> {
    values: HashMap<u64, V, foldhash::fast::RandomState>,
    bytes: usize,
    max_bytes: usize,
    /// Pruning when the shard has doubled costs O(1) for each value.
    prune_at_bytes: usize,
}

impl<V: Expiring> ExpiringMap<V> {
    pub(super) fn new(max_bytes: usize) -> Self {
        let max_bytes = max_bytes / SHARDS;
        let shard =
            |_| Mutex::new(Shard { values: HashMap::default(), bytes: 0, max_bytes, prune_at_bytes: 0 });
        Self { shards: std::array::from_fn(shard) }
    }

    /// Locks the part of the map that this key belongs in.
    pub(super) fn shard_of(&self, key: u64) -> MutexGuard<'_, Shard<V>> {
        self.shards[key as usize % SHARDS].lock()
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().values.len()).sum()
    }
}

impl<V: Expiring> Shard<V> {
    /// The value may have expired.
    pub(super) fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.values.get_mut(&key)
    }

    pub(super) fn insert(&mut self, key: u64, value: V, now: u64) {
        if self.bytes + value.bytes() > self.prune_at_bytes {
            self.prune(now);
        }
        self.bytes += value.bytes();
        if let Some(replaced) = self.values.insert(key, value) {
            self.bytes -= replaced.bytes();
        }
    }

    /// Leaves the shard at most half full.
    fn prune(&mut self, now: u64) {
        let mut unexpired: Vec<_> =
            self.values.drain().filter(|(_, value)| value.expires_at() > now).collect();
        unexpired.sort_unstable_by_key(|(_, value)| value.expires_at());

        self.bytes = 0;
        while let Some((key, value)) = unexpired.pop()
            && self.bytes + value.bytes() <= self.max_bytes / 2
        {
            self.bytes += value.bytes();
            self.values.insert(key, value);
        }
        self.values.shrink_to(2 * self.values.len());
        self.prune_at_bytes = (2 * self.bytes).max(MIN_BYTES_TO_PRUNE);
    }
}
