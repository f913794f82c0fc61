//! Admits a request on the call listener, where a function calls another of its namespace by name.

use http::{HeaderValue, Response, StatusCode, request::Parts};
use router_core::{
    FunctionName, Match, NameMiss, RequestId,
    forward::{Delivery, ResponseBody},
};

use crate::{
    auth::TokenError,
    context::{CallPermit, MAX_RECURSIVE_CALLS, ServerContext},
    message::reply,
};

/// Why a call was not passed on. The text is the response's body.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallRefusal {
    #[error("the router has not loaded the functions yet")]
    NotReady,
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Miss(#[from] NameMiss),
    #[error(
        "the function {0} has {MAX_RECURSIVE_CALLS} calls under way that lead back to itself, which is the limit \
         for one X-Fission-Request-Id, or for all calls without that header"
    )]
    Recursion(FunctionName),
}

/// Finds the callee, and leaves the request with no token and no forged header. Its body is not read.
///
/// An asynchronous call gets no permit. Its caller doesn't wait for the callee, so such calls never nest.
#[cold]
pub(super) fn admit(
    server: &ServerContext,
    request: &mut Parts,
    is_asynchronous: bool,
) -> Result<(Match, Option<Box<CallPermit>>), CallRefusal> {
    // Until the first snapshot arrives, every function would seem to have been deleted.
    if !server.router.is_ready() {
        return Err(CallRefusal::NotReady);
    }
    let caller = server.token_verifier.verify(&request.headers, &server.router)?;

    let matched = server.router.route_in_namespace(caller.namespace(), request.uri.path())?;
    router_core::set_calling_function(request, caller.clone());
    let matched = matched.with_sticky_key(request);
    if is_asynchronous {
        return Ok((matched, None));
    }

    let callee = FunctionName::new(caller.namespace(), matched.function().unqualified_name());
    let request_id = request.headers.get(RequestId::HEADER);
    match server.call_graph.begin(caller.clone(), callee, request_id) {
        Some(permit) => Ok((matched, Some(Box::new(permit)))),
        None => Err(CallRefusal::Recursion(caller)),
    }
}

impl CallRefusal {
    /// Its `X-Fissile-Delivery` tells it apart from a callee's own response of the same status.
    #[cold]
    pub(super) fn response(&self, request: &Parts) -> Response<ResponseBody> {
        let status = match self {
            Self::NotReady => StatusCode::SERVICE_UNAVAILABLE,
            Self::Token(_) => StatusCode::UNAUTHORIZED,
            Self::Miss(NameMiss::OutsideNamespace(_)) => StatusCode::FORBIDDEN,
            Self::Miss(_) => StatusCode::NOT_FOUND,
            Self::Recursion(_) => StatusCode::LOOP_DETECTED,
        };
        let mut response = reply::text(status, &format!("{} {self}", status.as_u16()));
        let headers = response.headers_mut();
        headers.insert(Delivery::HEADER, Delivery::NeverSent.into());
        headers.insert(RequestId::HEADER, HeaderValue::from(RequestId::of(&request.headers)));
        response
    }
}
