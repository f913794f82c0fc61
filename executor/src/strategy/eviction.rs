//! Chooses an instance to stop, to make room for another function's.
//!
//! Room runs short in three ways. The backend may state a capacity, which [`for_capacity`] keeps to. A
//! cluster states none, and only says when a pod can't be placed, which [`for_unschedulable_host`]
//! answers. A namespace may use up its quota, which is [`for_quota`]. All look through the hosts only when room is short.

use std::collections::HashMap;
use std::time::Duration;

use super::context::{Context, InstanceRef};
use super::function::FunctionController;
use super::pools::Shortage;
use crate::Name;
use crate::ids::InstanceId;

/// A pod that has been idle for less may only be between requests, and takes seconds to replace. It is
/// not given up so that another function can grow.
const MIN_IDLE_TO_EVICT_FOR_GROWTH: Duration = Duration::from_secs(20);
/// A function loses a busy instance only if it has this many more than the one that gains. With a
/// difference of one, the two would take the host back and forth.
const BUSY_EVICTION_MARGIN: u32 = 2;

type Functions = HashMap<Name, Box<FunctionController>>;

/// An instance to stop, and why.
pub(super) struct Eviction {
    pub(super) target: InstanceRef,
    pub(super) reason: &'static str,
}

/// The next instance to stop, if room is short. The caller must stop it.
pub(super) fn choose(functions: &Functions, cx: &mut Context) -> Option<Eviction> {
    for_quota(functions, cx)
        .or_else(|| for_capacity(functions, cx))
        .or_else(|| for_unschedulable_host(functions, cx))
}

/// An instance of a namespace whose quota is short. They go one at a time in each namespace.
fn for_quota(functions: &Functions, cx: &Context) -> Option<Eviction> {
    for (namespace, shortage) in cx.fair_share.quota_shortages() {
        if cx.pools.hosts.is_evicting_in(namespace) {
            continue;
        }
        let (min_idle, min_size_if_busy) = match *shortage {
            Shortage::Exceeded => (Duration::ZERO, 1),
            Shortage::Waiting { size: 0 } => (Duration::ZERO, BUSY_EVICTION_MARGIN),
            Shortage::Waiting { size } => (MIN_IDLE_TO_EVICT_FOR_GROWTH, size + BUSY_EVICTION_MARGIN),
        };
        let is_in_namespace = |function: &FunctionController| function.name.namespace == *namespace;
        let target = longest_idle(functions, cx, min_idle, is_in_namespace)
            .or_else(|| newest_of_largest_function(functions, cx, min_size_if_busy, is_in_namespace));
        if let Some(target) = target {
            return Some(Eviction { target, reason: "its namespace's quota of instances is used up" });
        }
    }
    None
}

/// The longest idle instance, or else a busy one of the function that has the most.
fn for_capacity(functions: &Functions, cx: &Context) -> Option<Eviction> {
    let hosts = &cx.pools.hosts;
    let fair_share = &cx.fair_share;
    let capacity = hosts.capacity;
    let reserve = fair_share.reserve(capacity);
    let missing_shared_hosts = cx.pools.missing_shared_hosts();
    if hosts.has_room_for(fair_share.requested_hosts() + missing_shared_hosts + reserve) {
        return None;
    }

    let committed = hosts.in_use() - hosts.idle_evictions() + missing_shared_hosts;
    let with_essential = committed + fair_share.essential_hosts();
    let with_all_requested = committed + fair_share.requested_hosts();
    let first_instance_waits = with_essential > capacity;
    let reserve_is_short = with_essential + reserve > capacity;
    let growth_waits =
        with_all_requested + reserve > capacity && fair_share.smallest_throttled_size().is_some();
    if !reserve_is_short && !growth_waits {
        return None;
    }

    // A function that loses its last instance adds one to the reserve, so evicting that instance frees
    // nothing for growth unless the reserve is already at its maximum.
    let may_evict_last = first_instance_waits || (growth_waits && fair_share.reserve_is_at_maximum(capacity));
    let is_eligible =
        |function: &FunctionController| may_evict_last || function.instances.serving_count() > 1;
    if let Some(target) = longest_idle(functions, cx, Duration::ZERO, is_eligible) {
        return Some(Eviction { target, reason: "it is the longest idle, and room is short" });
    }

    // Busy instances are evicted one at a time.
    if hosts.is_evicting() {
        return None;
    }
    // When memory is short, stopping an instance restores no reserve.
    let would_restore_reserve = reserve_is_short && !cx.memory.is_short;
    let size_of_beneficiary = if first_instance_waits || would_restore_reserve {
        0
    } else {
        fair_share.smallest_throttled_size()?
    };
    let target =
        newest_of_largest_function(functions, cx, size_of_beneficiary + BUSY_EVICTION_MARGIN, |_| true)?;
    Some(Eviction { target, reason: "its function has the most instances, and room is short" })
}

/// An idle instance to make way for a pod that can't be placed.
fn for_unschedulable_host(functions: &Functions, cx: &mut Context) -> Option<Eviction> {
    for pool in cx.pools.pools_needing_eviction() {
        let frees_room =
            |function: &FunctionController| !pool.by_quota || pool.name.namespace == function.name.namespace;
        let min_idle = if pool.for_first_instance { Duration::ZERO } else { MIN_IDLE_TO_EVICT_FOR_GROWTH };
        if let Some(target) = longest_idle(functions, cx, min_idle, frees_room) {
            cx.pools.count_eviction_for(&pool.name, cx.now);
            return Some(Eviction { target, reason: "it is the longest idle, and a pod can't be placed" });
        }
    }
    None
}

/// The longest idle instance of the eligible functions, if it has been idle for at least `min_idle`.
fn longest_idle(
    functions: &Functions,
    cx: &Context,
    min_idle: Duration,
    is_eligible: impl Fn(&FunctionController) -> bool,
) -> Option<InstanceRef> {
    let eligible = candidates(functions, cx).filter(|(_, function)| is_eligible(function));
    let idle = eligible.filter_map(|(instance, function)| {
        let idle_since = function.evictable_idle_since(instance)?;
        Some((idle_since, instance, &function.name))
    });
    let (idle_since, instance, function) = idle.min()?;

    if cx.now - idle_since < min_idle {
        return None;
    }
    Some(InstanceRef { function: function.clone(), instance })
}

/// The newest instance of the eligible function that has the most, if that is at least `min_size`.
fn newest_of_largest_function(
    functions: &Functions,
    cx: &Context,
    min_size: u32,
    is_eligible: impl Fn(&FunctionController) -> bool,
) -> Option<InstanceRef> {
    let eligible = candidates(functions, cx).filter(|(instance, function)| {
        is_eligible(function)
            && function.instances.serving_count() >= min_size
            && function.can_evict(*instance)
    });
    let (instance, function) =
        eligible.max_by_key(|(instance, function)| (function.instances.serving_count(), *instance))?;
    Some(InstanceRef { function: function.name.clone(), instance })
}

/// The instances whose end would free a host, each with its function.
fn candidates<'a>(
    functions: &'a Functions,
    cx: &'a Context,
) -> impl Iterator<Item = (InstanceId, &'a FunctionController)> {
    cx.pools
        .hosts
        .evictable_instances()
        .filter_map(|(instance, name)| Some((instance, &**functions.get(name)?)))
}
