//! Makes room when the machine is full. It looks through the hosts, which the cap bounds.

use super::function::Function;
use super::{InstanceId, Strategy};
use crate::Name;

impl Strategy {
    /// Frees one host if a function waits for room: a spare one, else the longest idle, else one
    /// of the function that has the most. Returns whether it did.
    pub(super) fn make_room(&mut self) -> bool {
        let claimants = self.cx.pools.claimants().filter_map(|name| self.functions.get(name));
        let Some(smallest) = claimants.min_by_key(|function| function.size()) else { return false };
        let (name, size) = (smallest.name.clone(), smallest.size());
        let Some(pool) = smallest.workload().map(|workload| workload.environment.name.clone()) else {
            return false;
        };
        if self.cx.pools.evict_spare(&mut self.cx.out) {
            return true;
        }
        // A busy host is taken only one at a time, and with a margin that keeps two functions from
        // taking it back and forth.
        let victim = self
            .longest_idle()
            .or_else(|| self.richest(size + 2).filter(|_| self.cx.pools.favour(&pool, &name)));
        let Some((instance, owner)) = victim else { return false };
        self.with(&owner, |function, cx| function.evict(instance, cx));
        true
    }

    fn longest_idle(&self) -> Option<(InstanceId, Name)> {
        let idle =
            self.tenants().filter_map(|(id, function)| Some((function.spare_since(id)?, id, &function.name)));
        idle.min().map(|(_, id, name)| (id, name.clone()))
    }

    /// The newest instance of the function that has the most, if that is at least `least`.
    fn richest(&self, least: u32) -> Option<(InstanceId, Name)> {
        let rich =
            self.tenants().filter(|(id, function)| function.open() >= least && function.can_spare(*id));
        rich.max_by_key(|(id, function)| (function.open(), *id))
            .map(|(id, function)| (id, function.name.clone()))
    }

    fn tenants(&self) -> impl Iterator<Item = (InstanceId, &Function)> {
        self.cx.pools.dedicated().filter_map(|(id, name)| Some((id, self.functions.get(name)?)))
    }
}
