//! The table of every host, and how much of the backend's capacity they take.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::InstanceId;
use crate::strategy::outbox::{Command, Outbox};
use crate::{Endpoint, HostId, Name};

#[derive(Default)]
pub(super) struct HostRecord {
    /// Set while the host is starting or spare. A shared host stays in its pool while it has instances.
    pub(super) pool: Option<Name>,
    /// The instances on it, whether loading, serving or draining, each with its function.
    pub(super) instances: BTreeMap<InstanceId, Name>,
}

/// A host that will stop to make room, once its instance has drained.
struct EvictedHost {
    was_idle: bool,
}

pub(crate) struct Hosts {
    /// How many hosts the backend has room for.
    pub(crate) capacity: usize,
    /// The hosts that are starting or running, oldest first.
    live: BTreeMap<HostId, HostRecord>,
    /// The hosts that have been told to stop. They take up room until the backend confirms it.
    stopping: BTreeSet<HostId>,
    evicted: BTreeMap<HostId, EvictedHost>,
}

impl Hosts {
    pub(super) fn new() -> Self {
        Self {
            capacity: usize::MAX,
            live: BTreeMap::new(),
            stopping: BTreeSet::new(),
            evicted: BTreeMap::new(),
        }
    }

    pub(super) fn get(&self, id: HostId) -> Option<&HostRecord> {
        self.live.get(&id)
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = (HostId, &HostRecord)> {
        self.live.iter().map(|(id, host)| (*id, host))
    }

    /// Adds a host that is about to start in a pool.
    pub(super) fn add_to_pool(&mut self, pool: &Name) -> HostId {
        let id = HostId::unique();
        self.live.insert(id, HostRecord { pool: Some(pool.clone()), instances: BTreeMap::new() });
        id
    }

    /// Records an instance on a host. A host that an earlier daemon started is added, in no pool.
    pub(crate) fn add_instance(&mut self, id: HostId, instance: InstanceId, function: &Name) {
        self.live.entry(id).or_default().instances.insert(instance, function.clone());
    }

    /// Removes an instance from its host, and stops the host if nothing else needs it. If the host runs
    /// on, and the instance got as far as having an `endpoint`, the instance is unloaded.
    pub(crate) fn remove_instance(
        &mut self,
        id: HostId,
        instance: InstanceId,
        endpoint: Option<Endpoint>,
        outbox: &mut Outbox,
    ) {
        let Some(host) = self.live.get_mut(&id) else { return };
        host.instances.remove(&instance);
        if host.instances.is_empty() && host.pool.is_none() {
            self.stop(id, outbox);
        } else if let Some(endpoint) = endpoint {
            self.unload(id, endpoint, outbox);
        }
    }

    /// Unloads an instance, unless its host is stopping anyway.
    pub(crate) fn unload(&self, host: HostId, endpoint: Endpoint, outbox: &mut Outbox) {
        if self.live.contains_key(&host) {
            outbox.commands.push(Command::Unload { host, endpoint });
        }
    }

    /// Records that a host has left its pool. It stops at once, or else when its last instance has gone.
    pub(super) fn remove_from_pool(&mut self, id: HostId, outbox: &mut Outbox) {
        let Some(host) = self.live.get_mut(&id) else { return };
        host.pool = None;
        if host.instances.is_empty() {
            self.stop(id, outbox);
        }
    }

    /// Tells the backend to stop a host, and returns its record unless it was stopping already.
    pub(super) fn stop(&mut self, id: HostId, outbox: &mut Outbox) -> Option<HostRecord> {
        let host = self.live.remove(&id)?;
        self.evicted.remove(&id);
        self.stopping.insert(id);
        outbox.commands.push(Command::StopHost { host: id });
        Some(host)
    }

    pub(crate) fn is_stopping(&self, id: HostId) -> bool {
        self.stopping.contains(&id)
    }

    pub(crate) fn on_stopped(&mut self, id: HostId) {
        self.stopping.remove(&id);
    }

    /// Whether no host can start until another has stopped.
    pub(super) fn is_at_capacity(&self) -> bool {
        self.live.len() + self.stopping.len() >= self.capacity
    }

    /// Whether this many more hosts would fit without an eviction. It takes constant time.
    pub(crate) fn has_room_for(&self, hosts: usize) -> bool {
        self.live.len() + hosts <= self.capacity
    }

    /// How many hosts have an instance. It looks through all the hosts.
    pub(crate) fn in_use(&self) -> usize {
        self.live.values().filter(|host| !host.instances.is_empty()).count()
    }

    /// How many hosts will be left once the idle ones that were evicted have stopped.
    pub(super) fn remaining_after_idle_evictions(&self) -> usize {
        self.live.len() - self.idle_evictions()
    }

    /// The instances whose end would free a host, each with its function.
    pub(crate) fn evictable_instances(&self) -> impl Iterator<Item = (InstanceId, &Name)> {
        let unshared = self.live.values().filter(|host| host.pool.is_none() && host.instances.len() == 1);
        unshared.flat_map(|host| &host.instances).map(|(instance, function)| (*instance, function))
    }

    /// Records that a host will stop to make room, once its instance has drained.
    pub(crate) fn mark_evicted(&mut self, id: HostId, was_idle: bool) {
        self.evicted.insert(id, EvictedHost { was_idle });
    }

    pub(crate) fn is_evicting(&self) -> bool {
        !self.evicted.is_empty()
    }

    pub(crate) fn is_evicting_in(&self, namespace: &str) -> bool {
        let evicted = self.evicted.keys().filter_map(|host| self.live.get(host));
        evicted.flat_map(|host| host.instances.values()).any(|function| *function.namespace == *namespace)
    }

    /// How many evicted hosts will stop at once. A busy one may take as long as its request.
    pub(crate) fn idle_evictions(&self) -> usize {
        self.evicted.values().filter(|host| host.was_idle).count()
    }
}
