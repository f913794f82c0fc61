//! Creates and updates packages, for both `fissile package` and `fissile function`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use fissile_control::versions::owning_version;
use fissile_resources::{Function, Kind, Package, Reference, Resource};

use crate::{
    arguments::flags::{Destination, set_if_given},
    commands::{code::CodeFlags, resource},
    objects::{self, builds, deploy_marks},
    platform::{Context, Platform},
};

/// With a hyphen and a UUID, this makes the 63 characters that a name may have.
const MAX_STEM_BYTES: usize = 26;

#[derive(Args)]
pub(crate) struct WaitForBuildFlag {
    /// Show the build's log until it ends, and fail if it does
    #[arg(long)]
    wait: bool,
}

impl WaitForBuildFlag {
    pub(crate) async fn follow_if_set(&self, platform: &Platform, package_name: &str) -> Result<()> {
        if self.wait {
            builds::follow(&platform.store, &platform.namespace, package_name).await?;
        }
        Ok(())
    }
}

/// The start of `stem`, and a UUID.
pub(crate) fn generated_name(stem: &str) -> String {
    let stem = &stem[..stem.floor_char_boundary(MAX_STEM_BYTES)];
    format!("{}-{}", stem.trim_end_matches(['-', '.']), uuid::Uuid::new_v4())
}

/// A package that has an environment and no code yet.
pub(crate) async fn new_package(
    context: &Context,
    name: &str,
    environment: &str,
    destination: &Destination,
) -> Result<Package> {
    let mut package: Package = resource::new_object(context, name, destination).await?;
    package.spec.environment = Reference::new(&objects::namespace_of(&package), environment);
    Ok(package)
}

/// Uploads the code and creates the package.
pub(crate) async fn create(platform: &Platform, mut package: Package, code: &CodeFlags) -> Result<Package> {
    let environment = &package.spec.environment.name;
    objects::warn_if_missing(platform, Kind::ENVIRONMENT, environment).await;

    let new_code = code.upload(platform, environment).await?;
    new_code.apply(&mut package);
    objects::validate(&package)?;
    Ok(platform.store.create(&package).await?)
}

/// Gives a package new code or another environment. Without `force`, it refuses one that several
/// functions use. `awaited_functions` are those that the caller changes next. Returns it as it was written.
pub(crate) async fn update(
    platform: &Platform,
    stored: &Package,
    new_environment: &Option<String>,
    code: &CodeFlags,
    force: bool,
    awaited_functions: &[&str],
) -> Result<Package> {
    super::refuse_if_published(stored)?;
    let name = stored.name();
    let functions = list_functions(platform).await?;
    let users = users_of(stored, &functions);
    ensure!(
        force || users.len() < 2,
        "package '{name}' is used by {}; --force updates them all",
        users.join(", ")
    );

    let environment = new_environment.as_ref().unwrap_or(&stored.spec.environment.name);
    let new_code = code.upload(platform, environment).await?;
    let edit = |package: &mut Package| {
        set_if_given(&mut package.spec.environment.name, new_environment);
        new_code.apply(package);
        deploy_marks::await_functions(package, awaited_functions);
        Ok(())
    };
    deploy_marks::unmark_rollbacks_of_users(&platform.store, &platform.namespace, &[name.to_owned()].into())
        .await;
    let written = objects::update(platform, name, edit).await?;
    builds::update_status_for_new_spec(&platform.store, &stored.spec, &written).await?;
    Ok(written)
}

/// Fails for a version's copy of its code, which is deleted with the version.
pub(crate) fn check_usable_by_function(package: &Package) -> Result<()> {
    if let Some(version) = owning_version(package) {
        bail!(
            "package '{}' belongs to version '{}' and is deleted with it, so no function can use it; \
             `fissile package getdeploy` downloads its code",
            package.name(),
            version.name
        );
    }
    Ok(())
}

pub(crate) async fn list_functions(platform: &Platform) -> Result<Vec<Function>> {
    Ok(platform.store.list(&platform.namespace_query()).await?)
}

/// The names of those of `functions` that use the package.
pub(crate) fn users_of<'a>(package: &Package, functions: &'a [Function]) -> Vec<&'a str> {
    let uses_package = |function: &&Function| {
        function.spec.package.package_ref.name == package.name()
            && function.namespace() == package.namespace()
    };
    functions.iter().filter(uses_package).map(Function::name).collect()
}
