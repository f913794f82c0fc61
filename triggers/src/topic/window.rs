//! The unfinished events that a consumer holds in memory, and the order in which they may start.
//!
//! An event leaves once its outcome is committed, and only then may the next one with its key start.
//! Finished events take no room, so the others can go on far beyond one that is slow.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fissile_durable::Event;
use fissile_work::topics::EventHeader;

/// How many events may wait for an earlier one with their key, beside those in flight.
const MAX_WAITING_EVENTS: usize = 1000;
/// Nothing more is read once the events have this size.
const MAX_BYTES: u64 = 32 << 20;

pub(super) struct Window {
    parallelism: usize,
    events: BTreeMap<u64, Held>,
    bytes: u64,
    /// The events of each key. The first is ready or in flight, and the others wait for it.
    by_key: HashMap<String, BTreeSet<u64>>,
    ready: BTreeSet<u64>,
    in_flight: usize,
}

struct Held {
    event: Event,
    key: String,
    is_in_flight: bool,
}

impl Window {
    pub(super) fn new(parallelism: usize) -> Self {
        Self {
            parallelism,
            events: BTreeMap::new(),
            bytes: 0,
            by_key: HashMap::new(),
            ready: BTreeSet::new(),
            in_flight: 0,
        }
    }

    /// How many events to read. It is 0 unless there is a free place in flight and no event to take it.
    pub(super) fn wanted(&self) -> usize {
        if self.in_flight >= self.parallelism || !self.ready.is_empty() || self.bytes >= MAX_BYTES {
            return 0;
        }
        (self.parallelism + MAX_WAITING_EVENTS).saturating_sub(self.events.len())
    }

    /// Adds an event that is newer than all the others.
    pub(super) fn push(&mut self, event: Event) {
        let sequence = event.sequence;
        let key = EventHeader::of(&event).key;
        if !self.by_key.contains_key(&key) {
            self.ready.insert(sequence);
        }
        if !key.is_empty() {
            self.by_key.entry(key.clone()).or_default().insert(sequence);
        }
        self.bytes += event.counted_bytes;
        self.events.insert(sequence, Held { event, key, is_in_flight: false });
    }

    /// The oldest event that may start, which is in flight from now until it is removed.
    pub(super) fn start_next(&mut self) -> Option<Event> {
        if self.in_flight >= self.parallelism {
            return None;
        }
        let held = self.events.get_mut(&self.ready.pop_first()?)?;
        held.is_in_flight = true;
        self.in_flight += 1;
        Some(held.event.clone())
    }

    /// The numbers of its events, in order.
    pub(super) fn sequences(&self) -> Vec<u64> {
        self.events.keys().copied().collect()
    }

    pub(super) fn remove(&mut self, sequence: u64) {
        let Some(held) = self.events.remove(&sequence) else { return };
        self.bytes -= held.event.counted_bytes;
        self.in_flight -= usize::from(held.is_in_flight);
        self.ready.remove(&sequence);

        let Some(same_key) = self.by_key.get_mut(&held.key) else { return };
        same_key.remove(&sequence);
        match same_key.first() {
            Some(&next) if next > sequence => _ = self.ready.insert(next),
            // An earlier event still has the key's turn.
            Some(_) => {}
            None => _ = self.by_key.remove(&held.key),
        }
    }
}
