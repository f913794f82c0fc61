//! What the platform adds to a load beside the function's own code, secrets and variables.

use std::collections::BTreeMap;

use fissile_resources::Resource;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::{CallAccess, Files, Workload};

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
    pub(crate) fn new(workload: &Workload, calls: Option<&CallAccess>) -> Self {
        let mut extras = Self { headers: Headers::new(), secrets: Files::new() };

        if let Some(name) = workload.package.file_name() {
            let encoded = utf8_percent_encode(name, ESCAPED_IN_FILE_NAME).to_string();
            extras.headers.insert(FILE_NAME_HEADER.into(), encoded);
        }

        // A sandboxed function may reach only the hosts that it lists, so it gets no credential.
        if let Some(calls) = calls
            && workload.sandbox.is_none()
        {
            let variables = json!(calls.variables(&workload.function)).to_string();
            // The file is for runtimes that ignore the header, and for hosts of many functions.
            let path = format!("{VARIABLES_FOLDER}/{}", workload.function.name());
            extras.secrets.insert(path, variables.clone().into());
            extras.headers.insert(VARIABLES_HEADER.into(), variables);
        }
        extras
    }
}
