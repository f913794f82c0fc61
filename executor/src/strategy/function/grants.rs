//! Deals out slots that belong to one router at a time, for strict concurrency and `onceOnly`.
//!
//! A slot moves between routers in two steps. Its holder is told a lower number of slots, and reports
//! when it has yielded the rest. Only then is the slot free to be granted to another router.

use std::collections::BTreeMap;
use std::time::Duration;

use fissile_feed_log::RouterId;
use tokio::time::Instant;

use super::demand::{Demand, RouterDemand};
use super::instance::{ServingInstance, SlotGrant};
use super::instances::Instances;
use crate::strategy::context::Context;
use crate::strategy::timers::NextWakeup;

/// When there are fewer slots than busy routers, each keeps one for this long.
const TURN_LENGTH: Duration = Duration::from_millis(50);

/// How many slots each router has been told that it has, on all the instances together.
type SlotsByRouter = BTreeMap<RouterId, u32>;

/// A router that has more requests than slots. These sort by their fields, so that the first is the
/// router with the fewest slots, and of equals the one whose turn was longest ago.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlotShortage {
    granted: u32,
    last_turn: Option<Instant>,
    router: RouterId,
    missing: u32,
}

/// Slots that could be taken back from a router. These sort by their fields, so that the last frees
/// the most slots, and of equals is from the router with the most unused ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlotRecall {
    slots: u32,
    unused: u32,
    router: RouterId,
}

/// Sends each single-use instance that no router has yet to the router that has waited longest.
pub(super) fn grant_single_use(instances: &mut Instances, demand: &mut Demand, cx: &mut Context) {
    for instance in instances.serving.values_mut() {
        if !instance.grants.is_empty() {
            continue;
        }
        let waiting = demand.by_router.iter_mut().filter(|(_, demand)| demand.held_without_grant() > 0);
        let Some((router, router_demand)) = waiting.min_by_key(|(_, demand)| demand.last_turn) else {
            return;
        };

        router_demand.unseen_grants.push(cx.outbox.epoch);
        router_demand.last_turn = Some(cx.now);
        instance.grants.insert(router.clone(), SlotGrant { outstanding: 1, announced: 1 });
        cx.outbox.send_to(
            vec![router.clone()],
            &instances.function,
            instance.put_single_use_endpoint(&instances.function),
        );
    }
}

/// Withdraws the single-use instances of routers that hold no request, to make room for other routers.
/// Such an instance would otherwise wait for ever if its caller has left.
pub(super) fn withdraw_unneeded_single_use(instances: &mut Instances, demand: &Demand, cx: &mut Context) {
    let holds_requests =
        |router: &RouterId| demand.by_router.get(router).is_some_and(|demand| demand.held > 0);
    let is_unneeded = |instance: &ServingInstance| !instance.grants.keys().any(holds_requests);
    instances.withdraw_if(is_unneeded, "its router holds no request for it", cx);
}

/// Grants the free slots of a strict function, and asks for others back if some router is still short.
pub(super) fn rebalance_strict(
    instances: &mut Instances,
    demand: &mut Demand,
    cx: &mut Context,
    wakeup: &mut NextWakeup,
) {
    let mut granted = SlotsByRouter::new();
    let mut is_any_being_yielded = false;
    for (router, grant) in instances.serving.values().flat_map(|instance| &instance.grants) {
        add_slots(&mut granted, router, grant.announced);
        is_any_being_yielded |= grant.being_yielded() > 0;
    }

    grant_free_slots(instances, demand, &mut granted, cx);

    // One recall runs at a time, since the slots that are on their way back may be enough.
    if is_any_being_yielded {
        return;
    }
    let Some(shortage) = worst_shortage(demand, &granted, |_| true) else { return };
    if let Some(recall) = choose_recall(&shortage, demand, &granted, cx.now, wakeup) {
        recall_slots(instances, &recall, cx);
    }
}

fn grant_free_slots(
    instances: &mut Instances,
    demand: &mut Demand,
    granted: &mut SlotsByRouter,
    cx: &mut Context,
) {
    for instance in instances.serving.values_mut() {
        loop {
            let outstanding: u32 = instance.grants.values().map(|grant| grant.outstanding).sum();
            let free = instances.slots.saturating_sub(outstanding);
            if free == 0 {
                break;
            }

            // Raising a grant that is being lowered would make the router's acknowledgement ambiguous.
            let may_be_raised = |router: &RouterId| {
                instance.grants.get(router).is_none_or(|grant| grant.being_yielded() == 0)
            };
            let Some(SlotShortage { router, missing, .. }) = worst_shortage(demand, granted, may_be_raised)
            else {
                break;
            };
            let slots = if !cx.routers.are_several_in(&instances.function.namespace) {
                free
            } else {
                let even_share = free.div_ceil(demand.by_router.len() as u32);
                missing.min(even_share)
            };

            let grant = instance.grants.entry(router.clone()).or_default();
            grant.outstanding += slots;
            grant.announced = grant.outstanding;
            let announced = grant.announced;
            cx.outbox.send_to(
                vec![router.clone()],
                &instances.function,
                instance.put_endpoint(&instances.function, announced),
            );

            add_slots(granted, &router, slots);
            if let Some(router_demand) = demand.by_router.get_mut(&router) {
                router_demand.last_turn = Some(cx.now);
            }
        }
    }
}

fn add_slots(granted: &mut SlotsByRouter, router: &RouterId, slots: u32) {
    let total = granted.entry(router.clone()).or_default();
    *total = total.saturating_add(slots);
}

/// Of the eligible routers that hold requests and have more requests than slots, the one to serve first.
fn worst_shortage(
    demand: &Demand,
    granted: &SlotsByRouter,
    is_eligible: impl Fn(&RouterId) -> bool,
) -> Option<SlotShortage> {
    let waiting = demand.by_router.iter().filter(|(router, demand)| demand.held > 0 && is_eligible(router));
    let shortages = waiting.map(|(router, demand)| {
        let granted = granted.get(router).copied().unwrap_or(0);
        let missing = demand.requests().saturating_sub(granted);
        SlotShortage { granted, last_turn: demand.last_turn, router: router.clone(), missing }
    });
    shortages.filter(|shortage| shortage.missing > 0).min()
}

/// Chooses the router to take slots from. The result may be for no slots, if none can be spared yet.
fn choose_recall(
    shortage: &SlotShortage,
    demand: &Demand,
    granted: &SlotsByRouter,
    now: Instant,
    wakeup: &mut NextWakeup,
) -> Option<SlotRecall> {
    let mut recalls = Vec::new();
    for (router, &its_slots) in granted {
        if *router == shortage.router {
            continue;
        }

        // A router gives up the slots that it isn't using, or as many as would make the two routers even.
        let router_demand = demand.by_router.get(router);
        let unused = its_slots.saturating_sub(router_demand.map_or(0, RouterDemand::requests));
        let to_make_even = its_slots.saturating_sub(shortage.granted) / 2;
        let mut slots = unused.max(to_make_even);

        // It gives up even its only slot to a router that has none, once its turn is over.
        if slots == 0 && shortage.granted == 0 && its_slots > 0 {
            let is_turn_over = match router_demand.and_then(|demand| demand.last_turn) {
                Some(turn_start) => wakeup.is_due_else_schedule(turn_start + TURN_LENGTH, now),
                None => true,
            };
            if is_turn_over {
                slots = 1;
            }
        }
        recalls.push(SlotRecall { slots: slots.min(shortage.missing), unused, router: router.clone() });
    }
    recalls.into_iter().max()
}

/// Tells a router that it has fewer slots. They stay its own until it reports that it has yielded them.
fn recall_slots(instances: &mut Instances, recall: &SlotRecall, cx: &mut Context) {
    // Slots on idle instances come back soonest.
    let mut idle_first: Vec<&mut ServingInstance> = instances.serving.values_mut().collect();
    idle_first.sort_by_key(|instance| instance.active_routers);

    let mut remaining = recall.slots;
    for instance in idle_first {
        if remaining == 0 {
            break;
        }
        let Some(grant) = instance.grants.get_mut(&recall.router) else { continue };
        let taken = remaining.min(grant.announced);
        remaining -= taken;
        grant.announced -= taken;
        let announced = grant.announced;
        cx.outbox.send_to(
            vec![recall.router.clone()],
            &instances.function,
            instance.put_endpoint(&instances.function, announced),
        );
    }
}
