//! What the platform adds to a load beside the function's own code, secrets and variables.

use std::collections::BTreeMap;
use std::path::Path;

use fissile_resources::Resource;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::{CallAccess, Files, Workload, state};

const VARIABLES_HEADER: &str = "x-fissile-variables";
const FILE_NAME_HEADER: &str = "x-fissile-file-name";
const ESCAPED_IN_FILE_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
/// Among the secrets. No namespace has this name.
const VARIABLES_FOLDER: &str = ".fissile";

/// Header values by name.
pub(crate) type Headers = BTreeMap<String, String>;

/// It holds the function's token, so it has no `Debug`.
pub(crate) struct LoadExtras {
    /// For the call that loads the function. They are headers since version 1 of the protocol has no body,
    /// and other runtimes may refuse a field that they don't know.
    pub(crate) headers: Headers,
    /// To be written among the function's secrets.
    pub(crate) secrets: Files,
}

impl LoadExtras {
    /// `secrets_folder` is as the function sees it.
    pub(crate) fn new(workload: &Workload, calls: Option<&CallAccess>, secrets_folder: &Path) -> Self {
        let mut extras = Self { headers: Headers::new(), secrets: Files::new() };

        if let Some(name) = workload.package.file_name() {
            let encoded = utf8_percent_encode(name, ESCAPED_IN_FILE_NAME).to_string();
            extras.headers.insert(FILE_NAME_HEADER.into(), encoded);
        }

        // A sandboxed function may reach only the hosts that it lists, so it gets no credential.
        if let Some(calls) = calls
            && workload.sandbox.is_none()
        {
            let mut variables = calls.variables(&workload.function);
            // The functions of a shared host would overwrite one another's file.
            if !workload.environment.shared
                && let Some(token_file) = state::token_file(calls, &workload.function)
            {
                extras.secrets.insert(state::TOKEN_FILE.into(), token_file.into());
                variables.extend(state::variables(calls, secrets_folder));
            }

            let variables = ascii_json(&variables);
            // The file is for runtimes that ignore the header, and for hosts of many functions.
            let path = format!("{VARIABLES_FOLDER}/{}", workload.function.name());
            extras.secrets.insert(path, variables.clone().into());
            extras.headers.insert(VARIABLES_HEADER.into(), variables);
        }
        extras
    }
}

/// JSON that a header can carry. A folder's name may have other characters than ASCII.
fn ascii_json(variables: &BTreeMap<&str, String>) -> String {
    let mut text = String::new();
    for unit in json!(variables).to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => text.push(byte.into()),
            _ => text.push_str(&format!("\\u{unit:04x}")),
        }
    }
    text
}
