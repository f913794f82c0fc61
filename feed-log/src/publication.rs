//! What the log's publishers give it.

use std::sync::Arc;

use fissile_protocol::feed::change::Kind;

/// The name that a router gives itself for one run. It stays the same when the router reconnects.
pub type RouterId = Arc<str>;

/// Numbers the executor's batches of changes. It tells whether a router's figures predate a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(u64);

impl Epoch {
    /// The epoch of the first batch. The default epoch comes before it.
    pub const FIRST: Self = Self(1);

    /// The one after this.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A change, and the routers that it is for.
#[derive(Clone, Debug)]
pub struct Publication {
    /// The namespace of the function, alias, route or policy that the change is about.
    pub namespace: Arc<str>,
    /// Its name in that namespace. A change to an endpoint is about the endpoint's function. It is empty
    /// for a change to the namespace itself.
    pub name: Arc<str>,
    /// The change.
    pub change: Kind,
    /// Whether it enters the log, and so reaches the routers of its namespace, now or when they connect.
    /// Routers that take endpoints on demand get no change to an endpoint that way.
    pub is_logged: bool,
    /// Connected routers that get it beside the log, such as the one that is granted a slot.
    pub direct_to: Vec<RouterId>,
}

impl Publication {
    /// A change for every router of its namespace.
    pub fn logged(namespace: Arc<str>, name: Arc<str>, change: Kind) -> Self {
        Self { namespace, name, change, is_logged: true, direct_to: Vec::new() }
    }
}
