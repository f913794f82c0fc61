//! A function's published versions and its aliases.
//!
//! Each version runs as a function of its own, named `<function>:<version>`. An alias is resolved here to
//! the versions that it names, and the strategy moves its traffic.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fissile_resources::{Function, FunctionAlias, FunctionVersion, Resource};

use super::objects::Objects;
use super::references::ReferenceIndex;
use crate::Name;
use crate::plan::{AliasPlan, AliasTarget};
use crate::status::{Drift, Unresolved};

const ALL_TRAFFIC: u32 = 100;

/// Versions, aliases and the routes that name a version, each indexed by its function.
#[derive(Default)]
pub(super) struct Versions {
    pub(super) versions: HashMap<Name, Arc<FunctionVersion>>,
    pub(super) aliases: HashMap<Name, Arc<FunctionAlias>>,
    /// The version that each such route names, as `<function>:<version>`.
    pub(super) route_targets: ReferenceIndex<Name>,
    function_of_version: ReferenceIndex<Name>,
    function_of_alias: ReferenceIndex<Name>,
}

/// A version, as the function that it runs as.
#[derive(Clone)]
pub(super) struct PublishedFunction {
    pub(super) function: Arc<Function>,
    pub(super) digest: String,
    /// Whether an alias or a route names it. Only then does it keep instances without requests.
    pub(super) is_in_use: bool,
}

/// What runs for one function's versions and aliases, by their qualified names.
#[derive(Default)]
pub(super) struct Family {
    pub(super) versions: BTreeMap<Name, PublishedFunction>,
    pub(super) aliases: BTreeMap<Name, AliasPlan>,
}

impl Versions {
    // Each of these three returns the functions that the change affects.

    pub(super) fn set_version(&mut self, name: Name, version: Option<Arc<FunctionVersion>>) -> Vec<Name> {
        let function = version.as_ref().map(|version| name.sibling(&version.spec.function_name));
        let affected = reindex(&mut self.function_of_version, &name, function);
        match version {
            Some(version) => self.versions.insert(name, version),
            None => self.versions.remove(&name),
        };
        affected
    }

    pub(super) fn set_alias(&mut self, name: Name, alias: Option<Arc<FunctionAlias>>) -> Vec<Name> {
        let function = alias.as_ref().map(|alias| name.sibling(&alias.spec.function_name));
        let affected = reindex(&mut self.function_of_alias, &name, function);
        match alias {
            Some(alias) => self.aliases.insert(name, alias),
            None => self.aliases.remove(&name),
        };
        affected
    }

    pub(super) fn set_route_target(&mut self, route: &Name, version: Option<Name>) -> Vec<Name> {
        reindex(&mut self.route_targets, route, version).iter().map(Name::unqualified).collect()
    }

    pub(super) fn functions_with_aliases(&self) -> impl Iterator<Item = &Name> {
        self.function_of_alias.targets()
    }

    /// `live` is the function itself, if it exists. Without it, no version runs.
    pub(super) fn family(&self, name: &Name, live: Option<&Function>, objects: &Objects) -> Family {
        let known = self.function_of_version.users_of(name).filter_map(|version| self.versions.get(version));
        let mut versions: Vec<&FunctionVersion> = known
            .map(|version| &**version)
            .filter(|version| live.is_some_and(|live| live.uid() == version.spec.function_uid))
            .collect();
        versions.sort_by_key(|version| version.spec.sequence);

        let mut aliases: Vec<_> =
            self.function_of_alias.users_of(name).filter_map(|alias| self.aliases.get(alias)).collect();
        // If the objects `prod` and `<function>.prod` are both this function's, the longer name wins.
        aliases.sort_by_key(|alias| alias.name().len());

        let mut family = Family::default();
        for alias in aliases {
            let plan = plan_alias(name, alias, &versions, objects);
            family.aliases.insert(plan.name.clone(), plan);
        }

        let Some(live) = live else { return family };
        for version in versions {
            let qualified = name.qualified(version.name());
            let is_aliased = family.aliases.values().any(|alias| alias.names(&qualified));
            let is_in_use = is_aliased || self.route_targets.is_used(&qualified);
            let function = Arc::new(as_function(version, live));
            let digest = version.spec.package_digest.clone();
            family.versions.insert(qualified, PublishedFunction { function, digest, is_in_use });
        }
        family
    }
}

/// Sets the one target of a user, and returns the old target and the new.
fn reindex(index: &mut ReferenceIndex<Name>, user: &Name, target: Option<Name>) -> Vec<Name> {
    let mut affected = index.set(user, target.iter().cloned().collect());
    affected.extend(target);
    affected
}

/// The live function, with a version's spec and settings.
fn as_function(version: &FunctionVersion, live: &Function) -> Function {
    let mut function = Function { metadata: live.metadata.clone(), ..Function::default() };
    function.metadata.generation = Some(version.spec.function_generation);
    if let Some(annotations) = &mut function.metadata.annotations {
        annotations.retain(|key, _| !Function::DEPLOY_ANNOTATIONS.contains(&key.as_str()));
    }
    if let Some(annotations) = &version.spec.annotations {
        function.set_setting_annotations(annotations);
    }

    function.spec = version.spec.snapshot.clone();
    // A change to these makes no version, so versions follow the function.
    function.spec.provisioned_concurrency.clone_from(&live.spec.provisioned_concurrency);
    function.spec.invocation.clone_from(&live.spec.invocation);
    function.spec.state.clone_from(&live.spec.state);
    function
}

/// `versions` are the function's, oldest first.
fn plan_alias(
    function: &Name,
    alias: &FunctionAlias,
    versions: &[&FunctionVersion],
    objects: &Objects,
) -> AliasPlan {
    let resolved = resolve(alias, versions);
    let drift = resolved.as_ref().ok().and_then(|version| drift_of(version, objects));
    let wanted = resolved
        .map(|version| split(function, version.name(), alias.spec.weight, &alias.spec.secondary_version));

    let status = &alias.status;
    let recorded = match status.resolved_version.as_str() {
        "" => Vec::new(),
        version => split(function, version, status.resolved_weight, &status.resolved_secondary_version),
    };
    AliasPlan {
        name: function.qualified(alias.alias_name()),
        object: Name::of(alias),
        uid: alias.uid().into(),
        generation: alias.generation(),
        wanted,
        recorded,
        drift,
    }
}

/// The alias's first version, provided that its second exists too.
fn resolve<'a>(
    alias: &FunctionAlias,
    versions: &[&'a FunctionVersion],
) -> Result<&'a FunctionVersion, Unresolved> {
    let spec = &alias.spec;
    let function = &spec.function_name;
    let find = |name: &str| {
        let found = versions.iter().copied().find(|version| version.name() == name);
        let message = || format!("function {function:?} has no version {name:?}");
        found.ok_or_else(|| Unresolved { reason: "VersionNotFound", message: message() })
    };

    if !spec.secondary_version.is_empty() {
        find(&spec.secondary_version)?;
    }
    if !spec.version.is_empty() {
        return find(&spec.version);
    }
    let digest = &spec.package_digest;
    let newest = versions.iter().copied().rfind(|version| version.spec.package_digest == *digest);
    let message = || format!("no version of function {function:?} has the digest {digest}");
    newest.ok_or_else(|| Unresolved { reason: "DigestUnmatched", message: message() })
}

fn split(function: &Name, first: &str, weight: Option<i64>, second: &str) -> Vec<AliasTarget> {
    let target = |version, weight| AliasTarget { version: function.qualified(version), weight };
    if second.is_empty() || second == first {
        return vec![target(first, ALL_TRAFFIC)];
    }
    let weight = weight.map_or(ALL_TRAFFIC, |weight| weight.clamp(0, ALL_TRAFFIC.into()) as u32);
    vec![target(first, weight), target(second, ALL_TRAFFIC - weight)]
}

/// `None` if the version has no environment, or records none.
fn drift_of(version: &FunctionVersion, objects: &Objects) -> Option<Drift> {
    let published_generation =
        Some(version.spec.env_observed_generation).filter(|generation| *generation > 0)?;
    let name = Name::of(version).sibling(&version.spec.snapshot.environment.name);
    let live_generation = objects.environments.get(&name)?.resource.generation();
    Some(Drift { published_generation, live_generation })
}
