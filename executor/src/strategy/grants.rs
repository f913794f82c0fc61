//! Slots that belong to one router at a time, for strict concurrency and `onceOnly`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::function::Function;
use super::instance::InstanceId;
use super::{Context, RouterId, Wake};

/// When there are fewer slots than busy routers, each keeps one for this long.
const TURN: Duration = Duration::from_millis(50);

/// One router's slots on one instance.
#[derive(Default)]
pub(super) struct Grant {
    /// What it may be using.
    held: u32,
    /// What it was last told. Lower than `held` until it has yielded.
    told: u32,
}

impl Function {
    pub(super) fn yielded(&mut self, id: InstanceId, router: &RouterId, slots: u32) {
        let Some(instance) = self.open.get_mut(&id) else { return };
        let Some(grant) = instance.grants.get_mut(router) else { return };
        grant.held = slots.clamp(grant.told, grant.held);
        if grant.held == 0 {
            instance.grants.remove(router);
        }
    }

    /// Sends each unclaimed single-use instance to the router that has waited longest for one.
    pub(super) fn grant_once(&mut self, cx: &mut Context) {
        for instance in self.open.values_mut().filter(|instance| instance.grants.is_empty()) {
            let waiting = self.demand.levels.iter_mut().filter(|(_, level)| level.unpromised() > 0);
            let Some((router, level)) = waiting.min_by_key(|(_, level)| level.turn) else { return };
            level.promised.push(cx.out.epoch);
            level.turn = Some(cx.now);
            instance.grants.insert(router.clone(), Grant { held: 1, told: 1 });
            cx.out.tell(router, instance.put(&self.name, 1, true));
        }
    }

    /// Withdraws single-use instances from routers whose callers have left, to make room for others.
    pub(super) fn recall_unclaimed(&mut self, cx: &mut Context) {
        let waits = |router| self.demand.levels.get(router).is_some_and(|level| level.held > 0);
        let unclaimed = self.open.iter().filter(|(_, instance)| !instance.grants.keys().any(waits));
        for id in unclaimed.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.withdraw(id, cx);
        }
    }

    /// Hands out free slots, and asks for others back if some router is still short.
    pub(super) fn grant_strict(&mut self, cx: &mut Context, wake: &mut Wake) {
        let mut shares = BTreeMap::<RouterId, u32>::new();
        let mut returning = 0u32;
        for (router, grant) in self.open.values().flat_map(|instance| &instance.grants) {
            let share = shares.entry(router.clone()).or_default();
            *share = share.saturating_add(grant.told);
            returning = returning.saturating_add(grant.held - grant.told);
        }
        self.grant_free(&mut shares, cx);

        // One round at a time: the slots that are on their way back may be enough.
        let Some((taker, short)) = self.neediest(&shares, |_| true).filter(|_| returning == 0) else {
            return;
        };
        let has = shares.get(&taker).copied().unwrap_or(0);
        let mut offer = |(router, &share): (&RouterId, &u32)| {
            let level = self.demand.levels.get(router);
            let unused = share.saturating_sub(level.map_or(0, |level| level.requests()));
            let mut slots = unused.max(share.saturating_sub(has) / 2);
            if slots == 0 && has == 0 && share > 0 {
                let turn = level.and_then(|level| level.turn);
                slots = turn.is_none_or(|turn| wake.reached(turn + TURN, cx.now)).into();
            }
            (slots.min(short), unused, router.clone())
        };
        let best = shares.iter().filter(|(router, _)| **router != taker).map(&mut offer).max();
        let Some((mut slots, _, giver)) = best else { return };
        // Its idle instances give their slots back soonest.
        let mut instances: Vec<_> = self.open.values_mut().collect();
        instances.sort_by_key(|instance| instance.users);
        for instance in instances {
            let Some(grant) = instance.grants.get_mut(&giver).filter(|_| slots > 0) else { continue };
            let taken = slots.min(grant.told);
            slots -= taken;
            grant.told -= taken;
            let told = grant.told;
            cx.out.tell(&giver, instance.put(&self.name, told, false));
        }
    }

    fn grant_free(&mut self, shares: &mut BTreeMap<RouterId, u32>, cx: &mut Context) {
        for id in self.open.keys().copied().collect::<Vec<_>>() {
            while let Some(instance) = self.open.get(&id) {
                let free = self.slots.saturating_sub(instance.grants.values().map(|grant| grant.held).sum());
                // Raising a grant that is being lowered would leave its acknowledgement ambiguous.
                let settled =
                    |router: &RouterId| instance.grants.get(router).is_none_or(|g| g.told == g.held);
                let Some((router, short)) = self.neediest(shares, settled).filter(|_| free > 0) else {
                    break;
                };
                let slots = match cx.routers.connected.len() {
                    1 => free,
                    _ => short.min(free.div_ceil(self.demand.levels.len() as u32)),
                };
                let Some(instance) = self.open.get_mut(&id) else { break };
                let grant = instance.grants.entry(router.clone()).or_default();
                grant.held += slots;
                grant.told = grant.held;
                let told = grant.told;
                cx.out.tell(&router, instance.put(&self.name, told, false));
                if let Some(level) = self.demand.levels.get_mut(&router) {
                    level.turn = Some(cx.now);
                }
                let share = shares.entry(router).or_default();
                *share = share.saturating_add(slots);
            }
        }
    }

    /// Of the routers with more requests than slots, the one with fewest slots, and what it lacks.
    fn neediest(
        &self,
        shares: &BTreeMap<RouterId, u32>,
        eligible: impl Fn(&RouterId) -> bool,
    ) -> Option<(RouterId, u32)> {
        let waiting = self.demand.levels.iter().filter(|(router, level)| level.held > 0 && eligible(router));
        let short = waiting.filter_map(|(router, level)| {
            let share = shares.get(router).copied().unwrap_or(0);
            let lacks = level.requests().checked_sub(share).filter(|lacks| *lacks > 0)?;
            Some((share, level.turn, router, lacks))
        });
        short.min().map(|(_, _, router, lacks)| (router.clone(), lacks))
    }
}
