//! A route's CORS policy.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header, request::Parts};

use crate::change::{Fault, header_value};

/// Which web origins may call a route, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cors {
    /// `scheme://host[:port]`, or `*` for all. `*` never allows credentials.
    pub allow_origins: Vec<String>,
    /// Empty means the route's methods.
    pub allow_methods: Vec<String>,
    /// Request headers that a preflight allows.
    pub allow_headers: Vec<String>,
    /// Response headers that scripts may read.
    pub expose_headers: Vec<String>,
    /// Whether cookies and other credentials may be sent.
    pub allow_credentials: bool,
    /// How long a preflight may be cached.
    pub max_age: Option<Duration>,
}

/// A [`Cors`] with its headers prepared.
#[derive(Debug)]
pub(crate) struct Policy {
    /// `None` allows all.
    origins: Option<Vec<HeaderValue>>,
    credentials: bool,
    preflight: Vec<(HeaderName, HeaderValue)>,
    expose: Option<HeaderValue>,
}

/// The method that a preflight asks about, if the request is one.
pub(crate) fn preflight_method(request: &Parts) -> Option<&str> {
    if request.method != Method::OPTIONS || !request.headers.contains_key(header::ORIGIN) {
        return None;
    }
    request.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?.to_str().ok()
}

impl Policy {
    pub(crate) fn new(cors: &Cors, route_methods: &[String]) -> Result<Self, Fault> {
        let list =
            |items: &[String]| (!items.is_empty()).then(|| header_value(&items.join(", "))).transpose();
        let methods = if cors.allow_methods.is_empty() { route_methods } else { &cors.allow_methods };
        let preflight = [
            (header::ACCESS_CONTROL_ALLOW_METHODS, list(methods)?),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, list(&cors.allow_headers)?),
            (header::ACCESS_CONTROL_MAX_AGE, cors.max_age.map(|age| age.as_secs().into())),
        ];
        let origins = match cors.allow_origins.iter().any(|origin| origin == "*") {
            true => None,
            false => {
                Some(cors.allow_origins.iter().map(|origin| header_value(origin)).collect::<Result<_, _>>()?)
            }
        };
        Ok(Self {
            credentials: cors.allow_credentials && origins.is_some(),
            origins,
            preflight: preflight.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            expose: list(&cors.expose_headers)?,
        })
    }

    pub(crate) fn answer_preflight(&self, origin: Option<&HeaderValue>) -> Response<()> {
        let mut response = Response::new(());
        if self.allow(origin, response.headers_mut()) {
            *response.status_mut() = StatusCode::NO_CONTENT;
            response.headers_mut().extend(self.preflight.iter().cloned());
        } else {
            *response.status_mut() = StatusCode::FORBIDDEN;
        }
        response
    }

    /// Replaces whatever the function said about CORS.
    pub(crate) fn edit_response(&self, origin: Option<&HeaderValue>, headers: &mut HeaderMap) {
        headers.remove(header::ACCESS_CONTROL_ALLOW_ORIGIN);
        headers.remove(header::ACCESS_CONTROL_ALLOW_CREDENTIALS);
        if self.allow(origin, headers)
            && let Some(expose) = &self.expose
        {
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, expose.clone());
        }
    }

    fn allow(&self, origin: Option<&HeaderValue>, headers: &mut HeaderMap) -> bool {
        let Some(origin) = origin else { return false };
        let allowed = match &self.origins {
            None => HeaderValue::from_static("*"),
            Some(listed) if listed.iter().any(|o| o.as_bytes().eq_ignore_ascii_case(origin.as_bytes())) => {
                origin.clone()
            }
            Some(_) => return false,
        };
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, allowed);
        if self.credentials {
            headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        true
    }
}
