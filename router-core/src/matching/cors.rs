//! A route's CORS policy, and the security headers that every response gains.

use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header, request::Parts};

use crate::shared::{
    fault::Fault,
    headers::{header_value, list_contains},
    method::is_any_method,
    spec::Cors,
};

/// A [`Cors`] with its headers prepared.
#[derive(Debug)]
pub(crate) struct CorsPolicy {
    origins: AllowedOrigins,
    allows_credentials: bool,
    /// A preflight is then allowed the method that it asks about. `*` would not do with credentials.
    allows_any_method: bool,
    preflight_headers: Vec<(HeaderName, HeaderValue)>,
    exposed_headers: Option<HeaderValue>,
}

#[derive(Debug)]
enum AllowedOrigins {
    All,
    Listed(Vec<HeaderValue>),
}

/// The method that a preflight asks about, if the request is one.
pub(crate) fn preflight_method(request: &Parts) -> Option<&str> {
    if request.method != Method::OPTIONS || !request.headers.contains_key(header::ORIGIN) {
        return None;
    }
    request.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?.to_str().ok()
}

impl CorsPolicy {
    pub(crate) fn new(cors: &Cors, route_methods: &[String]) -> Result<Self, Fault> {
        let methods = if cors.allow_methods.is_empty() { route_methods } else { &cors.allow_methods };
        let mut preflight_headers = Vec::new();
        if let Some(methods) = comma_separated(methods)? {
            preflight_headers.push((header::ACCESS_CONTROL_ALLOW_METHODS, methods));
        }
        if let Some(names) = comma_separated(&cors.allow_headers)? {
            preflight_headers.push((header::ACCESS_CONTROL_ALLOW_HEADERS, names));
        }
        if let Some(max_age) = cors.max_age {
            preflight_headers.push((header::ACCESS_CONTROL_MAX_AGE, max_age.as_secs().into()));
        }

        let allows_all = cors.allow_origins.iter().any(|origin| origin == "*");
        let origins = if allows_all {
            AllowedOrigins::All
        } else {
            let listed = cors.allow_origins.iter().map(|origin| header_value(origin));
            AllowedOrigins::Listed(listed.collect::<Result<_, _>>()?)
        };

        Ok(Self {
            origins,
            allows_credentials: cors.allow_credentials && !allows_all,
            allows_any_method: cors.allow_methods.is_empty() && is_any_method(route_methods),
            preflight_headers,
            exposed_headers: comma_separated(&cors.expose_headers)?,
        })
    }

    pub(crate) fn answer_preflight(&self, request_headers: &HeaderMap) -> Response<()> {
        let mut response = Response::new(());
        let Some(allowed_origin) = self.allowed_origin(request_headers.get(header::ORIGIN)) else {
            *response.status_mut() = StatusCode::FORBIDDEN;
            return response;
        };

        *response.status_mut() = StatusCode::NO_CONTENT;
        self.add_allow_headers(allowed_origin, response.headers_mut());
        response.headers_mut().extend(self.preflight_headers.iter().cloned());
        if self.allows_any_method
            && let Some(asked_method) = request_headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)
        {
            response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_METHODS, asked_method.clone());
        }
        response
    }

    /// Replaces whatever the function said about CORS.
    pub(crate) fn edit_response(&self, origin: Option<&HeaderValue>, headers: &mut HeaderMap) {
        headers.remove(header::ACCESS_CONTROL_ALLOW_ORIGIN);
        headers.remove(header::ACCESS_CONTROL_ALLOW_CREDENTIALS);

        let Some(allowed_origin) = self.allowed_origin(origin) else { return };
        self.add_allow_headers(allowed_origin, headers);
        if let Some(exposed) = &self.exposed_headers {
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed.clone());
        }
    }

    /// The value of `Access-Control-Allow-Origin` for a request's `Origin`, if that is allowed.
    fn allowed_origin(&self, origin: Option<&HeaderValue>) -> Option<HeaderValue> {
        let origin = origin?;
        match &self.origins {
            AllowedOrigins::All => Some(HeaderValue::from_static("*")),
            AllowedOrigins::Listed(listed) => {
                let is_listed =
                    listed.iter().any(|allowed| allowed.as_bytes().eq_ignore_ascii_case(origin.as_bytes()));
                is_listed.then(|| origin.clone())
            }
        }
    }

    fn add_allow_headers(&self, allowed_origin: HeaderValue, headers: &mut HeaderMap) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, allowed_origin);
        if self.allows_credentials {
            headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
    }
}

/// One header value that lists `items`, or `None` if there are none.
fn comma_separated(items: &[String]) -> Result<Option<HeaderValue>, Fault> {
    if items.is_empty() {
        return Ok(None);
    }
    header_value(&items.join(", ")).map(Some)
}

/// Adds `X-Content-Type-Options` and `Vary`, which every response of Fission's router has.
pub(crate) fn add_security_headers(headers: &mut HeaderMap) {
    // The `try_` methods fail on a map that is full, where the others would panic.
    if let Ok(entry) = headers.try_entry(header::X_CONTENT_TYPE_OPTIONS) {
        _ = entry.or_try_insert(const { HeaderValue::from_static("nosniff") });
    }

    let allows_all_origins =
        headers.get(header::ACCESS_CONTROL_ALLOW_ORIGIN).is_some_and(|origin| origin == "*");
    if allows_all_origins {
        return;
    }
    let varies_by_origin = headers.get_all(header::VARY).iter().any(|value| list_contains(value, b"origin"));
    if !varies_by_origin {
        _ = headers.try_append(header::VARY, const { HeaderValue::from_static("Origin") });
    }
}
