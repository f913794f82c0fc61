//! A hash table that is read without locks and changed one bucket at a time.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use smallvec::SmallVec;

const INITIAL_BUCKETS: usize = 64;

type Bucket<T> = SmallVec<[(u64, T); 1]>;

/// Maps hashes to any number of values. Writers must take turns.
///
/// Each bucket is an immutable snapshot, so a change copies a few entries whatever the size of
/// the table. A reader that started before the table grew finishes in the old one.
pub(crate) struct Table<T> {
    buckets: ArcSwap<Box<[ArcSwapOption<Bucket<T>>]>>,
}

pub(crate) struct Reader<'a, T>(&'a [ArcSwapOption<Bucket<T>>]);

impl<T> Reader<'_, T> {
    pub(crate) fn for_each(&self, key: u64, mut visit: impl FnMut(&T)) {
        if let Some(bucket) = &*self.0[key as usize & (self.0.len() - 1)].load() {
            bucket.iter().filter(|entry| entry.0 == key).for_each(|entry| visit(&entry.1));
        }
    }
}

impl<T: Clone> Table<T> {
    pub(crate) fn new() -> Self {
        Self {
            buckets: ArcSwap::from_pointee((0..INITIAL_BUCKETS).map(|_| ArcSwapOption::empty()).collect()),
        }
    }

    pub(crate) fn read<R>(&self, read: impl FnOnce(&Reader<'_, T>) -> R) -> R {
        read(&Reader(&self.buckets.load()))
    }

    pub(crate) fn insert(&self, key: u64, value: T) {
        self.edit(key, |bucket| bucket.push((key, value)));
    }

    pub(crate) fn remove(&self, key: u64, is_it: impl Fn(&T) -> bool) {
        self.edit(key, |bucket| bucket.retain(|entry| entry.0 != key || !is_it(&entry.1)));
    }

    fn edit(&self, key: u64, edit: impl FnOnce(&mut Bucket<T>)) {
        let buckets = self.buckets.load();
        let slot = &buckets[key as usize & (buckets.len() - 1)];
        let mut bucket = slot.load().as_deref().cloned().unwrap_or_default();
        edit(&mut bucket);
        slot.store(seal(bucket));
    }

    /// Grows the table until `entries` fill at most half of it.
    pub(crate) fn reserve(&self, entries: usize) {
        let old = self.buckets.load();
        if entries * 2 <= old.len() {
            return;
        }
        let size = (entries * 2).next_power_of_two();
        let mut buckets = vec![Bucket::new(); size];
        for bucket in old.iter().filter_map(ArcSwapOption::load_full) {
            bucket.iter().for_each(|entry| buckets[entry.0 as usize & (size - 1)].push(entry.clone()));
        }
        self.buckets
            .store(Arc::new(buckets.into_iter().map(|bucket| ArcSwapOption::new(seal(bucket))).collect()));
    }
}

fn seal<T>(mut bucket: Bucket<T>) -> Option<Arc<Bucket<T>>> {
    bucket.shrink_to_fit();
    (!bucket.is_empty()).then(|| Arc::new(bucket))
}
