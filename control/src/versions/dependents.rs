//! Deletes a function's versions, aliases and revisions with it, and a version's package with that.
//!
//! A cluster does this by itself, for every kind. The embedded store leaves it to this task.

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use fissile_executor::Name;
use fissile_resources::store::Deletion;
use fissile_resources::{
    Error, Event, Function, FunctionAlias, FunctionRevision, FunctionVersion, Package, Query, Resource, Store,
};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::index::Index;

const STORE_BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(3)).without_max_times();

/// Its first listings show what lost its owner while no daemon ran.
pub(crate) async fn delete_orphans_forever(store: Store) {
    // Revisions hold code, and have no shared cache that would keep it in memory anyway.
    let revisions = store.watch(Query::all().metadata_only()).map(|event| event.map(Arc::new));
    tokio::join!(
        follow::<Function, FunctionVersion>(&store, store.subscribe()),
        follow::<Function, FunctionAlias>(&store, store.subscribe()),
        follow::<Function, FunctionRevision>(&store, revisions.boxed()),
        follow::<FunctionVersion, Package>(&store, store.subscribe()),
    );
}

async fn follow<Owner: Resource, Dependent: Resource>(
    store: &Store,
    mut dependent_events: BoxStream<'static, Event<Arc<Dependent>>>,
) {
    let mut owner_events = store.subscribe::<Owner>();
    let mut owners = Index::<Owner>::new(|_| Vec::new());
    let mut dependents = Index::<Dependent>::new(|dependent| {
        Vec::from_iter(sole_owner::<Owner>(dependent).map(|owner| owner.name.as_str()))
    });

    loop {
        let mut candidates = Vec::new();
        tokio::select! {
            Some(event) = owner_events.next() => {
                for update in owners.apply(event) {
                    let old_uid = update.old.as_deref().map(Owner::uid);
                    if old_uid != update.new.as_deref().map(Owner::uid) {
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
            let Some(owner) = sole_owner::<Owner>(&*dependent) else { continue };
            let known = owners.get(&Name::new(dependent.namespace(), &owner.name));
            if known.is_some_and(|known| known.uid() == owner.uid) {
                continue;
            }
            let attempt = || delete_if_orphaned::<Owner, _>(store, &*dependent, owner);
            let warn = |error: &Error, _delay| {
                tracing::warn!("can't delete {} {}: {error}", Dependent::KIND, Name::of(&*dependent));
            };
            _ = attempt.retry(STORE_BACKOFF).notify(warn).await;
        }
    }
}

/// An object that has other owners too is left alone, as it is in a cluster while they exist.
fn sole_owner<Owner: Resource>(dependent: &impl Resource) -> Option<&OwnerReference> {
    let [owner] = dependent.meta().owner_references.as_deref()? else { return None };
    (owner.kind == Owner::KIND.name && owner.api_version == Owner::KIND.api_version).then_some(owner)
}

async fn delete_if_orphaned<Owner: Resource, Dependent: Resource>(
    store: &Store,
    dependent: &Dependent,
    owner: &OwnerReference,
) -> Result<(), Error> {
    // The cache may not have a new owner yet, and leaves out one that doesn't parse.
    match store.raw().get(Owner::KIND, dependent.namespace(), &owner.name).await {
        Ok(stored) if stored["metadata"]["uid"] == owner.uid => return Ok(()),
        Ok(_) | Err(Error::NotFound { .. }) => {}
        Err(error) => return Err(error),
    }

    let deletion = Deletion {
        uid: Some(dependent.uid().into()),
        resource_version: Some(dependent.resource_version().into()),
        ..Deletion::default()
    };
    match store.raw().delete(Dependent::KIND, dependent.namespace(), dependent.name(), &deletion).await {
        // A dependent that has changed may have another owner. Its event brings it here again.
        Ok(()) | Err(Error::NotFound { .. } | Error::Conflict { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
