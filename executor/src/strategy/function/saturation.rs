//! Keeps other routers away from an instance that one router has saturated with long requests.
//!
//! Without strict concurrency every router has all of an instance's slots, so that no warm request
//! needs the daemon. A request that finds the instance full waits inside the runtime. Behind a short
//! request that is harmless. Behind a long one it would use up its own timeout, where it could have
//! had an instance of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use fissile_feed_log::RouterId;
use fissile_protocol::feed::Load;
use tokio::time::Instant;

use super::demand::accepted_requests;
use super::instances::Instances;
use crate::ids::InstanceId;
use crate::strategy::context::Context;

/// A little under the period of a router's reports, so that two reports in a row are enough to show it.
const LONG_REQUEST: Duration = Duration::from_millis(200);

/// An instance whose slots one router has all filled.
struct Saturation {
    router: RouterId,
    /// Since when it has been full without completing a request.
    since: Instant,
    /// Whether the other routers have been told that they have no slot there.
    is_closed_to_others: bool,
}

#[derive(Default)]
pub(super) struct SaturatedInstances {
    by_instance: BTreeMap<InstanceId, Saturation>,
}

impl SaturatedInstances {
    /// Takes in a router's report. It closes to other routers the instances that this one has kept
    /// full, and reopens those that it no longer does.
    pub(super) fn track(&mut self, router: &RouterId, load: &Load, instances: &Instances, cx: &mut Context) {
        // The instances that this router has filled, each with the requests that it has completed there.
        let mut completed_when_full = BTreeMap::new();
        for endpoint in &load.endpoints {
            if accepted_requests(endpoint) >= instances.slots
                && let Some(target) = cx.endpoints.get(&endpoint.id)
            {
                completed_when_full.insert(target.instance, endpoint.completed);
            }
        }

        // An instance that has completed a request is reopened even if it is full again. Its time
        // starts anew below.
        let has_made_room =
            |id: &InstanceId| completed_when_full.get(id).is_none_or(|completed| *completed > 0);
        self.reopen_if(router, has_made_room, instances, cx);

        for id in completed_when_full.into_keys() {
            self.close_if_full_for_long(id, router, instances, cx);
        }
    }

    fn close_if_full_for_long(
        &mut self,
        id: InstanceId,
        router: &RouterId,
        instances: &Instances,
        cx: &mut Context,
    ) {
        let Some(instance) = instances.serving.get(&id) else { return };
        let saturation = self.by_instance.entry(id).or_insert_with(|| Saturation {
            router: router.clone(),
            since: cx.now,
            is_closed_to_others: false,
        });

        let is_long = cx.now - saturation.since >= LONG_REQUEST;
        if saturation.router == *router && is_long && !saturation.is_closed_to_others {
            saturation.is_closed_to_others = true;
            let function = &instances.function;
            let others = cx.routers.connected.iter().filter(|(other, interest)| {
                *other != router
                    && interest.covers(&function.namespace)
                    && instances.subscribers.is_told_of_endpoints(other, interest)
            });
            let others = others.map(|(other, _)| other.clone()).collect();
            cx.outbox.send_to(others, function, instance.put_endpoint(function, 0));
        }
    }

    /// Reopens to all routers every instance that this router had saturated.
    pub(super) fn reopen_all(&mut self, router: &RouterId, instances: &Instances, cx: &mut Context) {
        self.reopen_if(router, |_| true, instances, cx);
    }

    fn reopen_if(
        &mut self,
        router: &RouterId,
        condition: impl Fn(&InstanceId) -> bool,
        instances: &Instances,
        cx: &mut Context,
    ) {
        let ended =
            self.by_instance.extract_if(.., |id, saturation| saturation.router == *router && condition(id));
        for (id, saturation) in ended {
            if saturation.is_closed_to_others
                && let Some(instance) = instances.serving.get(&id)
            {
                instances.announce(instance.put_endpoint(&instances.function, instances.slots), cx);
            }
        }
    }

    /// On how many serving instances a router has no slot, since another router has saturated them.
    pub(super) fn count_closed_to(&self, router: &RouterId, instances: &Instances) -> u32 {
        let closed = self.by_instance.iter().filter(|(id, saturation)| {
            saturation.is_closed_to_others
                && saturation.router != *router
                && instances.serving.contains_key(id)
        });
        closed.count() as u32
    }
}
