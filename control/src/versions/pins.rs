//! Finds the versions that aliases, triggers, canaries and functions depend on.

use std::collections::HashSet;

use fissile_resources::{
    CanaryConfig, Error, Function, FunctionAlias, FunctionVersion, HttpTrigger, KubernetesWatchTrigger,
    MessageQueueTrigger, Query, Resource, Store, TimeTrigger,
};

use super::package_copy;
use crate::canary::has_ended;

/// A kind whose objects keep versions from being collected.
pub(super) trait PinsVersions: Resource {
    /// The names of those versions. An empty name stands for none.
    fn pinned_versions(&self) -> Vec<&str>;
}

macro_rules! impl_for_triggers {
    ($($trigger:ty),*) => {
        $(impl PinsVersions for $trigger {
            fn pinned_versions(&self) -> Vec<&str> {
                vec![&self.spec.function_ref.version]
            }
        })*
    };
}
impl_for_triggers!(HttpTrigger, TimeTrigger, MessageQueueTrigger, KubernetesWatchTrigger);

impl PinsVersions for CanaryConfig {
    fn pinned_versions(&self) -> Vec<&str> {
        if has_ended(self) { vec![] } else { vec![&self.spec.old_function, &self.spec.new_function] }
    }
}

/// The CLI gives no function a version's copy of a package, but another client may.
impl PinsVersions for Function {
    fn pinned_versions(&self) -> Vec<&str> {
        Vec::from_iter(package_copy::version_for(&self.spec.package.package_ref.name))
    }
}

impl PinsVersions for FunctionAlias {
    fn pinned_versions(&self) -> Vec<&str> {
        let mut versions = alias_targets(self);
        versions.extend(self.status.history.iter().map(|entry| entry.version.as_str()));
        versions
    }
}

/// The versions that take the alias's requests now, and those that its spec asks for, each once.
pub fn alias_targets(alias: &FunctionAlias) -> Vec<&str> {
    let FunctionAlias { spec, status, .. } = alias;
    let mut versions = Vec::new();
    for version in
        [&status.resolved_version, &status.resolved_secondary_version, &spec.version, &spec.secondary_version]
    {
        if !version.is_empty() && !versions.contains(&version.as_str()) {
            versions.push(version.as_str());
        }
    }
    versions
}

/// Reads from the store which versions are in use. `versions` are the function's, oldest first.
pub(super) async fn read_pinned(
    store: &Store,
    function: &Function,
    versions: &[&FunctionVersion],
) -> Result<HashSet<String>, Error> {
    let namespace = function.namespace();
    let mut pinned = HashSet::new();
    pinned.extend(pinned_by(&read_all::<Function>(store, namespace).await?));
    pinned.extend(pinned_by(&read_all::<HttpTrigger>(store, namespace).await?));
    pinned.extend(pinned_by(&read_all::<TimeTrigger>(store, namespace).await?));
    pinned.extend(pinned_by(&read_all::<MessageQueueTrigger>(store, namespace).await?));
    pinned.extend(pinned_by(&read_all::<KubernetesWatchTrigger>(store, namespace).await?));
    // A canary hands its version to an alias before it ends, so aliases are read after canaries.
    pinned.extend(pinned_by(&read_all::<CanaryConfig>(store, namespace).await?));
    let aliases = read_all::<FunctionAlias>(store, namespace).await?;
    pinned.extend(pinned_by(&aliases));

    // An alias that has a digest names its version only once it has been resolved.
    for alias in aliases.iter().filter(|alias| alias.spec.function_name == function.name()) {
        let target = versions.iter().rfind(|it| it.spec.package_digest == alias.spec.package_digest);
        pinned.extend(target.map(|version| version.name().to_owned()));
    }
    Ok(pinned)
}

/// The names of the aliases that have this version as a target. None count once its function is gone.
pub(crate) async fn aliases_that_hold(
    store: &Store,
    version: &FunctionVersion,
) -> Result<Vec<String>, Error> {
    let function = store.find::<Function>(version.namespace(), &version.spec.function_name).await?;
    if function.is_none_or(|function| function.uid() != version.spec.function_uid) {
        return Ok(Vec::new());
    }
    let aliases = read_all::<FunctionAlias>(store, version.namespace()).await?;
    let holders = aliases.iter().filter(|alias| alias_targets(alias).contains(&version.name()));
    Ok(holders.map(|alias| alias.name().to_owned()).collect())
}

fn pinned_by<T: PinsVersions>(objects: &[T]) -> impl Iterator<Item = String> {
    objects.iter().flat_map(T::pinned_versions).map(str::to_owned)
}

/// Unlike [`Store::list`], this fails on an object that doesn't parse, since that may pin a version too.
async fn read_all<T: Resource>(store: &Store, namespace: &str) -> Result<Vec<T>, Error> {
    store.list_if_served(&Query::namespace(namespace)).await?.into_iter().collect()
}
