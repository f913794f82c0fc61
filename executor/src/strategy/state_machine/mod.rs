//! The top of the strategy: it passes each event to the part that it concerns, and then decides.
//!
//! [`Strategy::apply`] records an event, and marks the functions that it concerns as dirty.
//! [`Strategy::decide`] reconciles only those and the ones whose timer is due, so an idle function
//! costs nothing.

mod router_events;

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;

use super::alias::AliasController;
use super::context::{Context, InstanceRef};
use super::eviction;
use super::function::{FunctionController, Rollout, function_of_rollout};
use super::outbox::Outbox;
use super::pools::Placement;
use super::timers::{NextWakeup, Timer};
use crate::event::Event;
use crate::ids::InstanceId;
use crate::plan::AliasPlan;
use crate::{Endpoint, Fault, HostId, Memory, Name, Reason};

pub(crate) struct Strategy {
    pub(super) functions: HashMap<Name, Box<FunctionController>>,
    /// The functions that the next [`decide`](Self::decide) reconciles.
    pub(super) dirty: BTreeSet<Name>,
    /// The functions that have instances, demand or subscribers. A router that comes or goes visits only these.
    in_use: BTreeSet<Name>,
    aliases: HashMap<Name, AliasController>,
    /// The aliases that the next `decide` reconciles.
    dirty_aliases: BTreeSet<Name>,
    pub(super) cx: Context,
}

impl Strategy {
    /// `max_concurrent_starts` is how many hosts may be starting at once, and `uncontended_starts` how many
    /// can start without slowing one another.
    pub(crate) fn new(now: Instant, max_concurrent_starts: usize, uncontended_starts: usize) -> Self {
        let cx = Context::new(now, max_concurrent_starts, uncontended_starts);
        Self {
            functions: HashMap::new(),
            dirty: BTreeSet::new(),
            in_use: BTreeSet::new(),
            aliases: HashMap::new(),
            dirty_aliases: BTreeSet::new(),
            cx,
        }
    }

    /// When to call [`decide`](Self::decide) even if nothing happens.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.cx.timers.next_deadline()
    }

    /// Whether a host is wanted for which there is no room.
    pub(crate) fn is_waiting_for_capacity(&self) -> bool {
        self.cx.pools.is_waiting_for_capacity() || self.cx.fair_share.smallest_throttled_size().is_some()
    }

    /// Whether no connected router has requests left on a withdrawn instance.
    pub(crate) fn is_drained(&self) -> bool {
        self.functions.values().all(|function| function.instances.is_drained_by(&self.cx.routers.connected))
    }

    /// Records an event. What follows from it comes out of the next [`decide`](Self::decide).
    pub(crate) fn apply(&mut self, now: Instant, event: Event) {
        self.cx.now = now;
        match event {
            Event::PutEnvironment(plan) => self.cx.pools.put_environment(plan, &mut self.cx.outbox),
            Event::RemoveEnvironment(name) => self.cx.pools.remove_environment(&name, &mut self.cx.outbox),
            Event::RuntimeInstalling { name, fingerprint } => {
                let affected = self.cx.pools.update_runtime(&name, fingerprint, |pool| pool.set_installing());
                self.dirty.extend(affected);
            }
            Event::EnvironmentPrepared { name, fingerprint, result } => {
                let affected =
                    self.cx.pools.update_runtime(&name, fingerprint, |pool| pool.set_prepared(result, now));
                self.dirty.extend(affected);
            }

            Event::PutFunction(plan) => {
                let name = plan.name.clone();
                self.ensure_function(&name);
                self.update_function(&name, |function, cx| function.put_plan(plan, cx));
            }
            Event::RemoveFunction(name) => self.update_function(&name, FunctionController::remove_plan),
            Event::PutAlias(plan) => self.put_alias(*plan),
            Event::RemoveAlias(name) => self.remove_alias(&name),
            Event::InstanceQuotas(limits) => {
                // The functions that wait for hosts ask again, under the new quotas.
                self.dirty.extend(self.cx.fair_share.set_quotas(limits));
            }
            Event::Loaded { host, function, instance, result } => {
                self.on_loaded(host, &function, instance, result);
            }
            Event::SurvivorFound(survivor) => {
                let name = survivor.function.clone();
                self.ensure_function(&name);
                self.update_function(&name, |function, cx| function.adopt(survivor, cx));
            }
            Event::Autoscaled { function, fingerprint, hosts } => {
                self.update_function(&function, |function, _| function.on_autoscaled(fingerprint, hosts));
            }

            Event::HostStarted { host, result: Ok(()) } => {
                self.cx.pools.on_host_started(host, now, self.cx.uncontended_starts);
            }
            Event::HostStarted { host, result: Err(fault) } => self.on_host_failed(host, &fault),
            Event::HostExited { host, cause } => {
                self.on_host_failed(host, &Fault::new(Reason::RuntimeStartFailed, cause));
            }
            Event::HostLeaving { host } => self.on_host_leaving(host),
            Event::HostDelayed { host, fault } => self.on_host_delayed(host, &fault),
            Event::HostLacksRoom { host, by_quota } => self.cx.pools.on_host_unschedulable(host, by_quota),
            Event::HostStopped { host } => self.on_host_stopped(host),
            Event::Capacity(capacity) => self.cx.pools.hosts.capacity = capacity,
            Event::Memory(memory) => self.on_memory(memory),

            Event::Report { router, applied_epoch, report } => self.on_report(&router, applied_epoch, report),
            Event::RouterLost(router) => self.on_router_lost(&router),
            Event::ShuttingDown => {
                self.cx.is_shutting_down = true;
                self.dirty.extend(self.functions.keys().cloned());
            }
        }
    }

    /// Decides what follows from the events so far and from the time, and ends the epoch.
    pub(crate) fn decide(&mut self, now: Instant) -> Outbox {
        self.cx.now = now;
        self.fire_due_timers();

        // Functions ask for hosts, and getting or losing one changes what they ask for. So the steps
        // repeat until none of them has anything left to do.
        loop {
            self.reconcile_dirty_functions();
            self.hand_out_hosts();
            self.reconcile_dirty_aliases();
            if !self.dirty.is_empty() {
                continue;
            }
            if !self.evict_one_host() {
                break;
            }
        }

        let next_outbox = Outbox::new(self.cx.outbox.epoch.next());
        std::mem::replace(&mut self.cx.outbox, next_outbox)
    }

    fn fire_due_timers(&mut self) {
        while let Some(timer) = self.cx.timers.pop_due(self.cx.now) {
            match timer {
                Timer::Function(name) => _ = self.dirty.insert(name),
                Timer::Alias(name) => _ = self.dirty_aliases.insert(name),
                Timer::Pool(name) => self.cx.pools.mark_dirty(&name),
                Timer::LostRouter(router) => {
                    self.forget_lost_router(&router);
                    self.forget_streams_of(&router);
                }
            }
        }
    }

    fn reconcile_dirty_functions(&mut self) {
        while let Some(key) = self.dirty.pop_first() {
            let name = function_of_rollout(&key).unwrap_or(key);
            let Some(function) = self.functions.get_mut(&name) else { continue };
            let next_wakeup = function.reconcile(&mut self.cx);
            self.dirty_aliases.extend(function.waiting_aliases().cloned());
            if function.concerns_routers() {
                self.in_use.insert(name.clone());
            } else {
                self.in_use.remove(&name);
            }
            if function.is_deleted_and_drained() {
                self.functions.remove(&name);
                self.in_use.remove(&name);
            }
            self.cx.timers.set(Timer::Function(name), next_wakeup);
        }
    }

    fn put_alias(&mut self, plan: AliasPlan) {
        self.dirty_aliases.insert(plan.name.clone());
        match self.aliases.get_mut(&plan.name) {
            Some(alias) => alias.put_plan(plan, self.cx.now),
            None => _ = self.aliases.insert(plan.name.clone(), AliasController::new(plan, &mut self.cx)),
        }
    }

    fn remove_alias(&mut self, name: &Name) {
        if let Some(alias) = self.aliases.remove(name) {
            self.dirty.extend(alias.remove(&mut self.functions, &mut self.cx));
            self.cx.timers.set(Timer::Alias(name.clone()), None);
        }
    }

    fn reconcile_dirty_aliases(&mut self) {
        for name in std::mem::take(&mut self.dirty_aliases) {
            let Some(alias) = self.aliases.get_mut(&name) else { continue };
            let mut wakeup = NextWakeup::default();
            self.dirty.extend(alias.reconcile(&mut self.functions, &mut self.cx, &mut wakeup));
            self.cx.timers.set(Timer::Alias(name.clone()), wakeup.deadline());
        }
    }

    /// Admits functions' requests for hosts, and loads the functions for which a host is ready.
    fn hand_out_hosts(&mut self) {
        let cx = &mut self.cx;
        cx.fair_share.admit(&mut cx.pools);
        let placements = cx.pools.reconcile(cx.now, &mut cx.timers, &mut cx.outbox);
        for placement in placements {
            let Placement { function: key, host, instance } = placement;
            self.update_function(&key, |function, cx| function.start_load(host, instance, cx));
            self.update_rollout(&key, |rollout, cx| rollout.start_load(host, instance, cx));
        }
    }

    /// Frees one host if room is short, and returns whether it did. A spare host goes before any instance.
    fn evict_one_host(&mut self) -> bool {
        if self.cx.pools.needs_eviction() && self.cx.pools.evict_spare_host(&mut self.cx.outbox) {
            return true;
        }

        let Some(eviction) = eviction::choose(&self.functions, &mut self.cx) else {
            return self.evict_streams();
        };
        let InstanceRef { function, instance } = eviction.target;
        tracing::info!(%function, reason = eviction.reason, "stopping an instance");
        self.update_function(&function, |function, cx| {
            function.instances.evict(instance, eviction.reason, cx);
        });
        true
    }

    /// Ends one long drain, if a function waits for its first host and no other instance can make way.
    fn evict_streams(&mut self) -> bool {
        let pools = &self.cx.pools;
        let lacks_room = pools.needs_eviction()
            || pools.pools_needing_eviction().iter().any(|pool| pool.for_first_instance);
        if !lacks_room || pools.hosts.is_evicting() {
            return false;
        }

        let instances: Vec<_> =
            pools.hosts.evictable_instances().map(|(id, name)| (id, name.clone())).collect();
        for (id, name) in instances {
            if let Some(function) = self.functions.get_mut(&name)
                && function.instances.evict_streams(id, &mut self.cx)
            {
                tracing::info!(function = %name, "ending a long drain, since room is short");
                self.dirty.insert(name);
                return true;
            }
        }
        false
    }

    fn ensure_function(&mut self, name: &Name) {
        self.functions.entry(name.clone()).or_insert_with(|| Box::new(FunctionController::new(name)));
    }

    /// Runs `update` on a function, if there is one of that name, and marks it as dirty.
    fn update_function(&mut self, name: &Name, update: impl FnOnce(&mut FunctionController, &mut Context)) {
        if let Some(function) = self.functions.get_mut(name) {
            update(function, &mut self.cx);
            self.dirty.insert(name.clone());
        }
    }

    /// Runs `update` on a rollout, if `key` is one's, and marks its function as dirty. Pools and hosts name
    /// functions and rollouts alike, so their keys go to this and to [`Self::update_function`].
    fn update_rollout(&mut self, key: &Name, update: impl FnOnce(&mut Rollout, &mut Context)) {
        let Some(name) = function_of_rollout(key) else { return };
        self.update_function(&name, |function, cx| {
            if let Some(rollout) = function.rollout() {
                update(rollout, cx);
            }
        });
    }

    fn on_loaded(
        &mut self,
        host: HostId,
        name: &Name,
        instance: InstanceId,
        result: Result<Endpoint, Fault>,
    ) {
        let function = self.functions.get(name);
        if function.is_some_and(|function| function.is_loading(instance)) {
            self.update_function(name, |function, cx| function.on_loaded(instance, result, cx));
        } else if let Ok(endpoint) = result {
            // The instance was given up during its load. A shared host runs on, and must drop it.
            self.cx.pools.hosts.unload(host, endpoint, &mut self.cx.outbox);
        }
    }

    fn on_host_failed(&mut self, host: HostId, fault: &Fault) {
        let failure = self.cx.pools.on_host_failed(host, fault, self.cx.now, &mut self.cx.outbox);
        for (instance, name) in failure.instances {
            self.update_function(&name, |function, cx| function.on_host_exited(instance, &fault.message, cx));
            self.update_rollout(&name, |rollout, cx| {
                rollout.remove_instance(instance, cx);
                rollout.on_start_failed(Fault::new(Reason::SpecializationFailed, &fault.message));
            });
        }
        for name in failure.waiting_functions {
            self.update_function(&name, |function, cx| function.on_start_failed(fault.clone(), cx));
            self.update_rollout(&name, |rollout, _| rollout.on_start_failed(fault.clone()));
        }
    }

    /// Unlike a host that has failed, this one gets to finish its requests.
    fn on_host_leaving(&mut self, host: HostId) {
        for (instance, name) in self.cx.pools.cordon(host, &mut self.cx.outbox) {
            self.update_function(&name, |function, cx| {
                function.instances.cancel_load(instance, cx);
                function.instances.withdraw(instance, "its host is leaving", cx);
            });
            self.update_rollout(&name, |rollout, cx| rollout.remove_instance(instance, cx));
        }
    }

    fn on_host_delayed(&mut self, host: HostId, fault: &Fault) {
        for name in self.cx.pools.on_host_delayed(host, fault) {
            self.update_function(&name, |function, _| function.on_host_delayed(fault.clone()));
            self.update_rollout(&name, |rollout, _| rollout.delay = Some(fault.clone()));
        }
    }

    fn on_host_stopped(&mut self, host: HostId) {
        self.cx.pools.hosts.on_stopped(host);
        if let Some(name) = self.cx.awaited_stops.remove(&host) {
            self.update_function(&name, |function, _| function.instances.on_host_stopped(host));
        }
    }

    fn on_memory(&mut self, memory: Memory) {
        // Idle instances now time out sooner, so their functions need earlier timers.
        let has_become_short = memory.is_short && !self.cx.memory.is_short;
        if has_become_short {
            for (_, function) in self.cx.pools.hosts.evictable_instances() {
                self.dirty.insert(function.clone());
            }
        }
        self.cx.memory = memory;
    }
}
