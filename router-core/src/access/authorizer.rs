//! Checks a matched request against its route's policy.

use std::{fmt, sync::Arc};

use http::{HeaderValue, Response, header, request::Parts};

use crate::{
    admission::matched::Match,
    edits::{peer::Peer, request_id::RequestId},
    policy::{Caller, Denial, SharedState},
    router::Router,
};

/// Checks requests against a router's policies. Clones share the tokens that have been verified.
#[derive(Clone)]
pub struct Authorizer {
    pub(super) router: Router,
    state: Arc<SharedState>,
}

/// What is left for the proxy to enforce on a request that has been let in.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Admission {
    /// A longer `Content-Length` has been refused. Cut off a body that has none at this length.
    pub max_body_bytes: Option<usize>,
}

impl Authorizer {
    /// Checks the policies of this router.
    pub fn new(router: Router) -> Self {
        let state = Arc::new(SharedState::new(router.registry().context.clock));
        Self { router, state }
    }

    /// Lets a request in, so that its match gives leases and has the caller's [identity](Match::identity). An
    /// API key is taken out of the request.
    ///
    /// `client` is the caller itself, and not a proxy in between. Without it, a policy that has address ranges
    /// lets nobody in. A route that has no policy lets everybody in, and so does any route for a CORS
    /// preflight that [the router answers](Match::preflight).
    pub async fn authorize(
        &self,
        matched: &mut Match,
        request: &mut Parts,
        client: Option<&Peer>,
    ) -> Result<Admission, Denial> {
        let Some(id) = matched.policy() else { return Ok(Admission::default()) };
        // Browsers send no credentials with a preflight. Its match stays unchecked, so it gets no lease.
        if matched.preflight(request).is_some() {
            return Ok(Admission::default());
        }
        let policy = self.router.registry().policies.get(id).ok_or(Denial::NoPolicy).inspect_err(count)?;

        let caller = Caller {
            address: client.map(|client| client.address().to_canonical()),
            uses_tls: client.is_some_and(|client| client.uses_tls),
        };
        let identity = policy.check(request, caller, &self.state).await.inspect_err(count)?;
        matched.pass_policy(identity);
        Ok(Admission {
            max_body_bytes: policy.max_body_bytes.map(|bytes| bytes.try_into().unwrap_or(usize::MAX)),
        })
    }
}

impl fmt::Debug for Authorizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authorizer").finish_non_exhaustive()
    }
}

#[cold]
fn count(denial: &Denial) {
    metrics::counter!("fissile_access_denials_total", "reason" => denial.reason()).increment(1);
}

impl Denial {
    /// The answer to the request. It has the route's CORS headers, so that a page can read why it was refused.
    pub fn into_response<B: From<String>>(self, matched: &Match, request: &Parts) -> Response<B> {
        let mut response = self.into_bare_response().map(B::from);
        let headers = response.headers_mut();
        matched.edit_response(request.headers.get(header::ORIGIN), headers);
        if headers.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
            let exposed = HeaderValue::from_static("Retry-After, WWW-Authenticate");
            headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
        }
        headers.insert(RequestId::HEADER, RequestId::of(&request.headers).into());
        response
    }
}
