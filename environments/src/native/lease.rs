//! What a request holds until the function has finished with it: a slot, and its connection.

use std::convert::Infallible;

use tokio::sync::{OwnedSemaphorePermit, mpsc};

/// A request's hold on one of its instance's slots.
pub(crate) struct SlotLease {
    pub(crate) _permit: OwnedSemaphorePermit,
    /// The router takes the end of the connection to mean that the slot is free, so the connection must
    /// last as long as the permit.
    pub(crate) _connection: ConnectionGuard,
}

/// A connection stays open for as long as one of its guards exists.
#[derive(Clone)]
pub(crate) struct ConnectionGuard {
    _sender: mpsc::Sender<Infallible>,
}

/// Waits for a connection's guards. Nothing is ever sent on the channel, which only counts its senders.
pub(crate) struct ConnectionGuardWatcher {
    receiver: mpsc::Receiver<Infallible>,
}

pub(crate) fn connection_guard() -> (ConnectionGuard, ConnectionGuardWatcher) {
    let (sender, receiver) = mpsc::channel(1);
    (ConnectionGuard { _sender: sender }, ConnectionGuardWatcher { receiver })
}

impl ConnectionGuardWatcher {
    pub(crate) async fn all_dropped(mut self) {
        self.receiver.recv().await;
    }
}
