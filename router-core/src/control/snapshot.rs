//! What a snapshot mentions. A router removes everything else that is in its scope.

use std::collections::HashSet;

use super::change::Change;
use crate::shared::function_name::FunctionName;

/// The part of a router's state that a snapshot has whole. The rest changes only as the snapshot says.
pub(crate) trait SnapshotScope {
    /// For a function and its failure, an alias, a route or a policy. For a namespace itself, `name` is empty.
    fn has_object(&self, namespace: &str, name: &str) -> bool;

    fn has_endpoints_of(&self, function: &FunctionName) -> bool;
}

pub(crate) struct Everything;

impl SnapshotScope for Everything {
    fn has_object(&self, _: &str, _: &str) -> bool {
        true
    }

    fn has_endpoints_of(&self, _: &FunctionName) -> bool {
        true
    }
}

pub(super) struct SnapshotContents<'a> {
    scope: &'a dyn SnapshotScope,
    functions: HashSet<&'a FunctionName>,
    aliases: HashSet<&'a FunctionName>,
    routes: HashSet<&'a str>,
    #[cfg(feature = "access")]
    policies: HashSet<&'a str>,
    namespaces: HashSet<&'a str>,
    endpoints: HashSet<&'a str>,
    failures: HashSet<&'a FunctionName>,
}

impl<'a> SnapshotContents<'a> {
    pub(super) fn of(snapshot: &'a [Change], scope: &'a dyn SnapshotScope) -> Self {
        let mut contents = Self {
            scope,
            functions: HashSet::new(),
            aliases: HashSet::new(),
            routes: HashSet::new(),
            #[cfg(feature = "access")]
            policies: HashSet::new(),
            namespaces: HashSet::new(),
            endpoints: HashSet::new(),
            failures: HashSet::new(),
        };
        for change in snapshot {
            match change {
                Change::PutFunction(spec) => _ = contents.functions.insert(&spec.name),
                Change::PutAlias(spec) => _ = contents.aliases.insert(&spec.name),
                Change::PutRoute(spec) => _ = contents.routes.insert(&spec.id),
                #[cfg(feature = "access")]
                Change::PutPolicy(spec) => _ = contents.policies.insert(&spec.id),
                #[cfg(feature = "access")]
                Change::RemovePolicy(_) => {}
                Change::PutNamespace(spec) => _ = contents.namespaces.insert(&spec.name),
                Change::PutEndpoint(spec) => _ = contents.endpoints.insert(&spec.id),
                Change::SetFailure(name, _) => _ = contents.failures.insert(name),
                Change::RemoveFunction(_)
                | Change::RemoveAlias(_)
                | Change::RemoveRoute(_)
                | Change::RemoveNamespace(_)
                | Change::DrainEndpoint(_)
                | Change::CloseStreams(_) => {}
            }
        }
        contents
    }

    pub(super) fn drops_function(&self, name: &FunctionName) -> bool {
        self.scope.has_object(name.namespace(), name.name()) && !self.functions.contains(name)
    }

    pub(super) fn drops_failure_of(&self, name: &FunctionName) -> bool {
        self.scope.has_object(name.namespace(), name.name()) && !self.failures.contains(name)
    }

    pub(super) fn drops_alias(&self, name: &FunctionName) -> bool {
        self.scope.has_object(name.namespace(), name.name()) && !self.aliases.contains(name)
    }

    pub(super) fn drops_route(&self, id: &str) -> bool {
        self.has_id_in_scope(id) && !self.routes.contains(id)
    }

    #[cfg(feature = "access")]
    pub(super) fn drops_policy(&self, id: &str) -> bool {
        self.has_id_in_scope(id) && !self.policies.contains(id)
    }

    pub(super) fn drops_namespace(&self, namespace: &str) -> bool {
        self.scope.has_object(namespace, "") && !self.namespaces.contains(namespace)
    }

    /// The daemon's ids are `<namespace>/<name>`.
    fn has_id_in_scope(&self, id: &str) -> bool {
        let (namespace, name) = id.split_once('/').unwrap_or((id, ""));
        self.scope.has_object(namespace, name)
    }

    pub(super) fn drops_endpoint(&self, id: &str, function: &FunctionName) -> bool {
        self.scope.has_endpoints_of(function) && !self.endpoints.contains(id)
    }
}
