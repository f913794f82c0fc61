//! Deletes a function's versions, aliases and revisions with it, and a version's package with that.
//!
//! A cluster does this by itself, for every kind. The embedded store leaves it to this task.

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use fissile_executor::Name;
use fissile_resources::store::Deletion;
use fissile_resources::{
    Error, Event, Function, FunctionAlias, FunctionRevision, FunctionVersion, Kind, Package, Query, Resource,
    Store,
};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use super::index::{Index, Named};

const STORE_BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(3)).without_max_times();

/// All that is kept of an object that may have an owner.
struct Dependent {
    name: Name,
    uid: String,
    resource_version: String,
    owner: Option<Owner>,
}

struct Owner {
    name: String,
    uid: String,
}

impl Dependent {
    /// An object that has other owners too is left alone, as it is in a cluster while they exist.
    fn of<O: Resource>(object: &impl Resource) -> Arc<Self> {
        let owner = match object.meta().owner_references.as_deref() {
            Some([owner]) if owner.kind == O::KIND.name && owner.api_version == O::KIND.api_version => {
                Some(Owner { name: owner.name.clone(), uid: owner.uid.clone() })
            }
            _ => None,
        };
        let resource_version = object.resource_version().into();
        Arc::new(Self { name: Name::of(object), uid: object.uid().into(), resource_version, owner })
    }
}

impl Named for Dependent {
    fn full_name(&self) -> Name {
        self.name.clone()
    }
}

type DependentEvents = BoxStream<'static, Event<Arc<Dependent>>>;

/// Its first listings show what lost its owner while no daemon ran.
pub(crate) async fn delete_orphans_forever(store: Store) {
    // Revisions hold code, and have no shared cache that would keep it in memory anyway.
    let to_dependent = |revision: FunctionRevision| Dependent::of::<Function>(&revision);
    let revisions = store.watch_map(Query::all().metadata_only(), to_dependent);
    tokio::join!(
        follow_cached::<Function, FunctionVersion>(&store),
        follow_cached::<Function, FunctionAlias>(&store),
        follow::<Function>(&store, FunctionRevision::KIND, revisions),
        follow_cached::<FunctionVersion, Package>(&store),
    );
}

async fn follow_cached<O: Resource, D: Resource>(store: &Store) {
    let events = store.subscribe::<D>().map(|event| event.map(|object| Dependent::of::<O>(&*object)));
    follow::<O>(store, D::KIND, events.boxed()).await;
}

/// Follows the dependents of one kind, whose owners are of the kind `O`.
async fn follow<O: Resource>(store: &Store, kind: Kind, mut dependent_events: DependentEvents) {
    let mut owner_events = store.subscribe::<O>();
    let mut owners = Index::<O>::new(|_| Vec::new());
    let mut dependents = Index::<Dependent>::new(|dependent| {
        dependent.owner.iter().map(|owner| owner.name.as_str()).collect()
    });

    loop {
        let mut candidates = Vec::new();
        tokio::select! {
            Some(event) = owner_events.next() => {
                for update in owners.apply(event) {
                    let old_uid = update.old.as_deref().map(O::uid);
                    if old_uid != update.new.as_deref().map(O::uid) {
                        candidates.extend(dependents.referring_to(&update.name).cloned());
                    }
                }
            }
            // Until the owners are listed, every dependent would seem to have lost its own.
            Some(event) = dependent_events.next(), if owners.is_listed() => {
                candidates.extend(dependents.apply(event).into_iter().filter_map(|update| update.new));
            }
            else => return,
        }

        for dependent in candidates {
            let Some(owner) = &dependent.owner else { continue };
            if owners.get(&dependent.name.sibling(&owner.name)).is_some_and(|known| known.uid() == owner.uid)
            {
                continue;
            }
            let attempt = || delete_if_orphaned::<O>(store, kind, &dependent, owner);
            let warn =
                |error: &Error, _delay| tracing::warn!("can't delete {kind} {}: {error}", dependent.name);
            _ = attempt.retry(STORE_BACKOFF).notify(warn).await;
        }
    }
}

async fn delete_if_orphaned<O: Resource>(
    store: &Store,
    kind: Kind,
    dependent: &Dependent,
    owner: &Owner,
) -> Result<(), Error> {
    let Name { namespace, name } = &dependent.name;
    // The cache may not have a new owner yet, and leaves out one that doesn't parse.
    match store.raw().get(O::KIND, namespace, &owner.name).await {
        Ok(stored) if stored["metadata"]["uid"] == owner.uid => return Ok(()),
        Ok(_) | Err(Error::NotFound { .. }) => {}
        Err(error) => return Err(error),
    }

    let deletion = Deletion {
        uid: Some(dependent.uid.clone()),
        resource_version: Some(dependent.resource_version.clone()),
        ..Deletion::default()
    };
    match store.raw().delete(kind, namespace, name, &deletion).await {
        // A dependent that has changed may have another owner. Its event brings it here again.
        Ok(()) | Err(Error::NotFound { .. } | Error::Conflict { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
