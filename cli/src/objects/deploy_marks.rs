//! The annotations with which a command tells the daemon which of its writes make one deploy.
//!
//! A package and a function can't be written together. So a deploy that changes both takes three writes:
//!
//! 1. The package, with [`await_functions`]. The function goes on serving its earlier revision.
//! 2. The function, with [`mark_package_write`]. The update begins.
//! 3. The package, by [`stop_awaiting`], so that a client that knows no marks can replace the function later.

use std::{collections::HashSet, time::Duration};

use fissile_resources::{Error, Function, Package, Query, Resource, Store};
use tokio::time::Instant;

use super::polling::PollBackoff;

/// How long the daemon has to show that it has seen the writes of a deploy's functions.
const SEEN_LIMIT: Duration = Duration::from_secs(2);

/// Keeps these functions from taking the code of this write until they have been written too. Replaces the
/// mark of an interrupted deploy, even if there are no functions.
pub(crate) fn await_functions(package: &mut Package, functions: &[&str]) {
    if functions.is_empty() {
        remove_annotation(package, Package::AWAITED_FUNCTIONS);
        return;
    }
    let mark = format!("{}:{}", package.generation() + 1, functions.join(","));
    annotate(package, Package::AWAITED_FUNCTIONS, mark);
}

/// Removes the mark that `package` has, once the functions are written. The mark of a later deploy stays.
pub(crate) async fn stop_awaiting(store: &Store, package: &Package) -> Result<(), Error> {
    let Some(mark) = package.annotation(Package::AWAITED_FUNCTIONS) else { return Ok(()) };

    // The daemon watches the two kinds separately. If it heard of this write before a function's, it would
    // run the new code with the old spec. So the mark stays, unless that would block a function for good.
    let deadline = Instant::now() + SEEN_LIMIT;
    let mut functions = Vec::new();
    for name in package.awaited_functions() {
        functions.extend(find_once_seen(store, package.namespace(), name, deadline).await?);
    }
    if !functions.iter().all(is_seen) && !functions.iter().any(|function| package.awaits(function)) {
        return Ok(());
    }

    let unmark = |package: &mut Package| {
        if package.annotation(Package::AWAITED_FUNCTIONS) == Some(mark) {
            remove_annotation(package, Package::AWAITED_FUNCTIONS);
        }
    };
    match store.update(package.namespace(), package.name(), unmark).await {
        Ok(_) | Err(Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// The function, once the daemon has seen its present spec or the deadline has passed.
async fn find_once_seen(
    store: &Store,
    namespace: &str,
    name: &str,
    deadline: Instant,
) -> Result<Option<Function>, Error> {
    let mut backoff = PollBackoff::quick();
    loop {
        let function = store.find::<Function>(namespace, name).await?;
        if function.as_ref().is_none_or(is_seen) || Instant::now() >= deadline {
            return Ok(function);
        }
        backoff.sleep().await;
    }
}

fn is_seen(function: &Function) -> bool {
    function.status.observed_generation >= function.generation()
}

/// Keeps the function's new spec from taking effect before the write that has just raised the package's
/// generation.
pub(crate) fn mark_package_write(function: &mut Function, package: &Package) {
    annotate(function, Function::PACKAGE_WRITE, format!("{}/{}", package.uid(), package.generation()));
}

/// For a change that is no rollback. A rollback that recorded no revision has left its mark unused.
pub(crate) fn unmark_rollback(function: &mut Function) {
    remove_annotation(function, Function::RESTORES);
}

/// [`unmark_rollback`] for each function that uses one of these packages. It comes before they are written,
/// since their new code may be recorded as a revision at once. The mark only labels a revision, so a failure
/// stops no deploy.
pub(crate) async fn unmark_rollbacks_of_users(store: &Store, namespace: &str, packages: &HashSet<String>) {
    let unmark_all = async {
        for function in store.list::<Function>(&Query::namespace(namespace)).await? {
            let is_user = packages.contains(&function.spec.package.package_ref.name);
            if is_user && function.annotation(Function::RESTORES).is_some() {
                match store.update(namespace, function.name(), unmark_rollback).await {
                    Ok(_) | Err(Error::NotFound { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    };
    if let Err(error) = unmark_all.await {
        warn!("can't clear the marks of earlier rollbacks, so this update may be listed as one: {error}");
    }
}

pub(crate) fn annotate(object: &mut impl Resource, key: &str, value: String) {
    object.meta_mut().annotations.get_or_insert_default().insert(key.into(), value);
}

fn remove_annotation(object: &mut impl Resource, key: &str) {
    if let Some(annotations) = &mut object.meta_mut().annotations {
        annotations.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the package's mark is still there after a deploy.
    async fn keeps_mark(is_function_marked: bool, is_function_seen: bool) -> bool {
        let store = Store::in_memory();
        let mut package = Package::named("default", "p");
        await_functions(&mut package, &["f"]);
        let package = store.create(&package).await.unwrap();
        let mut function = Function::named("default", "f");
        if is_function_marked {
            mark_package_write(&mut function, &package);
        }
        store.create(&function).await.unwrap();
        if is_function_seen {
            let see = |function: &mut Function| function.status.observed_generation = function.generation();
            store.update_status("default", "f", see).await.unwrap();
        }

        stop_awaiting(&store, &package).await.unwrap();
        let package: Package = store.get("default", "p").await.unwrap();
        package.annotation(Package::AWAITED_FUNCTIONS).is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn the_mark_stays_until_the_daemon_has_seen_the_function_unless_it_blocks_that() {
        assert!(keeps_mark(true, false).await);
        assert!(!keeps_mark(true, true).await);
        assert!(!keeps_mark(false, false).await);
    }
}
