//! Message queue triggers of the type `statestore`, which read the platform's own topics.
//!
//! - `subscription` is a trigger's task. It checks the trigger, claims its cursor, and runs a consumer.
//! - `consumer` reads events into a `window`, which decides which of them may start.
//! - `delivery` calls the function for one event, and gives the event's outcome.
//! - `outbox` holds outcomes until the consumer has committed them together with the cursor.
//!
//! Cursors, retention and the API are in [`fissile_work::topics`].

mod consumer;
mod delivery;
mod outbox;
mod subscription;
#[cfg(test)]
mod tests;
mod window;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fissile_invoke::Invoker;
use fissile_resources::{MessageQueueTrigger, Resource};
use fissile_work::{Work, topics};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::delivery::Deliverer;
use crate::{lane::LogWakeups, status::StatusReporter, supervise::supervise};

type TriggerLock = tokio::sync::Mutex<()>;

/// Serves the message queue triggers of the type `statestore` until `stop` is cancelled.
pub async fn run_topics(work: Work, invoker: Arc<dyn Invoker>, stop: CancellationToken) {
    let locks = TriggerLocks::default();
    let wakeups = LogWakeups::default();
    let triggers = supervise(work.resources(), &stop, |trigger: MessageQueueTrigger, stop| {
        let lock = topics::reads_a_topic(&trigger).then(|| locks.of(&trigger));
        let work = work.clone();
        let invoker = invoker.clone();
        let wakeups = wakeups.clone();
        async move {
            let Some(lock) = lock else { return };
            // The task for the trigger's last spec may still have calls in flight. To start before it
            // has ended would repeat those, and break their order.
            let Some(_guard) = stop.run_until_cancelled(lock.lock()).await else { return };
            let reporter = StatusReporter::start(work.resources(), &trigger, &stop);
            subscription::run(Arc::new(Deliverer { work, trigger, invoker, reporter }), &wakeups, stop).await;
            wakeups.forget_unused();
        }
    });
    tokio::select! {
        () = wakeups.forward_forever(work.store().subscribe()) => {}
        () = triggers => {}
    }
}

/// A lock for each trigger that has a task, by namespace and name.
#[derive(Default)]
struct TriggerLocks(Mutex<HashMap<(String, String), Weak<TriggerLock>>>);

impl TriggerLocks {
    fn of(&self, trigger: &MessageQueueTrigger) -> Arc<TriggerLock> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let entry = locks.entry((trigger.namespace().into(), trigger.name().into())).or_default();
        let lock = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&lock);
        lock
    }
}
