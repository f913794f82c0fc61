//! A route together with the functions that it sends requests to.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{call_counts::CallCounts, function::Function, sticky::StickyKey};
use crate::{
    matching::{cors::CorsPolicy, expression::ExpressionCache, index::IndexedRoute, route::Route},
    shared::{
        fault::Fault,
        function_name::FunctionName,
        spec::{AliasSpec, RouteSpec},
    },
};

#[derive(Debug)]
pub(crate) struct BoundRoute {
    pub(crate) route: Route,
    /// At least one has a weight above 0.
    pub(crate) targets: SmallVec<[Target; 1]>,
    pub(crate) cors: Option<Box<CorsPolicy>>,
    /// Kept only for a route with several targets, and not for an internal one.
    pub(super) call_counts: Option<Arc<CallCounts>>,
    /// Set only on an alias's internal routes.
    pub(crate) alias: Option<Arc<AliasSpec>>,
}

#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) function: Arc<Function>,
    weight: u32,
    #[cfg(feature = "service")]
    pub(crate) metrics: crate::shared::route_metrics::RouteMetrics,
}

impl Target {
    fn new(function: Arc<Function>, weight: u32) -> Self {
        Self {
            function,
            weight,
            #[cfg(feature = "service")]
            metrics: Default::default(),
        }
    }
}

impl BoundRoute {
    /// Calls `find_function` for each target, and only once the route is known to be valid.
    pub(crate) fn compile(
        spec: &RouteSpec,
        expressions: &mut ExpressionCache,
        mut find_function: impl FnMut(&FunctionName) -> Arc<Function>,
    ) -> Result<Self, Fault> {
        let route = Route::compile(spec, expressions)?;
        if spec.targets.iter().all(|(_, weight)| *weight == 0) {
            return Err(Fault::NoWeight);
        }
        let cors = match &spec.cors {
            Some(cors) => Some(Box::new(CorsPolicy::new(cors, &spec.methods)?)),
            None => None,
        };

        let mut targets = SmallVec::<[Target; 1]>::with_capacity(spec.targets.len());
        for (name, weight) in &spec.targets {
            targets.push(Target::new(find_function(name), *weight));
        }
        let call_counts = (targets.len() > 1).then(|| {
            let names = targets.iter().map(|target| target.function.name.clone());
            Arc::new(CallCounts::new(route.id.clone(), names))
        });
        Ok(Self { route, targets, cors, call_counts, alias: None })
    }

    /// One of a function's routes under `/fission-function/`.
    pub(crate) fn internal(route: Route, function: Arc<Function>) -> Self {
        Self {
            route,
            targets: smallvec![Target::new(function, 1)],
            cors: None,
            call_counts: None,
            alias: None,
        }
    }

    /// One of an alias's routes under `/fission-function/`. `functions` are its targets, in their order.
    pub(crate) fn internal_of_alias(
        route: Route,
        alias: Arc<AliasSpec>,
        functions: &[Arc<Function>],
    ) -> Self {
        let weighted = functions.iter().zip(&alias.targets);
        let targets =
            weighted.map(|(function, (_, weight))| Target::new(function.clone(), *weight)).collect();
        Self { route, targets, cors: None, call_counts: None, alias: Some(alias) }
    }

    /// Draws a target in proportion to the weights, and returns its index. A key always draws the same one.
    pub(super) fn draw_target(&self, key: Option<StickyKey>) -> usize {
        if self.targets.len() == 1 {
            return 0;
        }
        let total_weight: u64 = self.targets.iter().map(|target| u64::from(target.weight)).sum();

        // The weights are laid end to end, and the target is the one on which a point falls.
        let mut point = match key {
            Some(key) => key.point_below(total_weight),
            None => fastrand::u64(..total_weight),
        };
        let mut index = 0;
        while point >= u64::from(self.targets[index].weight) {
            point -= u64::from(self.targets[index].weight);
            index += 1;
        }
        index
    }
}

impl IndexedRoute for BoundRoute {
    fn route(&self) -> &Route {
        &self.route
    }

    /// A target with weight 0 is never drawn, so its function need not exist.
    fn is_served(&self) -> bool {
        self.targets.iter().all(|target| target.weight == 0 || target.function.exists())
            || self.route.starts_workflow
            || self.route.policy.is_some()
    }

    fn namespace(&self) -> &str {
        self.targets[0].function.name.namespace()
    }

    fn internal_name(&self) -> &FunctionName {
        match &self.alias {
            Some(alias) => &alias.name,
            None => &self.targets[0].function.name,
        }
    }
}
