//! A histogram of times that requests add to without a lock.

use std::{
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

/// Each doubling is split into this many buckets of equal width.
const BUCKETS_PER_DOUBLING: u32 = 8;
/// Times are counted in microseconds, up to `u32::MAX`, which is over an hour.
const BUCKET_COUNT: usize = bucket_index(u32::MAX) as usize + 1;

/// The counters are `SeqCst`, like the others in `call_counts.rs`.
#[derive(Debug)]
pub(super) struct LatencyHistogram {
    buckets: [AtomicU32; BUCKET_COUNT],
}

impl LatencyHistogram {
    pub(super) fn new() -> Self {
        Self { buckets: [const { AtomicU32::new(0) }; BUCKET_COUNT] }
    }

    pub(super) fn record(&self, micros: u32) {
        self.buckets[bucket_index(micros) as usize].fetch_add(1, SeqCst);
    }

    /// The shortest time and the count of each bucket that has any. It resets the counts.
    pub(super) fn take(&self) -> Vec<(Duration, u64)> {
        let mut taken = Vec::new();
        for (index, bucket) in (0..).zip(&self.buckets) {
            if bucket.load(SeqCst) > 0 {
                let from = Duration::from_micros(bucket_start(index).into());
                taken.push((from, bucket.swap(0, SeqCst).into()));
            }
        }
        taken
    }
}

/// The four leading bits of a time, and their position, choose its bucket.
const fn bucket_index(micros: u32) -> u32 {
    if micros < BUCKETS_PER_DOUBLING {
        return micros;
    }
    let dropped_bits = micros.ilog2() - BUCKETS_PER_DOUBLING.ilog2();
    dropped_bits * BUCKETS_PER_DOUBLING + (micros >> dropped_bits)
}

fn bucket_start(index: u32) -> u32 {
    if index < BUCKETS_PER_DOUBLING {
        return index;
    }
    let dropped_bits = index / BUCKETS_PER_DOUBLING - 1;
    (BUCKETS_PER_DOUBLING + index % BUCKETS_PER_DOUBLING) << dropped_bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_starts_at_most_an_eighth_below_each_of_its_times() {
        let around_doublings = (1..32).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for micros in (0..5000).chain(around_doublings).chain([u32::MAX]) {
            let start = bucket_start(bucket_index(micros));
            assert!(start <= micros && micros - start <= start / 8, "{micros} is in the bucket from {start}");
        }
    }
}
