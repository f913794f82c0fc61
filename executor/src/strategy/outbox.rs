//! The outputs of the strategy: changes for routers, commands for the backend, statuses and metrics.

use std::sync::Arc;
use std::time::Duration;

use fissile_feed_log::{Epoch, Publication, RouterId};
use fissile_protocol::feed::change::Kind;

use crate::ids::InstanceId;
use crate::revision::ServingRevision;
use crate::{Endpoint, EnvironmentPlan, HostId, Name, Status, Workload};

/// A call to make on the backend.
#[derive(Debug)]
pub(crate) enum Command {
    PrepareEnvironment(Arc<EnvironmentPlan>),
    RemoveEnvironment(Name),
    PrepareWorkload(Arc<Workload>),
    RemoveFunction(Name),
    StartHost { host: HostId, environment: Arc<EnvironmentPlan> },
    StopHost { host: HostId },
    Load { host: HostId, instance: InstanceId, workload: Arc<Workload>, timeout: Duration },
    Unload { host: HostId, endpoint: Endpoint },
}

/// Something that a function's metrics count.
#[derive(Debug)]
pub(crate) enum MetricEvent {
    ColdStart { function: Name },
    FailedStart { function: Name },
    InstanceEnded { function: Name, lifetime: Duration },
}

impl MetricEvent {
    pub(crate) fn function(&self) -> &Name {
        match self {
            Self::ColdStart { function }
            | Self::FailedStart { function }
            | Self::InstanceEnded { function, .. } => function,
        }
    }
}

/// All that the strategy has decided in one epoch.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    pub(crate) epoch: Epoch,
    pub(crate) changes: Vec<Publication>,
    pub(crate) commands: Vec<Command>,
    pub(crate) statuses: Vec<Status>,
    /// These are for the catalog, which must plan with them before the next decision.
    pub(crate) revisions: Vec<ServingRevision>,
    pub(crate) metric_events: Vec<MetricEvent>,
}

impl Outbox {
    pub(super) fn new(epoch: Epoch) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// Adds a change to a function or an alias, for every router that has its namespace.
    pub(super) fn broadcast(&mut self, name: &Name, change: Kind) {
        self.broadcast_endpoint(name, change, Vec::new());
    }

    /// Adds a change to an endpoint. Of the routers that take endpoints on demand, only `subscribers` get it.
    pub(super) fn broadcast_endpoint(&mut self, function: &Name, change: Kind, subscribers: Vec<RouterId>) {
        self.changes.push(Publication { is_logged: true, ..direct_change(function, change, subscribers) });
    }

    /// Adds a change to an endpoint, for these routers alone.
    pub(super) fn send_to(&mut self, routers: Vec<RouterId>, function: &Name, change: Kind) {
        self.changes.push(direct_change(function, change, routers));
    }
}

pub(super) fn direct_change(name: &Name, change: Kind, direct_to: Vec<RouterId>) -> Publication {
    let Name { namespace, name } = name.clone();
    Publication { namespace, name, change, is_logged: false, direct_to }
}
