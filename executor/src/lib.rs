//! Decides how many instances of each function to run, and runs them.
//!
//! An [`Executor`] follows the store, takes demand from routers over their [`Link`]s, and calls a
//! [`Backend`]. [`process`] is the backend for one machine, and [`pods`] the one for Kubernetes.
//!
//! A *runtime* is the program that an environment supplies. A *host* is one process or pod that runs a
//! runtime. An *instance* is one revision or version of one function, loaded on a host, and an *endpoint* is an
//! instance as routers know it.
//!
//! Inside the crate, `catalog` turns resources into plans, and `strategy` turns plans, routers' reports
//! and the backend's notices into commands. `driver` is the task that joins them and calls the backend.

mod backend;
mod calls;
mod catalog;
mod driver;
mod endpoint;
mod event;
mod fault;
pub mod fetcher;
mod files;
mod fingerprint;
mod ids;
mod link;
mod load_extras;
mod memory;
mod name;
mod notices;
mod plan;
pub mod pods;
pub mod process;
mod quantity;
mod revision;
mod runtime_client;
mod sandbox;
mod state;
mod status;
mod strategy;
#[cfg(test)]
mod test_log;
mod variables;

pub use backend::Backend;
pub use calls::CallAccess;
pub use driver::Executor;
pub use endpoint::{Endpoint, Survivor};
pub use fault::{Fault, Reason};
pub use files::Files;
pub use fingerprint::Fingerprint;
pub use ids::HostId;
pub use link::Link;
pub use memory::Memory;
pub use name::Name;
pub use notices::Notices;
pub use plan::{Dedicated, DedicatedRole, EnvironmentPlan, Workers, Workload};
pub use sandbox::Sandbox;
pub use status::{
    AliasProgress, AliasState, Drift, EnvironmentState, FunctionState, Provisioned, Readiness, Status,
    Unresolved, UpdateProgress,
};
pub use variables::builder_variables;
