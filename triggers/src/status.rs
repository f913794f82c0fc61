//! Writes a trigger's status conditions.

use fissile_resources::{
    Condition, KubernetesWatchTrigger, MessageQueueTrigger, Resource, Status, Store, TimeTrigger,
};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::retry;

const MAX_MESSAGE_CHARS: usize = 1000;
const READY: &str = "Ready";
pub(crate) const DELIVERING: &str = "Delivering";
/// The condition whose time is a timer's last tick. Fission's CRDs would prune a new field.
pub(crate) const FIRED: &str = "Fired";
/// The reason why a paused timer is not scheduled.
pub(crate) const PAUSED: &str = "Paused";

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

    /// The trigger is set up, but waits for something. Only `Ready` changes, since the time of a timer's
    /// `Scheduled` decides which missed tick is made up.
    pub(crate) fn held_up(&self, reason: &str, message: &str) {
        self.set(&[READY], false, reason, message);
    }

    /// The timer is paused. That is what its spec asks for, so it counts as ready.
    pub(crate) fn paused(&self) {
        self.set_quietly(&[self.ready_alias], false, PAUSED, "");
        self.set(&[READY], true, PAUSED, "");
    }

    /// The timer has claimed this tick.
    pub(crate) fn fired(&self, tick: Timestamp) {
        self.desired.send_if_modified(|desired| {
            let is_new = condition_time(desired, FIRED) < Some(tick);
            if is_new {
                set_condition_at(desired, Condition::new(FIRED, true, "Tick", "", self.generation), tick);
            }
            is_new
        });
    }

    /// Stores the conditions once more, because somebody else may have changed them.
    pub(crate) fn write_again(&self) {
        self.desired.send_modify(|_| {});
    }

    fn set(&self, types: &[&str], is_true: bool, reason: &str, message: &str) {
        let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
        if self.set_quietly(types, is_true, reason, &message) && !is_true {
            tracing::warn!(reason, cause = message, "{}", self.description);
        }
    }

    /// Says whether anything has changed.
    fn set_quietly(&self, types: &[&str], is_true: bool, reason: &str, message: &str) -> bool {
        self.desired.send_if_modified(|desired| {
            // This is checked under the channel's lock, so a muted report can't land after one
            // from the replacement.
            if self.stop.is_cancelled() {
                return false;
            }
            let mut changed = false;
            for type_ in types {
                let condition = Condition::new(type_, is_true, reason, message, self.generation);
                if !desired.contains(&condition) {
                    desired.retain(|old| old.type_ != *type_);
                    desired.push(condition);
                    changed = true;
                }
            }
            changed
        })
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
                match condition.last_transition_time.parse() {
                    Err(_) => condition.clone().set_in(&mut status.conditions),
                    // A condition with a time of its own is a claim too, so it must never go back.
                    Ok(time) if condition_time(&status.conditions, &condition.type_) < Some(time) => {
                        set_condition_at(&mut status.conditions, condition.clone(), time);
                    }
                    Ok(_) => {}
                }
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

/// Replaces a condition, with `time` in whole seconds as its transition time.
pub(crate) fn set_condition_at(conditions: &mut Vec<Condition>, mut condition: Condition, time: Timestamp) {
    condition.last_transition_time = format!("{time:.0}");
    conditions.retain(|old| old.type_ != condition.type_);
    conditions.push(condition);
}

pub(crate) fn condition_time(conditions: &[Condition], type_: &str) -> Option<Timestamp> {
    Condition::find(conditions, type_)?.last_transition_time.parse().ok()
}
