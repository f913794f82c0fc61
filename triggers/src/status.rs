//! A trigger's status conditions.

use fissile_resources::{
    Condition, KubernetesWatchTrigger, MessageQueueTrigger, Resource, Status, Store, TimeTrigger,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{CallError, Reply, backoff::Backoff};

const MAX_MESSAGE_CHARS: usize = 1000;

pub(crate) trait Trigger: Resource {
    /// Fission's name for the condition that `Ready` mirrors.
    const BOUND: &'static str;

    fn status_mut(&mut self) -> &mut Status;

    /// Whether `other` is this object with this spec, rather than an edit or a namesake.
    fn is_same_spec(&self, other: &Self) -> bool {
        self.uid() == other.uid() && self.generation() == other.generation()
    }
}

macro_rules! impl_trigger {
    ($($type:ty: $bound:literal),+) => {
        $(impl Trigger for $type {
            const BOUND: &'static str = $bound;

            fn status_mut(&mut self) -> &mut Status {
                &mut self.status
            }
        })+
    };
}
impl_trigger!(TimeTrigger: "Scheduled", MessageQueueTrigger: "BindingReady", KubernetesWatchTrigger: "Subscribed");

/// Sets conditions without waiting for the store, so that a slow store holds up no delivery.
#[derive(Clone)]
pub(crate) struct Reporter {
    wanted: watch::Sender<Vec<Condition>>,
    bound: &'static str,
    generation: i64,
    label: String,
    silenced: CancellationToken,
}

impl Reporter {
    /// Starts a task that writes the conditions until `stop` is cancelled or the reporter is dropped.
    pub(crate) fn start<T: Trigger>(store: &Store, trigger: &T, stop: &CancellationToken) -> Self {
        let (wanted, changes) = watch::channel(Vec::new());
        let writer = write(store.clone(), trigger.clone(), changes, stop.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(writer));
        let label = format!("{} {}/{}", T::KIND, trigger.namespace(), trigger.name());
        Self { wanted, bound: T::BOUND, generation: trigger.generation(), label, silenced: stop.clone() }
    }

    /// A reporter for work that ends with `stop`, and must not then overwrite what its successor says.
    pub(crate) fn until(&self, stop: &CancellationToken) -> Self {
        Self { silenced: stop.clone(), ..self.clone() }
    }

    /// The trigger is at work.
    pub(crate) fn ready(&self, reason: &str) {
        self.set(&[self.bound, "Ready"], true, reason, "");
    }

    /// The trigger can't work, for now or for good.
    pub(crate) fn not_ready(&self, reason: &str, message: &str) {
        self.set(&[self.bound, "Ready"], false, reason, message);
    }

    /// An event has been dealt with.
    pub(crate) fn delivering(&self) {
        self.set(&["Delivering"], true, "Delivered", "");
    }

    /// An event could not be dealt with.
    pub(crate) fn not_delivering(&self, reason: &str, message: &str) {
        self.set(&["Delivering"], false, reason, message);
    }

    /// How the latest event's last attempt ended.
    pub(crate) fn outcome(&self, outcome: &Result<Reply, CallError>) {
        match outcome {
            Ok(_) => self.delivering(),
            Err(CallError::Failed(message)) => self.not_delivering("FunctionFailed", message),
            Err(error) => self.not_delivering("FunctionUnavailable", &error.to_string()),
        }
    }

    fn set(&self, types: &[&str], holds: bool, reason: &str, message: &str) {
        let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
        let changed = self.wanted.send_if_modified(|wanted| {
            if self.silenced.is_cancelled() {
                return false;
            }
            let mut changed = false;
            for type_ in types {
                let condition = Condition::new(type_, holds, reason, &message, self.generation);
                if !wanted.contains(&condition) {
                    wanted.retain(|old| old.type_ != *type_);
                    wanted.push(condition);
                    changed = true;
                }
            }
            changed
        });
        if changed && !holds {
            tracing::warn!(reason, cause = message, "{}", self.label);
        }
    }
}

async fn write<T: Trigger>(
    store: Store,
    trigger: T,
    mut changes: watch::Receiver<Vec<Condition>>,
    stop: CancellationToken,
) {
    let mut backoff = Backoff::endless();
    while changes.changed().await.is_ok() {
        let wanted = changes.borrow_and_update().clone();
        let edit = |stored: &mut T| {
            if trigger.is_same_spec(stored) {
                let status = stored.status_mut();
                status.observed_generation = trigger.generation();
                wanted.iter().for_each(|condition| condition.clone().set_in(&mut status.conditions));
            }
        };
        match store.update_status(trigger.namespace(), trigger.name(), edit).await {
            Ok(_) => backoff = Backoff::endless(),
            Err(error) if error.is_not_found() => return,
            Err(error) => {
                tracing::warn!("can't write the status of {} {:?}: {error}", T::KIND, trigger.name());
                changes.mark_changed();
            }
        }
        // Also bounds the rate of writes for a function that fails every other event.
        _ = backoff.pause(&stop).await;
    }
}
