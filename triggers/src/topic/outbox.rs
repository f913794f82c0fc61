//! Outcomes that are still to be committed to one place, which may be full.

use std::collections::BTreeMap;

use fissile_durable::Write;
use fissile_invoke::RetryPolicy;
use tokio::time::Instant;

/// A transaction takes no further outcome once it has this size.
const MAX_BATCH_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Outbox {
    /// What to write for each event, by its number.
    outcomes: BTreeMap<u64, Option<Write>>,
    /// How many transactions in a row have been refused.
    refusals: u32,
    retry_at: Option<Instant>,
}

/// The outcomes for one transaction.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) sequences: Vec<u64>,
    pub(super) writes: Vec<Write>,
}

impl Outbox {
    pub(super) fn insert(&mut self, sequence: u64, write: Option<Write>) {
        self.outcomes.insert(sequence, write);
    }

    /// Drops an outcome that has been committed, or is no longer wanted.
    pub(super) fn remove(&mut self, sequence: u64) {
        if self.outcomes.remove(&sequence).is_some() {
            self.refusals = 0;
            self.retry_at = None;
        }
    }

    /// When its outcomes are tried again, if they have been refused.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// The outcomes to commit now. They stay here until they are removed.
    pub(super) fn next_batch(&self) -> Option<Batch> {
        if self.outcomes.is_empty() || self.retry_at.is_some_and(|time| time > Instant::now()) {
            return None;
        }

        // A place that has refused several outcomes may still have room for one.
        let max_outcomes = if self.refusals > 0 { 1 } else { usize::MAX };
        let mut batch = Batch::default();
        let mut bytes = 0;
        for (sequence, write) in self.outcomes.iter().take(max_outcomes) {
            batch.sequences.push(*sequence);
            batch.writes.extend(write.clone());
            bytes += write.as_ref().map_or(0, Write::payload_bytes);
            if bytes >= MAX_BATCH_BYTES {
                break;
            }
        }
        Some(batch)
    }

    /// Puts the next batch off, unless a smaller one is yet to be tried.
    pub(super) fn refused(&mut self, batch_outcomes: usize) {
        self.refusals = self.refusals.saturating_add(1);
        if batch_outcomes == 1 {
            self.retry_at = Some(Instant::now() + RetryPolicy::fault_delay(self.refusals));
        }
    }
}
