//! A version's own package, which keeps its code when the function's package changes.

use fissile_builder::owning_version;
use fissile_resources::store::Deletion;
use fissile_resources::{
    Error, Function, FunctionRevision, FunctionVersion, Package, Query, Resource, Store,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::error::PublishError;

const NAME_SUFFIX: &str = "-pkg";

pub(super) fn name_for(version: &str) -> String {
    format!("{version}{NAME_SUFFIX}")
}

/// The version whose copy would have this name.
pub(super) fn version_for(package: &str) -> Option<&str> {
    package.strip_suffix(NAME_SUFFIX)
}

/// The name of the version's copy. `None` if it needs none, as that of a container function doesn't.
pub(super) fn needed_by(version: &FunctionVersion) -> Option<String> {
    let name = name_for(version.name());
    (version.spec.snapshot.package.package_ref.name == name).then_some(name)
}

/// Whether the package is a copy left by an earlier version of the same name.
pub(super) fn is_left_over(package: &Package, version: &FunctionVersion) -> bool {
    owning_version(package).is_some_and(|owner| owner.uid != version.uid())
}

/// Fails if a package that is no version's copy has the name that this version's needs.
pub(super) async fn check_name_is_free(store: &Store, version: &FunctionVersion) -> Result<(), PublishError> {
    let Some(name) = needed_by(version) else { return Ok(()) };
    match store.find::<Package>(version.namespace(), &name).await? {
        Some(package) if owning_version(&package).is_none() => Err(PublishError::PackageNameTaken(name)),
        _ => Ok(()),
    }
}

/// Makes the copy, unless the version has it or needs none.
pub(super) async fn ensure(
    store: &Store,
    version: &FunctionVersion,
    original: &Package,
) -> Result<(), Error> {
    let Some(name) = needed_by(version) else { return Ok(()) };
    match store.find::<Package>(version.namespace(), &name).await? {
        Some(package) if is_left_over(&package, version) => _ = delete_exactly(store, &package).await?,
        Some(_) => return Ok(()),
        None => {}
    }

    let mut copy = Package::named(version.namespace(), &name);
    copy.metadata.labels.clone_from(&version.metadata.labels);
    copy.metadata.owner_references = Some(vec![OwnerReference {
        api_version: FunctionVersion::KIND.api_version.into(),
        kind: FunctionVersion::KIND.name.into(),
        name: version.name().into(),
        uid: version.uid().into(),
        ..OwnerReference::default()
    }]);
    copy.spec.environment = version.spec.snapshot.environment.clone();
    copy.spec.deployment = original.spec.deployment.clone();
    copy.set_file_name(original.file_name());
    match store.create(&copy).await {
        // Another publisher, or the controller, has just made it.
        Ok(_) | Err(Error::AlreadyExists { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Makes the copy that a publish was stopped from making. Returns false if the code is nowhere left.
pub(super) async fn restore(store: &Store, version: &FunctionVersion) -> Result<bool, Error> {
    let Some(name) = needed_by(version) else { return Ok(true) };
    let copy = store.find::<Package>(version.namespace(), &name).await?;
    if copy.is_some_and(|copy| !is_left_over(&copy, version)) {
        return Ok(true);
    }
    let Some(original) = find_code(store, version).await? else { return Ok(false) };
    ensure(store, version, &original).await?;
    Ok(true)
}

/// Looks in the package that was published and, if that has changed since, in the function's revisions.
async fn find_code(store: &Store, version: &FunctionVersion) -> Result<Option<Package>, Error> {
    let is_published_code =
        |package: &Package| package.spec.deployment.digest().as_ref() == Some(&version.spec.package_digest);
    if let Some(original) = version.annotation(FunctionVersion::SOURCE_PACKAGE)
        && let Some(package) = store.find::<Package>(version.namespace(), original).await?
        && is_published_code(&package)
    {
        return Ok(Some(package));
    }

    let selector = format!("{}={}", Function::UID_LABEL, version.spec.function_uid);
    let query = Query::namespace(version.namespace()).labels(selector);
    let revisions = store.list_if_served::<FunctionRevision>(&query).await?;
    Ok(revisions.iter().flatten().filter_map(FunctionRevision::package).find(is_published_code))
}

/// Deletes this object, and no later one of its name. Returns false if it had gone already.
pub(super) async fn delete_exactly<T: Resource>(store: &Store, object: &T) -> Result<bool, Error> {
    let deletion = Deletion { uid: Some(object.uid().into()), ..Deletion::default() };
    match store.raw().delete(T::KIND, object.namespace(), object.name(), &deletion).await {
        Ok(()) => Ok(true),
        Err(Error::NotFound { .. } | Error::Conflict { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}
