//! Which keys the latest changes had, for routers that resume.

use std::collections::VecDeque;

use crate::key::Key;

/// A router that has missed more than this has its digests compared instead.
const MAX_RECORDS: usize = 100_000;

pub(crate) struct Record {
    pub(crate) key: Key,
    /// What the change added to its bucket's digest.
    pub(crate) difference: u64,
}

#[derive(Default)]
pub(crate) struct History {
    latest: VecDeque<Record>,
    /// How many changes there have ever been.
    total: u64,
}

impl History {
    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    pub(crate) fn push(&mut self, record: Record) {
        if self.latest.len() == MAX_RECORDS {
            self.latest.pop_front();
        }
        self.latest.push_back(record);
        self.total += 1;
    }

    /// The changes that came after the first `changes`, unless some of them have been forgotten.
    pub(crate) fn since(&self, changes: u64) -> Option<impl Iterator<Item = &Record>> {
        let missed = usize::try_from(self.total.checked_sub(changes)?).ok()?;
        let first_missed = self.latest.len().checked_sub(missed)?;
        Some(self.latest.range(first_missed..))
    }
}
