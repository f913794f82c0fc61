//! Puts a revision's code back in a package, with no build.

use anyhow::Result;
use fissile_resources::{Archive, BuildStatus, Function, Package, Resource};

use crate::{
    commands::package::operations::{generated_name, list_functions, users_of},
    objects::{self, builds, deploy_marks},
    platform::Platform,
    specs::live,
};

/// The package that has the revision's code.
pub(super) enum RestoredPackage {
    /// The one that the revision names, whose spec has not been changed.
    Unchanged,
    /// The one that the revision names, with a new generation.
    Rewritten(Box<Package>),
    /// A new one, with this name.
    Separate(String),
}

impl RestoredPackage {
    /// Edits a function that has been given the revision's spec.
    pub(super) fn apply(&self, function: &mut Function) {
        match self {
            Self::Unchanged => {}
            Self::Rewritten(package) => deploy_marks::mark_package_write(function, package),
            Self::Separate(name) => {
                let package_ref = &mut function.spec.package.package_ref;
                package_ref.name.clone_from(name);
                package_ref.resource_version.clear();
            }
        }
    }
}

/// `earlier` is the package as the revision has it.
pub(super) async fn restore(
    platform: &Platform,
    function: &Function,
    earlier: &Package,
) -> Result<RestoredPackage> {
    let name = earlier.name();
    let Some(stored) = platform.store.find::<Package>(&platform.namespace, name).await? else {
        create(platform, function, name, earlier).await?;
        return Ok(RestoredPackage::Unchanged);
    };
    if stored.spec == earlier.spec && stored.build_status().is_runnable() {
        return Ok(RestoredPackage::Unchanged);
    }

    // If this function has left the package, or others use it too, its content is not ours to replace.
    let functions = list_functions(platform).await?;
    if users_of(&stored, &functions) != [function.name()] {
        let new_name = generated_name(function.name());
        create(platform, function, &new_name, earlier).await?;
        return Ok(RestoredPackage::Separate(new_name));
    }

    let written = rewrite(platform, function, earlier).await?;
    if written.generation() == stored.generation() {
        return Ok(RestoredPackage::Unchanged);
    }
    Ok(RestoredPackage::Rewritten(Box::new(written)))
}

/// The daemon doesn't build a new package that has a deployment archive.
async fn create(platform: &Platform, function: &Function, name: &str, earlier: &Package) -> Result<()> {
    let mut package = Package::named(&platform.namespace, name);
    package.spec = earlier.spec.clone();
    package.set_file_name(earlier.file_name());
    live::copy_ownership(function, &mut package);
    platform.store.create(&package).await?;
    if !earlier.spec.source.is_empty() {
        mark_built(platform, name).await?;
    }
    say!("Package '{name}' created");
    Ok(())
}

async fn rewrite(platform: &Platform, function: &Function, earlier: &Package) -> Result<Package> {
    let name = earlier.name();
    let spec = &earlier.spec;
    if spec.source.is_empty() {
        let written = write_spec(platform, function, earlier).await?;
        builds::update_status_for_new_spec(&platform.store, spec, &written).await?;
        return Ok(written);
    }

    // A spec and a status can't be written together, and the daemon starts a build whenever it sees a
    // source that the status doesn't vouch for. So the package has no source until its status is right.
    // That also ends any build that is under way, whose result would otherwise be written over ours.
    // The code changes only with the last write, so that a revision is recorded with its source.
    let remove_source = |package: &mut Package| {
        package.spec.source = Archive::default();
        if package.spec.deployment.is_empty() {
            package.spec.deployment = spec.deployment.clone();
        }
        deploy_marks::await_functions(package, &[function.name()]);
        Ok(())
    };
    objects::update(platform, name, remove_source).await?;
    mark_built(platform, name).await?;
    write_spec(platform, function, earlier).await
}

async fn write_spec(platform: &Platform, function: &Function, earlier: &Package) -> Result<Package> {
    let edit = |package: &mut Package| {
        package.spec = earlier.spec.clone();
        package.set_file_name(earlier.file_name());
        deploy_marks::await_functions(package, &[function.name()]);
        Ok(())
    };
    objects::update(platform, earlier.name(), edit).await
}

/// With no record of a build, the daemon takes the deployment archive to match the source, and writes a
/// new record. The revision's own record would start a build if the environment's builder has changed since.
async fn mark_built(platform: &Platform, name: &str) -> Result<()> {
    let edit = |package: &mut Package| {
        builds::reset_status(package, BuildStatus::Succeeded);
        package.status.content_hash.clear();
    };
    platform.store.update_status(&platform.namespace, name, edit).await?;
    Ok(())
}
