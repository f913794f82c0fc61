//! How code that was written for Fission finds its state: two variables, and a file with its token.

use std::path::Path;

use fissile_resources::{ExecutorType, Function, Resource};
use serde_json::json;

use crate::CallAccess;

const URL_VARIABLE: &str = "FISSION_STATE_URL";
const TOKEN_PATH_VARIABLE: &str = "FISSION_STATE_TOKEN_PATH";
/// Among the secrets. It is the same for all functions, since a pool's pods start before they have one.
pub(crate) const TOKEN_FILE: &str = ".fissile/.state-token";

/// The keyspace that a function's instances are told of. A container function is told of none.
pub(crate) fn keyspace(function: &Function) -> Option<&str> {
    let state =
        function.spec.state.as_ref().filter(|_| function.spec.executor() != ExecutorType::Container)?;
    Some(state.effective_keyspace(function.name()))
}

/// `secrets_folder` is as the function sees it. The values hold no secret.
pub(crate) fn variables(calls: &CallAccess, secrets_folder: &Path) -> [(&'static str, String); 2] {
    let token_path = secrets_folder.join(TOKEN_FILE).to_string_lossy().into_owned();
    [(URL_VARIABLE, calls.listener().into()), (TOKEN_PATH_VARIABLE, token_path)]
}

/// The content of [`TOKEN_FILE`], if the function has state.
pub(crate) fn token_file(calls: &CallAccess, function: &Function) -> Option<String> {
    let keyspace = keyspace(function)?;
    let token = calls.token(function);
    Some(json!({"namespace": function.namespace(), "keyspace": keyspace, "token": token}).to_string())
}
