//! The latest items of many owners in bounded memory, where a noisy owner can't push out a quiet one.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use jiff::Timestamp;

/// What an item, and an owner, cost beside their text.
const ITEM_OVERHEAD: usize = 96;
const OWNER_OVERHEAD: usize = 256;

pub(super) struct Shelf<K, T> {
    total: usize,
    per_owner: usize,
    rings: HashMap<K, Ring<T>>,
    used: usize,
    serial: i64,
}

pub(super) struct Entry<T> {
    /// When it was put here, in microseconds, moved on if need be to be above every earlier one.
    pub(super) serial: i64,
    pub(super) item: T,
    cost: usize,
}

struct Ring<T> {
    entries: VecDeque<Entry<T>>,
    cost: usize,
}

impl<T> Ring<T> {
    /// Drops the oldest entries while they are unwanted, and returns their cost.
    fn trim(&mut self, unwanted: impl Fn(usize, &Entry<T>) -> bool) -> usize {
        let before = self.cost;
        while let Some(entry) = self.entries.pop_front_if(|entry| unwanted(self.cost, entry)) {
            self.cost -= entry.cost;
        }
        before - self.cost
    }
}

impl<K: Hash + Eq + Clone, T> Shelf<K, T> {
    /// Both limits are in bytes.
    pub(super) fn new(total: usize, per_owner: usize) -> Self {
        Self { total, per_owner, rings: HashMap::new(), used: 0, serial: 0 }
    }

    pub(super) fn put(&mut self, owner: &K, item: T, bytes: usize, now: Timestamp) {
        self.serial = now.as_microsecond().max(self.serial + 1);
        let ring = self.rings.entry(owner.clone()).or_insert_with(|| {
            self.used += OWNER_OVERHEAD;
            Ring { entries: VecDeque::new(), cost: OWNER_OVERHEAD }
        });
        let cost = bytes + ITEM_OVERHEAD;
        ring.entries.push_back(Entry { serial: self.serial, item, cost });
        ring.cost += cost;
        self.used = self.used + cost - ring.trim(|cost, _| cost > self.per_owner);
        if self.used > self.total {
            self.make_room();
        }
    }

    /// Cuts the largest owners down to a common size. It frees a quarter, so that it is seldom needed.
    fn make_room(&mut self) {
        let mut size = self.per_owner;
        while self.used > self.total / 4 * 3 {
            size = size / 8 * 7;
            self.trim(|cost, _| cost > size);
        }
    }

    /// Drops what was put here before `oldest`.
    pub(super) fn expire(&mut self, oldest: Timestamp) {
        self.trim(|_, entry| entry.serial < oldest.as_microsecond());
    }

    fn trim(&mut self, unwanted: impl Fn(usize, &Entry<T>) -> bool) {
        self.rings.retain(|_, ring| {
            self.used -= ring.trim(&unwanted);
            ring.entries.shrink_to(ring.entries.len() * 2);
            self.used -= if ring.entries.is_empty() { ring.cost } else { 0 };
            !ring.entries.is_empty()
        });
    }

    /// Oldest first.
    pub(super) fn of(&self, owner: &K) -> impl DoubleEndedIterator<Item = &Entry<T>> + use<'_, K, T> {
        self.rings.get(owner).into_iter().flat_map(|ring| &ring.entries)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Entry<T>> {
        self.rings.values().flat_map(|ring| &ring.entries)
    }

    /// No entry has a higher one.
    pub(super) fn serial(&self) -> i64 {
        self.serial
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn floods_stay_within_the_limits_and_spare_a_quiet_owner() {
        let mut shelf = Shelf::new(100_000, 20_000);
        shelf.put(&0, 0, 100, at(1));
        for number in 0..50_000 {
            shelf.put(&(1 + number % 20), number, 100, at(2));
            assert!(shelf.used <= 100_000);
        }
        assert_eq!(shelf.of(&0).count(), 1);
        assert_eq!(shelf.of(&20).next_back().unwrap().item, 49_999);
        let kept = shelf.all().count();
        assert_eq!(shelf.used, kept * (100 + ITEM_OVERHEAD) + 21 * OWNER_OVERHEAD);
        assert!(kept > 300, "{kept}");

        (0..1000).for_each(|number| shelf.put(&1, number, 100, at(3)));
        assert!(shelf.of(&1).count() * (100 + ITEM_OVERHEAD) <= 20_000);
    }

    #[test]
    fn old_items_and_their_owners_go() {
        let mut shelf = Shelf::new(100_000, 20_000);
        [(1, 10), (2, 10), (2, 30)]
            .into_iter()
            .for_each(|(owner, time)| shelf.put(&owner, time, 0, at(time)));
        shelf.expire(at(20));
        assert_eq!(shelf.all().map(|entry| entry.item).collect::<Vec<_>>(), [30]);
        shelf.expire(at(40));
        assert_eq!((shelf.used, shelf.rings.len()), (0, 0));
    }
}
