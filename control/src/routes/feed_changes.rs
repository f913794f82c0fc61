//! Collects what routers have yet to be told of routes and namespaces.
//!
//! A route that has a policy is sent with a stand-in for its targets. feed.proto says why, at `Route.guard`.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_executor::Name;
use fissile_feed_log::Publication;
use fissile_protocol::feed::{self, Route, change::Kind};
use fissile_resources::Tenancy;

/// No function can have this name.
const STAND_IN: &str = "_access-policy";
const STAND_IN_FAILURE: &str = "the route has an access policy, which this router is too old to check";

#[derive(Default)]
pub(super) struct FeedChanges {
    pending: Vec<Publication>,
    /// How many routes have a policy, in each namespace that has a stand-in.
    guarded_routes: HashMap<Arc<str>, usize>,
}

impl FeedChanges {
    pub(super) fn take(&mut self) -> Vec<Publication> {
        std::mem::take(&mut self.pending)
    }

    /// A put replaces the old route in one step, so no request finds the route missing.
    pub(super) fn replace_route(&mut self, trigger: &Name, old: Option<&Route>, new: Option<&Route>) {
        if let Some(new) = new {
            let route = self.with_stand_in(trigger, new.clone());
            self.push(trigger, Kind::PutRoute(route));
        } else if let Some(old) = old {
            self.push(trigger, Kind::RemoveRoute(old.id.clone()));
        }
        if old.is_some_and(|old| old.guard.is_some()) {
            self.release_stand_in(&trigger.sibling(STAND_IN));
        }
    }

    fn with_stand_in(&mut self, trigger: &Name, mut route: Route) -> Route {
        let Some(guard) = &mut route.guard else { return route };
        let stand_in = trigger.sibling(STAND_IN);
        self.retain_stand_in(&stand_in);

        let target = feed::Target { function: Some((&stand_in).into()), weight: 1 };
        guard.targets = std::mem::replace(&mut route.targets, vec![target]);
        guard.workflow = route.workflow.take();
        route
    }

    fn retain_stand_in(&mut self, stand_in: &Name) {
        let routes = self.guarded_routes.entry(stand_in.namespace.clone()).or_default();
        *routes += 1;
        if *routes > 1 {
            return;
        }
        let name = Some(stand_in.into());
        let reason = feed::FailureReason::ExecutorUnavailable.into();
        let failure = Some(feed::Failure { reason, message: STAND_IN_FAILURE.into() });
        self.push(stand_in, Kind::PutFunction(feed::Function { name: name.clone(), ..Default::default() }));
        self.push(stand_in, Kind::SetAvailability(feed::Availability { function: name, failure }));
    }

    fn release_stand_in(&mut self, stand_in: &Name) {
        let Some(routes) = self.guarded_routes.get_mut(&stand_in.namespace) else { return };
        *routes -= 1;
        if *routes == 0 {
            self.guarded_routes.remove(&stand_in.namespace);
            self.push(stand_in, Kind::RemoveFunction(stand_in.into()));
        }
    }

    pub(super) fn replace_namespaces(&mut self, old: &Tenancy, new: &Tenancy) {
        let only_old = old.tenants().filter(|(namespace, _)| new.tenant(namespace).is_none());
        for (namespace, _) in new.tenants().chain(only_old) {
            let message = namespace_message(new, namespace);
            if message != namespace_message(old, namespace) {
                let change =
                    message.map_or_else(|| Kind::RemoveNamespace(namespace.into()), Kind::PutNamespace);
                self.push(&Name::new(namespace, ""), change);
            }
        }
    }

    fn push(&mut self, about: &Name, change: Kind) {
        self.pending.push(Publication::logged(about.namespace.clone(), about.name.clone(), change));
    }
}

/// `None` if routers need know nothing of the namespace.
fn namespace_message(tenancy: &Tenancy, namespace: &str) -> Option<feed::Namespace> {
    let tenant = tenancy.tenant(namespace)?;
    let reservations: Vec<_> = tenant.reservations.iter().map(ToString::to_string).collect();
    let is_needed = tenant.max_held_requests.is_some() || !reservations.is_empty();
    is_needed.then(|| feed::Namespace {
        name: namespace.into(),
        max_held: tenant.max_held_requests,
        reservations,
    })
}
