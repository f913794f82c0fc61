//! Keeps a namespace's instances within its quota.
//!
//! Every instance that has a host to itself counts, from the start of its load to the end of its drain. The room
//! that is left goes out one instance at a time, to the function that then has the fewest.
//!
//! A namespace that has used up its quota could never update a function, so one update at a time may have its first
//! instance beyond the quota. Another instance then makes way, as it does for a quota that has been lowered.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::Arc;

use super::fair_share::HostRequest;
use super::hosts::Hosts;
use crate::Name;

#[derive(Default)]
pub(super) struct Quotas {
    limits: HashMap<Arc<str>, u32>,
    /// What the functions of those namespaces ask for, by namespace. None is for no hosts.
    requests: BTreeMap<Arc<str>, BTreeMap<Name, HostRequest>>,
    /// Whether a quota has changed, or an update has got a host, since each namespace was last within its own.
    may_be_exceeded: bool,
    shortages: BTreeMap<Arc<str>, Shortage>,
}

/// Why one of a namespace's instances should make way.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shortage {
    /// It has more instances than its quota, which has been lowered or has let an update in.
    Exceeded,
    /// A function waits for room. The smallest that does has this many instances.
    Waiting { size: u32 },
}

impl Quotas {
    pub(super) fn set_limits(&mut self, limits: HashMap<Arc<str>, u32>) {
        self.limits = limits;
        self.may_be_exceeded = true;
    }

    pub(super) fn applies_to(&self, function: &Name) -> bool {
        self.limits.contains_key(&function.namespace)
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = &Name> {
        self.requests.values().flat_map(BTreeMap::keys)
    }

    pub(super) fn add_request(&mut self, function: &Name, request: HostRequest) {
        self.requests.entry(function.namespace.clone()).or_default().insert(function.clone(), request);
    }

    pub(super) fn remove_request(&mut self, function: &Name) {
        let Some(requests) = self.requests.get_mut(&function.namespace) else { return };
        requests.remove(function);
        if requests.is_empty() {
            self.requests.remove(&function.namespace);
        }
    }

    /// The namespaces that were short of room at the last [`admit`](Self::admit).
    pub(super) fn shortages(&self) -> &BTreeMap<Arc<str>, Shortage> {
        &self.shortages
    }

    /// Each request, cut down to what its quota has room for.
    pub(super) fn admit(&mut self, hosts: &Hosts) -> Vec<(Name, HostRequest)> {
        let earlier = std::mem::take(&mut self.shortages);
        if self.requests.is_empty() && !self.may_be_exceeded {
            return Vec::new();
        }

        let mut used: HashMap<&str, u32> = HashMap::new();
        for (_, function) in hosts.evictable_instances() {
            *used.entry(&function.namespace).or_default() += 1;
        }

        let mut admitted = Vec::new();
        for (namespace, requests) in &self.requests {
            let limit = self.limits.get(namespace).copied().unwrap_or(u32::MAX);
            let used = used.get(&**namespace).copied().unwrap_or(0);
            let room = Room { instances: limit.saturating_sub(used), has_one_for_update: used <= limit };
            let Some(size) = share_out(room, requests, &mut admitted) else { continue };
            if !earlier.contains_key(namespace) {
                tracing::info!(%namespace, limit, "a function waits, since its namespace's quota of instances is used up");
            }
            self.shortages.insert(namespace.clone(), Shortage::Waiting { size });
        }

        // An update's instance counts only from the next pass on.
        self.may_be_exceeded = admitted.iter().any(|(_, request)| request.is_update);
        for (namespace, count) in used {
            if self.limits.get(namespace).is_some_and(|limit| count > *limit) {
                self.may_be_exceeded = true;
                self.shortages.insert(namespace.into(), Shortage::Exceeded);
            }
        }
        admitted
    }
}

struct Room {
    instances: u32,
    has_one_for_update: bool,
}

/// Returns the size of the smallest function that gets less than it asks for, if any does.
fn share_out(
    mut room: Room,
    requests: &BTreeMap<Name, HostRequest>,
    admitted: &mut Vec<(Name, HostRequest)>,
) -> Option<u32> {
    let mut smallest_first: BinaryHeap<_> =
        requests.iter().map(|(function, request)| Reverse((request.current_size, function))).collect();
    let mut smallest_waiting = None;
    while let Some(Reverse((size, function))) = smallest_first.pop() {
        let request = &requests[function];
        let hosts = size - request.current_size;
        if hosts < request.hosts {
            let may_exceed = request.is_update && size == 0 && room.has_one_for_update;
            if room.instances > 0 || may_exceed {
                room.has_one_for_update &= room.instances > 0;
                room.instances = room.instances.saturating_sub(1);
                smallest_first.push(Reverse((size + 1, function)));
                continue;
            }
            smallest_waiting.get_or_insert(size);
        }
        let essential = request.essential.min(hosts);
        admitted.push((function.clone(), HostRequest { hosts, essential, ..request.clone() }));
    }
    smallest_waiting
}
