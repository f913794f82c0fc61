//! What the catalog hears from the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use fissile_resources::{
    ConfigMap, Environment, Event as WatchEvent, Function, FunctionAlias, FunctionRevision, FunctionVersion,
    HttpTrigger, Package, Resource, Secret, Tenancy,
};

use crate::Name;

/// One event of one kind.
pub(crate) enum Update {
    Environment(WatchEvent<Arc<Environment>>),
    Package(WatchEvent<Arc<Package>>),
    Secret(WatchEvent<Arc<Secret>>),
    ConfigMap(WatchEvent<Arc<ConfigMap>>),
    Function(WatchEvent<Arc<Function>>),
    Version(WatchEvent<Arc<FunctionVersion>>),
    Alias(WatchEvent<Arc<FunctionAlias>>),
    Route(WatchEvent<Arc<HttpTrigger>>),
    Tenancy(Arc<Tenancy>),
    /// The revision that a function served when this daemon began to lead.
    StoredRevision(Box<FunctionRevision>),
}

/// An event as the new value, if any, of each name that it affects. A listing deletes the `known` names
/// that it lacks.
pub(super) fn changes<'a, T: Resource>(
    event: WatchEvent<Arc<T>>,
    known: impl Iterator<Item = &'a Name>,
) -> BTreeMap<Name, Option<Arc<T>>> {
    let mut changes = BTreeMap::new();
    match event {
        WatchEvent::Applied(object) => _ = changes.insert(Name::of(&*object), Some(object)),
        WatchEvent::Deleted(object) => _ = changes.insert(Name::of(&*object), None),
        WatchEvent::Listed(objects) => {
            changes.extend(known.map(|name| (name.clone(), None)));
            changes.extend(objects.into_iter().map(|object| (Name::of(&*object), Some(object))));
        }
    }
    changes
}
