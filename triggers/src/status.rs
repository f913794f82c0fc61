//! Writes a trigger's status conditions.

use fissile_invoke::{FunctionResponse, InvokeError};
use fissile_resources::{
    Condition, KubernetesWatchTrigger, MessageQueueTrigger, Resource, Status, Store, TimeTrigger,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::retry;

const MAX_MESSAGE_CHARS: usize = 1000;
const READY: &str = "Ready";
const DELIVERING: &str = "Delivering";

/// What the three kinds of trigger have in common.
pub(crate) trait Trigger: Resource {
    /// Fission's name for the condition that says the same as `Ready`.
    const READY_ALIAS: &'static str;

    fn status_mut(&mut self) -> &mut Status;

    /// Whether `other` is this object with this spec, and not an edit or a new object of the same name.
    fn is_same_spec(&self, other: &Self) -> bool {
        self.uid() == other.uid() && self.generation() == other.generation()
    }
}

impl Trigger for TimeTrigger {
    const READY_ALIAS: &'static str = "Scheduled";

    fn status_mut(&mut self) -> &mut Status {
        &mut self.status
    }
}

impl Trigger for MessageQueueTrigger {
    const READY_ALIAS: &'static str = "BindingReady";

    fn status_mut(&mut self) -> &mut Status {
        &mut self.status
    }
}

impl Trigger for KubernetesWatchTrigger {
    const READY_ALIAS: &'static str = "Subscribed";

    fn status_mut(&mut self) -> &mut Status {
        &mut self.status
    }
}

/// Sets conditions without waiting for the store, so that a slow store holds up no delivery.
#[derive(Clone)]
pub(crate) struct StatusReporter {
    /// The conditions that the writer task is to store.
    desired: watch::Sender<Vec<Condition>>,
    ready_alias: &'static str,
    generation: i64,
    /// The trigger's kind, namespace and name, for the log.
    description: String,
    /// Once this is cancelled, reports are ignored.
    stop: CancellationToken,
}

impl StatusReporter {
    /// Starts a task that writes the conditions until `stop` is cancelled or the reporter is dropped.
    pub(crate) fn start<T: Trigger>(store: &Store, trigger: &T, stop: &CancellationToken) -> Self {
        let (desired, changes) = watch::channel(Vec::new());
        let writer = write_conditions(store.clone(), trigger.clone(), changes, stop.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(writer).in_current_span());

        Self {
            desired,
            ready_alias: T::READY_ALIAS,
            generation: trigger.generation(),
            description: format!("{} {}/{}", T::KIND, trigger.namespace(), trigger.name()),
            stop: stop.clone(),
        }
    }

    /// A reporter that ignores reports once `stop` is cancelled, so that work which is winding down
    /// can't overwrite what its replacement reports.
    pub(crate) fn muted_after(&self, stop: &CancellationToken) -> Self {
        Self { stop: stop.clone(), ..self.clone() }
    }

    /// The trigger is at work.
    pub(crate) fn ready(&self, reason: &str) {
        self.set(&[self.ready_alias, READY], true, reason, "");
    }

    /// The trigger can't work, for now or for good.
    pub(crate) fn not_ready(&self, reason: &str, message: &str) {
        self.set(&[self.ready_alias, READY], false, reason, message);
    }

    /// An event has been dealt with.
    pub(crate) fn delivering(&self) {
        self.set(&[DELIVERING], true, "Delivered", "");
    }

    /// An event could not be dealt with.
    pub(crate) fn not_delivering(&self, reason: &str, message: &str) {
        self.set(&[DELIVERING], false, reason, message);
    }

    /// Reports how the last attempt for an event ended.
    pub(crate) fn invocation_ended(&self, result: &Result<FunctionResponse, InvokeError>) {
        match result {
            Ok(_) => self.delivering(),
            Err(InvokeError::Failed(failure)) => self.not_delivering("FunctionFailed", &failure.cause),
            Err(error) => self.not_delivering("FunctionUnavailable", &error.to_string()),
        }
    }

    fn set(&self, types: &[&str], is_true: bool, reason: &str, message: &str) {
        let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
        let changed = self.desired.send_if_modified(|desired| {
            // This is checked under the channel's lock, so a muted report can't land after one
            // from the replacement.
            if self.stop.is_cancelled() {
                return false;
            }
            let mut changed = false;
            for type_ in types {
                let condition = Condition::new(type_, is_true, reason, &message, self.generation);
                if !desired.contains(&condition) {
                    desired.retain(|old| old.type_ != *type_);
                    desired.push(condition);
                    changed = true;
                }
            }
            changed
        });

        if changed && !is_true {
            tracing::warn!(reason, cause = message, "{}", self.description);
        }
    }
}

/// Stores the latest desired conditions whenever they change.
async fn write_conditions<T: Trigger>(
    store: Store,
    trigger: T,
    mut changes: watch::Receiver<Vec<Condition>>,
    stop: CancellationToken,
) {
    let mut backoff = retry::fast_backoff();
    while changes.changed().await.is_ok() {
        let desired = changes.borrow_and_update().clone();
        let edit = |stored: &mut T| {
            // After an edit of the trigger, its status belongs to the task for the new spec.
            if !trigger.is_same_spec(stored) {
                return;
            }
            let status = stored.status_mut();
            status.observed_generation = trigger.generation();
            for condition in &desired {
                condition.clone().set_in(&mut status.conditions);
            }
        };

        match store.update_status(trigger.namespace(), trigger.name(), edit).await {
            Ok(_) => backoff = retry::fast_backoff(),
            Err(error) if error.is_not_found() => return,
            Err(error) => {
                tracing::warn!("can't write the status of {} {:?}: {error}", T::KIND, trigger.name());
                changes.mark_changed();
            }
        }

        // Pausing after a success too bounds the rate of writes for a function that fails every
        // other event.
        _ = retry::pause(&mut backoff, &stop).await;
    }
}
