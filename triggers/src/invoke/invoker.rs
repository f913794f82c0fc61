//! The interface through which triggers call functions.

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use tokio_util::sync::CancellationToken;

use crate::retry;

const MAX_ATTEMPTS: usize = 10;

/// A request to a function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Invocation {
    /// The function's namespace.
    pub namespace: String,
    /// The function's name, followed by `:` and an alias or a version if the call is to one.
    pub function: String,
    /// The method.
    pub method: Method,
    /// The path and query that the function sees.
    pub subpath: String,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
}

impl Invocation {
    /// An empty POST to the function's root.
    pub fn new(namespace: &str, function: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            function: function.to_owned(),
            method: Method::POST,
            subpath: "/".to_owned(),
            headers: HeaderMap::new(),
            body: Bytes::new(),
        }
    }

    /// Sets a header. Does nothing if `text` is not a legal header value.
    pub(crate) fn set_header(&mut self, name: &'static str, text: &str) {
        if let Ok(value) = HeaderValue::from_bytes(text.as_bytes()) {
            self.headers.insert(HeaderName::from_static(name), value);
        }
    }
}

/// A function's 2xx response.
#[derive(Clone, Debug)]
pub struct FunctionResponse {
    /// The headers.
    pub headers: HeaderMap,
    /// The body, or `None` if it was over 16 MiB.
    pub body: Option<Bytes>,
}

/// Why an invocation didn't succeed. The variants differ in whether the function ran.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvokeError {
    /// The function didn't run: the router is away, or has no instance for it.
    #[error("{0}")]
    NotRun(String),
    /// The function may have run: the connection to the router broke.
    #[error("{0}")]
    Interrupted(String),
    /// The function failed, crashed or timed out, or the request can never be sent.
    #[error("{0}")]
    Failed(String),
}

/// Calls functions.
#[async_trait]
pub trait Invoker: Send + Sync {
    /// Makes one attempt.
    async fn invoke(&self, invocation: &Invocation) -> Result<FunctionResponse, InvokeError>;
}

/// Makes up to [`MAX_ATTEMPTS`] attempts, and returns the result of the last.
pub(crate) async fn invoke_with_retries(
    invoker: &dyn Invoker,
    invocation: &Invocation,
    is_retryable: fn(&InvokeError) -> bool,
    stop: &CancellationToken,
) -> Result<FunctionResponse, InvokeError> {
    let mut backoff = retry::slow_backoff().take(MAX_ATTEMPTS - 1);
    loop {
        let error = match invoker.invoke(invocation).await {
            Err(error) if is_retryable(&error) => error,
            result => return result,
        };
        if retry::pause(&mut backoff, stop).await.is_err() {
            return Err(error);
        }
    }
}
