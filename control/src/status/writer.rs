//! Queues statuses, and writes the latest of each object after a short delay.
//!
//! Each write is durable, and moves the object's `resourceVersion` under any client that is between
//! a read and an update. So changes wait a little, and only the last of them is written.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fissile_executor::{
    AliasState, EnvironmentState, FunctionState, Name, Status as ExecutorStatus, UpdateProgress,
};
use fissile_resources::{
    AccessPolicy, Environment, Error, Function, FunctionAlias, FunctionRevision, HttpTrigger, Resource, Store,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::alias::{set_alias_status, version_being_left};
use super::conditions::{set_environment_status, set_function_status, set_policy_status, set_route_status};
use super::revisions;
use crate::live_figures::LiveFigures;
use crate::policies::PolicyStatus;
use crate::routes::RouteStatus;

const CONDITION_DELAY: Duration = Duration::from_millis(100);
/// A count of instances changes often, so it waits longer than a condition.
const INSTANCE_COUNT_DELAY: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// A missing CRD stays missing until someone installs it.
const MISSING_KIND_RETRY_DELAY: Duration = Duration::from_secs(300);

enum NewStatus {
    Function(FunctionState),
    /// This is a whole object, and not a status.
    Revision(Box<FunctionRevision>),
    Alias(AliasState),
    Environment(EnvironmentState),
    Route(RouteStatus),
    Policy(PolicyStatus),
}

impl NewStatus {
    fn kind_name(&self) -> &'static str {
        match self {
            Self::Function(_) => Function::KIND.name,
            Self::Revision(_) => FunctionRevision::KIND.name,
            Self::Alias(_) => FunctionAlias::KIND.name,
            Self::Environment(_) => Environment::KIND.name,
            Self::Route(_) => HttpTrigger::KIND.name,
            Self::Policy(_) => AccessPolicy::KIND.name,
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ObjectKey {
    kind: &'static str,
    name: Name,
}

struct PendingWrite {
    due: Instant,
    status: NewStatus,
}

pub(crate) struct StatusWriter {
    store: Store,
    /// The executor's statuses have one receiver, so the live figures get them from here.
    live_figures: LiveFigures,
    /// A hash map would keep the room that it needed at the start, when every object is here.
    pending: BTreeMap<ObjectKey, PendingWrite>,
    /// The keys of `pending`, in the order in which they are due.
    schedule: BTreeSet<(Instant, ObjectKey)>,
}

impl StatusWriter {
    pub(crate) fn new(store: Store, live_figures: LiveFigures) -> Self {
        Self { store, live_figures, pending: BTreeMap::new(), schedule: BTreeSet::new() }
    }

    pub(crate) async fn run(
        mut self,
        mut executor_statuses: mpsc::UnboundedReceiver<ExecutorStatus>,
        mut route_statuses: mpsc::UnboundedReceiver<RouteStatus>,
        mut policy_statuses: mpsc::UnboundedReceiver<PolicyStatus>,
    ) {
        loop {
            let next_due = self.schedule.first().map(|(due, _)| *due);
            tokio::select! {
                // The channels are read first, so that they stay short and nothing outdated is written.
                biased;
                Some(status) = executor_statuses.recv() => self.on_executor_status(status),
                Some(status) = route_statuses.recv() => {
                    self.queue(status.trigger.clone(), NewStatus::Route(status), CONDITION_DELAY);
                }
                Some(status) = policy_statuses.recv() => {
                    self.queue(status.policy.clone(), NewStatus::Policy(status), Duration::ZERO);
                }
                () = sleep_until(next_due.unwrap_or_else(Instant::now)), if next_due.is_some() => {
                    self.write_next().await;
                }
                else => return,
            }
        }
    }

    fn on_executor_status(&mut self, status: ExecutorStatus) {
        self.live_figures.record_status(&status);
        match status {
            // A version has no status of its own.
            ExecutorStatus::Function(name, _) | ExecutorStatus::Instances(name, _)
                if name.qualifier().is_some() => {}
            ExecutorStatus::Function(name, state) => {
                // A client that has made its last write is waiting for this one.
                let is_awaited =
                    state.is_client_done && !matches!(state.update, UpdateProgress::Loading { .. });
                let delay = if is_awaited { Duration::ZERO } else { CONDITION_DELAY };
                self.queue(name, NewStatus::Function(state), delay);
            }
            // The next daemon carries on from these two, so they don't wait.
            ExecutorStatus::Revision(record) => {
                self.queue(Name::of(&*record), NewStatus::Revision(record), Duration::ZERO)
            }
            ExecutorStatus::Alias(name, state) => self.queue(name, NewStatus::Alias(state), Duration::ZERO),
            ExecutorStatus::Instances(name, state) => {
                self.queue(name, NewStatus::Function(state), INSTANCE_COUNT_DELAY);
            }
            ExecutorStatus::Environment(name, state) => {
                self.queue(name, NewStatus::Environment(state), CONDITION_DELAY);
            }
            ExecutorStatus::ColdStart(_) | ExecutorStatus::Removed(_) => {}
        }
    }

    fn queue(&mut self, name: Name, status: NewStatus, delay: Duration) {
        let key = ObjectKey { kind: status.kind_name(), name };
        let mut due = Instant::now() + delay;
        // The earlier time stands, or else an object that keeps changing would never be written.
        if let Some(replaced) = self.pending.remove(&key) {
            self.schedule.remove(&(replaced.due, key.clone()));
            due = due.min(replaced.due);
        }
        self.schedule.insert((due, key.clone()));
        self.pending.insert(key, PendingWrite { due, status });
    }

    async fn write_next(&mut self) {
        let Some((_, key)) = self.schedule.pop_first() else { return };
        let Some(PendingWrite { status, .. }) = self.pending.remove(&key) else { return };
        let Err(error) = self.write(&key, &status).await else { return };
        if error.is_not_found() {
            return;
        }

        tracing::warn!(kind = key.kind, name = %key.name, "can't write a status: {error}");
        let would_fail_again = matches!(error, Error::Invalid { .. });
        if !would_fail_again {
            let delay = if error.is_missing_kind() { MISSING_KIND_RETRY_DELAY } else { RETRY_DELAY };
            self.queue(key.name, status, delay);
        }
    }

    #[tracing::instrument(
        name = "reconcile_status",
        level = "debug",
        skip_all,
        fields(kind = key.kind, namespace = &*key.name.namespace, name = &*key.name.name)
    )]
    async fn write(&self, key: &ObjectKey, status: &NewStatus) -> Result<(), Error> {
        tracing::debug!("writing the status");
        let name = &key.name;
        match status {
            NewStatus::Function(state) => {
                self.update(name, &state.uid, |function| set_function_status(function, state)).await
            }
            NewStatus::Revision(record) => revisions::write(&self.store, record).await,
            NewStatus::Alias(state) => {
                let alias = self.store.get(&name.namespace, &name.name).await?;
                let left = version_being_left(&self.store, &alias, state).await?;
                self.update(name, &state.uid, |alias| set_alias_status(alias, state, left.as_ref())).await
            }
            NewStatus::Environment(state) => {
                self.update(name, &state.uid, |environment| set_environment_status(environment, state)).await
            }
            NewStatus::Route(status) => {
                self.update(name, &status.uid, |trigger| set_route_status(trigger, status)).await
            }
            NewStatus::Policy(status) => {
                self.update(name, &status.uid, |policy| set_policy_status(policy, status)).await
            }
        }
    }

    async fn update<T: Resource>(
        &self,
        name: &Name,
        uid: &str,
        set_status: impl Fn(&mut T) + Sync,
    ) -> Result<(), Error> {
        let edit = |object: &mut T| {
            // While the status waited, its object may have been deleted and another made under its name.
            if object.uid() == uid {
                set_status(object);
            }
        };
        self.store.update_status(&name.namespace, &name.name, edit).await?;
        Ok(())
    }
}
