//! A router's aliases, and the routes that must be compiled again when one changes.
//!
//! An alias is looked up when a route is compiled, and never for a request. So a route through an alias
//! is a plain or a weighted route like any other.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::shared::{
    function_name::FunctionName,
    spec::{AliasSpec, RouteSpec},
};

#[derive(Default)]
pub(super) struct Aliases {
    by_name: HashMap<FunctionName, Arc<AliasSpec>>,
    /// The routes that have a qualified target, by id. Any such name may be an alias, now or later.
    routes: HashMap<String, Arc<RouteSpec>>,
    /// The ids of those routes, by each of their qualified targets.
    route_ids: HashMap<FunctionName, HashSet<String>>,
}

impl Aliases {
    pub(super) fn get(&self, name: &FunctionName) -> Option<&AliasSpec> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &FunctionName> {
        self.by_name.keys()
    }

    /// Returns the alias that it replaces.
    pub(super) fn insert(&mut self, alias: Arc<AliasSpec>) -> Option<Arc<AliasSpec>> {
        self.by_name.insert(alias.name.clone(), alias)
    }

    pub(super) fn remove(&mut self, name: &FunctionName) -> Option<Arc<AliasSpec>> {
        self.by_name.remove(name)
    }

    /// Keeps a copy of the route if it may name an alias.
    pub(super) fn track_route(&mut self, route: &RouteSpec) {
        for name in qualified_targets(route) {
            self.route_ids.entry(name.clone()).or_default().insert(route.id.clone());
            self.routes.entry(route.id.clone()).or_insert_with(|| Arc::new(route.clone()));
        }
    }

    pub(super) fn forget_route(&mut self, id: &str) {
        let Some(route) = self.routes.remove(id) else { return };
        for name in qualified_targets(&route) {
            let Some(ids) = self.route_ids.get_mut(name) else { continue };
            ids.remove(id);
            if ids.is_empty() {
                self.route_ids.remove(name);
            }
        }
    }

    pub(super) fn routes_naming(&self, alias: &FunctionName) -> Vec<Arc<RouteSpec>> {
        let ids = self.route_ids.get(alias).into_iter().flatten();
        ids.filter_map(|id| self.routes.get(id).cloned()).collect()
    }

    /// The route with each alias replaced by its targets, or `None` if it names no alias.
    ///
    /// An unknown alias stays. It is then taken for a function that doesn't exist, so the route is not served.
    pub(super) fn resolve(&self, route: &RouteSpec) -> Option<RouteSpec> {
        if !qualified_targets(route).any(|name| self.by_name.contains_key(name)) {
            return None;
        }

        let mut targets = Vec::new();
        for (name, share) in shares(&route.targets) {
            let Some(alias) = self.get(name) else {
                targets.push((name.clone(), weight_of(share)));
                continue;
            };
            for (function, share_of_alias) in shares(&alias.targets) {
                targets.push((function.clone(), weight_of(share * share_of_alias)));
            }
        }
        Some(RouteSpec { targets, ..route.clone() })
    }
}

fn qualified_targets(route: &RouteSpec) -> impl Iterator<Item = &FunctionName> {
    route.targets.iter().map(|(name, _)| name).filter(|name| name.qualifier().is_some())
}

/// Each target's share of the requests, from 0 to 1.
fn shares(targets: &[(FunctionName, u32)]) -> impl Iterator<Item = (&FunctionName, f64)> {
    let total: f64 = targets.iter().map(|(_, weight)| f64::from(*weight)).sum();
    targets.iter().map(move |(name, weight)| (name, f64::from(*weight) / total.max(1.0)))
}

/// It rounds up, so that only a share of 0 gets no requests.
fn weight_of(share: f64) -> u32 {
    (share * f64::from(u32::MAX)).ceil() as u32
}
