//! Passes each log's wake-ups to the triggers that follow it.
//!
//! With a subscription for each trigger, every commit in the store would wake every trigger.

use std::{collections::HashMap, sync::Arc};

use fissile_durable::{Name, Wakeup, Wakeups};
use parking_lot::Mutex;
use tokio::sync::watch;

/// Clones share the subscribers.
#[derive(Clone, Default)]
pub(crate) struct LogWakeups(Arc<Mutex<HashMap<Name, watch::Sender<()>>>>);

impl LogWakeups {
    /// A receiver that changes whenever the log may have a new event.
    pub(crate) fn subscribe(&self, log: &Name) -> watch::Receiver<()> {
        self.0.lock().entry(log.clone()).or_default().subscribe()
    }

    /// Forgets the logs that nobody follows any more.
    pub(crate) fn forget_unused(&self) {
        self.0.lock().retain(|_, sender| !sender.is_closed());
    }

    pub(crate) async fn forward_forever(&self, mut wakeups: Wakeups) {
        loop {
            match wakeups.next().await {
                Wakeup::Log(log) => {
                    if let Some(sender) = self.0.lock().get(&log) {
                        sender.send_replace(());
                    }
                }
                Wakeup::All => self.0.lock().values().for_each(|sender| sender.send_replace(())),
                Wakeup::Queue(_) | Wakeup::Cancelled(_) | Wakeup::Job(_) => {}
            }
        }
    }
}
