//! The interface through which functions are called.

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

/// Where the router says what became of a request. It replaces any value that a function sets.
pub(crate) const DELIVERY_HEADER: &str = "x-fissile-delivery";

/// A request to a function.
#[derive(Clone, Debug)]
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
    pub fn set_header(&mut self, name: &'static str, text: &str) {
        if let Ok(value) = HeaderValue::from_bytes(text.as_bytes()) {
            self.headers.insert(HeaderName::from_static(name), value);
        }
    }
}

/// A whole response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionResponse {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, or `None` if it was over 16 MiB.
    pub body: Option<Bytes>,
}

impl FunctionResponse {
    /// A response with no headers.
    pub fn new(status: StatusCode, body: impl Into<Bytes>) -> Self {
        Self { status, headers: HeaderMap::new(), body: Some(body.into()) }
    }

    /// Whether the function has sent it, and not the router in its place.
    pub fn is_from_function(&self) -> bool {
        self.headers.get(DELIVERY_HEADER).is_none_or(|delivery| delivery == "answered")
    }
}

/// Why an invocation didn't succeed. The variants differ in whether the function ran.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvokeError {
    /// The router knows no such function, alias or version. It may not have heard of it yet.
    #[error("{0}")]
    NotFound(String),
    /// The function didn't run: the router is away, or has no instance for it.
    #[error("{0}")]
    NotRun(String),
    /// The function may have run: the connection to the router broke.
    #[error("{0}")]
    Interrupted(String),
    /// The function failed, crashed or timed out, or the request can never be sent.
    #[error("{}", .0.cause)]
    Failed(Box<Failure>),
}

/// How a function has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// A sentence for a status or a log.
    pub cause: String,
    /// The function's response, or the router's in its place, if a whole one came.
    pub response: Option<FunctionResponse>,
}

impl InvokeError {
    /// A failure that has no response.
    pub fn failed(cause: impl Into<String>) -> Self {
        Self::Failed(Box::new(Failure { cause: cause.into(), response: None }))
    }

    /// The function's own answer, whose status is not 2xx.
    pub fn answered(response: FunctionResponse) -> Self {
        let cause = format!("the function answered {}", response.status);
        Self::Failed(Box::new(Failure { cause, response: Some(response) }))
    }
}

/// Calls functions.
#[async_trait]
pub trait Invoker: Send + Sync {
    /// Makes one attempt. It succeeds if the status is 2xx.
    async fn invoke(&self, invocation: &Invocation) -> Result<FunctionResponse, InvokeError>;
}
