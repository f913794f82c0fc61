//! The backend for one machine: hosts are processes, and end with the daemon.
//!
//! Each part uses only those that are listed before it:
//!
//! - `sandbox` plans what a process sees of the file system, and enters it.
//! - `folders` lays out what a run of the daemon and each process have on disk.
//! - `code` unpacks packages, and gives each instance a copy.
//! - `supervisor` is the small process that keeps a program from outliving the daemon.
//! - `running` follows a runtime process from its start to its end.
//! - `templates` keeps the processes that hosts are forked from.
//! - `host` is a runtime process that takes functions, whether it is supervised or forked.
//! - `launch` finds an environment's program, and starts hosts and templates.
//! - `load` puts a function on a host, and `build_sandbox` runs a source build.
//! - `memory` measures the machine and the hosts, `registry` lists the hosts, and `memory_monitor`
//!   turns the two into a capacity.
//! - `stopper` stops a host once its calls have finished.
//! - `backend` is [`Processes`], which joins all these. Its settings are in `config`.

mod backend;
mod build_sandbox;
mod code;
mod config;
mod folders;
mod host;
mod launch;
mod load;
mod memory;
mod memory_monitor;
mod procfs;
mod registry;
mod running;
mod sandbox;
mod stopper;
mod supervisor;
mod templates;

pub use self::backend::Processes;
pub use self::build_sandbox::BuildSandbox;
pub use self::config::Config;
pub use self::launch::ImageMapping;
pub(crate) use self::memory::total_memory;
pub use self::registry::{HostInfo, Phase};
pub use self::running::{Chunk, Output};

/// Acts as an instance's supervisor, or as the binary or server runtime, if this process was started for that.
/// A program that uses [`Processes`] calls it first in `main`, and exits with the code if it gets one.
pub fn run_helper() -> Option<std::process::ExitCode> {
    supervisor::supervise_if_requested()
        .or_else(fissile_environments::binary::run_if_requested)
        .or_else(fissile_environments::server::run_if_requested)
}
