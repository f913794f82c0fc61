//! Passes the store's wake-ups for single runs to those who wait for them.

use std::{collections::HashMap, sync::Arc};

use fissile_durable::{JobId, Store, Wakeup};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

type Senders = Arc<Mutex<HashMap<JobId, watch::Sender<()>>>>;

pub(crate) struct Watchers {
    senders: Senders,
    _follower: AbortOnDropHandle<()>,
}

/// Tells when a run may have ended, or got a message.
pub(crate) struct Watcher {
    id: JobId,
    receiver: watch::Receiver<()>,
    senders: Senders,
}

impl Watchers {
    pub(crate) fn follow(store: &Store) -> Self {
        let senders = Senders::default();
        let mut wakeups = store.subscribe();
        let follower = tokio::spawn({
            let senders = senders.clone();
            async move {
                loop {
                    match wakeups.next().await {
                        Wakeup::Job(id) => _ = senders.lock().get(&id).map(|sender| sender.send_replace(())),
                        Wakeup::All => senders.lock().values().for_each(|sender| sender.send_replace(())),
                        _ => {}
                    }
                }
            }
        });
        Self { senders, _follower: AbortOnDropHandle::new(follower) }
    }

    /// Watch first and read second, so that no change is missed.
    pub(crate) fn watch(&self, id: JobId) -> Watcher {
        let receiver = self.senders.lock().entry(id).or_default().subscribe();
        Watcher { id, receiver, senders: self.senders.clone() }
    }
}

impl Watcher {
    /// It may be cancelled without losing a wake-up.
    pub(crate) async fn changed(&mut self) {
        // The sender stays in the map for as long as it has a receiver.
        _ = self.receiver.changed().await;
    }

    /// Whether a wake-up has come since the last was taken.
    pub(crate) fn take_change(&mut self) -> bool {
        self.receiver.borrow_and_update().has_changed()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // The receiver is dropped under the lock. Otherwise two last watchers could each leave it to the other.
        let mut senders = self.senders.lock();
        self.receiver = watch::channel(()).1;
        if senders.get(&self.id).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.id);
        }
    }
}
