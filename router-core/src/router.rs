//! The handle that a proxy holds. It puts matching, admission and control behind one type.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::request::Parts;

use crate::{
    admission::{bound_route::BoundRoute, context::Limits, matched::Match},
    control::{
        change::{Change, Refusal},
        registry::Registry,
        report::Report,
        reporter::Reporter,
        snapshot::{Everything, SnapshotScope},
    },
    matching::{
        cors,
        miss::{Miss, NameMiss},
        runtime_api::is_runtime_api_path,
    },
    shared::{function_name::FunctionName, headers::request_host, spec::FunctionSpec},
};

/// Routes, functions and endpoints, and the requests that are using them.
///
/// Clones share one state. It opens no socket, spawns no task and uses no global.
#[derive(Clone)]
pub struct Router {
    state: Arc<RouterState>,
}

struct RouterState {
    registry: Registry,
    /// `Relaxed`, and pairs with nothing: the routes are published by the index, not by this flag.
    has_snapshot: AtomicBool,
    /// Tokio's mutex, since it is held while the reporter waits.
    reporter: tokio::sync::Mutex<Reporter>,
}

impl Router {
    /// An empty router with the default limits.
    pub fn new() -> Self {
        Self::with_limits(Limits::default())
    }

    /// An empty router.
    pub fn with_limits(limits: Limits) -> Self {
        let state = RouterState {
            registry: Registry::new(limits),
            has_snapshot: AtomicBool::new(false),
            reporter: Default::default(),
        };
        Self { state: Arc::new(state) }
    }

    /// Finds the route for a request. `host` is the `Host` header, and may have a port; `path` is as on
    /// the wire, without the query. A static route is found without allocating.
    pub fn route(&self, method: &str, host: &str, path: &str) -> Result<Match, Miss> {
        let route = self.state.registry.index.find(method, host, path)?;
        match_unless_runtime_api(route, path)
    }

    /// [`route`](Self::route) for a whole request, [with its sticky key](Match::with_sticky_key). A CORS
    /// preflight matches the route of the method that it asks about, if that route has a policy.
    pub fn route_request(&self, request: &Parts) -> Result<Match, Miss> {
        let host = request_host(request);
        let path = request.uri.path();
        if let Some(asked_method) = cors::preflight_method(request)
            && let Ok(matched) = self.route(asked_method, host, path)
            && matched.cors().is_some()
        {
            return Ok(matched);
        }
        Ok(self.route(request.method.as_str(), host, path)?.with_sticky_key(request))
    }

    /// Finds a function by name, from `/fission-function/<namespace>/<name>[/…]`, or from
    /// `/fission-function/<name>[/…]` in the namespace `default`. The name may be an alias's.
    ///
    /// This reaches functions that have no route, so offer it only to callers that you trust.
    pub fn route_internal(&self, path: &str) -> Result<Match, Miss> {
        let route = self.state.registry.index.find_internal(path).ok_or(Miss::NotFound)?;
        match_unless_runtime_api(route, path)
    }

    /// Like [`route_internal`](Self::route_internal), for a caller that is confined to one namespace. The
    /// path must name that namespace.
    pub fn route_in_namespace(&self, namespace: &str, path: &str) -> Result<Match, NameMiss> {
        let route = self.state.registry.index.find_in_namespace(namespace, path)?;
        match_unless_runtime_api(route, path).map_err(|_| NameMiss::RuntimeApi)
    }

    /// Applies changes in order, and returns those that it refused.
    pub fn apply(&self, changes: impl IntoIterator<Item = Change>) -> Vec<Refusal> {
        self.state.registry.apply(changes)
    }

    /// Applies a complete snapshot and removes whatever it doesn't put. Queues and the counts of
    /// requests in flight carry over.
    pub fn replace(&self, snapshot: impl IntoIterator<Item = Change>) -> Vec<Refusal> {
        self.replace_within(snapshot.into_iter().collect(), &Everything)
    }

    pub(crate) fn replace_within(&self, snapshot: Vec<Change>, scope: &dyn SnapshotScope) -> Vec<Refusal> {
        let refusals = self.state.registry.replace(snapshot, scope);
        self.state.has_snapshot.store(true, Relaxed);
        refusals
    }

    /// Tells every open stream to [end](crate::Lease::close_order), for a proxy that is about to stop.
    pub fn close_streams(&self) {
        self.state.registry.close_all_streams();
    }

    /// Says for how much longer the endpoints count as up to date.
    #[cfg(feature = "watch")]
    pub(crate) fn set_endpoints_fresh_for(&self, duration: std::time::Duration) {
        self.state.registry.context.set_endpoints_fresh_for(duration);
    }

    /// The functions that have an endpoint here, open or draining.
    #[cfg(feature = "watch")]
    pub(crate) fn functions_with_endpoints(&self) -> std::collections::HashSet<FunctionName> {
        self.state.registry.endpoints().iter().map(|endpoint| endpoint.function.clone()).collect()
    }

    #[cfg(feature = "access")]
    pub(crate) fn registry(&self) -> &Registry {
        &self.state.registry
    }

    /// Whether a snapshot has been applied.
    pub fn is_ready(&self) -> bool {
        self.state.has_snapshot.load(Relaxed)
    }

    /// How many requests are being held, for all functions together.
    pub fn held(&self) -> usize {
        self.state.registry.context.held()
    }

    /// How many requests each function is holding, for the functions that have ever held one.
    pub fn queue_depths(&self) -> Vec<(FunctionName, usize)> {
        self.state.registry.queue_depths()
    }

    /// Whether a function has been put, and not removed since.
    pub fn has_function(&self, name: &FunctionName) -> bool {
        self.state.registry.existing_function(name).is_some()
    }

    /// A function's current settings, if it has been put and not removed since.
    pub fn function_spec(&self, name: &FunctionName) -> Option<Arc<FunctionSpec>> {
        let function = self.state.registry.existing_function(name)?;
        Some(function.view().spec.clone())
    }

    /// Each route's template, with each function that the route names. It waits for a change that
    /// is being applied.
    pub fn route_targets(&self) -> Vec<(String, FunctionName)> {
        let mut pairs = Vec::new();
        for bound in self.state.registry.routes() {
            for target in &bound.targets {
                pairs.push((bound.route.template.to_string(), target.function.name.clone()));
            }
        }
        pairs
    }

    /// Waits until there is something to tell the control plane. Cancel-safe.
    ///
    /// Call it in a loop for as long as you change endpoints: a drained one is forgotten here.
    pub async fn next_report(&self) -> Report {
        let mut reporter = self.state.reporter.lock().await;
        reporter.next_report(&self.state.registry).await
    }
}

/// Refuses a request whose path, as the function would see it, could tell the runtime to load or
/// unload code.
fn match_unless_runtime_api(bound: Arc<BoundRoute>, path: &str) -> Result<Match, Miss> {
    let forwarded_path = bound.route.rewrite_path(path);
    // Most routes forward just `/`, which needs no look.
    if forwarded_path.len() > 1 && is_runtime_api_path(forwarded_path) {
        return Err(Miss::NotFound);
    }
    Ok(Match::new(bound))
}

impl Default for Router {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router")
            .field("ready", &self.is_ready())
            .field("held", &self.held())
            .finish_non_exhaustive()
    }
}
