//! The calls that routers report, summed for the routes that have a canary.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fissile_protocol::feed::RouteCalls;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) calls: u64,
    pub(super) errors: u64,
}

/// By route id: the function that is on trial there, and how it has done.
#[derive(Clone, Default)]
pub(crate) struct Calls(Arc<Mutex<HashMap<String, (String, Tally)>>>);

/// One canary's hold on a route. Counting ends when it is dropped.
pub(super) struct Trial {
    calls: Calls,
    route: String,
}

impl Calls {
    pub(crate) fn record(&self, reported: &[RouteCalls]) {
        for RouteCalls { route, function, calls, errors } in reported {
            if let Some((on_trial, tally)) = self.lock().get_mut(route)
                && function.as_ref().is_some_and(|function| function.name == *on_trial)
            {
                tally.calls = tally.calls.saturating_add(*calls);
                tally.errors = tally.errors.saturating_add(*errors);
            }
        }
    }

    /// Starts counting, unless another canary has the route.
    pub(super) fn begin(&self, route: String, function: &str) -> Option<Trial> {
        let mut routes = self.lock();
        let Entry::Vacant(entry) = routes.entry(route.clone()) else { return None };
        entry.insert((function.to_owned(), Tally::default()));
        Some(Trial { calls: self.clone(), route })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, (String, Tally)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Trial {
    /// What has been counted since the last time.
    pub(super) fn take(&self) -> Tally {
        self.calls.lock().get_mut(&self.route).map(|(_, tally)| std::mem::take(tally)).unwrap_or_default()
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.calls.lock().remove(&self.route);
    }
}
