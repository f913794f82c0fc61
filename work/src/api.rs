//! What the parts of the HTTP API share: who is calling, and how a refusal is worded.

use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use fissile_durable::{Error, QuotaKind};
use fissile_resources::is_dns_label;
use http::{HeaderValue, StatusCode, header, request::Parts};
use parking_lot::Mutex;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Who has sent a request, as the router has established. It is in the request's extensions, and a
/// handler takes it as an argument.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Caller {
    /// Somebody on a public listener.
    #[default]
    Anybody,
    /// A holder of the platform's signing secret.
    Administrator,
    /// A function, which may act only in its own namespace.
    Function {
        /// Its namespace.
        namespace: String,
        /// Its name, without a version.
        name: String,
    },
}

impl Caller {
    /// The namespace to act in, given the one that the request names. A function need name none, and may
    /// name only its own. It is `None` for an administrator who names none.
    pub fn optional_namespace(&self, named: Option<&str>) -> Result<Option<String>, Refusal> {
        let named = named.filter(|name| !name.is_empty());
        match (self, named) {
            (Self::Anybody, _) => {
                Err(Refusal::new(StatusCode::UNAUTHORIZED, "the request has no credential"))
            }
            (Self::Administrator, Some(name)) if !is_dns_label(name) => {
                Err(Refusal::bad_request(format!("{name:?} is not the name of a namespace")))
            }
            (Self::Administrator, _) => Ok(named.map(str::to_owned)),
            (Self::Function { namespace, .. }, Some(name)) if name != namespace => {
                Err(Refusal::new(StatusCode::FORBIDDEN, "a function may act only in its own namespace"))
            }
            (Self::Function { namespace, .. }, _) => Ok(Some(namespace.clone())),
        }
    }

    /// As [`optional_namespace`](Self::optional_namespace), for a request that needs one.
    pub fn namespace(&self, named: Option<&str>) -> Result<String, Refusal> {
        self.optional_namespace(named)?
            .ok_or_else(|| Refusal::bad_request("the parameter `namespace` is missing"))
    }

    /// Refuses everybody but an administrator.
    pub fn require_administrator(&self) -> Result<(), Refusal> {
        if *self != Self::Administrator {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "only an administrator may do this"));
        }
        Ok(())
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(request.extensions.get().cloned().unwrap_or_default())
    }
}

/// A status, and a line of plain text that gives the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    /// The status.
    pub status: StatusCode,
    /// The cause.
    pub cause: String,
}

impl Refusal {
    /// A refusal with this status.
    pub fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into() }
    }

    /// A 400.
    pub fn bad_request(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    /// A 404.
    pub fn not_found(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    /// Words a refused write for users. `collection` is like `the topic "orders"`, `items` like `events`,
    /// and `kind` like `topics`.
    pub fn of_write(error: Error, collection: &str, items: &str, kind: &str) -> Self {
        let Error::QuotaExceeded { kind: limit_kind, limit } = error else { return error.into() };
        let cause = match limit_kind {
            QuotaKind::Items => format!("{collection} is full: it may hold {limit} {items}"),
            QuotaKind::Bytes => format!("{collection} is full: it may hold {limit} bytes"),
            QuotaKind::NamespaceBytes => {
                format!("the namespace's {kind} are full: they may hold {limit} bytes")
            }
            QuotaKind::NamespaceCollections => format!("the namespace may have {limit} {kind}"),
        };
        Self::new(StatusCode::TOO_MANY_REQUESTS, cause)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            // The cause can name the database's user or a path, so it stays in the daemon's log.
            Error::Unavailable(_) => {
                log_now_and_then(&error);
                let cause = "the durable store is unavailable; the daemon's log has the cause";
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, cause);
            }
            Error::DiskFull => StatusCode::SERVICE_UNAVAILABLE,
            Error::QuotaExceeded { .. } => StatusCode::TOO_MANY_REQUESTS,
            Error::VersionConflict { .. } => StatusCode::PRECONDITION_FAILED,
            Error::LeaseLost | Error::NotAnInteger => StatusCode::CONFLICT,
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error.to_string())
    }
}

/// During an outage every request fails in the same way.
fn log_now_and_then(error: &Error) {
    static LAST_LOGGED: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last_logged = LAST_LOGGED.lock();
    if last_logged.is_none_or(|time| time.elapsed() >= LOG_INTERVAL) {
        *last_logged = Some(Instant::now());
        tracing::warn!("requests are refused, because {error}");
    }
}

impl From<fissile_resources::Error> for Refusal {
    fn from(error: fissile_resources::Error) -> Self {
        tracing::warn!("a request is refused, because the resource store has failed: {error}");
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the resource store is unavailable; the daemon's log has the cause",
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, format!("{}\n", self.cause)).into_response();
        if matches!(self.status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
