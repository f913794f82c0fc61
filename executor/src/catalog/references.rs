//! What functions and environments refer to, and who refers to each object.
//!
//! A reference never leaves its owner's namespace, whatever it says.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use fissile_resources::{Environment, Function, FunctionVersion, Resource};

use crate::Name;
use crate::variables::{Container, Source};

/// Names a secret or a configmap.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SourceName {
    pub(super) source: Source,
    pub(super) name: Name,
}

/// Something that a function refers to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Reference {
    Environment(Name),
    Package(Name),
    Source(SourceName),
}

pub(super) fn of_function(function: &Function) -> Vec<Reference> {
    let owner = Name::of(function);
    let mut references = vec![
        Reference::Environment(owner.sibling(&function.spec.environment.name)),
        Reference::Package(owner.sibling(&function.spec.package.package_ref.name)),
    ];
    references.extend(sources_of_function(function).into_iter().map(Reference::Source));
    references
}

/// The secrets and configmaps that a function mounts, or takes variables from.
pub(super) fn sources_of_function(function: &Function) -> Vec<SourceName> {
    let owner = Name::of(function);
    let spec = &function.spec;
    // The environment's own variables reach the function through its reference to the environment.
    let blank_environment = Environment::named(function.namespace(), &spec.environment.name);
    let container = Container::runtime(&blank_environment, Some(function));

    let mut sources = container.references();
    sources.extend(spec.secrets.iter().map(|mount| (Source::Secret, mount.name.as_str())));
    sources.extend(spec.configmaps.iter().map(|mount| (Source::ConfigMap, mount.name.as_str())));
    in_namespace_of(&owner, sources)
}

pub(super) fn sources_of_version(version: &FunctionVersion) -> Vec<SourceName> {
    let mut function = Function::named(version.namespace(), &version.spec.function_name);
    function.spec = version.spec.snapshot.clone();
    sources_of_function(&function)
}

/// The secrets and configmaps that an environment's variables come from.
pub(super) fn of_environment(environment: &Environment) -> Vec<SourceName> {
    in_namespace_of(&Name::of(environment), Container::runtime(environment, None).references())
}

fn in_namespace_of(owner: &Name, sources: Vec<(Source, &str)>) -> Vec<SourceName> {
    sources.into_iter().map(|(source, name)| SourceName { source, name: owner.sibling(name) }).collect()
}

/// The references of many users, which can be looked up from either end.
pub(super) struct ReferenceIndex<T> {
    by_user: HashMap<Name, Vec<T>>,
    by_target: HashMap<T, HashSet<Name>>,
}

impl<T> Default for ReferenceIndex<T> {
    fn default() -> Self {
        Self { by_user: HashMap::new(), by_target: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> ReferenceIndex<T> {
    /// Replaces a user's references, and returns those that it had.
    pub(super) fn set(&mut self, user: &Name, targets: Vec<T>) -> Vec<T> {
        let old_targets = self.by_user.remove(user).unwrap_or_default();
        for target in &old_targets {
            let Some(users) = self.by_target.get_mut(target) else { continue };
            users.remove(user);
            if users.is_empty() {
                self.by_target.remove(target);
            }
        }

        for target in &targets {
            self.by_target.entry(target.clone()).or_default().insert(user.clone());
        }
        if !targets.is_empty() {
            self.by_user.insert(user.clone(), targets);
        }
        old_targets
    }

    pub(super) fn users_of(&self, target: &T) -> impl Iterator<Item = &Name> {
        self.by_target.get(target).into_iter().flatten()
    }

    pub(super) fn is_used(&self, target: &T) -> bool {
        self.by_target.contains_key(target)
    }

    pub(super) fn targets_of(&self, user: &Name) -> &[T] {
        self.by_user.get(user).map_or(&[], Vec::as_slice)
    }

    /// Those that anything refers to.
    pub(super) fn targets(&self) -> impl Iterator<Item = &T> {
        self.by_target.keys()
    }

    /// Those that refer to anything.
    pub(super) fn users(&self) -> impl Iterator<Item = &Name> {
        self.by_user.keys()
    }
}
