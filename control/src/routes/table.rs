//! All the triggers, indexed so that a change costs only what it affects.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use fissile_executor::Name;
use fissile_feed_log::Publication;
use fissile_protocol::feed::Route;
use fissile_resources::{FunctionReference, HttpTrigger, Resource, Tenancy};
use router_core::Conflicts;

use super::conflicts::{conflict_message, matching_rules};
use super::feed_changes::FeedChanges;
use super::targets::{TargetEvent, Targets, objects_behind};
use super::translate::{OTHER_FAULT_REASON, RouteRejection, RouteStatus, to_route};

struct KnownTrigger {
    /// It is shared with the store's cache.
    object: Arc<HttpTrigger>,
    /// The route that routers have for it, or why it has none.
    route: Result<Route, RouteRejection>,
    last_status: Option<RouteStatus>,
}

#[derive(Default)]
pub(super) struct RouteTable {
    triggers: HashMap<Name, Box<KnownTrigger>>,
    targets: Targets,
    /// The triggers that depend on each name of a function, version, alias, workflow or policy, whether or not it exists.
    triggers_by_object: HashMap<Name, HashSet<Name>>,
    conflicts: Conflicts,
    /// The triggers whose status may have changed. All of them are in `triggers`.
    dirty: BTreeSet<Name>,
    tenancy: Arc<Tenancy>,
    feed_changes: FeedChanges,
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

    pub(super) fn put_trigger(&mut self, trigger: &Arc<HttpTrigger>) {
        let name = Name::of(&**trigger);
        if let Some(known) = self.triggers.get_mut(&name)
            && known.object.uid() == trigger.uid()
            && known.object.generation() == trigger.generation()
        {
            // Keeping the older copy would double the memory of every trigger whose status has been written.
            known.object = trigger.clone();
            return;
        }
        self.admit_again(name, trigger.clone());
    }

    fn admit_again(&mut self, name: Name, object: Arc<HttpTrigger>) {
        let old_route = self.forget_trigger(&name);
        let route = self.admit_and_index(&name, &object);
        self.feed_changes.replace_route(&name, old_route.as_ref(), route.as_ref().ok());

        self.triggers.insert(name.clone(), Box::new(KnownTrigger { object, route, last_status: None }));
        self.mark_dirty(&name);
    }

    pub(super) fn remove_trigger(&mut self, name: &Name) {
        let old_route = self.forget_trigger(name);
        self.feed_changes.replace_route(name, old_route.as_ref(), None);
    }

    /// Admits again the triggers whose host and path have another owner now.
    pub(super) fn set_tenancy(&mut self, new: Arc<Tenancy>) {
        let old = std::mem::replace(&mut self.tenancy, new.clone());
        self.feed_changes.replace_namespaces(&old, &new);

        let mut affected = Vec::new();
        for (name, known) in &self.triggers {
            let spec = &known.object.spec;
            if old.owner_of(&spec.host, spec.path()) != new.owner_of(&spec.host, spec.path()) {
                affected.push((name.clone(), known.object.clone()));
            }
        }
        for (name, object) in affected {
            self.admit_again(name, object);
        }
    }

    pub(super) fn apply_target_event(&mut self, event: TargetEvent) {
        for object in self.targets.apply(event) {
            self.mark_users_dirty(&object);
        }
    }

    pub(super) fn take_feed_changes(&mut self) -> Vec<Publication> {
        self.feed_changes.take()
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

    fn awaits_listing(&self, trigger: &Name) -> bool {
        let route = self.triggers.get(trigger).and_then(|known| known.route.as_ref().ok());
        let Some(route) = route else { return false };
        if route.guard.is_some() && !self.targets.has_listed_policies() {
            return true;
        }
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
            Ok(route) => self.why_not_served(name, route),
            Err(rejection) => Some(rejection.clone()),
        };
        let status = RouteStatus {
            trigger: name.clone(),
            uid: known.object.uid().to_owned(),
            generation: known.object.generation(),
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
    fn why_not_served(&self, name: &Name, route: &Route) -> Option<RouteRejection> {
        // A conflict comes first. A function that was created with its route may not have been seen yet,
        // and a client that waits for the status must not miss the conflict for that.
        let is_reserved = self.tenancy.owner_of(&route.host, &route.path).is_some();
        let can_win = |rival: &str| {
            let rival = name_in_id(rival);
            self.takes_requests(&rival) && (!is_reserved || rival.namespace == name.namespace)
        };
        if let Some(conflict) = self.conflicts.find(&route.id, can_win) {
            return Some(RouteRejection::new("RouteConflict", conflict_message(route, conflict)));
        }
        if let Some(message) = needed_policy(route).and_then(|policy| self.targets.why_closed(&policy)) {
            return Some(RouteRejection::new(
                "PolicyNotReady",
                format!("{message}, so the route lets nobody in"),
            ));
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

    /// A route that lacks a function takes no requests from others, unless it has a policy.
    fn takes_requests(&self, trigger: &Name) -> bool {
        let route = self.triggers.get(trigger).and_then(|known| known.route.as_ref().ok());
        route.is_some_and(|route| route.guard.is_some() || self.missing_target(route).is_none())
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
            self.dirty.extend(losers.into_iter().map(name_in_id));
        }
    }

    /// Makes the trigger's route, and enters it in `conflicts` and `triggers_by_object`.
    fn admit_and_index(&mut self, name: &Name, trigger: &HttpTrigger) -> Result<Route, RouteRejection> {
        let route = to_route(trigger)?;
        if let Some(owner) = self.tenancy.owner_of(&route.host, &route.path)
            && *owner != *name.namespace
        {
            let message = format!("{}{} is reserved for the namespace {owner:?}", route.host, route.path);
            return Err(RouteRejection::new("RouteReserved", message));
        }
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

/// The object that a route's or a policy's id names.
fn name_in_id(id: &str) -> Name {
    let (namespace, name) = id.split_once('/').unwrap_or_default();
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

fn needed_policy(route: &Route) -> Option<Name> {
    route.guard.as_ref().map(|guard| name_in_id(&guard.policy))
}

fn needed_objects(route: &Route) -> impl Iterator<Item = Name> {
    let targets = needed_targets(route).flat_map(|target| objects_behind(&target));
    targets.chain(needed_workflow(route)).chain(needed_policy(route))
}
