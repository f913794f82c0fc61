//! The routers that the daemon knows of, and the part of the feed that each has asked for.

use std::collections::BTreeMap;

use fissile_feed_log::{Interest, RouterId};

#[derive(Default)]
pub(super) struct Routers {
    pub(super) connected: BTreeMap<RouterId, Interest>,
    /// Those that disconnected within the [`RECONNECT_GRACE`](super::context::RECONNECT_GRACE). They may still
    /// be serving from their last state.
    pub(super) lost: BTreeMap<RouterId, Interest>,
}

impl Routers {
    /// Whether more than one connected router may have requests for a function of this namespace.
    pub(super) fn are_several_in(&self, namespace: &str) -> bool {
        self.connected.values().filter(|interest| interest.covers(namespace)).nth(1).is_some()
    }
}
