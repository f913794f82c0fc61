//! The three states of an instance: loading, serving and draining.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fissile_feed_log::RouterId;
use fissile_protocol::feed::{self, change::Kind};
use tokio::time::Instant;

use crate::{Endpoint, HostId, Name};

/// How long routers get to close an instance's streams properly.
pub(super) const STREAM_CLOSE_TIME: Duration = Duration::from_secs(3);

/// An instance whose function is being loaded.
pub(super) struct LoadingInstance {
    pub(super) host: HostId,
    pub(super) since: Instant,
}

/// An instance that takes requests.
pub(super) struct ServingInstance {
    pub(super) host: HostId,
    pub(super) endpoint: Endpoint,
    pub(super) serving_since: Instant,
    /// How many routers have requests or tunnels here.
    pub(super) active_routers: u32,
    pub(super) last_used: Instant,
    /// Since when connections to it have failed, with no request completing.
    pub(super) unreachable_since: Option<Instant>,
    /// Which routers hold its slots. It is empty if every router may use them all.
    pub(super) grants: BTreeMap<RouterId, SlotGrant>,
    /// After adoption, routers that have yet to reconnect may be using it until then.
    pub(super) keep_until: Instant,
}

/// An instance that has been withdrawn from routers, and may still be finishing requests.
pub(super) struct DrainingInstance {
    pub(super) host: HostId,
    pub(super) endpoint: Endpoint,
    pub(super) serving_since: Instant,
    /// The routers that have yet to report that their requests here have ended.
    pub(super) awaited_routers: BTreeSet<RouterId>,
    /// Whether only routers that were granted its slots could use it.
    pub(super) had_granted_slots: bool,
    /// It stops no sooner than this, even if no router is awaited.
    pub(super) keep_until: Instant,
    /// It stops then, even if routers are still awaited, unless it has streams.
    pub(super) deadline: Instant,
    /// The routers that have WebSockets or event streams open here.
    pub(super) routers_with_streams: BTreeSet<RouterId>,
    /// When routers are told to close those. `None` once they have been told.
    pub(super) close_streams_at: Option<Instant>,
}

/// One router's slots on one instance.
#[derive(Default)]
pub(super) struct SlotGrant {
    /// How many slots the router may be using.
    pub(super) outstanding: u32,
    /// How many it was last told that it has. This is below `outstanding` until it has yielded the rest.
    pub(super) announced: u32,
}

impl SlotGrant {
    /// How many slots the router has been asked to yield, and has yet to.
    pub(super) fn being_yielded(&self) -> u32 {
        self.outstanding - self.announced
    }
}

impl ServingInstance {
    pub(super) fn new(host: HostId, endpoint: Endpoint, now: Instant) -> Self {
        Self {
            host,
            endpoint,
            serving_since: now,
            active_routers: 0,
            last_used: now,
            unreachable_since: None,
            grants: BTreeMap::new(),
            keep_until: now,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.active_routers == 0
    }

    /// The change that gives a router this many slots here.
    pub(super) fn put_endpoint(&self, function: &Name, slots: u32) -> Kind {
        Kind::PutEndpoint(self.feed_endpoint(function, slots))
    }

    /// The change that lets a router send one request here, and no more after it.
    pub(super) fn put_single_use_endpoint(&self, function: &Name) -> Kind {
        Kind::PutEndpoint(feed::Endpoint { single_use: true, ..self.feed_endpoint(function, 1) })
    }

    fn feed_endpoint(&self, function: &Name, slots: u32) -> feed::Endpoint {
        let Endpoint { id, address, selector, http2, address_check } = self.endpoint.clone();
        let function = Some(function.into());
        feed::Endpoint { id, function, address, slots, single_use: false, selector, http2, address_check }
    }
}

impl DrainingInstance {
    /// When it stops, unless the awaited routers change first.
    pub(super) fn stop_time(&self) -> Instant {
        if self.awaited_routers.is_empty() {
            return self.keep_until;
        }
        match self.close_streams_at {
            Some(close_at) if self.has_streams() => self.deadline.max(close_at + STREAM_CLOSE_TIME),
            _ => self.deadline,
        }
    }

    pub(super) fn has_streams(&self) -> bool {
        !self.routers_with_streams.is_disjoint(&self.awaited_routers)
    }
}
