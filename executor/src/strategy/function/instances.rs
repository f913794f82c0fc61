//! One function's instances. It moves each from loading to serving to draining, and keeps routers and
//! the table of hosts in step. It doesn't decide when any of that should happen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fissile_feed_log::{Interest, RouterId};
use fissile_protocol::feed::{Load, change::Kind};
use tokio::time::Instant;

use super::instance::{DrainingInstance, LoadingInstance, STREAM_CLOSE_TIME, ServingInstance};
use super::subscribers::Subscribers;
use crate::ids::InstanceId;
use crate::plan::{ScalingPolicy, SlotSharing};
use crate::strategy::context::{Context, InstanceRef};
use crate::strategy::outbox::MetricEvent;
use crate::strategy::timers::NextWakeup;
use crate::{HostId, Name};

/// How long a drain may take when the function, and so its timeout, is unknown.
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(60);
/// An instance that has had a request within this long counts as in use.
const RECENT_USE: Duration = Duration::from_secs(2);

pub(crate) struct Instances {
    pub(super) function: Name,
    /// How routers share the slots of the serving instances.
    pub(super) sharing: SlotSharing,
    /// How many requests each serving instance takes at once.
    pub(super) slots: u32,
    drain_timeout: Duration,
    stream_drain_timeout: Duration,
    pub(super) subscribers: Subscribers,

    pub(super) loading: BTreeMap<InstanceId, LoadingInstance>,
    /// Those of an update that has just taken over. Under an exact limit, they wait for old ones to end.
    standing_by: BTreeMap<InstanceId, ServingInstance>,
    pub(super) serving: BTreeMap<InstanceId, ServingInstance>,
    draining: BTreeMap<InstanceId, DrainingInstance>,
    /// The hosts that are being stopped and still count against an exact limit, since a request that
    /// its router has abandoned runs until its host has ended.
    stopping_hosts: BTreeSet<HostId>,
    /// Set when an instance is withdrawn, until the function's demand has been recounted without it.
    pub(super) demand_needs_recount: bool,
}

impl Instances {
    pub(super) fn new(function: &Name) -> Self {
        Self {
            function: function.clone(),
            sharing: SlotSharing::Shared,
            slots: 1,
            drain_timeout: DEFAULT_DRAIN_TIMEOUT,
            stream_drain_timeout: DEFAULT_DRAIN_TIMEOUT,
            subscribers: Subscribers::default(),
            loading: BTreeMap::new(),
            standing_by: BTreeMap::new(),
            serving: BTreeMap::new(),
            draining: BTreeMap::new(),
            stopping_hosts: BTreeSet::new(),
            demand_needs_recount: false,
        }
    }

    /// Follows a new policy. Instances of an earlier revision must have been withdrawn under the old one.
    pub(super) fn set_policy(&mut self, policy: &ScalingPolicy) {
        self.sharing = policy.sharing;
        self.drain_timeout = policy.drain_timeout;
        self.stream_drain_timeout = policy.stream_drain_timeout;
        // Routers know the slots of serving instances, so those change only through `set_slots`.
        if self.serving.is_empty() {
            self.slots = policy.slots;
        }
    }

    /// Goes back to the defaults, because the function has been deleted.
    pub(super) fn clear_policy(&mut self) {
        self.sharing = SlotSharing::Shared;
        self.drain_timeout = DEFAULT_DRAIN_TIMEOUT;
    }

    /// Whether each slot belongs to one router at a time, which makes the function's limits exact.
    pub(super) fn has_granted_slots(&self) -> bool {
        self.sharing != SlotSharing::Shared
    }

    pub(crate) fn serving_count(&self) -> u32 {
        self.serving.len() as u32
    }

    pub(super) fn loading_count(&self) -> u32 {
        self.loading.len() as u32
    }

    /// How many instances take requests or soon will.
    pub(super) fn size(&self) -> u32 {
        self.serving_count() + self.loading_count() + self.standing_by.len() as u32
    }

    /// Whether any instance has loaded, and has not been withdrawn.
    pub(super) fn has_loaded_instance(&self) -> bool {
        !self.serving.is_empty() || !self.standing_by.is_empty()
    }

    pub(crate) fn recently_used_count(&self, now: Instant) -> u32 {
        let is_in_use = |instance: &&ServingInstance| {
            let has_had_request = instance.last_used > instance.serving_since;
            // Routers may have yet to report their use of an instance that has just been adopted.
            let is_newly_adopted = now < instance.keep_until;
            !instance.is_idle()
                || is_newly_adopted
                || (has_had_request && now - instance.last_used < RECENT_USE)
        };
        self.serving.values().filter(is_in_use).count() as u32
    }

    pub(super) fn busy_count(&self) -> u32 {
        self.serving.values().filter(|instance| !instance.is_idle()).count() as u32
    }

    /// How many withdrawn instances may still be running requests.
    pub(super) fn terminating_count(&self) -> u32 {
        (self.draining.len() + self.stopping_hosts.len()) as u32
    }

    pub(super) fn is_any_draining(&self) -> bool {
        !self.draining.is_empty()
    }

    /// Whether none of these routers has requests left on a withdrawn instance.
    pub(crate) fn is_drained_by(&self, routers: &BTreeMap<RouterId, Interest>) -> bool {
        let mut awaited = self.draining.values().flat_map(|instance| &instance.awaited_routers);
        !awaited.any(|router| routers.contains_key(router))
    }

    /// Gives up an instance if routers have yet to be told of it.
    pub(crate) fn cancel_load(&mut self, id: InstanceId, cx: &mut Context) {
        if let Some(instance) = self.loading.remove(&id) {
            cx.pools.hosts.remove_instance(instance.host, id, None, &mut cx.outbox);
        }
        if let Some(instance) = self.standing_by.remove(&id) {
            cx.pools.hosts.remove_instance(instance.host, id, Some(instance.endpoint), &mut cx.outbox);
        }
    }

    pub(super) fn add_standing_by(&mut self, loaded: BTreeMap<InstanceId, ServingInstance>) {
        self.standing_by.extend(loaded);
    }

    /// Puts instances that stand by into service, until `limit` are serving.
    pub(super) fn serve_standing_by(&mut self, limit: u32, cx: &mut Context) {
        while self.serving_count() < limit
            && let Some((id, mut instance)) = self.standing_by.pop_first()
        {
            instance.serving_since = cx.now;
            instance.last_used = cx.now;
            self.add_serving(id, instance, cx);
        }
    }

    /// Puts an instance into service, and tells routers of it.
    pub(super) fn add_serving(&mut self, id: InstanceId, instance: ServingInstance, cx: &mut Context) {
        self.index_endpoint(id, &instance, cx);
        if let Some(change) = self.announcement(&instance) {
            self.announce(change, cx);
        }
        self.serving.insert(id, instance);
    }

    /// Drains an instance of an earlier daemon that can't be put into service. Any router may be using it.
    pub(super) fn add_draining(&mut self, id: InstanceId, instance: ServingInstance, cx: &mut Context) {
        self.index_endpoint(id, &instance, cx);
        self.start_drain(id, instance, false, "an earlier daemon left it, and it can't be adopted", cx);
        self.let_streams_go_on(id, cx.now);
    }

    fn index_endpoint(&self, id: InstanceId, instance: &ServingInstance, cx: &mut Context) {
        let target = InstanceRef { function: self.function.clone(), instance: id };
        cx.endpoints.insert(instance.endpoint.id.clone(), target);
    }

    /// Puts an endpoint in every router that takes this function's.
    pub(super) fn announce(&self, put: Kind, cx: &mut Context) {
        cx.outbox.broadcast_endpoint(&self.function, put, self.subscribers.staying());
    }

    /// What a router that has no grant is told of an instance.
    fn announcement(&self, instance: &ServingInstance) -> Option<Kind> {
        match self.sharing {
            SlotSharing::Shared => Some(instance.put_endpoint(&self.function, self.slots)),
            SlotSharing::Strict => Some(instance.put_endpoint(&self.function, 0)),
            SlotSharing::SingleUse => None,
        }
    }

    /// Changes the slots that every router has on each serving instance.
    pub(super) fn set_slots(&mut self, slots: u32, cx: &mut Context) {
        if self.slots == slots {
            return;
        }
        self.slots = slots;
        for instance in self.serving.values() {
            self.announce(instance.put_endpoint(&self.function, slots), cx);
        }
    }

    /// Takes an instance out of service, if it is serving. It stops once its requests have ended.
    pub(crate) fn withdraw(&mut self, id: InstanceId, reason: &'static str, cx: &mut Context) {
        if let Some(instance) = self.serving.remove(&id) {
            self.start_drain(id, instance, self.has_granted_slots(), reason, cx);
        }
    }

    /// Withdraws an instance that is sound, and whose room nobody waits for. Its streams get a long drain.
    fn retire(&mut self, id: InstanceId, reason: &'static str, cx: &mut Context) {
        self.withdraw(id, reason, cx);
        self.let_streams_go_on(id, cx.now);
    }

    fn let_streams_go_on(&mut self, id: InstanceId, now: Instant) {
        if let Some(instance) = self.draining.get_mut(&id) {
            instance.close_streams_at = Some(now + self.stream_drain_timeout);
        }
    }

    /// Gives the streams on draining instances only the time that requests have.
    pub(super) fn end_long_drains(&mut self) {
        for instance in self.draining.values_mut() {
            instance.close_streams_at =
                instance.close_streams_at.map(|close_at| close_at.min(instance.deadline));
        }
    }

    /// Ends a draining instance's long drain, so that another function can have its room. Returns whether it
    /// had one.
    pub(crate) fn evict_streams(&mut self, id: InstanceId, cx: &mut Context) -> bool {
        let Some(instance) = self.draining.get_mut(&id).filter(|instance| instance.has_streams()) else {
            return false;
        };
        if instance.close_streams_at.is_none_or(|close_at| close_at <= instance.deadline) {
            return false;
        }
        instance.close_streams_at = Some(instance.deadline);
        cx.pools.hosts.mark_evicted(instance.host, false);
        true
    }

    /// Withdraws every instance for an update.
    pub(super) fn retire_all(&mut self, reason: &'static str, cx: &mut Context) {
        while let Some(&id) = self.serving.keys().next() {
            self.retire(id, reason, cx);
        }
        self.withdraw_all(reason, cx);
    }

    /// Withdraws the serving instances that meet a condition, oldest first.
    pub(super) fn withdraw_if(
        &mut self,
        condition: impl Fn(&ServingInstance) -> bool,
        reason: &'static str,
        cx: &mut Context,
    ) {
        let matching = self.serving.iter().filter(|(_, instance)| condition(instance));
        let ids: Vec<InstanceId> = matching.map(|(id, _)| *id).collect();
        for id in ids {
            self.withdraw(id, reason, cx);
        }
    }

    /// Gives up every loading instance, and withdraws every serving one.
    pub(super) fn withdraw_all(&mut self, reason: &'static str, cx: &mut Context) {
        while let Some(&id) = self.loading.keys().chain(self.standing_by.keys()).next() {
            self.cancel_load(id, cx);
        }
        self.withdraw_if(|_| true, reason, cx);
    }

    /// Withdraws instances until only `count` are serving. Idle ones go first, and of those the newest.
    pub(super) fn withdraw_down_to(&mut self, count: u32, reason: &'static str, cx: &mut Context) {
        while self.serving_count() > count {
            let least_useful = self.serving.iter().max_by_key(|(id, instance)| (instance.is_idle(), **id));
            let Some((&id, _)) = least_useful else { break };
            self.retire(id, reason, cx);
        }
    }

    /// Withdraws an instance so that another function can have its room.
    pub(crate) fn evict(&mut self, id: InstanceId, reason: &'static str, cx: &mut Context) {
        if let Some(instance) = self.serving.get(&id) {
            cx.pools.hosts.mark_evicted(instance.host, instance.is_idle());
            self.withdraw(id, reason, cx);
        }
    }

    fn start_drain(
        &mut self,
        id: InstanceId,
        instance: ServingInstance,
        had_granted_slots: bool,
        reason: &'static str,
        cx: &mut Context,
    ) {
        let ServingInstance { host, endpoint, serving_since, keep_until, grants, .. } = instance;
        let function = &self.function;
        tracing::debug!(%function, %host, endpoint = endpoint.id, reason, "draining an instance");
        cx.outbox.broadcast_endpoint(
            function,
            Kind::DrainEndpoint(endpoint.id.clone()),
            self.subscribers.all(),
        );

        let awaited_routers = if had_granted_slots {
            grants.into_keys().collect()
        } else {
            // A router that has lost its stream may still be sending requests here.
            let routers = cx.routers.connected.iter().chain(&cx.routers.lost);
            let with_endpoint = routers.filter(|(router, interest)| {
                interest.covers(&function.namespace) && self.subscribers.may_have_endpoints(router, interest)
            });
            with_endpoint.map(|(router, _)| router.clone()).collect()
        };
        let deadline = keep_until.max(cx.now) + self.drain_timeout;
        let draining = DrainingInstance {
            host,
            endpoint,
            serving_since,
            awaited_routers,
            had_granted_slots,
            keep_until,
            deadline,
            routers_with_streams: BTreeSet::new(),
            close_streams_at: Some(deadline),
        };
        self.draining.insert(id, draining);
        self.demand_needs_recount = true;
    }

    /// Records that a router's requests on an instance have ended, and that it will send no more.
    pub(crate) fn on_drained(&mut self, id: InstanceId, router: &RouterId, cx: &mut Context) {
        // A router reports a single-use endpoint as drained without being asked, after its one request.
        let is_granted = self.serving.get(&id).is_some_and(|instance| instance.grants.contains_key(router));
        if self.sharing == SlotSharing::SingleUse && is_granted {
            self.withdraw(id, "it has served its one request", cx);
        }
        if let Some(instance) = self.draining.get_mut(&id) {
            instance.awaited_routers.remove(router);
        }
    }

    /// Takes from a router's report which draining instances it has streams on.
    pub(super) fn record_streams(&mut self, router: &RouterId, load: &Load) {
        for instance in self.draining.values_mut() {
            let mut endpoints = load.endpoints.iter();
            if endpoints.any(|endpoint| endpoint.streams > 0 && endpoint.id == instance.endpoint.id) {
                instance.routers_with_streams.insert(router.clone());
            } else {
                instance.routers_with_streams.remove(router);
            }
        }
    }

    /// Forgets a lost router's streams, and returns whether it had any.
    pub(crate) fn forget_streams_of(&mut self, router: &RouterId) -> bool {
        let mut had_streams = false;
        for instance in self.draining.values_mut() {
            had_streams |= instance.routers_with_streams.remove(router);
        }
        had_streams
    }

    /// Records that a router is now using at most `slots` of its grant.
    pub(crate) fn on_slots_yielded(&mut self, id: InstanceId, router: &RouterId, slots: u32) {
        let Some(instance) = self.serving.get_mut(&id) else { return };
        let Some(grant) = instance.grants.get_mut(router) else { return };
        grant.outstanding = slots.clamp(grant.announced, grant.outstanding);
        if grant.outstanding == 0 {
            instance.grants.remove(router);
        }
    }

    /// Stops waiting for a lost router to give back its granted slots on draining instances. Returns
    /// whether any instance was waiting for that.
    pub(super) fn stop_awaiting_grants_of(&mut self, router: &RouterId) -> bool {
        let mut was_awaited = false;
        for instance in self.draining.values_mut() {
            if instance.had_granted_slots {
                was_awaited |= instance.awaited_routers.remove(router);
            }
        }
        was_awaited
    }

    /// Lets a draining instance go without waiting for routers, because its host has ended.
    pub(super) fn cut_drain_short(&mut self, id: InstanceId, now: Instant) {
        if let Some(instance) = self.draining.get_mut(&id) {
            instance.keep_until = now;
            instance.deadline = now;
            instance.close_streams_at = None;
        }
    }

    /// Removes the instances whose drain is over, and schedules a wakeup for the others.
    pub(super) fn finish_drains(&mut self, cx: &mut Context, wakeup: &mut NextWakeup) {
        self.close_overdue_streams(cx, wakeup);

        let now = cx.now;
        let finished = self
            .draining
            .extract_if(.., |_, instance| wakeup.is_due_else_schedule(instance.stop_time(), now));
        for (id, instance) in finished {
            cx.endpoints.remove(&instance.endpoint.id);
            let lifetime = now - instance.serving_since;
            cx.outbox
                .metric_events
                .push(MetricEvent::InstanceEnded { function: self.function.clone(), lifetime });
            cx.pools.hosts.remove_instance(instance.host, id, Some(instance.endpoint), &mut cx.outbox);

            if instance.had_granted_slots && cx.pools.hosts.is_stopping(instance.host) {
                self.stopping_hosts.insert(instance.host);
                cx.awaited_stops.insert(instance.host, self.function.clone());
            }
        }
    }

    fn close_overdue_streams(&mut self, cx: &mut Context, wakeup: &mut NextWakeup) {
        for instance in self.draining.values_mut().filter(|instance| instance.has_streams()) {
            if wakeup.expire(&mut instance.close_streams_at, cx.now) {
                let endpoint = &instance.endpoint.id;
                tracing::info!(function = %self.function, endpoint, "closing the streams of a drained instance");
                cx.outbox.broadcast_endpoint(
                    &self.function,
                    Kind::CloseStreams(endpoint.clone()),
                    self.subscribers.all(),
                );
                instance.deadline = instance.deadline.max(cx.now + STREAM_CLOSE_TIME);
            }
        }
    }

    pub(crate) fn on_host_stopped(&mut self, host: HostId) {
        self.stopping_hosts.remove(&host);
    }

    /// The serving instances, for a router that has just subscribed.
    pub(super) fn announcements(&self) -> impl Iterator<Item = Kind> {
        self.serving.values().filter_map(|instance| self.announcement(instance))
    }

    /// The drains whose answers from this router are still awaited. An earlier answer may have been lost.
    pub(super) fn drains_awaiting(&self, router: &RouterId) -> impl Iterator<Item = Kind> {
        let awaiting =
            self.draining.values().filter(move |instance| instance.awaited_routers.contains(router));
        awaiting.map(|instance| Kind::DrainEndpoint(instance.endpoint.id.clone()))
    }

    /// Makes the drains wait for a router that has just connected. It may know these endpoints from an earlier
    /// stream, or from an earlier daemon.
    pub(super) fn await_drains_from(&mut self, router: &RouterId) {
        for instance in self.draining.values_mut().filter(|instance| !instance.had_granted_slots) {
            instance.awaited_routers.insert(router.clone());
        }
    }

    /// Takes the endpoints away from the subscribers that have long had no requests.
    pub(super) fn expire_subscribers(&mut self, cx: &mut Context, wakeup: &mut NextWakeup) {
        let has_grant =
            |router: &RouterId| self.serving.values().any(|instance| instance.grants.contains_key(router));
        let leaving = self.subscribers.expire(has_grant, cx.now, wakeup);
        if leaving.is_empty() {
            return;
        }
        for instance in self.serving.values() {
            cx.outbox.send_to(
                leaving.clone(),
                &self.function,
                Kind::DrainEndpoint(instance.endpoint.id.clone()),
            );
        }
    }
}
