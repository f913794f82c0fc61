//! The router's own small responses.

use fissile_http1::Malformed;
use http::{HeaderValue, Method, Response, StatusCode, header, request::Parts};
use router_core::{Miss, forward::ResponseBody};

pub(crate) fn empty(status: StatusCode) -> Response<ResponseBody> {
    let mut response = Response::new(ResponseBody::default());
    *response.status_mut() = status;

    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::VARY, HeaderValue::from_static("Origin"));
    response
}

pub(crate) fn with_body(
    status: StatusCode,
    content_type: &'static str,
    body: String,
) -> Response<ResponseBody> {
    let mut response = empty(status);
    *response.body_mut() = body.into();
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn text(status: StatusCode, line: &str) -> Response<ResponseBody> {
    with_body(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

pub(crate) fn json(status: StatusCode, value: &serde_json::Value) -> Response<ResponseBody> {
    with_body(status, "application/json", value.to_string())
}

pub(crate) fn malformed(error: Malformed) -> Response<ResponseBody> {
    text(error.status(), &format!("{} bad request: {error}", error.status().as_u16()))
}

/// A 404 or a 405, in router-core's words.
pub(crate) fn miss(miss: Miss) -> Response<ResponseBody> {
    text(miss.status(), &miss.to_string())
}

/// Refuses a method that one of the router's own paths doesn't take. None of those paths allows
/// cross-origin requests, so a CORS preflight is forbidden.
pub(crate) fn wrong_method(request: &Parts) -> Response<ResponseBody> {
    if is_cors_preflight(request) { empty(StatusCode::FORBIDDEN) } else { miss(Miss::MethodNotAllowed) }
}

pub(crate) fn is_cors_preflight(request: &Parts) -> bool {
    request.method == Method::OPTIONS && request.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}
