//! What the controller does for one function. It reads the store only if its caches show work to do.

use fissile_executor::Name;
use fissile_resources::{Error, Function, FunctionAlias, FunctionVersion, Package, Resource, Store};

use super::collect::{collect_among, surplus};
use super::draft::Draft;
use super::error::PublishError;
use super::index::Index;
use super::{package_copy, publish};

/// A function and what belongs to it, as the controller's caches have them.
pub(super) struct FunctionState<'a> {
    pub(super) function: &'a Function,
    pub(super) package: Option<&'a Package>,
    /// Oldest first.
    pub(super) versions: Vec<&'a FunctionVersion>,
    /// It counts the versions that an earlier function of this name has left, too.
    pub(super) highest_sequence: i64,
    pub(super) aliases: Vec<&'a FunctionAlias>,
    pub(super) packages: &'a Index<Package>,
    pub(super) is_pinned: &'a (dyn Fn(&FunctionVersion) -> bool + Sync),
}

/// An error means that it is worth another try.
pub(super) async fn reconcile(store: &Store, state: &FunctionState<'_>) -> Result<(), Error> {
    // A cluster that is deleting the function deletes its dependents first.
    if state.function.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    // Versions don't depend on an alias's owner, so they are kept up even if that can't be set.
    let adoption = adopt_aliases(store, state).await;
    reconcile_versions(store, state).await?;
    adoption
}

async fn reconcile_versions(store: &Store, state: &FunctionState<'_>) -> Result<(), Error> {
    restore_package_copies(store, state).await?;

    let Some(versioning) = &state.function.spec.versioning else { return Ok(()) };
    if versioning.is_automatic() {
        match publish_if_changed(store, state).await {
            // The end of the build or of the deploy, or the missing object, brings the function here again.
            Ok(())
            | Err(
                PublishError::BuildPending(_)
                | PublishError::HalfWritten(_)
                | PublishError::Store(Error::NotFound { .. }),
            ) => {}
            Err(PublishError::Store(error)) => return Err(error),
            Err(error) => tracing::warn!(function = %Name::of(state.function), "can't publish it: {error}"),
        }
    }

    let keep = versioning.effective_retain();
    if surplus(&state.versions, keep).iter().any(|version| !(state.is_pinned)(version)) {
        let deleted = collect_among(store, state.function, &state.versions, keep).await?.deleted;
        tracing::debug!(function = %Name::of(state.function), deleted, "collected old versions");
    }
    Ok(())
}

async fn publish_if_changed(store: &Store, state: &FunctionState<'_>) -> Result<(), PublishError> {
    let function = state.function;
    let settled = Draft::new(function.clone(), state.package.cloned())?;
    if state.versions.last().is_some_and(|newest| settled.runs_like(newest)) {
        return Ok(());
    }

    // A write that the caches have yet to show may be half of a deploy. Its event starts a new wait.
    let draft = Draft::read(store, function.namespace(), function.name()).await?;
    if !draft.is_of_same_writes(&settled) {
        return Ok(());
    }

    // If the number is taken, the event of the version that took it brings the function here again.
    let sequence = state.highest_sequence.saturating_add(1);
    if let Some(version) = publish::create(store, &draft, sequence, None).await? {
        tracing::info!(function = %Name::of(function), "published {}", version.name());
    }
    Ok(())
}

async fn restore_package_copies(store: &Store, state: &FunctionState<'_>) -> Result<(), Error> {
    for &version in &state.versions {
        let Some(name) = package_copy::needed_by(version) else { continue };
        let copy = state.packages.get(&Name::new(version.namespace(), &name));
        if copy.is_some_and(|copy| !package_copy::is_left_over(copy, version)) {
            continue;
        }

        // The copy may be missing because the version has just been deleted.
        let stored = store.find::<FunctionVersion>(version.namespace(), version.name()).await?;
        let Some(stored) = stored.filter(|stored| stored.metadata.deletion_timestamp.is_none()) else {
            continue;
        };
        if !package_copy::restore(store, &stored).await? {
            tracing::warn!(version = %Name::of(version), "its package is gone, and so is its code");
        }
    }
    Ok(())
}

async fn adopt_aliases(store: &Store, state: &FunctionState<'_>) -> Result<(), Error> {
    let namespace = state.function.namespace();
    for &alias in &state.aliases {
        let mut adopted = alias.clone();
        adopt(&mut adopted, state.function);
        if adopted.metadata == alias.metadata {
            continue;
        }

        // An alias that is given to a function which has just been deleted would be deleted too.
        let Some(function) = store.find::<Function>(namespace, state.function.name()).await? else { break };
        match store.update(namespace, alias.name(), |alias| adopt(alias, &function)).await {
            Ok(_) | Err(Error::NotFound { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Gives an alias its function's label, and makes the function its owner, so that they are deleted together.
pub fn adopt(alias: &mut FunctionAlias, function: &Function) {
    if alias.spec.function_name != function.name() {
        return;
    }
    let labels = alias.metadata.labels.get_or_insert_default();
    labels.insert(Function::NAME_LABEL.into(), function.name().into());

    // An alias that an earlier function of this name owns is about to follow that one.
    let owners = alias.metadata.owner_references.get_or_insert_default();
    if !owners.iter().any(|owner| owner.kind == Function::KIND.name) {
        owners.extend(function.dependent_metadata("").owner_references.unwrap_or_default());
    }
}
