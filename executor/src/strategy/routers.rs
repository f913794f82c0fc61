//! Routers coming, reporting and going.

use std::collections::BTreeSet;
use std::sync::Arc;

use fissile_protocol::feed::{Change, Report};
use tokio::time::Instant;

use super::timers::Timer;
use super::{Epoch, RECONNECT_GRACE, Strategy};
use crate::Name;

/// The name that a router gives itself for one run. It stays the same when it reconnects.
pub(crate) type RouterId = Arc<str>;

#[derive(Default)]
pub(super) struct Routers {
    pub(super) connected: BTreeSet<RouterId>,
    /// Recently disconnected. They may still be serving from their last state.
    pub(super) lost: BTreeSet<RouterId>,
}

impl Strategy {
    /// Adds a router and returns its snapshot. Call it right after [`settle`](Self::settle).
    pub(crate) fn join(&mut self, now: Instant, router: &RouterId) -> Vec<Change> {
        self.cx.now = now;
        self.forget_router(router);
        self.cx.routers.connected.insert(router.clone());
        let mut snapshot = Vec::new();
        for function in self.functions.values_mut() {
            function.introduce(router, &mut snapshot);
        }
        snapshot
    }

    pub(super) fn report(&mut self, router: &RouterId, seen: Epoch, report: Report) {
        if !self.cx.routers.connected.contains(router) {
            return;
        }
        for load in report.loads {
            let Some(name) = load.function.as_ref().map(Name::from) else { continue };
            self.with(&name, |function, cx| function.record(router, seen, &load, cx));
        }
        for id in report.drained {
            let Some((name, instance)) = self.cx.endpoints.get(&id).cloned() else { continue };
            self.with(&name, |function, cx| function.drained(instance, router, cx));
        }
        for yielded in report.yielded {
            let Some((name, instance)) = self.cx.endpoints.get(&yielded.id).cloned() else { continue };
            self.with(&name, |function, _| function.yielded(instance, router, yielded.slots));
        }
    }

    pub(super) fn lose_router(&mut self, router: &RouterId) {
        if !self.cx.routers.connected.remove(router) {
            return;
        }
        self.cx.routers.lost.insert(router.clone());
        self.cx.timers.set(Timer::Router(router.clone()), Some(self.cx.now + RECONNECT_GRACE));
        for (name, function) in &mut self.functions {
            if function.lose_router(router, &mut self.cx) {
                self.touched.insert(name.clone());
            }
        }
    }

    /// Stops believing a lost router's last figures.
    pub(super) fn forget_router(&mut self, router: &RouterId) {
        if !self.cx.routers.lost.remove(router) {
            return;
        }
        self.cx.timers.set(Timer::Router(router.clone()), None);
        for (name, function) in &mut self.functions {
            if function.forget_demand(router, self.cx.now) {
                self.touched.insert(name.clone());
            }
        }
    }
}
