//! The server runtime: starts a package's own HTTP server, and passes requests on to it.
//!
//! It is part of whichever program links this crate, and starts when that program runs itself again.

// How the files fit together:
//
// At a load, the `host` has `command` find the package's command line, perhaps in a `procfile`, and
// `permissions` make its files runnable. `startup` reserves a `port`, starts the `process`, whose
// `output` is passed on, and waits for it to listen. It asks `procfs` who listens where.
//
// The `proxy` then takes each call. `forwarded` gives the server its original host and corrects its
// redirects, and an `exchange` carries the request over a connection from the `pool`.
mod command;
mod exchange;
mod forwarded;
mod host;
mod output;
mod permissions;
mod pool;
mod port;
mod process;
mod procfile;
mod procfs;
mod proxy;
mod startup;

use std::process::ExitCode;

use crate::native;
use crate::runtime::Runtime;

/// The first argument of a program that is asked to be the server runtime.
pub(crate) const RUN_ARGUMENT: &str = "--run-server-env";

/// Becomes the server runtime if this process was started as one, and then returns its exit code.
///
/// Call it first in `main`, as you would [`binary::run_if_requested`](crate::binary::run_if_requested).
pub fn run_if_requested() -> Option<ExitCode> {
    native::process::was_started_with(RUN_ARGUMENT).then(run)
}

/// Serves on `RUNTIME_SOCKET`, else on `RUNTIME_PORT`, until SIGTERM, SIGINT or the server's end.
pub fn run() -> ExitCode {
    native::process::run(Runtime::Server, host::serve())
}
