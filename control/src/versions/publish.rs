//! Writes a function's next version.

use fissile_resources::{Environment, Error, Function, FunctionVersion, Query, Resource, Store};

use super::draft::Draft;
use super::error::PublishError;
use super::package_copy;

/// Each further attempt means that someone else has published in the meantime.
const MAX_ATTEMPTS: usize = 10;

/// What publishing came to.
#[derive(Debug)]
pub struct Publication {
    /// The version that has the function's present code and spec.
    pub version: FunctionVersion,
    /// False if the newest version had them already.
    pub is_new: bool,
}

/// The function's versions, oldest first.
pub async fn list(store: &Store, function: &Function) -> Result<Vec<FunctionVersion>, Error> {
    let mut versions = list_by_name(store, function.namespace(), function.name()).await?;
    versions.retain(|version| version.spec.function_uid == function.uid());
    Ok(versions)
}

/// Oldest first, with any versions that an earlier function of this name has left.
async fn list_by_name(store: &Store, namespace: &str, name: &str) -> Result<Vec<FunctionVersion>, Error> {
    // A longer name can't be in a selector, and such a function can have no versions.
    if !fissile_resources::is_dns_label(name) {
        return Ok(Vec::new());
    }
    let query = Query::namespace(namespace).labels(format!("{}={name}", Function::NAME_LABEL));
    let mut versions: Vec<FunctionVersion> = store.list(&query).await?;
    versions.sort_by_key(|version| version.spec.sequence);
    Ok(versions)
}

/// Publishes the function as it is now, unless its newest version is just that.
pub async fn publish(
    store: &Store,
    namespace: &str,
    name: &str,
    description: Option<&str>,
) -> Result<Publication, PublishError> {
    let mut highest_taken = 0;
    for _ in 0..MAX_ATTEMPTS {
        // The versions are read first, so that what is published is never older than the newest of them.
        let versions = list_by_name(store, namespace, name).await?;
        let draft = Draft::read(store, namespace, name).await?;

        let newest = versions.iter().rfind(|version| version.spec.function_uid == draft.function.uid());
        if let Some(newest) = newest {
            // Its publisher may have been stopped before the second write, or be about to make it.
            package_copy::restore(store, newest).await?;
            if draft.equals(newest) {
                return Ok(Publication { version: newest.clone(), is_new: false });
            }
        }

        // A version that has lost its labels is not listed, and shows only by having taken its number.
        let highest_listed = versions.last().map_or(0, |version| version.spec.sequence);
        let sequence = highest_listed.max(highest_taken).saturating_add(1);
        match create(store, &draft, sequence, description).await? {
            Some(version) => return Ok(Publication { version, is_new: true }),
            None => highest_taken = sequence,
        }
    }
    Err(PublishError::Contended)
}

/// Creates the version and then its package. `None` if someone else has taken the sequence number.
pub(super) async fn create(
    store: &Store,
    draft: &Draft,
    sequence: i64,
    description: Option<&str>,
) -> Result<Option<FunctionVersion>, PublishError> {
    let function = &draft.function;
    let environment: Option<Environment> = match function.spec.environment.name.as_str() {
        "" => None,
        name => store.find(function.namespace(), name).await?,
    };
    let version = draft.to_version(sequence, environment.as_ref(), description)?;
    package_copy::check_name_is_free(store, &version).await?;

    let version = match store.create(&version).await {
        Err(Error::AlreadyExists { .. }) => return Ok(None),
        created => created?,
    };
    if let Some(package) = &draft.package {
        package_copy::ensure(store, &version, package).await?;
    }
    Ok(Some(version))
}
