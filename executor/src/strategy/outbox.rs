//! The outputs of the strategy: changes for routers, commands for the backend, statuses and metrics.

use std::sync::Arc;
use std::time::Duration;

use fissile_protocol::feed::{Change, change::Kind};

use crate::ids::{InstanceId, RouterId};
use crate::revision::ServingRevision;
use crate::{Endpoint, EnvironmentPlan, Epoch, HostId, Name, Status, Workload};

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

/// A change on the feed, and the routers that it is for.
#[derive(Debug)]
pub(crate) struct AddressedChange {
    /// The one router that it is for, or `None` if it is for all of them.
    recipient: Option<RouterId>,
    pub(crate) change: Change,
}

impl AddressedChange {
    pub(crate) fn is_for(&self, router: &RouterId) -> bool {
        self.recipient.as_ref().is_none_or(|recipient| recipient == router)
    }
}

/// All that the strategy has decided in one epoch.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    pub(crate) epoch: Epoch,
    pub(crate) changes: Vec<AddressedChange>,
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

    /// Adds a change for every router.
    pub(super) fn broadcast(&mut self, change: Kind) {
        self.changes.push(AddressedChange { recipient: None, change: change.into() });
    }

    /// Adds a change for one router.
    pub(super) fn send_to(&mut self, router: &RouterId, change: Kind) {
        self.changes.push(AddressedChange { recipient: Some(router.clone()), change: change.into() });
    }
}
