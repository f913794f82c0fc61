//! Which events a topic has, by number and by time.

use fissile_durable::{Collection, CollectionKind, Error, Name, Store};
use jiff::Timestamp;

/// A topic has the events above `trimmed`, up to and including `head`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The number of the newest event that has been deleted.
    pub trimmed: u64,
    /// The number of the newest event that has been published.
    pub head: u64,
}

impl Bounds {
    /// Reads them from the store.
    pub async fn read(store: &Store, log: &Name) -> Result<Self, Error> {
        Ok(Self::of(&store.collection(CollectionKind::Log, log).await?))
    }

    pub(super) fn of(log: &Collection) -> Self {
        Self { trimmed: log.last_number.saturating_sub(log.items), head: log.last_number }
    }

    pub(super) fn events(self) -> u64 {
        self.head - self.trimmed
    }

    /// The number of the last event that was published before `time`, or `trimmed` if there is none.
    pub(super) async fn last_before(self, store: &Store, log: &Name, time: Timestamp) -> Result<u64, Error> {
        let mut low = self.trimmed;
        let mut high = self.head;
        // This is a binary search, but for its first look: most often, no event is old enough.
        let mut probe = low + 1;
        while low < high {
            let events = store.events(log, probe - 1, 1).await?;
            // An event that has been deleted meanwhile was one of the oldest.
            let is_before =
                events.first().is_none_or(|event| event.sequence > probe || event.created_at < time);
            if is_before {
                low = probe;
            } else {
                high = probe - 1;
            }
            probe = low + (high - low).div_ceil(2);
        }
        Ok(low)
    }
}
