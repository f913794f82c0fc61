//! Access policies as tower middleware.

use std::{
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll},
};

use http::{Request, Response, request::Parts};
use http_body_util::Limited;
use tower_layer::Layer;
use tower_service::Service;

use super::authorizer::Authorizer;
use crate::{edits::peer::Peer, router::Router};

/// Answers the requests that their routes' policies refuse, and passes on the rest.
///
/// The inner service finds the checked [`Match`](crate::Match) in the request's extensions, as `RouterService`
/// does by itself. A request that matches no route is passed on without one.
///
/// The caller's address comes from a [`ClientAddress`] in the extensions, or else from a [`Peer`].
#[derive(Clone, Debug)]
pub struct AccessLayer {
    authorizer: Authorizer,
}

/// The service of an [`AccessLayer`].
#[derive(Clone, Debug)]
pub struct AccessService<S> {
    authorizer: Authorizer,
    inner: S,
}

/// The caller's own address, where the [`Peer`] is a proxy in front.
#[derive(Clone, Copy, Debug)]
pub struct ClientAddress(pub IpAddr);

impl AccessLayer {
    /// Checks the policies of this router.
    pub fn new(router: Router) -> Self {
        Self { authorizer: Authorizer::new(router) }
    }
}

impl<S> Layer<S> for AccessLayer {
    type Service = AccessService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        AccessService { authorizer: self.authorizer.clone(), inner }
    }
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for AccessService<S>
where
    S: Service<Request<Limited<RequestBody>>, Response = Response<ResponseBody>> + Clone + Send + 'static,
    S::Future: Send,
    RequestBody: Send + 'static,
    ResponseBody: From<String>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        // It is this service that has been polled until it was ready, so the clone stays behind.
        let unready = self.clone();
        let Self { authorizer, mut inner } = std::mem::replace(self, unready);

        Box::pin(async move {
            let (mut request, body) = request.into_parts();
            let mut max_body_bytes = None;
            if let Ok(mut matched) = authorizer.router.route_request(&request) {
                let client = client_of(&request);
                match authorizer.authorize(&mut matched, &mut request, client.as_ref()).await {
                    Ok(admission) => max_body_bytes = admission.max_body_bytes,
                    Err(denial) => return Ok(denial.into_response(&matched, &request)),
                }
                request.extensions.insert(matched);
            }
            let body = Limited::new(body, max_body_bytes.unwrap_or(usize::MAX));
            inner.call(Request::from_parts(request, body)).await
        })
    }
}

fn client_of(request: &Parts) -> Option<Peer> {
    let peer = request.extensions.get::<Peer>();
    match (request.extensions.get(), peer) {
        (Some(&ClientAddress(address)), Some(peer)) => Some(peer.client(address, &request.headers)),
        (Some(&ClientAddress(address)), None) => Some(Peer::new(address)),
        (None, peer) => peer.copied(),
    }
}
