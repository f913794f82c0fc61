//! Removes the archives of earlier saves. The daemon would keep each for an hour or more, and a build's
//! result holds all of the project's dependencies.

use std::collections::HashSet;

use anyhow::Result;
use fissile_resources::{FunctionRevision, Package, PackageSpec, Resource};
use fissile_storage::{Digest, archive_users, stored_digest};

use crate::{
    output::{self, Verbosity},
    platform::Platform,
};

/// The stored archives that the project's package has had while this command ran.
#[derive(Default)]
pub(super) struct SavedArchives {
    digests: HashSet<Digest>,
}

impl SavedArchives {
    pub(super) fn remember(&mut self, package: &Package) {
        self.digests.extend(archives_of(&package.spec));
    }

    /// Call this only while the package is not being built, since a build may reuse an earlier result.
    pub(super) async fn remove_unused(&mut self, platform: &Platform, package: &Package) {
        // The daemon's own pruning takes what this leaves.
        if let Err(error) = self.try_remove_unused(platform, package.name()).await {
            output::print_stderr(Verbosity::Verbose, &format!("Can't remove earlier archives: {error:#}"));
        }
    }

    async fn try_remove_unused(&mut self, platform: &Platform, package_name: &str) -> Result<()> {
        let package: Package = platform.store.get(&platform.namespace, package_name).await?;
        self.remember(&package);
        let mut unused = self.digests.clone();
        for digest in archives_of(&package.spec) {
            unused.remove(&digest);
        }
        if unused.is_empty() {
            return Ok(());
        }

        let revisions: Vec<FunctionRevision> = platform.store.list(&platform.namespace_query()).await?;
        for digest in revisions.iter().flat_map(|revision| &revision.spec.package).flat_map(archives_of) {
            unused.remove(&digest);
        }
        for digest in unused {
            self.digests.remove(&digest);
            // A version, or a package in another namespace, may have the same code.
            if archive_users(&platform.store, digest).await?.is_empty() {
                platform.storage().await?.delete(&digest.id()).await?;
            }
        }
        Ok(())
    }
}

fn archives_of(spec: &PackageSpec) -> impl Iterator<Item = Digest> {
    [&spec.source, &spec.deployment].into_iter().filter_map(stored_digest)
}
