//! The instances that are loaded for an update, before any request goes to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::instance::{LoadingInstance, ServingInstance};
use crate::ids::InstanceId;
use crate::plan::RevisionPlan;
use crate::strategy::context::Context;
use crate::strategy::outbox::Command;
use crate::strategy::pools::HostRequest;
use crate::strategy::timers::NextWakeup;
use crate::{Endpoint, Fault, HostId, Name, Reason, Workload};

/// The most instances of one function that load at once.
pub(super) const MAX_CONCURRENT_LOADS: u32 = 32;
const WAIT_FOR_QUOTA: Duration = Duration::from_millis(500);
/// No function's name has this in it.
const KEY_SUFFIX: &str = " (update)";

/// Pools and the table of hosts know a rollout by a name of its own, since it may wait in the same pool as
/// its function. Given such a key, this returns the function's name.
pub(crate) fn function_of_rollout(key: &Name) -> Option<Name> {
    key.name.strip_suffix(KEY_SUFFIX).map(|function| key.sibling(function))
}

pub(super) enum RolloutState {
    Loading,
    /// It has as many instances as it needs, or as it can get.
    Ready,
    Failed(Fault),
}

pub(crate) struct Rollout {
    key: Name,
    pub(super) plan: Arc<RevisionPlan>,
    pub(super) workload: Arc<Workload>,
    pub(super) began: Instant,
    /// When it began, or last gained an instance.
    last_progress: Instant,
    loading: BTreeMap<InstanceId, LoadingInstance>,
    loaded: BTreeMap<InstanceId, ServingInstance>,
    /// Why a start has failed. No other is tried after that.
    fault: Option<Fault>,
    /// Why a host is slow to start.
    pub(crate) delay: Option<Fault>,
}

impl Rollout {
    pub(super) fn begin(plan: Arc<RevisionPlan>, workload: Arc<Workload>, cx: &mut Context) -> Self {
        let key = workload.name.sibling(&format!("{}{KEY_SUFFIX}", workload.name.name));
        cx.pools.add_function(&workload.environment.name, &key);
        Self {
            key,
            plan,
            workload,
            began: cx.now,
            last_progress: cx.now,
            loading: BTreeMap::new(),
            loaded: BTreeMap::new(),
            fault: None,
            delay: None,
        }
    }

    pub(super) fn has_instance(&self, id: InstanceId) -> bool {
        self.loading.contains_key(&id) || self.loaded.contains_key(&id)
    }

    /// Asks for the hosts that it takes to have `target` instances, and says how far it has come.
    pub(super) fn reconcile(
        &mut self,
        target: u32,
        cx: &mut Context,
        wakeup: &mut NextWakeup,
    ) -> RolloutState {
        let pool = &self.workload.environment.name;
        let loaded = self.loaded.len() as u32;
        let loading = self.loading.len() as u32;

        // Once one instance has loaded the code is good, and a failure means only that no more are started.
        let fault = self.fault.as_ref().or(cx.pools.runtime_fault(pool));
        let may_start = fault.is_none();
        if let Some(fault) = fault.filter(|_| loaded == 0) {
            return RolloutState::Failed(fault.clone());
        }
        if loaded >= target || (!may_start && loading == 0) {
            return RolloutState::Ready;
        }

        // In a namespace whose quota is used up, further hosts come only once the old instances have gone.
        if loaded > 0
            && loading == 0
            && cx.fair_share.has_quota(&self.key)
            && wakeup.is_due_else_schedule(self.last_progress + WAIT_FOR_QUOTA, cx.now)
            && cx.fair_share.quota_shortages().contains_key(&self.key.namespace)
        {
            return RolloutState::Ready;
        }

        // A load has a time limit of its own, but a wait for a host has none.
        if loading == 0 {
            let limit = if loaded == 0 { self.plan.policy.load_timeout } else { cx.wait_for_further_hosts() };
            if wakeup.is_due_else_schedule(self.last_progress + limit, cx.now) {
                return if loaded == 0 {
                    RolloutState::Failed(self.no_host_fault(limit))
                } else {
                    RolloutState::Ready
                };
            }
        }

        // The first instance loads alone, so that broken code takes only one host.
        let wanted = if loaded == 0 || !may_start { 1 } else { target };
        let current_size = loaded + loading;
        let hosts = wanted.saturating_sub(current_size).min(MAX_CONCURRENT_LOADS.saturating_sub(loading));
        if self.workload.environment.shared {
            cx.pools.set_wanted(pool, &self.key, hosts);
        } else if hosts == 0 {
            cx.fair_share.remove_function(&self.key);
            cx.pools.set_wanted(pool, &self.key, 0);
        } else {
            let essential = u32::from(current_size == 0);
            let request = HostRequest { pool: pool.clone(), hosts, essential, current_size, is_update: true };
            cx.fair_share.set_request(&self.key, request, &mut cx.pools);
        }
        RolloutState::Loading
    }

    fn no_host_fault(&self, waited: Duration) -> Fault {
        let message = format!("no host came within {} s; there may be no room for one", waited.as_secs());
        self.delay.clone().unwrap_or_else(|| Fault::new(Reason::Unschedulable, message))
    }

    pub(crate) fn start_load(&mut self, host: HostId, id: InstanceId, cx: &mut Context) {
        let timeout = self.plan.policy.load_timeout;
        cx.outbox.commands.push(Command::Load {
            host,
            instance: id,
            workload: self.workload.clone(),
            timeout,
        });
        self.loading.insert(id, LoadingInstance { host, since: cx.now });
        self.delay = None;
    }

    /// Returns how long the load took, if it has succeeded.
    pub(super) fn on_loaded(
        &mut self,
        id: InstanceId,
        result: Result<Endpoint, Fault>,
        cx: &mut Context,
    ) -> Option<Duration> {
        let LoadingInstance { host, since } = self.loading.remove(&id)?;
        match result {
            Ok(endpoint) => {
                self.add_loaded(id, ServingInstance::new(host, endpoint, cx.now), cx);
                Some(cx.now - since)
            }
            Err(fault) => {
                cx.pools.hosts.remove_instance(host, id, None, &mut cx.outbox);
                self.on_start_failed(fault);
                None
            }
        }
    }

    pub(super) fn add_loaded(&mut self, id: InstanceId, instance: ServingInstance, cx: &mut Context) {
        cx.pools.hosts.add_instance(instance.host, id, &self.key);
        cx.pools.refill_now(&self.workload.environment.name);
        self.loaded.insert(id, instance);
        self.last_progress = cx.now;
    }

    pub(crate) fn on_start_failed(&mut self, fault: Fault) {
        self.fault = Some(fault);
    }

    /// Gives up an instance whose host has ended, or is about to.
    pub(crate) fn remove_instance(&mut self, id: InstanceId, cx: &mut Context) {
        if let Some(instance) = self.loading.remove(&id) {
            cx.pools.hosts.remove_instance(instance.host, id, None, &mut cx.outbox);
        }
        if let Some(instance) = self.loaded.remove(&id) {
            cx.pools.hosts.remove_instance(instance.host, id, Some(instance.endpoint), &mut cx.outbox);
        }
    }

    /// Ends the rollout, and hands its loaded instances over to the function.
    pub(super) fn finish(mut self, cx: &mut Context) -> BTreeMap<InstanceId, ServingInstance> {
        let mut loaded = std::mem::take(&mut self.loaded);
        for (id, instance) in &mut loaded {
            cx.pools.hosts.add_instance(instance.host, *id, &self.workload.name);
            instance.last_used = cx.now;
        }
        self.cancel(cx);
        loaded
    }

    /// Ends the rollout, and stops its instances.
    pub(super) fn cancel(mut self, cx: &mut Context) {
        let ids: Vec<_> = self.loading.keys().chain(self.loaded.keys()).copied().collect();
        for id in ids {
            self.remove_instance(id, cx);
        }
        cx.fair_share.remove_function(&self.key);
        cx.pools.remove_function(&self.workload.environment.name, &self.key);
    }
}
