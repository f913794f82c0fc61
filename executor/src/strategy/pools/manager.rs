//! All the pools, and the two limits that they share: the backend's capacity, and how many hosts may
//! be starting at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::hosts::Hosts;
use super::pool::{Placement, Pool};
use crate::ids::InstanceId;
use crate::strategy::outbox::{Command, Outbox};
use crate::strategy::timers::{NextWakeup, Timer, Timers};
use crate::{EnvironmentPlan, Fault, Fingerprint, HostId, Name};

/// A pool that is starting nothing may start one host beyond the limit on starts, up to this many times
/// the limit in all. Otherwise other pools' hosts that hang as they start would block it.
const FIRST_START_LIMIT_FACTOR: usize = 4;

/// Why a pool starts hosts.
#[derive(Clone, Copy)]
enum StartPurpose {
    /// Functions are waiting for them.
    Demand,
    /// The pool is below its size.
    Refill,
}

/// Whom the failure of a host affects.
#[derive(Default)]
pub(crate) struct HostFailure {
    /// The instances that were on it, each with its function.
    pub(crate) instances: BTreeMap<InstanceId, Name>,
    /// The functions that were waiting for it, and have no other host to wait for.
    pub(crate) waiting_functions: Vec<Name>,
}

/// A pool that waits for a host which a cluster has no room for.
pub(crate) struct UnschedulablePool {
    pub(crate) name: Name,
    /// Whether only an instance of its own namespace would make room.
    pub(crate) by_quota: bool,
    /// Whether the host is for a function that has no instance.
    pub(crate) for_first_instance: bool,
}

pub(crate) struct Pools {
    pub(crate) hosts: Hosts,
    /// The pool of each environment.
    pools: HashMap<Name, Pool>,
    /// How many hosts are starting, in all the pools together.
    starting_count: usize,
    max_concurrent_starts: usize,
    /// The pools that the next [`reconcile`](Self::reconcile) looks at.
    dirty: BTreeSet<Name>,
    /// The pools that have fewer hosts than functions wait for. Each `reconcile` tries to start more.
    below_demand: BTreeSet<Name>,
    /// The pools that are due for a refill. Each `reconcile` tries these after those.
    below_full_size: BTreeSet<Name>,
    /// The pools with hosts that a cluster has no room for.
    unschedulable: BTreeSet<Name>,
}

impl Pools {
    pub(crate) fn new(max_concurrent_starts: usize) -> Self {
        Self {
            hosts: Hosts::new(),
            pools: HashMap::new(),
            starting_count: 0,
            max_concurrent_starts,
            dirty: BTreeSet::new(),
            below_demand: BTreeSet::new(),
            below_full_size: BTreeSet::new(),
            unschedulable: BTreeSet::new(),
        }
    }

    pub(crate) fn mark_dirty(&mut self, name: &Name) {
        self.dirty.insert(name.clone());
    }

    /// Gives a pool to be changed, and marks it as dirty.
    fn edit(&mut self, name: &Name) -> Option<&mut Pool> {
        self.mark_dirty(name);
        self.pools.get_mut(name)
    }

    /// The same for the pool in which a host is starting or spare.
    fn edit_pool_of(&mut self, host: HostId) -> Option<&mut Pool> {
        let name = self.hosts.get(host)?.pool.clone()?;
        self.edit(&name)
    }

    pub(crate) fn put_environment(&mut self, plan: Arc<EnvironmentPlan>, outbox: &mut Outbox) {
        let pool = self.pools.entry(plan.name.clone()).or_insert_with(|| Pool::new(plan.clone()));
        let old_plan = std::mem::replace(&mut pool.plan, plan.clone());
        if old_plan.fingerprint != plan.fingerprint {
            self.starting_count -= pool.starting.len();
            pool.reset(&mut self.hosts, outbox);
        }

        self.mark_dirty(&plan.name);
        outbox.commands.push(Command::PrepareEnvironment(plan));
    }

    pub(crate) fn remove_environment(&mut self, name: &Name, outbox: &mut Outbox) {
        let Some(mut pool) = self.pools.remove(name) else { return };
        self.starting_count -= pool.starting.len();
        pool.reset(&mut self.hosts, outbox);

        // Reconciling a pool that has gone clears its timer, and takes it out of the sets above.
        self.mark_dirty(name);
        outbox.commands.push(Command::RemoveEnvironment(name.clone()));
    }

    /// Updates the state of a pool's runtime, unless the environment has changed since then.
    /// Returns the functions that this affects: all the pool's if the runtime has or had a fault.
    pub(crate) fn update_runtime(
        &mut self,
        name: &Name,
        fingerprint: Fingerprint,
        update: impl FnOnce(&mut Pool),
    ) -> Vec<Name> {
        let Some(pool) = self.edit(name) else { return Vec::new() };
        if pool.plan.fingerprint != fingerprint {
            return Vec::new();
        }

        let had_fault = pool.runtime_fault().is_some();
        update(pool);
        let has_fault = pool.runtime_fault().is_some();
        if had_fault || has_fault { pool.functions.iter().cloned().collect() } else { Vec::new() }
    }

    /// Why an environment can start no host.
    pub(crate) fn runtime_fault(&self, name: &Name) -> Option<&Fault> {
        self.pools.get(name)?.runtime_fault()
    }

    /// What a host from this pool costs a function that asks for one now.
    pub(crate) fn host_cost(&self, pool_name: &Name) -> Duration {
        self.pools.get(pool_name).map_or(Duration::ZERO, Pool::host_cost)
    }

    /// How many hosts can be taken from a pool while leaving one for a cold start. `None` if the pool can't
    /// be expected to have two spare hosts.
    pub(crate) fn spare_beyond_one(&self, pool_name: &Name) -> Option<u32> {
        let pool = self.pools.get(pool_name)?;
        let refills = pool.plan.pool_size > 1
            && !pool.plan.shared
            && pool.unschedulable.is_empty()
            && pool.start_fault.is_none()
            && self.hosts.has_room_for(1);
        refills.then(|| pool.spare.len().saturating_sub(1) as u32)
    }

    pub(crate) fn add_function(&mut self, pool_name: &Name, function: &Name) {
        if let Some(pool) = self.pools.get_mut(pool_name) {
            pool.functions.insert(function.clone());
        }
    }

    pub(crate) fn remove_function(&mut self, pool_name: &Name, function: &Name) {
        self.set_wanted(pool_name, function, 0);
        self.set_cold_requests(pool_name, function, 0);
        if let Some(pool) = self.pools.get_mut(pool_name) {
            pool.functions.remove(function);
        }
    }

    /// Sets how many hosts a function is waiting for.
    pub(crate) fn set_wanted(&mut self, pool_name: &Name, function: &Name, hosts: u32) {
        let Some(pool) = self.pools.get_mut(pool_name) else { return };
        let changed = pool.queue.set_wanted(function, hosts);
        if changed {
            self.mark_dirty(pool_name);
        }
    }

    /// Sets how many requests are held for a function that has no instance.
    pub(crate) fn set_cold_requests(&mut self, pool_name: &Name, function: &Name, requests: u32) {
        if let Some(pool) = self.pools.get_mut(pool_name) {
            pool.queue.set_cold_requests(function, requests);
        }
    }

    /// Ends the pause in refilling that began when a function took a host.
    pub(crate) fn refill_now(&mut self, pool_name: &Name) {
        if let Some(pool) = self.edit(pool_name) {
            pool.refill_at = None;
        }
    }

    pub(crate) fn on_host_started(&mut self, host: HostId, now: Instant, uncontended_starts: usize) {
        let parallelism = uncontended_starts.max(self.starting_count);
        let Some(pool) = self.edit_pool_of(host) else { return };
        let was_starting = pool.on_host_started(host, now, parallelism);
        if was_starting {
            self.starting_count -= 1;
        }
    }

    /// Removes a host that has ended or has failed to start.
    pub(crate) fn on_host_failed(
        &mut self,
        host: HostId,
        fault: &Fault,
        now: Instant,
        outbox: &mut Outbox,
    ) -> HostFailure {
        let Some(record) = self.hosts.stop(host, outbox) else { return HostFailure::default() };
        let mut failure = HostFailure { instances: record.instances, waiting_functions: Vec::new() };
        let Some(pool) = record.pool.and_then(|name| self.edit(&name)) else { return failure };

        let was_starting = pool.remove_host(host);
        pool.back_off_refill(now);
        if was_starting {
            pool.start_fault = Some(fault.clone());
            // The functions at the head of the queue may yet get the hosts that are left.
            failure.waiting_functions = pool.queue.waiting().skip(pool.size()).cloned().collect();
            self.starting_count -= 1;
        }
        failure
    }

    /// Records why a host is slow to start, and returns the functions that wait in its pool.
    pub(crate) fn on_host_delayed(&mut self, host: HostId, fault: &Fault) -> Vec<Name> {
        let Some(pool) = self.edit_pool_of(host) else { return Vec::new() };
        pool.start_fault = Some(fault.clone());
        pool.queue.waiting().cloned().collect()
    }

    /// Records that a cluster has no room for a host. Pools that have grown give their room back first.
    pub(crate) fn on_host_unschedulable(&mut self, host: HostId, by_quota: bool) {
        let Some(pool) = self.edit_pool_of(host) else { return };
        if !pool.starting.contains_key(&host) {
            return;
        }
        pool.unschedulable.add(host, by_quota);

        for (name, pool) in &mut self.pools {
            if pool.has_grown() {
                self.dirty.insert(name.clone());
            }
            pool.forget_all_demand();
        }
    }

    /// Gives a host no more instances, and returns those that it has, each with its function.
    pub(crate) fn cordon(&mut self, host: HostId, outbox: &mut Outbox) -> BTreeMap<InstanceId, Name> {
        let Some(record) = self.hosts.get(host) else { return BTreeMap::new() };
        let instances = record.instances.clone();

        if let Some(pool) = self.edit_pool_of(host) {
            let was_starting = pool.remove_host(host);
            if was_starting {
                self.starting_count -= 1;
            }
        }
        self.hosts.remove_from_pool(host, outbox);
        instances
    }

    /// Gives spare hosts to waiting functions, and starts or stops hosts to suit.
    pub(crate) fn reconcile(
        &mut self,
        now: Instant,
        timers: &mut Timers,
        outbox: &mut Outbox,
    ) -> Vec<Placement> {
        let mut placements = Vec::new();
        while let Some(name) = self.dirty.pop_first() {
            let mut wakeup = NextWakeup::default();
            self.reconcile_pool(&name, now, &mut wakeup, &mut placements, outbox);
            timers.set(Timer::Pool(name), wakeup.deadline());
        }

        for name in std::mem::take(&mut self.below_demand) {
            let has_enough = self.start_hosts(&name, StartPurpose::Demand, now, outbox);
            if !has_enough {
                self.below_demand.insert(name);
            }
        }

        // A refill must not take the room that a function is waiting for.
        while let Some(name) = self.below_full_size.first().cloned()
            && !self.is_waiting_for_capacity()
        {
            let is_full = self.start_hosts(&name, StartPurpose::Refill, now, outbox);
            if !is_full {
                break;
            }
            self.below_full_size.remove(&name);
        }
        placements
    }

    fn reconcile_pool(
        &mut self,
        name: &Name,
        now: Instant,
        wakeup: &mut NextWakeup,
        placements: &mut Vec<Placement>,
        outbox: &mut Outbox,
    ) {
        self.below_demand.remove(name);
        self.below_full_size.remove(name);
        self.unschedulable.remove(name);
        let Some(pool) = self.pools.get_mut(name) else { return };

        pool.report_status(outbox);
        pool.forget_old_demand(now, wakeup);
        pool.unschedulable.expire_evictions(now, wakeup);
        if !pool.unschedulable.is_empty() {
            self.unschedulable.insert(name.clone());
        }
        pool.retry_runtime_if_due(now, wakeup, outbox);
        if !pool.is_runtime_ready() {
            return;
        }

        while let Some(placement) = pool.place_next(now, &mut self.hosts, outbox) {
            placements.push(placement);
        }

        if pool.size() < pool.demand() {
            self.below_demand.insert(name.clone());
        }
        let may_refill = pool.resume_refill_if_due(now, wakeup);
        if may_refill && pool.size() < pool.full_size() {
            self.below_full_size.insert(name.clone());
        }
        pool.stop_surplus_hosts(&mut self.hosts, outbox);
    }

    /// Starts hosts as far as the limits allow, and returns whether the pool has enough for the purpose.
    fn start_hosts(&mut self, name: &Name, purpose: StartPurpose, now: Instant, outbox: &mut Outbox) -> bool {
        let Some(pool) = self.pools.get_mut(name) else { return true };
        let (target, reason) = match purpose {
            StartPurpose::Demand => (pool.demand(), "a function waits for it"),
            StartPurpose::Refill => (pool.full_size(), "its pool is not full"),
        };

        while pool.size() < target {
            let start_limit = match purpose {
                StartPurpose::Demand if pool.starting.is_empty() => {
                    self.max_concurrent_starts * FIRST_START_LIMIT_FACTOR
                }
                StartPurpose::Demand => self.max_concurrent_starts,
                StartPurpose::Refill => self.max_concurrent_starts.div_ceil(2),
            };
            if self.hosts.is_at_capacity() || self.starting_count >= start_limit {
                return false;
            }

            let host = self.hosts.add_to_pool(name);
            pool.starting.insert(host, now);
            self.starting_count += 1;
            tracing::debug!(environment = %name, %host, reason, "starting a host");
            outbox.commands.push(Command::StartHost { host, environment: pool.plan.clone() });
        }
        true
    }

    fn pools_below_demand(&self) -> impl Iterator<Item = &Pool> {
        self.below_demand.iter().filter_map(|name| self.pools.get(name))
    }

    /// Whether a function waits for a host that can't start until another has stopped.
    pub(crate) fn is_waiting_for_capacity(&self) -> bool {
        !self.below_demand.is_empty() && self.hosts.is_at_capacity()
    }

    /// Whether a function waits for capacity, and the hosts that are stopping won't free enough.
    pub(crate) fn needs_eviction(&self) -> bool {
        if !self.is_waiting_for_capacity() {
            return false;
        }
        let missing: usize =
            self.pools_below_demand().map(|pool| pool.demand().saturating_sub(pool.size())).sum();
        let next_starts = missing.min(self.max_concurrent_starts);
        self.hosts.remaining_after_idle_evictions() + next_starts > self.hosts.capacity
    }

    /// How many shared hosts functions wait for. Fair shares leave them out, since the functions of a
    /// shared environment ask their pool directly.
    pub(crate) fn missing_shared_hosts(&self) -> usize {
        self.pools_below_demand().filter(|pool| pool.plan.shared).count()
    }

    /// Stops the oldest spare host, and returns whether there was one.
    pub(crate) fn evict_spare_host(&mut self, outbox: &mut Outbox) -> bool {
        let Some(host) = self.oldest_spare_host() else { return false };
        if let Some(pool) = self.edit_pool_of(host) {
            let environment = &pool.plan.name;
            tracing::debug!(%environment, %host, reason = "room is short", "stopping a spare host");
            pool.remove_host(host);
        }
        self.hosts.stop(host, outbox);
        true
    }

    /// The oldest host that is ready and has no instance.
    fn oldest_spare_host(&self) -> Option<HostId> {
        for (host, record) in self.hosts.oldest_first() {
            if record.instances.is_empty()
                && let Some(name) = &record.pool
                && let Some(pool) = self.pools.get(name)
                && pool.spare.contains(&host)
            {
                return Some(host);
            }
        }
        None
    }

    /// The pools for whose unschedulable hosts an idle instance should go.
    pub(crate) fn pools_needing_eviction(&self) -> Vec<UnschedulablePool> {
        let mut found = Vec::new();
        for name in &self.unschedulable {
            let Some(pool) = self.pools.get(name) else { continue };
            if pool.unschedulable.needs_eviction(pool.demand()) {
                found.push(UnschedulablePool {
                    name: name.clone(),
                    by_quota: pool.unschedulable.by_quota,
                    for_first_instance: pool.unschedulable.needs_eviction(pool.queue.cold_function_count()),
                });
            }
        }
        found
    }

    /// Records that an instance has been evicted for one of a pool's unschedulable hosts.
    pub(crate) fn count_eviction_for(&mut self, name: &Name, now: Instant) {
        if let Some(pool) = self.edit(name) {
            pool.unschedulable.count_eviction(now);
        }
    }
}
