//! Finds out why the router doesn't know a call's target.

use fissile_resources::{Error, FunctionAlias, FunctionVersion};

use crate::calls::lane::split_qualifier;
use crate::context::Work;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Missing {
    /// The target exists, and the router has yet to hear of it.
    Nothing,
    Function,
    /// The function exists, but not its alias or version.
    Qualifier,
}

/// Only the resource store's own word counts as an absence, never that of a mirror which may not be loaded.
pub(super) async fn what_is_missing(work: &Work, namespace: &str, target: &str) -> Result<Missing, Error> {
    let (function, qualifier) = split_qualifier(target);
    if work.functions().find(namespace, function).await?.is_none() {
        return Ok(Missing::Function);
    }
    let Some(qualifier) = qualifier else { return Ok(Missing::Nothing) };

    let version = work.resources().find::<FunctionVersion>(namespace, qualifier).await?;
    if version.is_some_and(|version| version.spec.function_name == function) {
        return Ok(Missing::Nothing);
    }
    for name in [format!("{function}.{qualifier}"), qualifier.to_owned()] {
        let alias = work.resources().find::<FunctionAlias>(namespace, &name).await?;
        if alias.is_some_and(|alias| alias.spec.function_name == function) {
            return Ok(Missing::Nothing);
        }
    }
    Ok(Missing::Qualifier)
}
