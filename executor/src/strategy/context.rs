//! The state that all functions share. It is apart from the functions, so that one of them can be
//! borrowed beside it.

use std::collections::HashMap;
use std::time::Duration;

use fissile_feed_log::Epoch;
use tokio::time::Instant;

use super::outbox::Outbox;
use super::pools::{FairShare, Pools};
use super::routers::Routers;
use super::timers::Timers;
use crate::ids::InstanceId;
use crate::{HostId, Memory, Name};

/// How long a router gets to come back, after a lost stream or a restart of the daemon.
pub(super) const RECONNECT_GRACE: Duration = Duration::from_secs(10);

/// How long traffic waits for more instances of its next revision or version, once that has one and no other
/// is loading. It is short if they could come only by evictions.
const FURTHER_HOSTS_WAIT: Duration = Duration::from_secs(30);
const FURTHER_HOSTS_WAIT_WHEN_FULL: Duration = Duration::from_secs(1);

/// An instance, and the function in which to look it up.
#[derive(Clone)]
pub(super) struct InstanceRef {
    pub(super) function: Name,
    pub(super) instance: InstanceId,
}

pub(super) struct Context {
    /// The time that was last passed to the strategy.
    pub(super) now: Instant,
    pub(super) is_shutting_down: bool,
    pub(super) outbox: Outbox,
    pub(super) pools: Pools,
    pub(super) fair_share: FairShare,
    pub(super) memory: Memory,
    /// How many starts run side by side without slowing one another.
    pub(super) uncontended_starts: usize,
    pub(super) routers: Routers,
    pub(super) timers: Timers,
    /// The instance behind each endpoint id, for reading routers' reports.
    pub(super) endpoints: HashMap<String, InstanceRef>,
    /// The stopping hosts that still count against a function's exact limit, and that function.
    pub(super) awaited_stops: HashMap<HostId, Name>,
}

impl Context {
    pub(super) fn new(now: Instant, max_concurrent_starts: usize, uncontended_starts: usize) -> Self {
        Self {
            now,
            is_shutting_down: false,
            outbox: Outbox::new(Epoch::FIRST),
            pools: Pools::new(max_concurrent_starts),
            fair_share: FairShare::default(),
            memory: Memory::default(),
            uncontended_starts,
            routers: Routers::default(),
            timers: Timers::default(),
            endpoints: HashMap::new(),
            awaited_stops: HashMap::new(),
        }
    }

    pub(super) fn wait_for_further_hosts(&self) -> Duration {
        let is_full = self.fair_share.smallest_throttled_size().is_some()
            || self.pools.is_waiting_for_capacity()
            || self.memory.is_short;
        if is_full { FURTHER_HOSTS_WAIT_WHEN_FULL } else { FURTHER_HOSTS_WAIT }
    }
}
