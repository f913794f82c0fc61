//! The inputs of the strategy: everything that can happen to functions, hosts and routers.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_feed_log::{Epoch, RouterId};
use fissile_protocol::feed::Report;

use crate::ids::InstanceId;
use crate::plan::{AliasPlan, FunctionPlan};
use crate::{Endpoint, EnvironmentPlan, Fault, Fingerprint, HostId, Memory, Name, Survivor};

/// Something that has happened.
#[derive(Debug)]
pub(crate) enum Event {
    // These come from the catalog.
    /// An environment has been created or changed.
    PutEnvironment(Arc<EnvironmentPlan>),
    /// An environment has been deleted.
    RemoveEnvironment(Name),
    /// A function has been created, or it or something that it refers to has changed.
    PutFunction(Arc<FunctionPlan>),
    /// A function has been deleted.
    RemoveFunction(Name),
    /// An alias has been created, or it or its versions have changed.
    PutAlias(Box<AliasPlan>),
    /// An alias has been deleted.
    RemoveAlias(Name),
    /// The most instances of each namespace that has a quota.
    InstanceQuotas(HashMap<Arc<str>, u32>),

    // These are the results of calls to the backend.
    /// `Backend::prepare_environment` has returned.
    EnvironmentPrepared { name: Name, fingerprint: Fingerprint, result: Result<(), Fault> },
    /// `Backend::start_host` has returned or timed out.
    HostStarted { host: HostId, result: Result<(), Fault> },
    /// `Backend::stop_host` has returned.
    HostStopped { host: HostId },
    /// `Backend::load` has returned or timed out.
    Loaded { host: HostId, function: Name, instance: InstanceId, result: Result<Endpoint, Fault> },
    /// `Backend::capacity` has been read.
    Capacity(usize),
    /// `Backend::memory` has been read.
    Memory(Memory),

    // These come from the backend, through `Notices`.
    /// An environment's runtime is taking a while to install.
    RuntimeInstalling { name: Name, fingerprint: Fingerprint },
    /// An instance of an earlier daemon is still running.
    SurvivorFound(Survivor),
    /// A host has ended without being told to.
    HostExited { host: HostId, cause: String },
    /// A host is about to end, and should get no more requests.
    HostLeaving { host: HostId },
    /// A host is slow to start, for a reason that is known.
    HostDelayed { host: HostId, fault: Fault },
    /// A host can't start until others stop.
    HostLacksRoom { host: HostId, by_quota: bool },
    /// The backend's autoscaler has given a function this many hosts.
    Autoscaled { function: Name, fingerprint: Fingerprint, hosts: u32 },

    // These come from routers, and from the daemon itself.
    /// A router has reported. `applied_epoch` is the last epoch that it had applied.
    Report { router: RouterId, applied_epoch: Epoch, report: Report },
    /// A router's stream has ended.
    RouterLost(RouterId),
    /// The daemon is shutting down: drain every instance, and load no more.
    ShuttingDown,
}
