//! All the triggers, indexed so that a change costs only what it affects.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use fissile_executor::Name;
use fissile_feed_log::Publication;
use fissile_protocol::feed::{Route, change::Kind};
use fissile_resources::{FunctionReference, HttpTrigger, Resource};
use router_core::Conflicts;

use super::conflicts::{conflict_message, matching_rules};
use super::targets::{TargetEvent, Targets, objects_behind};
use super::translate::{OTHER_FAULT_REASON, RouteRejection, RouteStatus, to_route};

struct KnownTrigger {
    uid: String,
    generation: i64,
    /// The route that routers have for it, or why its spec gives none.
    route: Result<Route, RouteRejection>,
    last_status: Option<RouteStatus>,
}

#[derive(Default)]
pub(super) struct RouteTable {
    triggers: HashMap<Name, Box<KnownTrigger>>,
    targets: Targets,
    /// The triggers that depend on each name of a function, version, alias or workflow, whether or not it exists.
    triggers_by_object: HashMap<Name, HashSet<Name>>,
    conflicts: Conflicts,
    /// The triggers whose status may have changed. All of them are in `triggers`.
    dirty: BTreeSet<Name>,
    /// What routers have yet to be told.
    feed_changes: Vec<Publication>,
}

impl RouteTable {
    pub(super) fn replace_triggers(&mut self, triggers: &[Arc<HttpTrigger>]) {
        let listed: HashSet<Name> = triggers.iter().map(|trigger| Name::of(&**trigger)).collect();
        let gone: Vec<Name> = self.triggers.keys().filter(|name| !listed.contains(name)).cloned().collect();
        for name in &gone {
            self.remove_trigger(name);
        }
        for trigger in triggers {
            self.put_trigger(trigger);
        }
    }

    pub(super) fn put_trigger(&mut self, trigger: &HttpTrigger) {
        let name = Name::of(trigger);
        let uid = trigger.uid();
        let generation = trigger.generation();
        let has_same_spec =
            self.triggers.get(&name).is_some_and(|known| known.uid == uid && known.generation == generation);
        if has_same_spec {
            return;
        }

        let old_route = self.forget_trigger(&name);
        let route = self.admit_and_index(&name, trigger);
        match (&route, old_route) {
            // A put replaces the old route in one step, so no request finds the route missing.
            (Ok(route), _) => self.publish(&name, Kind::PutRoute(route.clone())),
            (Err(_), Some(old_route)) => self.publish(&name, Kind::RemoveRoute(old_route.id)),
            (Err(_), None) => {}
        }

        let known = KnownTrigger { uid: uid.to_owned(), generation, route, last_status: None };
        self.triggers.insert(name.clone(), Box::new(known));
        self.mark_dirty(&name);
    }

    pub(super) fn remove_trigger(&mut self, name: &Name) {
        if let Some(old_route) = self.forget_trigger(name) {
            self.publish(name, Kind::RemoveRoute(old_route.id));
        }
    }

    pub(super) fn apply_target_event(&mut self, event: TargetEvent) {
        for object in self.targets.apply(event) {
            self.mark_users_dirty(&object);
        }
    }

    pub(super) fn take_feed_changes(&mut self) -> Vec<Publication> {
        std::mem::take(&mut self.feed_changes)
    }

    pub(super) fn take_changed_statuses(&mut self) -> Vec<RouteStatus> {
        let mut statuses = Vec::new();
        for name in std::mem::take(&mut self.dirty) {
            // Without this wait, each start of the daemon would mark every route to an alias as not found.
            if self.awaits_listing(&name) {
                self.dirty.insert(name);
            } else {
                statuses.extend(self.reconcile(&name));
            }
        }
        statuses
    }

    fn publish(&mut self, trigger: &Name, change: Kind) {
        let Name { namespace, name } = trigger.clone();
        self.feed_changes.push(Publication {
            namespace,
            name,
            change,
            is_logged: true,
            direct_to: Vec::new(),
        });
    }

    fn awaits_listing(&self, trigger: &Name) -> bool {
        let route = self.triggers.get(trigger).and_then(|known| known.route.as_ref().ok());
        let Some(route) = route else { return false };
        if route.workflow.is_some() {
            return !self.targets.has_listed_workflows();
        }
        needed_targets(route).any(|target| self.targets.awaits_listing_for(&target))
    }

    /// Works out a trigger's status again, and returns it if it has changed.
    #[tracing::instrument(
        name = "reconcile_route",
        level = "debug",
        skip_all,
        fields(namespace = &*name.namespace, name = &*name.name)
    )]
    fn reconcile(&mut self, name: &Name) -> Option<RouteStatus> {
        let known = self.triggers.get(name)?;
        let rejection = match &known.route {
            Ok(route) => self.why_not_served(route),
            Err(rejection) => Some(rejection.clone()),
        };
        let status = RouteStatus {
            trigger: name.clone(),
            uid: known.uid.clone(),
            generation: known.generation,
            rejection,
        };
        if known.last_status.as_ref() == Some(&status) {
            return None;
        }

        tracing::debug!(rejection = ?status.rejection, "the route has a new status");
        self.triggers.get_mut(name)?.last_status = Some(status.clone());
        Some(status)
    }

    /// Routers come to the same conclusions by themselves, so a route that is rejected here stays on the
    /// feed.
    fn why_not_served(&self, route: &Route) -> Option<RouteRejection> {
        // A conflict comes first. A function that was created with its route may not have been seen yet,
        // and a client that waits for the status must not miss the conflict for that.
        if let Some(conflict) = self.conflicts.find(&route.id, |rival| self.has_its_functions(rival)) {
            return Some(RouteRejection::new("RouteConflict", conflict_message(route, conflict)));
        }
        // Routers keep such a route's requests all the same, and the daemon answers them with 404.
        if let Some(workflow) = needed_workflow(route).filter(|workflow| !self.targets.has_workflow(workflow))
        {
            return Some(RouteRejection::new(
                "WorkflowNotFound",
                format!("workflow {:?} not found", workflow.name),
            ));
        }
        Some(RouteRejection::new("FunctionNotFound", self.missing_target(route)?))
    }

    /// A route that lacks a function takes no requests from others.
    fn has_its_functions(&self, route_id: &str) -> bool {
        let route = self.triggers.get(&trigger_name(route_id)).and_then(|known| known.route.as_ref().ok());
        route.is_some_and(|route| self.missing_target(route).is_none())
    }

    /// The message for the first of the route's targets that can't be served.
    fn missing_target(&self, route: &Route) -> Option<String> {
        needed_targets(route).find_map(|target| self.targets.why_missing(&target))
    }

    fn mark_users_dirty(&mut self, object: &Name) {
        let users = self.triggers_by_object.get(object).cloned().unwrap_or_default();
        for trigger in &users {
            self.mark_dirty(trigger);
        }
    }

    /// Marks a trigger, and those that may lose their requests to it.
    fn mark_dirty(&mut self, name: &Name) {
        self.dirty.insert(name.clone());
        // While the first listing is read, every trigger is marked already, and a search for each is saved.
        if self.dirty.len() < self.triggers.len() {
            let losers = self.conflicts.losers(&name.to_string());
            self.dirty.extend(losers.into_iter().map(trigger_name));
        }
    }

    /// Makes the trigger's route, and enters it in `conflicts` and `triggers_by_object`.
    fn admit_and_index(&mut self, name: &Name, trigger: &HttpTrigger) -> Result<Route, RouteRejection> {
        let route = to_route(trigger)?;
        self.conflicts
            .insert(matching_rules(name, &route))
            .map_err(|fault| RouteRejection::new(OTHER_FAULT_REASON, fault.to_string()))?;
        for object in needed_objects(&route) {
            self.triggers_by_object.entry(object).or_default().insert(name.clone());
        }
        Ok(route)
    }

    /// Takes a trigger out of every index, and returns the route that routers have for it.
    fn forget_trigger(&mut self, name: &Name) -> Option<Route> {
        // The triggers that lose to this one can be found only while it is still in `conflicts`.
        if self.triggers.contains_key(name) {
            self.mark_dirty(name);
            self.dirty.remove(name);
        }

        let route = self.triggers.remove(name)?.route.ok()?;
        for object in needed_objects(&route) {
            let Some(users) = self.triggers_by_object.get_mut(&object) else { continue };
            users.remove(name);
            if users.is_empty() {
                self.triggers_by_object.remove(&object);
            }
        }
        self.conflicts.remove(&route.id);
        Some(route)
    }
}

/// The trigger that a route's id names.
fn trigger_name(route_id: &str) -> Name {
    let (namespace, name) = route_id.split_once('/').unwrap_or_default();
    Name::new(namespace, name)
}

/// A function of weight 0 gets no requests, so the route doesn't need it.
fn needed_targets(route: &Route) -> impl Iterator<Item = Name> {
    let weighted = route.targets.iter().filter(|target| target.weight > 0);
    weighted.filter_map(|target| target.function.as_ref().map(Name::from))
}

fn needed_workflow(route: &Route) -> Option<Name> {
    let workflow = route.workflow.as_ref()?;
    Some(Name::new(&workflow.namespace, FunctionReference::workflow_in(&workflow.name)?))
}

fn needed_objects(route: &Route) -> impl Iterator<Item = Name> {
    needed_targets(route).flat_map(|target| objects_behind(&target)).chain(needed_workflow(route))
}
