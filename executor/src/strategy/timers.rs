//! The strategy's alarms: at most one for each function, pool and lost router.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;

use super::RouterId;
use crate::Name;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Timer {
    Function(Name),
    Pool(Name),
    Router(RouterId),
}

#[derive(Default)]
pub(super) struct Timers {
    times: HashMap<Timer, Instant>,
    order: BTreeSet<(Instant, Timer)>,
}

impl Timers {
    /// Sets, moves or clears a timer.
    pub(super) fn set(&mut self, timer: Timer, time: Option<Instant>) {
        if let Some(old) = self.times.remove(&timer) {
            self.order.remove(&(old, timer.clone()));
        }
        if let Some(time) = time {
            self.times.insert(timer.clone(), time);
            self.order.insert((time, timer));
        }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.order.first().map(|(time, _)| *time)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        self.next().filter(|time| *time <= now)?;
        let (_, timer) = self.order.pop_first()?;
        self.times.remove(&timer);
        Some(timer)
    }
}
