//! The events that routers cause: they connect, report, and are lost.

use std::collections::BTreeSet;

use fissile_feed_log::{Epoch, Interest, Publication, RouterId};
use fissile_protocol::feed::Report;
use tokio::time::Instant;

use super::Strategy;
use crate::Name;
use crate::strategy::context::{Context, RECONNECT_GRACE};
use crate::strategy::function::FunctionController;
use crate::strategy::outbox::direct_change;
use crate::strategy::timers::Timer;

impl Strategy {
    /// Adds a router, and returns the changes that its snapshot needs beside the log. `with_endpoints` are the
    /// functions of which it still has endpoints. Call it right after [`decide`](Self::decide), or those changes
    /// would be ahead of the log.
    pub(crate) fn connect_router(
        &mut self,
        now: Instant,
        router: &RouterId,
        interest: &Interest,
        with_endpoints: &[Name],
    ) -> Vec<Publication> {
        self.cx.now = now;
        self.forget_lost_router(router);
        self.cx.routers.connected.insert(router.clone(), interest.clone());

        let subscribed: BTreeSet<&Name> =
            with_endpoints.iter().filter(|_| interest.endpoints_on_demand).collect();
        let names: BTreeSet<&Name> = self
            .in_use
            .iter()
            .chain(subscribed.iter().copied())
            .filter(|name| interest.covers(&name.namespace))
            .collect();

        let mut own_changes = Vec::new();
        for name in names {
            let Some(function) = self.functions.get_mut(name) else { continue };
            let has_endpoints = subscribed.contains(name);
            let changes = function.on_router_connected(router, interest, has_endpoints, now);
            own_changes.extend(changes.into_iter().map(|change| direct_change(name, change, Vec::new())));
            // The subscription needs its timer.
            if has_endpoints {
                self.dirty.insert(name.clone());
            }
        }
        own_changes
    }

    pub(super) fn on_report(&mut self, router: &RouterId, applied_epoch: Epoch, report: Report) {
        let Some(interest) = self.cx.routers.connected.get(router).cloned() else { return };

        for mut load in report.loads {
            let Some(name) = load.function.as_ref().map(Name::from) else { continue };
            if !interest.covers(&name.namespace) || !self.functions.contains_key(&name) {
                continue;
            }
            self.update_function(&name, |function, cx| {
                if interest.endpoints_on_demand {
                    function.subscribe(router, applied_epoch, &mut load, cx);
                }
                function.on_report(router, applied_epoch, &load, cx);
            });
            // The router may be lost before the function is next reconciled.
            self.in_use.insert(name);
        }
        for endpoint_id in report.drained {
            let Some(target) = self.cx.endpoints.get(&endpoint_id).cloned() else { continue };
            self.update_function(&target.function, |function, cx| {
                function.on_drained(target.instance, router, applied_epoch, cx);
            });
        }
        for yielded in report.yielded {
            let Some(target) = self.cx.endpoints.get(&yielded.id).cloned() else { continue };
            self.update_function(&target.function, |function, _| {
                function.instances.on_slots_yielded(target.instance, router, yielded.slots);
            });
        }
    }

    pub(super) fn on_router_lost(&mut self, router: &RouterId) {
        let Some(interest) = self.cx.routers.connected.remove(router) else { return };

        self.cx.routers.lost.insert(router.clone(), interest);
        self.cx.timers.set(Timer::LostRouter(router.clone()), Some(self.cx.now + RECONNECT_GRACE));
        self.update_functions_in_use(|function, cx| function.on_router_lost(router, cx));
    }

    /// A router that doesn't come back can't close its streams, and has most likely ended with them.
    pub(super) fn forget_streams_of(&mut self, router: &RouterId) {
        self.update_functions_in_use(|function, _| function.instances.forget_streams_of(router));
    }

    /// Discards a lost router's last report, because it has come back or its grace has run out.
    pub(super) fn forget_lost_router(&mut self, router: &RouterId) {
        if self.cx.routers.lost.remove(router).is_none() {
            return;
        }

        self.cx.timers.set(Timer::LostRouter(router.clone()), None);
        self.update_functions_in_use(|function, cx| function.forget_router(router, cx.now));
    }

    /// `update` returns whether the function must be reconciled.
    fn update_functions_in_use(
        &mut self,
        mut update: impl FnMut(&mut FunctionController, &mut Context) -> bool,
    ) {
        for name in &self.in_use {
            if let Some(function) = self.functions.get_mut(name)
                && update(function, &mut self.cx)
            {
                self.dirty.insert(name.clone());
            }
        }
    }
}
