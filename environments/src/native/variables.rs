//! A function's variables, as a load request gives them. No message here may hold a value.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use serde_json::Value;

const MAX_BYTES: usize = 512 << 10;
/// Linux starts no program that has a longer `NAME=value`, counting the NUL byte that ends it.
const MAX_BYTES_OF_ONE: usize = 128 << 10;

pub(crate) type Variables = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum VariableError {
    #[error("variables must be an object")]
    NotAnObject,
    #[error("a variable's name is empty, or holds '=' or a NUL byte")]
    InvalidName,
    #[error("the variable {0} must be text without a NUL byte")]
    InvalidValue(String),
    #[error("the variable {0} is larger than the {limit} KiB that a program can be given", limit = MAX_BYTES_OF_ONE >> 10)]
    OneTooLarge(String),
    #[error("the variables are larger than the limit of {limit} KiB", limit = MAX_BYTES >> 10)]
    TooLarge,
}

/// Reads the field `variables`. This is not left to serde, whose errors quote what they refuse.
pub(crate) fn parse(field: &Value) -> Result<Variables, VariableError> {
    let fields = match field {
        Value::Null => return Ok(Variables::new()),
        Value::Object(fields) => fields,
        _ => return Err(VariableError::NotAnObject),
    };

    let mut variables = Variables::new();
    for (name, value) in fields {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(VariableError::InvalidName);
        }
        let Some(value) = value.as_str().filter(|value| !value.contains('\0')) else {
            return Err(VariableError::InvalidValue(name.clone()));
        };
        if name.len() + value.len() + "=\0".len() > MAX_BYTES_OF_ONE {
            return Err(VariableError::OneTooLarge(name.clone()));
        }
        variables.insert(name.clone(), value.to_owned());
    }

    let size: usize = variables.iter().map(|(name, value)| name.len() + value.len()).sum();
    if size > MAX_BYTES { Err(VariableError::TooLarge) } else { Ok(variables) }
}

/// The `PATH` of a function's programs: its own or else the runtime's, and then the package's folder.
pub(crate) fn search_path(variables: &Variables, package_folder: &Path) -> OsString {
    let own_path = variables.get("PATH").map(OsString::from);
    let mut search_path =
        own_path.or_else(|| std::env::var_os("PATH")).unwrap_or_else(|| "/usr/bin:/bin".into());
    search_path.push(":");
    search_path.push(package_folder);
    search_path
}
