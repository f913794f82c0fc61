//! A request's route and function. The methods that turn it into a lease are in `acquire.rs`.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Response, request::Parts};

use super::{
    activity::ActivityLevel,
    bound_route::{BoundRoute, Target},
    call_counts::CallResult,
    function::{Function, Notice},
    sticky::StickyKey,
};
use crate::{
    matching::{
        cors::{self, CorsPolicy},
        route::Route,
    },
    shared::{function_name::FunctionName, identity::Identity, spec::FunctionSpec},
};

/// The route that a request matched, and the function that it drew. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Match {
    bound_route: Arc<BoundRoute>,
    target_index: usize,
    pub(super) sticky_key: Option<StickyKey>,
    /// Set while the route has a policy that the request hasn't passed. It then gets no lease.
    pub(super) awaits_policy: bool,
    identity: Option<Identity>,
}

impl Match {
    pub(crate) fn new(bound_route: Arc<BoundRoute>) -> Self {
        Self {
            target_index: bound_route.draw_target(None),
            sticky_key: None,
            awaits_policy: bound_route.route.policy.is_some(),
            identity: None,
            bound_route,
        }
    }

    /// Reads the request's key, if the function is [sticky](FunctionSpec::sticky).
    /// [`Router::route_request`](crate::Router::route_request) has done so already. Call it on a match
    /// that was found by a path alone.
    ///
    /// Requests that have the same key draw the same function of a weighted route or alias. On every router
    /// they lease the same endpoint, or the next in the key's own order while that one has no free slot. A
    /// request that is held takes the first slot that comes free.
    #[must_use]
    #[inline]
    pub fn with_sticky_key(mut self, request: &Parts) -> Self {
        let targets = &self.bound_route.targets;
        if targets.len() > 1
            && let Some(key) = targets.iter().find_map(|target| target.function.sticky_key(request))
        {
            self.target_index = self.bound_route.draw_target(Some(key));
        }
        // The functions of a weighted route may have their keys in different places.
        self.sticky_key = self.target_function().sticky_key(request);
        self
    }

    #[inline]
    pub(crate) fn route(&self) -> &Route {
        &self.bound_route.route
    }

    #[inline]
    pub(crate) fn cors(&self) -> Option<&CorsPolicy> {
        self.bound_route.cors.as_deref()
    }

    pub(crate) fn target(&self) -> &Target {
        &self.bound_route.targets[self.target_index]
    }

    pub(crate) fn target_function(&self) -> &Arc<Function> {
        &self.target().function
    }

    /// The route's id. Empty on the internal route.
    pub fn route_id(&self) -> &str {
        &self.route().id
    }

    /// The route's template. Empty on the internal route.
    pub fn template(&self) -> &str {
        &self.route().template
    }

    /// Whether the route asks that its requests be queued. Acting on that is up to the proxy.
    #[inline]
    pub fn is_asynchronous(&self) -> bool {
        self.route().is_asynchronous
    }

    /// Whether the route's requests start runs of a workflow, which [`function`](Self::function) then names.
    /// Acting on that is up to the proxy.
    #[inline]
    pub fn starts_workflow(&self) -> bool {
        self.route().starts_workflow
    }

    /// The id of the route's access policy. A match that has one gives no lease until `access::Authorizer` has
    /// let the request in.
    #[inline]
    pub fn policy(&self) -> Option<&str> {
        self.route().policy.as_deref()
    }

    /// Lets the request in whatever the route's policy says, for a caller whom you trust yourself.
    pub fn waive_policy(&mut self) {
        self.awaits_policy = false;
    }

    /// The caller, if the route's policy has recognised one.
    #[inline]
    pub fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    #[cfg(feature = "access")]
    pub(crate) fn pass_policy(&mut self, identity: Option<Identity>) {
        self.awaits_policy = false;
        self.identity = identity;
    }

    /// The function that will serve the request.
    pub fn function(&self) -> &FunctionName {
        &self.target_function().name
    }

    /// The function's current settings, such as its timeout.
    pub fn function_spec(&self) -> Arc<FunctionSpec> {
        self.target_function().view().spec.clone()
    }

    /// Counts a finished request towards the function's errors, and towards a weighted route's calls.
    pub(super) fn count_call(&self, result: CallResult) {
        let function = self.target_function();
        if result.is_error {
            function.activity.count_error();
            function.signal_activity(ActivityLevel::InUse);
        }
        if let Some(call_counts) = &self.bound_route.call_counts {
            let must_notify = call_counts.count(self.target_index, result);
            if must_notify {
                function.notices.push(Notice::RouteCalled(Arc::downgrade(call_counts)));
            }
        }
    }

    /// The answer to a CORS preflight, if `request` is one and the route has a policy.
    pub fn preflight(&self, request: &Parts) -> Option<Response<()>> {
        let policy = self.cors()?;
        cors::preflight_method(request)?;
        let mut response = policy.answer_preflight(&request.headers);
        cors::add_security_headers(response.headers_mut());
        Some(response)
    }

    /// Adds what every response of this route gains: the CORS headers for the request's `Origin`,
    /// `Vary` and `X-Content-Type-Options`.
    pub fn edit_response(&self, origin: Option<&HeaderValue>, headers: &mut HeaderMap) {
        if let Some(policy) = self.cors() {
            policy.edit_response(origin, headers);
        }
        cors::add_security_headers(headers);
    }
}
