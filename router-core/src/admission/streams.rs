//! Counts an endpoint's open streams, and passes them the order to close. Other requests never touch this.

use std::sync::atomic::{
    AtomicBool, AtomicU32,
    Ordering::{Relaxed, SeqCst},
};

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct Streams {
    /// `Relaxed`, and pairs with nothing: what one report misses is in the next.
    count: AtomicU32,
    /// Stays set, so that a stream which opens after the order is closed too.
    must_close: AtomicBool,
    close_ordered: Notify,
}

impl Streams {
    pub(crate) fn count(&self) -> u32 {
        self.count.load(Relaxed)
    }

    pub(super) fn add(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    pub(super) fn remove(&self) {
        self.count.fetch_sub(1, Relaxed);
    }

    pub(crate) fn order_close(&self) {
        self.must_close.store(true, SeqCst);
        self.close_ordered.notify_waiters();
    }

    /// Spares the streams that open from now on.
    pub(crate) fn withdraw_close_order(&self) {
        self.must_close.store(false, SeqCst);
    }

    pub(super) async fn wait_for_close_order(&self) {
        // This is made before the flag is read, so that an order between the two still wakes it.
        let ordered = self.close_ordered.notified();
        if !self.must_close.load(SeqCst) {
            ordered.await;
        }
    }
}
