//! The binary runtime: runs a script or an executable once per request, in the manner of CGI.
//!
//! It is part of whichever program links this crate, and starts when that program runs itself again.

// How the files fit together:
//
// The `host` loads a function as a `program`, which says what to run, with the help of `shell`. Once a
// call has a slot, `invoke` starts a `running_program`, whose `process_tree` is killed at the end, and
// makes the response from its output, with a guessed `content_type`.
mod content_type;
mod host;
mod invoke;
mod process_tree;
mod program;
mod running_program;
mod shell;

use std::process::ExitCode;
use std::sync::Arc;

use self::host::BinaryHost;
use crate::native::{listener, process};
use crate::runtime::Runtime;

/// The first argument of a program that is asked to be the binary runtime.
pub(crate) const RUN_ARGUMENT: &str = "--run-binary-env";

/// Becomes the binary runtime if this process was started as one, and then returns its exit code.
///
/// Call it first in `main`, before parsing arguments or starting Tokio:
///
/// ```
/// fn main() -> std::process::ExitCode {
///     if let Some(code) = fissile_environments::binary::run_if_requested() {
///         return code;
///     }
///     std::process::ExitCode::SUCCESS
/// }
/// ```
pub fn run_if_requested() -> Option<ExitCode> {
    process::was_started_with(RUN_ARGUMENT).then(run)
}

/// Serves on `RUNTIME_SOCKET`, else on `RUNTIME_PORT`, until SIGTERM or SIGINT.
pub fn run() -> ExitCode {
    process::run(Runtime::Binary, listener::serve_until_signal(Arc::new(BinaryHost::from_env())))
}
