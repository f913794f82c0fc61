//! The functions, versions, aliases, workflows and policies that exist, as far as a route's status depends on them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fissile_executor::Name;
use fissile_resources::{
    AccessPolicy, Condition, Event, Function, FunctionAlias, FunctionVersion, Resource, Workflow,
};

/// A change to one of the kinds that a route can name.
pub(super) enum TargetEvent {
    Function(Event<Arc<Function>>),
    Version(Event<Arc<FunctionVersion>>),
    Alias(Event<Arc<FunctionAlias>>),
    Workflow(Event<Arc<Workflow>>),
    Policy(Event<Arc<AccessPolicy>>),
    /// The kinds other than functions have not been listed in time. A cluster may lack their CRDs.
    ListingsOverdue,
}

/// Each map is by the object's name.
#[derive(Default)]
pub(super) struct Targets {
    functions: HashMap<Name, ()>,
    versions: HashMap<Name, KnownVersion>,
    aliases: HashMap<Name, KnownAlias>,
    workflows: HashMap<Name, ()>,
    /// Each with the reason why it lets nobody in, if its status has one.
    policies: HashMap<Name, Option<String>>,
    has_listed_policies: bool,
    has_listed_workflows: bool,
    has_listed_versions: bool,
    has_listed_aliases: bool,
}

#[derive(Clone, PartialEq)]
struct KnownVersion {
    function: String,
}

#[derive(Clone, PartialEq)]
struct KnownAlias {
    function: String,
    /// The name by which routes refer to it.
    alias_name: String,
    is_resolved: bool,
}

impl Targets {
    /// Returns the objects that have come, gone or changed in a way that matters.
    pub(super) fn apply(&mut self, event: TargetEvent) -> Vec<Name> {
        match event {
            TargetEvent::Function(event) => apply_to(&mut self.functions, event, |_| ()),
            TargetEvent::Version(event) => {
                self.has_listed_versions = true;
                apply_to(&mut self.versions, event, |version| KnownVersion {
                    function: version.spec.function_name.clone(),
                })
            }
            TargetEvent::Alias(event) => {
                self.has_listed_aliases = true;
                apply_to(&mut self.aliases, event, |alias| KnownAlias {
                    function: alias.spec.function_name.clone(),
                    alias_name: alias.alias_name().to_owned(),
                    is_resolved: !alias.status.resolved_version.is_empty(),
                })
            }
            TargetEvent::Workflow(event) => {
                self.has_listed_workflows = true;
                apply_to(&mut self.workflows, event, |_| ())
            }
            TargetEvent::Policy(event) => {
                self.has_listed_policies = true;
                apply_to(&mut self.policies, event, |policy| {
                    let ready = Condition::find(&policy.status.conditions, "Ready");
                    ready.filter(|ready| !ready.is_true()).map(|ready| ready.message.clone())
                })
            }
            TargetEvent::ListingsOverdue => {
                self.has_listed_policies = true;
                self.has_listed_workflows = true;
                self.has_listed_versions = true;
                self.has_listed_aliases = true;
                Vec::new()
            }
        }
    }

    /// Whether it is too early to say that `target` is missing.
    pub(super) fn awaits_listing_for(&self, target: &Name) -> bool {
        target.qualifier().is_some() && !(self.has_listed_versions && self.has_listed_aliases)
    }

    pub(super) fn has_listed_workflows(&self) -> bool {
        self.has_listed_workflows
    }

    pub(super) fn has_listed_policies(&self) -> bool {
        self.has_listed_policies
    }

    /// Why a policy lets nobody in, if it doesn't.
    pub(super) fn why_closed(&self, policy: &Name) -> Option<String> {
        match self.policies.get(policy) {
            Some(fault) => Some(format!("access policy {:?} is invalid ({})", policy.name, fault.as_ref()?)),
            None => Some(format!("access policy {:?} does not exist", policy.name)),
        }
    }

    pub(super) fn has_workflow(&self, workflow: &Name) -> bool {
        self.workflows.contains_key(workflow)
    }

    /// Why routers can't serve `target`, which may be qualified, if they can't.
    pub(super) fn why_missing(&self, target: &Name) -> Option<String> {
        let unqualified = target.unqualified();
        let function = &*unqualified.name;
        if !self.functions.contains_key(&unqualified) {
            return Some(format!("function {function:?} not found"));
        }
        let qualifier = target.qualifier()?;

        let version = self.versions.get(&target.sibling(qualifier));
        if version.is_some_and(|version| version.function == function) {
            return None;
        }
        let aliases: Vec<_> = objects_behind(target)
            .iter()
            .filter_map(|name| self.aliases.get(name))
            .filter(|alias| alias.alias_name == qualifier)
            .collect();
        if aliases.iter().any(|alias| alias.function == function && alias.is_resolved) {
            return None;
        }

        let message = if aliases.iter().any(|alias| alias.function == function) {
            format!("alias {qualifier:?} of function {function:?} has not resolved to a version")
        } else if let Some(alias) = aliases.first() {
            format!("alias {qualifier:?} belongs to function {:?}, not to {function:?}", alias.function)
        } else if let Some(version) = version {
            format!("version {qualifier:?} belongs to function {:?}, not to {function:?}", version.function)
        } else if FunctionVersion::is_name_for(function, qualifier) {
            format!("version {qualifier:?} of function {function:?} not found")
        } else {
            format!("alias {qualifier:?} of function {function:?} not found")
        };
        Some(message)
    }
}

/// The names of all the objects, of any kind, that [`Targets::why_missing`] looks for.
pub(super) fn objects_behind(target: &Name) -> Vec<Name> {
    let Some(qualifier) = target.qualifier() else { return vec![target.clone()] };
    let function = target.unqualified();
    let full_alias_name = target.sibling(&format!("{}.{qualifier}", function.name));
    vec![function, target.sibling(qualifier), full_alias_name]
}

/// Keeps `summarize` of each object in `known`, and returns the names whose entries have changed.
fn apply_to<T: Resource, S: PartialEq + Clone>(
    known: &mut HashMap<Name, S>,
    event: Event<Arc<T>>,
    summarize: impl Fn(&T) -> S,
) -> Vec<Name> {
    match event {
        Event::Listed(objects) => {
            let listed = objects.iter().map(|object| (Name::of(&**object), summarize(object))).collect();
            let before = std::mem::replace(known, listed);
            let names: HashSet<&Name> = before.keys().chain(known.keys()).collect();
            names.into_iter().filter(|name| before.get(name) != known.get(name)).cloned().collect()
        }
        Event::Applied(object) => {
            let name = Name::of(&*object);
            let summary = summarize(&object);
            let before = known.insert(name.clone(), summary.clone());
            if before == Some(summary) { Vec::new() } else { vec![name] }
        }
        Event::Deleted(object) => {
            known.remove_entry(&Name::of(&*object)).map(|(name, _)| name).into_iter().collect()
        }
    }
}
