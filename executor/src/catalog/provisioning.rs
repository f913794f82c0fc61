//! Turns provisioned concurrency, whose windows go by the calendar, into times on the strategy's clock.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use fissile_resources::{ExecutorType, Function, Resource};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::Name;
use crate::plan::{Provisioning, TargetChange};

/// How far ahead a plan lists changes of the target, and how many at most.
const HORIZON: Duration = Duration::from_secs(600);
const MAX_CHANGES: usize = 64;
/// A function that has windows is planned again this often. That moves the horizon on, and makes up for a
/// calendar that has been set, or has run on while the machine slept.
const REPLAN_INTERVAL: Duration = Duration::from_secs(30);

/// One moment, on both clocks.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) calendar: Timestamp,
}

impl Default for Now {
    fn default() -> Self {
        Self { instant: Instant::now(), calendar: Timestamp::now() }
    }
}

pub(super) fn plan(function: &Function, now: Now) -> Option<Provisioning> {
    let is_pooled = function.spec.executor() == ExecutorType::Poolmgr;
    let provisioned = function.spec.provisioned_concurrency.as_ref().filter(|_| is_pooled)?;
    let created = function.created().unwrap_or(Timestamp::UNIX_EPOCH);

    let mut changes = Vec::new();
    let mut time = now.calendar;
    while changes.len() < MAX_CHANGES
        && let Some(edge) = provisioned.next_edge(time, created)
        && let Ok(wait) = Duration::try_from(edge.duration_since(now.calendar))
        && wait <= HORIZON
    {
        changes.push(TargetChange { at: now.instant + wait, target: provisioned.target_at(edge, created) });
        time = edge;
    }

    Some(Provisioning {
        base: provisioned.target.try_into().unwrap_or(0),
        target: provisioned.target_at(now.calendar, created),
        changes,
        has_windows: !provisioned.windows.is_empty(),
    })
}

/// When each function that has windows is next to be planned.
#[derive(Default)]
pub(super) struct ReplanSchedule {
    by_function: HashMap<Name, Instant>,
    earliest_first: BTreeSet<(Instant, Name)>,
}

impl ReplanSchedule {
    pub(super) fn set(&mut self, function: &Name, has_windows: bool, now: Instant) {
        if let Some(due) = self.by_function.remove(function) {
            self.earliest_first.remove(&(due, function.clone()));
        }
        if has_windows {
            let due = now + REPLAN_INTERVAL;
            self.by_function.insert(function.clone(), due);
            self.earliest_first.insert((due, function.clone()));
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.earliest_first.first().map(|(due, _)| *due)
    }

    pub(super) fn due(&self, now: Instant) -> impl Iterator<Item = &Name> {
        self.earliest_first.iter().take_while(move |(due, _)| *due <= now).map(|(_, function)| function)
    }
}
