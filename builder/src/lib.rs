//! Turns source packages into deployable ones.
//!
//! [`manage`] follows the store, decides what to build and records the outcome. A [`BuildBackend`] runs
//! one build: [`LocalBuilds`] as a process, and [`PodBuilds`] in a pod.
//!
//! Inside, `manager` starts one `job` for each package that needs work. `status` decides from the package's
//! `inputs` whether that is a build, and `results` lets it reuse the archive of an identical one.
//! Where `dependencies` finds that they can be installed apart from the code, a build runs in `stages`.

mod backend;
mod dependencies;
mod inputs;
mod job;
mod limits;
mod local;
mod log;
mod manager;
mod pods;
mod results;
mod stages;
mod status;
#[cfg(test)]
mod tests;

pub use backend::{BuildBackend, BuildError, BuildRequest};
pub use limits::BuildLimits;
pub use local::LocalBuilds;
pub use log::BuildLog;
pub use manager::manage;
pub use pods::PodBuilds;
pub use status::{current_build_status, owning_version};
