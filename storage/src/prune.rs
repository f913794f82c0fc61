//! Removes the archives that no package refers to.

use std::{
    collections::HashSet,
    time::{Duration, SystemTime},
};

use fissile_resources::{Package, Query, Resource};

use crate::{
    Digest, Error, Store,
    url::{inherited_digest, stored_digest},
};

const INTERVAL: Duration = Duration::from_secs(3600);
/// An upload comes before the package that refers to it.
const GRACE: Duration = Duration::from_secs(3600);

/// Removes the archives that are older than `grace` and that no package in any namespace refers
/// to, and returns them. Removes nothing unless every package could be read.
pub async fn prune(
    archives: &Store,
    resources: &fissile_resources::Store,
    grace: Duration,
) -> Result<Vec<Digest>, Error> {
    let cutoff = SystemTime::now().checked_sub(grace).unwrap_or(SystemTime::UNIX_EPOCH);
    archives.sweep(cutoff).await?;
    // Archives are listed first, so the packages are at least as recent as that list.
    let candidates = archives.list().await?;
    let incomplete =
        |cause: String| Error::Backend(format!("not pruned, as packages can't be read: {cause}"));
    let listing = resources.raw().list(Package::KIND, &Query::all()).await;
    let mut used = HashSet::new();
    for package in listing.map_err(|error| incomplete(error.to_string()))?.items {
        let spec = Package::from_json(&package).map_err(|faults| incomplete(faults.to_string()))?.spec;
        for archive in [spec.source, spec.deployment] {
            used.extend(stored_digest(&archive).or_else(|| inherited_digest(&archive)));
        }
    }

    let mut removed = Vec::new();
    for archive in candidates.iter().filter(|it| it.modified <= cutoff && !used.contains(&it.digest)) {
        if archives.delete_older(archive.digest, cutoff).await? {
            removed.push(archive.digest);
        }
    }
    Ok(removed)
}

/// Prunes now and then every hour, sparing the last hour's uploads. Run it on the leader only.
pub async fn prune_forever(archives: Store, resources: fissile_resources::Store) {
    loop {
        match prune(&archives, &resources, GRACE).await {
            Ok(removed) if removed.is_empty() => {}
            Ok(removed) => tracing::info!(count = removed.len(), "removed unused archives"),
            Err(error) => tracing::warn!("{error}"),
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
