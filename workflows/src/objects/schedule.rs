//! A queue of work for each run, in which repeated requests count as one.

use std::collections::{BTreeSet, HashMap, HashSet};

use fissile_durable::JobId;
use tokio::time::Instant;

/// Of the work that is due, the urgent goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Urgent,
    Normal,
}

/// It hands a run out to one worker at a time. A request that comes meanwhile waits until that one is done.
pub(super) struct Schedule {
    max_running: usize,
    running: HashSet<JobId>,
    requests: HashMap<JobId, (Priority, Instant)>,
    /// For each priority, the requests of the runs that are not running.
    waiting: [BTreeSet<(Instant, JobId)>; 2],
}

impl Schedule {
    pub(super) fn new(max_running: usize) -> Self {
        Self { max_running, running: HashSet::new(), requests: HashMap::new(), waiting: Default::default() }
    }

    /// Of two requests for a run, the higher priority and the earlier time count.
    pub(super) fn request(&mut self, id: JobId, priority: Priority, due: Instant) {
        let (priority, due) = match self.cancel(id) {
            Some((old_priority, old_due)) => (priority.min(old_priority), due.min(old_due)),
            None => (priority, due),
        };
        self.requests.insert(id, (priority, due));
        if !self.running.contains(&id) {
            self.waiting[priority as usize].insert((due, id));
        }
    }

    pub(super) fn has_request(&self, id: JobId) -> bool {
        self.requests.contains_key(&id)
    }

    /// Withdraws a run's request, and gives it.
    pub(super) fn cancel(&mut self, id: JobId) -> Option<(Priority, Instant)> {
        let (priority, due) = self.requests.remove(&id)?;
        self.waiting[priority as usize].remove(&(due, id));
        Some((priority, due))
    }

    /// A run that is due, if a worker is free. It counts as running until [`finish`](Self::finish).
    pub(super) fn take(&mut self, now: Instant) -> Option<JobId> {
        if self.running.len() >= self.max_running {
            return None;
        }
        let (_, id) = *self.waiting.iter().filter_map(BTreeSet::first).find(|(due, _)| *due <= now)?;
        self.cancel(id);
        self.running.insert(id);
        Some(id)
    }

    pub(super) fn finish(&mut self, id: JobId) {
        self.running.remove(&id);
        if let Some(&(priority, due)) = self.requests.get(&id) {
            self.waiting[priority as usize].insert((due, id));
        }
    }

    /// When [`take`](Self::take) will next give a run, unless something changes.
    pub(super) fn next_due(&self) -> Option<Instant> {
        let earliest = self.waiting.iter().filter_map(BTreeSet::first).map(|(due, _)| *due).min();
        earliest.filter(|_| self.running.len() < self.max_running)
    }
}
