//! Follows the store, and plans again whatever a change affects.
//!
//! `follower` reads the store and gives [`Update`]s. The [`Catalog`] keeps them in `objects` and `versions`,
//! and uses `references` to find the environments and functions that each one affects. `history` knows the
//! revision that each function serves.
//!
//! `function` makes a function's plan out of one plan for each revision. `planner` makes those, from `code`,
//! `policy`, `provisioning`, `workers` and `fingerprint`. `dedicated` plans a revision that gets pods of its
//! own.

mod code;
mod dedicated;
mod fingerprint;
mod follower;
mod function;
#[cfg(test)]
mod golden;
mod history;
mod objects;
mod own_variables;
mod planner;
mod policy;
mod provisioning;
mod references;
#[cfg(test)]
mod tests;
mod update;
mod versions;
mod workers;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use fissile_resources::{Environment, Function, FunctionRevision, Resource, Store, Tenancy};
use futures_util::stream::BoxStream;
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::follower::ServingSources;
use self::history::History;
use self::objects::{KnownPackage, Objects, SourceData};
use self::planner::Planner;
pub(crate) use self::provisioning::Now;
use self::provisioning::ReplanSchedule;
use self::references::{Reference, ReferenceIndex, SourceName};
pub(crate) use self::update::Update;
use self::update::changes;
use self::versions::{Family, Versions};
use crate::Name;
use crate::event::Event;
use crate::plan::FunctionPlan;
use crate::revision::ServingRevision;
use crate::variables::Source;

/// Turns the store's objects into plans. It does no I/O.
#[derive(Default)]
pub(crate) struct Catalog {
    /// Whether the backend gives functions hosts of their own.
    pub(crate) dedicates_hosts: bool,
    now: Now,
    objects: Objects,
    functions: HashMap<Name, Arc<Function>>,
    history: History,
    versions: Versions,
    /// What was last planned for the versions and aliases of each function that has any.
    families: HashMap<Name, Family>,
    replans: ReplanSchedule,

    /// What each function and version refers to, in its present spec or in the revision that serves.
    function_references: ReferenceIndex<Reference>,
    /// The secrets and configmaps that environments' variables come from.
    environment_references: ReferenceIndex<SourceName>,
    /// Tells the follower which secrets and configmaps the serving revisions need.
    serving_sources: Option<mpsc::UnboundedSender<ServingSources>>,

    /// The environments to plan again at the next [`flush`](Self::flush). The value is `true` if one has
    /// been deleted since the last flush, even if it exists again.
    stale_environments: BTreeMap<Name, bool>,
    /// The functions whose versions and aliases are to be worked out again.
    stale_families: BTreeSet<Name>,
    /// The functions and versions to plan again.
    stale_functions: BTreeSet<Name>,
    /// Whether the strategy has yet to hear of the present quotas.
    are_quotas_stale: bool,
}

impl Catalog {
    /// Returns once every kind has been listed, so that nothing is taken for missing.
    pub(crate) async fn follow(store: &Store, dedicates_hosts: bool) -> (Self, BoxStream<'static, Update>) {
        let following = follower::start(store).await;
        let serving_sources = Some(following.serving_sources);
        let mut catalog = Self { dedicates_hosts, serving_sources, ..Self::default() };
        for update in following.initial {
            catalog.apply(update);
        }
        (catalog, following.updates)
    }

    pub(crate) fn apply(&mut self, update: Update) {
        match update {
            Update::Environment(event) => {
                for (name, environment) in changes(event, self.objects.environments.keys()) {
                    self.set_environment(name, environment);
                }
            }
            Update::Function(event) => {
                for (name, function) in changes(event, self.functions.keys()) {
                    self.set_function(name, function);
                }
            }
            Update::Package(event) => {
                for (name, package) in changes(event, self.objects.packages.keys()) {
                    set(&mut self.objects.packages, &name, package.map(KnownPackage::new));
                    self.invalidate_functions(&Reference::Package(name));
                }
            }
            Update::Secret(event) => {
                for (name, secret) in changes(event, self.objects.secrets.keys()) {
                    set(&mut self.objects.secrets, &name, secret.as_deref().map(SourceData::of_secret));
                    self.invalidate_users(SourceName { source: Source::Secret, name });
                }
            }
            Update::ConfigMap(event) => {
                for (name, configmap) in changes(event, self.objects.configmaps.keys()) {
                    let data = configmap.as_deref().map(SourceData::of_configmap);
                    set(&mut self.objects.configmaps, &name, data);
                    self.invalidate_users(SourceName { source: Source::ConfigMap, name });
                }
            }
            Update::Version(event) => {
                for (name, version) in changes(event, self.versions.versions.keys()) {
                    self.stale_families.extend(self.versions.set_version(name, version));
                }
            }
            Update::Alias(event) => {
                for (name, alias) in changes(event, self.versions.aliases.keys()) {
                    self.stale_families.extend(self.versions.set_alias(name, alias));
                }
            }
            Update::Route(event) => {
                for (name, route) in changes(event, self.versions.route_targets.users()) {
                    let reference = route.as_ref().map(|route| &route.spec.function_ref);
                    let pinned = reference.filter(|reference| !reference.version.is_empty());
                    let version = pinned.map(|reference| name.sibling(&reference.qualified_name()));
                    self.stale_families.extend(self.versions.set_route_target(&name, version));
                }
            }
            Update::Tenancy(tenancy) => self.set_tenancy(tenancy),
            Update::StoredRevision(record) => self.history.restore(&record),
        }
    }

    /// Sets the time for the plans that follow.
    pub(crate) fn set_time(&mut self, now: Now) {
        self.now = now;
        self.stale_functions.extend(self.replans.due(now.instant).cloned());
    }

    /// When to [set the time](Self::set_time) and flush, even if nothing changes.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.replans.next_due()
    }

    /// Takes in the revision that the strategy has a function serve, and returns its record if that must be
    /// written. Flush before the strategy decides again, since the next revision's number follows from this.
    pub(crate) fn set_serving(&mut self, serving: ServingRevision) -> Option<FunctionRevision> {
        let name = serving.function.clone();
        // The function may have been deleted since it was planned.
        let function = self.functions.get(&name)?;
        let earlier = self.history.serving(&name, function);
        let replaces_earlier = earlier.is_some_and(|earlier| earlier.sequence != serving.revision.sequence);
        let revision = self.history.set_serving(serving)?;

        if let Some(follower) = &self.serving_sources {
            let sources = references::sources_of_function(&revision.function);
            _ = follower.send(ServingSources { function: name.clone(), sources });
        }
        if replaces_earlier {
            self.stale_functions.insert(name);
        }
        Some(revision.to_record())
    }

    /// The plans that may have changed: environments, then functions and versions, and then aliases.
    pub(crate) fn flush(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        if std::mem::take(&mut self.are_quotas_stale) {
            let tenants = self.objects.tenancy.tenants();
            let quotas =
                tenants.filter_map(|(namespace, tenant)| Some((namespace.into(), tenant.max_instances?)));
            events.push(Event::InstanceQuotas(quotas.collect()));
        }
        for (name, was_removed) in std::mem::take(&mut self.stale_environments) {
            if was_removed {
                events.push(Event::RemoveEnvironment(name.clone()));
            }
            if let Some(plan) = self.objects.environments.get(&name) {
                events.push(Event::PutEnvironment(plan.clone()));
            }
        }

        let mut alias_events = Vec::new();
        for name in std::mem::take(&mut self.stale_families) {
            self.plan_family(name, &mut alias_events);
        }

        for name in std::mem::take(&mut self.stale_functions) {
            let plan = self.plan_function(&name);
            let has_windows = plan.as_ref().is_some_and(FunctionPlan::has_windows);
            self.replans.set(&name, has_windows, self.now.instant);
            events.push(match plan {
                Some(plan) => Event::PutFunction(Arc::new(plan)),
                None => Event::RemoveFunction(name),
            });
        }
        events.extend(alias_events);
        events
    }

    fn planner(&self) -> Planner<'_> {
        Planner { objects: &self.objects, on_cluster: self.dedicates_hosts, now: self.now, is_in_use: true }
    }

    /// `None` if the function or version is gone.
    fn plan_function(&mut self, name: &Name) -> Option<FunctionPlan> {
        let mut references = Vec::new();
        let mut plan = None;
        if let Some(live) = self.functions.get(name) {
            let serving = self.history.serving(name, live);
            references = references::of_function(live);
            references.extend(serving.iter().flat_map(|serving| references::of_function(&serving.function)));
            plan = Some(function::plan_live(&self.planner(), name, live, serving));
        } else if let Some(family) = self.families.get(&name.unqualified())
            && let Some(version) = family.versions.get(name)
        {
            references = references::of_function(&version.function);
            let planner = Planner { is_in_use: version.is_in_use, ..self.planner() };
            plan = Some(function::plan_version(&planner, name, version));
        }
        self.function_references.set(name, references);
        plan
    }

    /// Marks a function's changed versions as stale, and adds the events for its changed aliases.
    fn plan_family(&mut self, name: Name, alias_events: &mut Vec<Event>) {
        let live = self.functions.get(&name).map(|function| &**function);
        let new = self.versions.family(&name, live, &self.objects);
        let old = self.families.remove(&name).unwrap_or_default();

        for version in old.versions.keys().chain(new.versions.keys()) {
            let is_unchanged =
                old.versions.get(version).zip(new.versions.get(version)).is_some_and(|(old, new)| {
                    old.is_in_use == new.is_in_use
                        && old.digest == new.digest
                        && is_same_function(&old.function, &new.function)
                });
            if !is_unchanged {
                self.stale_functions.insert(version.clone());
            }
        }

        let removed = old.aliases.keys().filter(|alias| !new.aliases.contains_key(alias));
        alias_events.extend(removed.cloned().map(Event::RemoveAlias));
        let changed = new.aliases.values().filter(|alias| old.aliases.get(&alias.name) != Some(alias));
        alias_events.extend(changed.map(|alias| Event::PutAlias(Box::new(alias.clone()))));

        if !new.versions.is_empty() || !new.aliases.is_empty() {
            self.families.insert(name, new);
        }
    }

    /// Plans again all that is in the namespaces whose quota, or place for pods, has changed.
    fn set_tenancy(&mut self, new: Arc<Tenancy>) {
        let old = std::mem::replace(&mut self.objects.tenancy, new.clone());
        let quota = |tenancy: &Tenancy, namespace| tenancy.tenant(namespace)?.max_instances;
        let mut changed = BTreeSet::new();
        for (namespace, _) in old.tenants().chain(new.tenants()) {
            let has_moved = old.function_namespace(namespace) != new.function_namespace(namespace);
            if has_moved || quota(&old, namespace) != quota(&new, namespace) {
                changed.insert(namespace);
            }
        }
        if changed.is_empty() {
            return;
        }

        self.are_quotas_stale = true;
        let is_affected = |name: &&Name| changed.contains(&*name.namespace);
        self.stale_functions.extend(self.functions.keys().filter(is_affected).cloned());
        self.stale_functions.extend(self.function_references.users().filter(is_affected).cloned());
        let environments: Vec<_> =
            self.objects.environments.values().filter(|plan| is_affected(&&plan.name)).cloned().collect();
        for plan in environments {
            self.plan_environment(plan.name.clone(), Some(plan.resource.clone()));
        }
    }

    fn set_environment(&mut self, name: Name, new: Option<Arc<Environment>>) {
        if let Some(old) = self.objects.environments.get(&name)
            && let Some(new) = &new
            && old.resource.spec == new.spec
            && has_same_metadata(&*old.resource, &**new)
        {
            return;
        }
        let sources = new.as_deref().map(references::of_environment).unwrap_or_default();
        self.environment_references.set(&name, sources);

        // An alias's status says whether the environment has changed since its version was published.
        let aliased = self.versions.functions_with_aliases();
        self.stale_families.extend(aliased.filter(|function| function.namespace == name.namespace).cloned());
        self.plan_environment(name, new);
    }

    fn plan_environment(&mut self, name: Name, environment: Option<Arc<Environment>>) {
        let was_removed = self.stale_environments.entry(name.clone()).or_default();
        *was_removed |= environment.is_none();

        let plan = environment.map(|environment| self.planner().environment(environment));
        set(&mut self.objects.environments, &name, plan);
        self.invalidate_functions(&Reference::Environment(name));
    }

    fn set_function(&mut self, name: Name, new: Option<Arc<Function>>) {
        match (self.functions.get(&name), &new) {
            (Some(old), Some(new)) if is_same_function(old, new) => return,
            (_, Some(_)) => {}
            (_, None) => self.history.forget(&name),
        }
        set(&mut self.functions, &name, new);
        self.stale_families.insert(name.clone());
        self.stale_functions.insert(name);
    }

    /// Plans again the environments and functions that use a secret or configmap.
    fn invalidate_users(&mut self, source: SourceName) {
        let environments: Vec<_> = self.environment_references.users_of(&source).cloned().collect();
        for name in environments {
            let environment = self.objects.environments.get(&name).map(|plan| plan.resource.clone());
            self.plan_environment(name, environment);
        }
        self.invalidate_functions(&Reference::Source(source));
    }

    fn invalidate_functions(&mut self, changed: &Reference) {
        self.stale_functions.extend(self.function_references.users_of(changed).cloned());
    }
}

/// Whether the two differ in nothing but their status.
fn is_same_function(old: &Function, new: &Function) -> bool {
    old.spec == new.spec && has_same_metadata(old, new)
}

/// Compares the metadata that a write to the status leaves alone.
fn has_same_metadata<T: Resource>(old: &T, new: &T) -> bool {
    let old = old.meta();
    let new = new.meta();
    old.uid == new.uid
        && old.generation == new.generation
        && old.labels == new.labels
        && old.annotations == new.annotations
}

fn set<V>(map: &mut HashMap<Name, V>, name: &Name, value: Option<V>) {
    match value {
        Some(value) => map.insert(name.clone(), value),
        None => map.remove(name),
    };
}
