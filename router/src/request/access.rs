//! Checks a public request against its route's access policy.

use http::{Response, request::Parts};
use router_core::{
    Match,
    access::Denial,
    forward::ResponseBody,
    service::{RouterService, Served},
};

use crate::{context::ConnectionContext, message::IncomingBody};

pub(super) async fn authorize(
    connection: &ConnectionContext,
    matched: &mut Match,
    request: &mut Parts,
    body: &mut IncomingBody,
) -> Result<(), Denial> {
    let server = connection.server();
    let address =
        server.options.trusted_proxies.client_address(connection.peer_address.ip(), &request.headers);
    let client = connection.peer.client(address, &request.headers);

    let admission = server.authorizer.authorize(matched, request, Some(&client)).await?;
    if let Some(max_bytes) = admission.max_body_bytes {
        body.limit(max_bytes);
    }
    Ok(())
}

/// The answer is counted and logged under the request's route.
pub(super) async fn refuse(denial: Denial, matched: &Match, request: &Parts) -> Response<ResponseBody> {
    let answer = async { denial.into_response(matched, request) };
    let mut response = RouterService::measure(matched, &request.method, answer).await;
    response.extensions_mut().insert(Served::from(matched.clone()));
    response
}
