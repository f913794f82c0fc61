//! Calls functions through the router's internal listener, and works out from a failure whether
//! the function ran.

mod target;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use fissile_protocol::signing::{self, Key, Service};
use http::uri::{Authority, Scheme};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};

use self::target::request_target;
use crate::error_chain::error_chain;
use crate::invoker::{DELIVERY_HEADER, Failure, FunctionResponse, Invocation, InvokeError, Invoker};

const MAX_RESPONSE_BYTES: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
const TCP_KEEPALIVE_PROBES: u32 = 3;
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const NAMESPACE_HEADER: &str = "x-fission-function-namespace";
const ROUTE_MISS_HEADER: &str = "x-fission-route-miss";
/// The router's answers to a request that is malformed or too large, which it would refuse every time.
const PERMANENT_REJECTIONS: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::PAYLOAD_TOO_LARGE];

/// The [`Invoker`] that sends signed requests to a router.
#[derive(Debug)]
pub struct RouterInvoker {
    client: Client<HttpConnector, Full<Bytes>>,
    router: Authority,
    signing_key: Key,
}

/// Why a [`RouterInvoker`] could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RouterInvokerError {
    /// The address is not an `http://` URL.
    #[error("the router's internal URL {0:?} is not of the form http://HOST:PORT")]
    Url(String),
}

impl RouterInvoker {
    /// Takes the URL of the internal listener, and the master secret that it checks requests with.
    pub fn new(url: &str, secret: &[u8]) -> Result<Self, RouterInvokerError> {
        let parsed = url.parse::<Uri>().ok().filter(|url| url.scheme() == Some(&Scheme::HTTP));
        let router = parsed.and_then(|url| url.authority().cloned());
        let router = router.ok_or_else(|| RouterInvokerError::Url(url.to_owned()))?;

        // Requests have no timeout here, because the router enforces each function's own. TCP
        // keep-alive notices a router that is gone.
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_keepalive(Some(TCP_KEEPALIVE));
        connector.set_keepalive_interval(Some(TCP_KEEPALIVE));
        connector.set_keepalive_retries(Some(TCP_KEEPALIVE_PROBES));
        let client = Client::builder(TokioExecutor::new())
            .http1_title_case_headers(true)
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .build(connector);
        Ok(Self { client, router, signing_key: Key::new(secret, Service::RouterInternal) })
    }

    fn signed_request(&self, invocation: &Invocation) -> Result<Request<Full<Bytes>>, InvokeError> {
        let target = request_target(invocation)?;
        let message = signing::SignedRequest {
            method: invocation.method.as_str(),
            target: &target,
            body_sha256: signing::digest(&invocation.body),
        };
        let signature = self.signing_key.sign(message, SystemTime::now());

        let url = format!("http://{}{target}", self.router);
        let mut request = Request::builder().method(invocation.method.clone()).uri(url);
        if let Some(headers) = request.headers_mut() {
            headers.clone_from(&invocation.headers);
            headers.remove(NAMESPACE_HEADER);
        }
        // Without this, the router may read the namespace in the path as a function of `default`.
        request = request.header(NAMESPACE_HEADER, &invocation.namespace);
        for (name, value) in signature.headers() {
            request = request.header(name, value);
        }
        let request = request.body(Full::new(invocation.body.clone()));
        request.map_err(|error| InvokeError::failed(format!("the request can't be sent: {error}")))
    }
}

#[async_trait]
impl Invoker for RouterInvoker {
    async fn invoke(&self, invocation: &Invocation) -> Result<FunctionResponse, InvokeError> {
        let request = self.signed_request(invocation)?;
        let (head, body) = self.client.request(request).await.map_err(classify_send_error)?.into_parts();

        // A function that dies part-way looks the same as a router that does. Blaming the function
        // keeps one message from being retried for ever.
        let Ok(body) = read_body(body).await else {
            return Err(InvokeError::failed("the response was cut short"));
        };

        let response = FunctionResponse { status: head.status, headers: head.headers, body };
        if !response.status.is_success() {
            return Err(classify_response(invocation, response));
        }
        Ok(response)
    }
}

/// Reads a body to its end. Gives `None` if it is longer than [`MAX_RESPONSE_BYTES`].
async fn read_body(mut incoming: Incoming) -> hyper::Result<Option<Bytes>> {
    let mut body = BytesMut::new();
    while let Some(frame) = incoming.frame().await {
        let chunk = frame?.into_data().unwrap_or_default();
        if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
            drop(body);
            // The rest is read too, so that the function finishes and a cut-off response is noticed.
            while incoming.frame().await.transpose()?.is_some() {}
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body.freeze()))
}

fn classify_send_error(error: legacy::Error) -> InvokeError {
    let never_connected = error.is_connect();
    let cause = format!("can't reach the router: {}", error_chain(&error));
    if never_connected { InvokeError::NotRun(cause) } else { InvokeError::Interrupted(cause) }
}

/// Classifies a response whose status is not 2xx.
fn classify_response(invocation: &Invocation, response: FunctionResponse) -> InvokeError {
    let status = response.status;
    let delivery = response.headers.get(DELIVERY_HEADER).and_then(|value| value.to_str().ok());
    match delivery {
        Some("answered") => InvokeError::answered(response),
        Some("never-sent") if response.headers.contains_key(ROUTE_MISS_HEADER) => {
            InvokeError::NotFound(route_miss_message(invocation))
        }
        Some("never-sent") if !PERMANENT_REJECTIONS.contains(&status) => {
            InvokeError::NotRun(router_error_message(&response))
        }
        // Without the header, the response is from something on the way, such as a mesh's proxy,
        // which may have passed the request on.
        None if status.is_server_error() => {
            InvokeError::Interrupted(format!("a proxy before the router answered {status}"))
        }
        // This includes `may-have-run`, as when the instance crashed or timed out.
        _ => {
            let cause = router_error_message(&response);
            InvokeError::Failed(Box::new(Failure { cause, response: Some(response) }))
        }
    }
}

fn route_miss_message(invocation: &Invocation) -> String {
    match invocation.function.split_once(':') {
        Some((function, qualifier)) => {
            format!("the router knows no alias or version {qualifier:?} of function {function:?}")
        }
        None => format!("the router knows no function {:?}", invocation.function),
    }
}

/// The cause in one of the router's own responses.
fn router_error_message(response: &FunctionResponse) -> String {
    #[derive(serde::Deserialize)]
    struct ErrorBody {
        message: String,
    }

    let body = response.body.as_deref().unwrap_or_default();
    match serde_json::from_slice::<ErrorBody>(body) {
        Ok(error) => error.message,
        Err(_) => format!("the router refused the request with {}", response.status),
    }
}
