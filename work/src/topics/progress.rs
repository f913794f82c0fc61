//! The set of a topic's events that a trigger has finished. Its JSON is part of the durable format.

use serde::{Deserialize, Serialize};

use super::bounds::Bounds;

/// The numbers of finished events. Its size grows with the gaps between them, and not with their count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Every event up to and including this one is finished.
    floor: u64,
    /// The first and last numbers of each run of finished events above the floor, in order. No run
    /// touches another, or the floor.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    finished: Vec<(u64, u64)>,
}

impl Progress {
    pub(super) fn after(floor: u64) -> Self {
        Self { floor, finished: Vec::new() }
    }

    /// The number up to which every event is finished.
    pub fn floor(&self) -> u64 {
        self.floor
    }

    /// Whether this event is finished.
    pub fn is_finished(&self, sequence: u64) -> bool {
        let index = self.finished.partition_point(|&(_, last)| last < sequence);
        sequence <= self.floor || self.finished.get(index).is_some_and(|&(first, _)| first <= sequence)
    }

    /// Adds one event.
    pub fn finish(&mut self, sequence: u64) {
        self.add_run(sequence, sequence);
    }

    /// Adds every event up to and including this one.
    pub fn finish_through(&mut self, sequence: u64) {
        self.add_run(0, sequence);
    }

    /// How many of a topic's events are not finished.
    pub fn lag(&self, bounds: Bounds) -> u64 {
        let mut progress = self.clone();
        progress.finish_through(bounds.trimmed);
        let above_floor: u64 = progress.finished.iter().map(|(first, last)| last - first + 1).sum();
        bounds.head.saturating_sub(progress.floor + above_floor)
    }

    fn add_run(&mut self, mut first: u64, mut last: u64) {
        // The runs from `start` to `end` overlap the new one or touch it, and become part of it.
        let start = self.finished.partition_point(|run| run.1 + 1 < first);
        let end = self.finished.partition_point(|run| run.0 <= last + 1);
        for run in self.finished.drain(start..end) {
            first = first.min(run.0);
            last = last.max(run.1);
        }

        if first <= self.floor + 1 {
            self.floor = self.floor.max(last);
        } else {
            self.finished.insert(start, (first, last));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut progress = Progress::default();
            let mut model = BTreeSet::new();
            for _ in 0..60 {
                let sequence = random.u64(1..=40);
                if random.u8(..20) == 0 {
                    progress.finish_through(sequence);
                    model.extend(1..=sequence);
                } else {
                    progress.finish(sequence);
                    model.insert(sequence);
                }

                let unfinished: Vec<u64> = (1..=41).filter(|number| !model.contains(number)).collect();
                assert!((1..=41).all(|number| progress.is_finished(number) == model.contains(&number)));
                assert_eq!(progress.floor(), unfinished[0] - 1, "seed {seed}");
                assert!(progress.finished.len() < unfinished.len(), "seed {seed}");
                let lag = unfinished.iter().filter(|number| **number > 10).count() as u64;
                assert_eq!(progress.lag(Bounds { trimmed: 10, head: 41 }), lag, "seed {seed}");
            }
        }
    }

    #[test]
    fn its_stored_form_is_stable() {
        let mut progress = Progress::after(3);
        [5, 6, 9].into_iter().for_each(|sequence| progress.finish(sequence));
        assert_eq!(serde_json::to_string(&progress).unwrap(), r#"{"floor":3,"finished":[[5,6],[9,9]]}"#);
    }
}
