//! Shares out the room for hosts when there is not enough for every function that asks.
//!
//! A function's first instance is always admitted. Further ones go to whichever function has fewest, and
//! leave a reserve free for the functions that have none. Otherwise a slow function could take every
//! host, and make its neighbours wait until one of its requests ends. If it called one of those
//! neighbours, none of its requests would ever end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use super::manager::Pools;
use super::quotas::{Quotas, Shortage};
use crate::Name;

/// The most hosts that are kept free.
const MAX_RESERVE: usize = 16;

/// One function's request for more hosts.
#[derive(Clone)]
pub(crate) struct HostRequest {
    pub(crate) pool: Name,
    pub(crate) hosts: u32,
    /// How many of them are admitted whatever the room: its first instance, or its minimum.
    pub(crate) essential: u32,
    /// The instances that it has, serving or loading.
    pub(crate) current_size: u32,
    /// Whether they are for an update, whose instances will replace others.
    pub(crate) is_update: bool,
}

/// A function while room is shared out. These sort by size, and then by name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    /// The instances that it has, plus those that have been admitted so far.
    size: u32,
    function: &'a Name,
}

#[derive(Default)]
pub(crate) struct FairShare {
    /// A request from a namespace that has a quota passes through here first.
    quotas: Quotas,
    /// The request of each function that wants a host.
    requests: BTreeMap<Name, HostRequest>,
    /// The sum of the requests' `hosts`.
    requested_hosts: usize,
    /// The sum of the requests' `essential`.
    essential_hosts: usize,
    /// The functions whose requests have yet to be passed to their pools.
    changed: BTreeSet<Name>,
    /// The functions that have no instance and ask for none.
    scaled_to_zero: HashSet<Name>,
    /// The fewest instances of any function that was admitted fewer hosts than it asked for.
    smallest_throttled_size: Option<u32>,
}

impl FairShare {
    /// Replaces a function's request. Its pool hears of it in the next [`admit`](Self::admit), or at once
    /// if it is for no hosts.
    pub(crate) fn set_request(&mut self, function: &Name, request: HostRequest, pools: &mut Pools) {
        if request.hosts > 0 && self.quotas.applies_to(function) {
            self.quotas.add_request(function, request);
            return;
        }
        self.quotas.remove_request(function);
        self.set_request_within_quota(function, request, pools);
    }

    /// Returns the functions that are waiting for hosts. They must ask again.
    pub(crate) fn set_quotas(&mut self, limits: HashMap<Arc<str>, u32>) -> Vec<Name> {
        self.quotas.set_limits(limits);
        self.requests.keys().chain(self.quotas.functions()).cloned().collect()
    }

    pub(crate) fn has_quota(&self, function: &Name) -> bool {
        self.quotas.applies_to(function)
    }

    /// The namespaces whose quotas are short.
    pub(crate) fn quota_shortages(&self) -> &BTreeMap<Arc<str>, Shortage> {
        self.quotas.shortages()
    }

    fn set_request_within_quota(&mut self, function: &Name, request: HostRequest, pools: &mut Pools) {
        self.remove_request(function);
        if request.hosts == 0 {
            pools.set_wanted(&request.pool, function, 0);
            if request.current_size == 0 {
                self.scaled_to_zero.insert(function.clone());
            }
            return;
        }

        self.requested_hosts += request.hosts as usize;
        self.essential_hosts += request.essential as usize;
        self.requests.insert(function.clone(), request);
        self.changed.insert(function.clone());
    }

    pub(crate) fn remove_function(&mut self, function: &Name) {
        self.quotas.remove_request(function);
        self.remove_request(function);
    }

    fn remove_request(&mut self, function: &Name) {
        self.scaled_to_zero.remove(function);
        self.changed.remove(function);
        if let Some(request) = self.requests.remove(function) {
            self.requested_hosts -= request.hosts as usize;
            self.essential_hosts -= request.essential as usize;
        }
    }

    pub(crate) fn requested_hosts(&self) -> usize {
        self.requested_hosts
    }

    pub(crate) fn essential_hosts(&self) -> usize {
        self.essential_hosts
    }

    /// The room to keep free: one host for each function that has no instance, up to a maximum.
    pub(crate) fn reserve(&self, capacity: usize) -> usize {
        self.scaled_to_zero.len().min(max_reserve(capacity))
    }

    /// Whether one more function without an instance would add nothing to the reserve.
    pub(crate) fn reserve_is_at_maximum(&self, capacity: usize) -> bool {
        self.scaled_to_zero.len() >= max_reserve(capacity)
    }

    /// The size of the smallest function that waits for room, if any does.
    pub(crate) fn smallest_throttled_size(&self) -> Option<u32> {
        self.smallest_throttled_size
    }

    /// Tells the pools how many hosts each function may wait for.
    pub(crate) fn admit(&mut self, pools: &mut Pools) {
        for (function, request) in self.quotas.admit(&pools.hosts) {
            self.set_request_within_quota(&function, request, pools);
        }

        let changed = std::mem::take(&mut self.changed);
        let reserve = self.reserve(pools.hosts.capacity);
        let was_throttling = self.smallest_throttled_size.is_some();
        if was_throttling || !pools.hosts.has_room_for(self.requested_hosts + reserve) {
            self.admit_smallest_first(pools, reserve);
            return;
        }

        // There is room for everything, so only the requests that have changed need a look.
        for function in &changed {
            if let Some(request) = self.requests.get(function) {
                pools.set_wanted(&request.pool, function, request.hosts);
            }
        }
    }

    /// Gives the free room out one host at a time, each to the function that then has the fewest.
    fn admit_smallest_first(&mut self, pools: &mut Pools, reserve: usize) {
        let capacity = pools.hosts.capacity;
        let mut free_room = capacity.saturating_sub(pools.hosts.in_use() + self.essential_hosts + reserve);
        let was_throttling = self.smallest_throttled_size.take().is_some();

        let mut smallest_first = BinaryHeap::with_capacity(self.requests.len());
        for (function, request) in &self.requests {
            smallest_first
                .push(Reverse(Candidate { size: request.current_size + request.essential, function }));
        }

        while let Some(Reverse(Candidate { size, function })) = smallest_first.pop() {
            let Some(request) = self.requests.get(function) else { continue };
            let admitted = size - request.current_size;
            let wants_more = admitted < request.hosts;
            if wants_more && free_room > 0 {
                free_room -= 1;
                smallest_first.push(Reverse(Candidate { size: size + 1, function }));
                continue;
            }

            if wants_more && self.smallest_throttled_size.is_none() {
                self.smallest_throttled_size = Some(size);
                if !was_throttling {
                    tracing::info!(%function, capacity, reserve, "there is no room for more instances");
                }
            }
            pools.set_wanted(&request.pool, function, admitted);
        }
    }
}

/// The reserve is never more than half of all the room.
fn max_reserve(capacity: usize) -> usize {
    MAX_RESERVE.min(capacity / 2)
}
