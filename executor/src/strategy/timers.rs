//! When the strategy must run again although nothing has happened.

use std::collections::{BTreeSet, HashMap};

use fissile_feed_log::RouterId;
use tokio::time::Instant;

use crate::Name;

/// What a timer is for. Each function, alias, pool and lost router has at most one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Timer {
    Function(Name),
    Alias(Name),
    Pool(Name),
    LostRouter(RouterId),
}

#[derive(Default)]
pub(super) struct Timers {
    deadlines: HashMap<Timer, Instant>,
    earliest_first: BTreeSet<(Instant, Timer)>,
}

impl Timers {
    /// Sets or moves a timer, or clears it if there is no deadline.
    pub(super) fn set(&mut self, timer: Timer, deadline: Option<Instant>) {
        if let Some(old_deadline) = self.deadlines.remove(&timer) {
            self.earliest_first.remove(&(old_deadline, timer.clone()));
        }
        if let Some(deadline) = deadline {
            self.deadlines.insert(timer.clone(), deadline);
            self.earliest_first.insert((deadline, timer));
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.earliest_first.first().map(|(deadline, _)| *deadline)
    }

    /// Removes and returns the earliest timer, if it is due.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        if self.next_deadline()? > now {
            return None;
        }
        let (_, timer) = self.earliest_first.pop_first()?;
        self.deadlines.remove(&timer);
        Some(timer)
    }
}

/// Collects the deadlines that a function or a pool meets while it is reconciled. The earliest of
/// them becomes its [`Timer`].
#[derive(Default)]
pub(crate) struct NextWakeup {
    earliest: Option<Instant>,
}

impl NextWakeup {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.earliest
    }

    /// Asks to be reconciled again no later than `deadline`.
    pub(super) fn schedule(&mut self, deadline: Instant) {
        if self.earliest.is_none_or(|earliest| deadline < earliest) {
            self.earliest = Some(deadline);
        }
    }

    /// Returns whether `deadline` has come, and schedules it if it hasn't.
    pub(super) fn is_due_else_schedule(&mut self, deadline: Instant, now: Instant) -> bool {
        let is_due = now >= deadline;
        if !is_due {
            self.schedule(deadline);
        }
        is_due
    }

    /// Clears an optional deadline that has come, and schedules one that hasn't. Returns whether it
    /// cleared one.
    pub(super) fn expire(&mut self, deadline: &mut Option<Instant>, now: Instant) -> bool {
        deadline.take_if(|deadline| self.is_due_else_schedule(*deadline, now)).is_some()
    }
}
