//! The runtime's own process: how it is started, and what it is told.

use std::io;
use std::process::ExitCode;

use rustix::process::Pid;

use crate::launch::MANY_FUNCTIONS_VARIABLE;
use crate::runtime::Runtime;

/// Whether this process was started with `argument` as its first.
pub(crate) fn was_started_with(argument: &str) -> bool {
    std::env::args_os().nth(1).is_some_and(|first| first == argument)
}

/// Whether this is a host of an infinite environment.
pub(crate) fn takes_many_functions() -> bool {
    std::env::var_os(MANY_FUNCTIONS_VARIABLE).is_some_and(|value| value == "1")
}

/// Runs a runtime to its end. All its tasks run on this one thread, so every child is that thread's.
pub(crate) fn run(runtime: Runtime, main: impl Future<Output = io::Result<()>>) -> ExitCode {
    inherit_orphans();

    let tokio_runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match tokio_runtime.and_then(|tokio_runtime| tokio_runtime.block_on(main)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("the {runtime} runtime has stopped: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The programs that the runtime has started, and the orphans that it has inherited. Empty on a system without `/proc`.
pub(crate) fn children_of_this_thread() -> Vec<Pid> {
    let listing = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    listing.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
}

/// Makes the runtime the parent of every descendant whose own parent ends.
fn inherit_orphans() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::set_child_subreaper(Some(rustix::process::getpid())) {
        eprintln!("processes that outlive their parents can't be followed: {error}");
    }
}
