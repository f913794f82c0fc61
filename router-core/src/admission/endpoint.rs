//! One instance of a function as the router knows it, with the counters that outlive every update.

use std::sync::atomic::{
    AtomicBool, AtomicU32,
    Ordering::{Relaxed, SeqCst},
};

use super::{ejection::Ejection, slots::Slots, sticky, streams::Streams};
use crate::shared::{
    address::Address, clock::Clock, fault::Fault, function_name::FunctionName, headers::header_value,
    spec::EndpointSpec,
};

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) id: String,
    /// What sticky keys rank it by.
    pub(super) id_hash: u64,
    /// Numbers a router's endpoints in the order in which they were put.
    pub(super) serial: u64,
    pub(crate) function: FunctionName,
    pub(crate) address: Address,
    /// The `Host` header that the instance is sent.
    pub(crate) authority: Box<str>,
    pub(crate) selector: Box<str>,
    pub(super) http2: bool,
    #[cfg(feature = "forward")]
    pub(crate) address_check: Option<Box<crate::shared::address::AddressCheck>>,
    pub(crate) slots: Slots,
    /// Leases that have given up their slot. It is `SeqCst` to pair with the word of `slots`. The last
    /// tunnel lowers this and then reads the closed bit, while a drain sets that bit and the reporter
    /// then reads this. So one of the two sees that the endpoint has finished draining.
    tunnels: AtomicU32,
    /// Whether a decrease of the slots has yet to be acknowledged. It is `SeqCst` to pair with the word
    /// of `slots`: a decrease writes the limit and then this, and the reporter reads in the other order.
    owes_yield: AtomicBool,
    pub(crate) streams: Streams,
    pub(super) ejection: Ejection,
    pub(crate) counters: EndpointCounters,
}

/// Figures for reports. All are `Relaxed` and pair with nothing: what one report misses is in the next.
#[derive(Debug, Default)]
pub(crate) struct EndpointCounters {
    pub(crate) connect_failures: AtomicU32,
    pub(crate) timeouts: AtomicU32,
    pub(crate) stuck: AtomicU32,
    /// Slots that are kept, after a decline, only until the instance has room again.
    pub(crate) declined: AtomicU32,
    /// The slots' count of completed requests at the last report. Only the reporter uses it.
    pub(crate) completed_at_last_report: AtomicU32,
}

impl Endpoint {
    /// An endpoint that has no slots until they are opened.
    pub(crate) fn new(spec: &EndpointSpec, serial: u64) -> Result<Self, Fault> {
        header_value(&spec.selector)?;
        let authority = match &spec.address {
            Address::Tcp(address) => address.to_string().into(),
            Address::Unix(_) => "localhost".into(),
        };
        Ok(Self {
            id: spec.id.clone(),
            id_hash: sticky::hash(spec.id.bytes()),
            serial,
            function: spec.function.clone(),
            address: spec.address.clone(),
            authority,
            selector: spec.selector.as_str().into(),
            http2: spec.http2,
            #[cfg(feature = "forward")]
            address_check: spec.address_check.clone().map(Box::new),
            slots: Slots::new(spec.single_use),
            tunnels: AtomicU32::new(0),
            owes_yield: AtomicBool::new(false),
            streams: Streams::default(),
            ejection: Ejection::default(),
            counters: EndpointCounters::default(),
        })
    }

    /// Takes a slot, and returns whether there was one. An ejected endpoint has none.
    pub(super) fn try_take_slot(&self, clock: &Clock) -> bool {
        !self.ejection.is_active(clock) && self.slots.try_take()
    }

    /// Whether [`Self::try_take_slot`] would succeed at this moment.
    pub(super) fn has_free_slot(&self, clock: &Clock) -> bool {
        let state = self.slots.state();
        state.is_open() && state.running() < state.limit() && !self.ejection.is_active(clock)
    }

    /// Whether it is neither drained nor used up.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.slots.state().is_open()
    }

    /// Whether it has no request and no tunnel.
    pub(crate) fn is_idle(&self) -> bool {
        // A lease adds its tunnel before it frees its slot, so reading the slots first can't miss one.
        self.slots.state().running() == 0 && self.tunnels() == 0
    }

    pub(crate) fn tunnels(&self) -> u32 {
        self.tunnels.load(SeqCst)
    }

    /// For choosing among endpoints. This `Relaxed` load pairs with nothing, since a stale count only
    /// makes the choice less good.
    pub(super) fn approximate_tunnels(&self) -> u32 {
        self.tunnels.load(Relaxed)
    }

    pub(super) fn add_tunnel(&self) {
        self.tunnels.fetch_add(1, SeqCst);
    }

    /// Returns whether it was the last one.
    pub(super) fn remove_tunnel(&self) -> bool {
        self.tunnels.fetch_sub(1, SeqCst) == 1
    }

    /// Sets the number of slots and undoes a drain. Returns whether that was a decrease, which the
    /// reporter must acknowledge.
    pub(crate) fn set_slots(&self, slots: u32) -> bool {
        let before = self.slots.open(slots);
        let is_decrease = before.limit() > slots;
        if is_decrease {
            self.owes_yield.store(true, SeqCst);
        }
        is_decrease
    }

    /// The decreased number of slots, once the endpoint keeps within it. Each decrease is given once.
    pub(crate) fn take_finished_yield(&self) -> Option<u32> {
        // The flag is cleared before the slots are read, so a later decrease gets its own acknowledgement.
        if !self.owes_yield.swap(false, SeqCst) {
            return None;
        }
        let state = self.slots.state();
        if state.running() > state.limit() {
            // The release that brings the count within the limit will notify the reporter again.
            self.owes_yield.store(true, SeqCst);
            return None;
        }
        Some(state.limit())
    }
}
