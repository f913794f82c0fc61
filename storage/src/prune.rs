//! Removes the archives that no package or revision refers to any more.
//!
//! When the resource store has been emptied or swapped, no package refers to any archive. So each
//! resource store marks the archives that it refers to, under its identity. The pruner removes only
//! those that no store has marked, and that have been used since its own store first pruned here.
//!
//! A store that can read only listed namespaces marks each one's archives apart. So a namespace keeps its
//! archives when it is taken off the list.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, SystemTime},
};

use backon::{ConstantBuilder, Retryable};
use fissile_resources::{Event, FunctionRevision, Package, PackageSpec, Query, Resource, Store};
use futures_util::{Stream, StreamExt};

use crate::{
    digest::Digest,
    error::Error,
    store::{
        ArchiveStore,
        markers::{Marker, MarkerFolder},
    },
    url::referenced_digest,
};

const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
const RETRY_DELAY: Duration = Duration::from_secs(60);
/// An upload comes before the package that refers to it, and a deleted package may be made again.
const GRACE_PERIOD: Duration = Duration::from_secs(3600);

/// An object that may refer to stored archives.
struct Referrer {
    uid: String,
    namespace: String,
    /// What a message calls it.
    description: String,
    archives: Vec<Digest>,
}

impl Referrer {
    fn package(package: &Package) -> Self {
        let description = format!("package {}/{}", package.namespace(), package.name());
        let mut archives = referenced_archives(&package.spec);
        let dependencies = package.status.dependencies.as_ref();
        archives.extend(dependencies.and_then(|installed| installed.checksum.parse::<Digest>().ok()));
        Self { uid: package.uid().into(), namespace: package.namespace().into(), description, archives }
    }

    fn revision(revision: &FunctionRevision) -> Self {
        let spec = &revision.spec;
        let description =
            format!("revision {} of function {}/{}", spec.sequence, revision.namespace(), spec.function_name);
        let archives = spec.package.as_ref().map(referenced_archives).unwrap_or_default();
        Self { uid: revision.uid().into(), namespace: revision.namespace().into(), description, archives }
    }
}

fn referenced_archives(package: &PackageSpec) -> Vec<Digest> {
    [&package.source, &package.deployment].into_iter().filter_map(referenced_digest).collect()
}

/// Describes each package and revision, in any namespace, that refers to the archive.
pub async fn archive_users(resources: &Store, digest: Digest) -> Result<Vec<String>, Error> {
    let users = referrers_in(resources, None).await?.into_iter().filter(|it| it.archives.contains(&digest));
    Ok(users.map(|user| user.description).collect())
}

/// Removes this resource store's archives that have had no upload, [renewal](ArchiveStore::renew), package
/// or revision for `grace`, and returns them. Removes nothing unless all of both kinds could be read.
///
/// An archive's grace period starts at the first call that finds the last of those gone.
pub async fn prune(
    archives: &ArchiveStore,
    resources: &Store,
    grace: Duration,
) -> Result<Vec<Digest>, Error> {
    let cutoff = SystemTime::now().checked_sub(grace).unwrap_or(SystemTime::UNIX_EPOCH);
    archives.remove_abandoned_uploads(cutoff).await?;
    let identity = identity_of(resources).await?;
    let first_pruned = archives.markers.first_used_at(&MarkerFolder::owner(&identity)).await?;

    // Archives and markers are listed first, so the packages are at least as recent as those lists.
    let stored = archives.list().await?;
    let owner_markers = archives.markers.list(&MarkerFolder::all_owners()).await?;
    let references = references_by_owner(resources, &identity).await?;
    if identity != identity_of(resources).await? {
        return Err(Error::Backend("the resource store was replaced during the listing".into()));
    }

    let mut referenced = HashSet::new();
    for (owner, digests) in references {
        update_own_markers(archives, &owner, &owner_markers, &digests).await?;
        referenced.extend(digests);
    }

    let marked: HashSet<_> = owner_markers.iter().map(|marker| marker.digest).collect();
    let mut removed = Vec::new();
    for archive in &stored {
        if referenced.contains(&archive.digest) || marked.contains(&archive.digest) {
            continue;
        }
        if archives.delete_if_last_used(archive.digest, first_pruned..=cutoff).await? {
            removed.push(archive.digest);
        }
    }

    remove_stale_markers(archives, cutoff).await?;
    Ok(removed)
}

/// Prunes at once and then every hour, with an hour's grace period. Run it on the leader only.
pub async fn prune_forever(archives: ArchiveStore, resources: Store) {
    let packages = resources.subscribe::<Package>().map(|event| event.map(|it| Referrer::package(&it)));
    // A shared cache would keep the code of every revision in memory.
    let revisions = resources.watch_map(Query::all(), |it| Referrer::revision(&it));
    tokio::join!(
        prune_periodically(&archives, &resources),
        mark_new_references(&archives, &resources, packages),
        mark_new_references(&archives, &resources, revisions),
    );
}

async fn prune_periodically(archives: &ArchiveStore, resources: &Store) {
    let until_success = ConstantBuilder::new().with_delay(RETRY_DELAY).without_max_times();
    loop {
        let prune_once = || prune(archives, resources, GRACE_PERIOD);
        let result = prune_once
            .retry(until_success)
            .notify(|error, _delay| tracing::warn!("can't prune archives: {error}"))
            .await;
        if let Ok(removed) = result
            && !removed.is_empty()
        {
            tracing::info!(count = removed.len(), "removed unused archives");
        }
        tokio::time::sleep(PRUNE_INTERVAL).await;
    }
}

/// Makes the markers in `owner` match the archives that its packages and revisions refer to.
async fn update_own_markers(
    archives: &ArchiveStore,
    owner: &MarkerFolder,
    owner_markers: &[Marker],
    referenced: &HashSet<Digest>,
) -> Result<(), Error> {
    let own_markers = owner_markers.iter().filter(|marker| marker.folder == *owner);
    let marked: HashSet<_> = own_markers.map(|marker| marker.digest).collect();

    for &digest in referenced.difference(&marked) {
        archives.markers.put(owner, digest).await?;
    }
    for &digest in marked.difference(referenced) {
        // The renewal comes first, so that a crash between the two can't skip the grace period.
        archives.markers.put(&MarkerFolder::renewed(), digest).await?;
        archives.markers.remove(owner, digest).await?;
    }
    Ok(())
}

/// Marks archives as objects come to refer to them. That protects them from a pass that has already
/// listed the objects, and gives a grace period to those whose object comes and goes between passes.
async fn mark_new_references(
    archives: &ArchiveStore,
    resources: &Store,
    mut events: impl Stream<Item = Event<Referrer>> + Unpin,
) {
    // Most writes change only a package's status, and need no marker.
    let mut references_by_uid: HashMap<String, Vec<Digest>> = HashMap::new();

    while let Some(event) = events.next().await {
        match event {
            Event::Listed(referrers) => {
                references_by_uid = referrers.into_iter().map(|it| (it.uid, it.archives)).collect();
            }
            Event::Deleted(referrer) => {
                references_by_uid.remove(&referrer.uid);
            }
            Event::Applied(Referrer { uid, namespace, archives: current, .. }) => {
                let previous = references_by_uid.insert(uid, current.clone()).unwrap_or_default();
                for digest in current.into_iter().filter(|digest| !previous.contains(digest)) {
                    if let Err(error) = mark_referenced(archives, resources, &namespace, digest).await {
                        tracing::warn!(%digest, "can't mark an archive as used until the next pass: {error}");
                    }
                }
            }
        }
    }
}

async fn mark_referenced(
    archives: &ArchiveStore,
    resources: &Store,
    namespace: &str,
    digest: Digest,
) -> Result<(), Error> {
    match archives.renew(digest).await {
        // A package may come before its archive.
        Ok(_) | Err(Error::NotFound(_)) => {}
        Err(error) => return Err(error),
    }
    let namespace = resources.listed_namespaces().map(|_| namespace);
    let owner = owner_folder(&identity_of(resources).await?, namespace);
    archives.markers.put(&owner, digest).await
}

async fn identity_of(resources: &Store) -> Result<String, Error> {
    let identity = resources.raw().identity().await;
    identity.map_err(|error| Error::Backend(format!("the resource store's identity can't be read: {error}")))
}

/// The folder of the markers of one of a resource store's namespaces, or of all together.
fn owner_folder(identity: &str, namespace: Option<&str>) -> MarkerFolder {
    match namespace {
        Some(namespace) => MarkerFolder::owner(&format!("{identity}.{namespace}")),
        None => MarkerFolder::owner(identity),
    }
}

/// Each folder of markers whose objects could be read, with the archives that those refer to.
async fn references_by_owner(
    resources: &Store,
    identity: &str,
) -> Result<Vec<(MarkerFolder, HashSet<Digest>)>, Error> {
    let digests_of = |referrers: Vec<Referrer>| referrers.into_iter().flat_map(|it| it.archives).collect();
    let Some(namespaces) = resources.listed_namespaces() else {
        let referrers = referrers_in(resources, None).await?;
        return Ok(vec![(owner_folder(identity, None), digests_of(referrers))]);
    };

    let mut references = Vec::new();
    for namespace in namespaces {
        match referrers_in(resources, Some(namespace)).await {
            Ok(referrers) => {
                references.push((owner_folder(identity, Some(namespace)), digests_of(referrers)))
            }
            // Our rights there go with the namespace, which must not stop the pruning of the others.
            Err(error) => tracing::warn!(namespace, "keeping a namespace's archives: {error}"),
        }
    }
    Ok(references)
}

/// The packages and revisions of one namespace, or of all.
async fn referrers_in(resources: &Store, namespace: Option<&str>) -> Result<Vec<Referrer>, Error> {
    let query = namespace.map_or_else(Query::all, Query::namespace);
    let mut referrers = list_referrers(resources, &query, Referrer::package).await?;
    referrers.extend(list_referrers(resources, &query, Referrer::revision).await?);
    Ok(referrers)
}

async fn list_referrers<T: Resource>(
    resources: &Store,
    query: &Query,
    to_referrer: fn(&T) -> Referrer,
) -> Result<Vec<Referrer>, Error> {
    let unreadable = |cause: String| Error::Backend(format!("{} can't be read: {cause}", T::KIND.plural));
    // The list is raw, because the typed one leaves out an object that doesn't parse.
    let items = match resources.raw().list_as_text(T::KIND, query).await {
        Ok(listing) => listing.items,
        // A cluster that still has the CRDs of Fission, or of an earlier release, has no revisions.
        Err(error) if error.is_missing_kind() && T::KIND == FunctionRevision::KIND => Vec::new(),
        Err(error) => return Err(unreadable(error.to_string())),
    };

    let mut referrers = Vec::new();
    for text in items {
        let object = T::from_json(&text.into()).map_err(|faults| unreadable(faults.to_string()))?;
        referrers.push(to_referrer(&object));
    }
    Ok(referrers)
}

/// Removes the renewals and namespaces' markers of archives that are gone.
async fn remove_stale_markers(archives: &ArchiveStore, cutoff: SystemTime) -> Result<(), Error> {
    let mut markers = archives.markers.list(&MarkerFolder::renewed()).await?;
    markers.extend(archives.markers.list(&MarkerFolder::all_namespaces()).await?);
    // The archives are listed after the markers, so the archive of a new marker can't be missing.
    let stored: HashSet<_> = archives.list().await?.iter().map(|archive| archive.digest).collect();

    for marker in markers {
        if marker.written <= cutoff && !stored.contains(&marker.digest) {
            archives.markers.remove(&marker.folder, marker.digest).await?;
        }
    }
    Ok(())
}
