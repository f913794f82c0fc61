//! Function URLs, and how the router's responses are classified.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::*;

#[test]
fn a_subpath_cannot_lead_to_another_function() {
    let invoker = RouterInvoker::new("http://127.0.0.1:1", b"secret").unwrap();
    let path = |function, subpath: &str| {
        let call = Invocation { subpath: subpath.into(), ..Invocation::new("shop", function) };
        invoker.function_url(&call).ok().map(|url| url.path().to_owned())
    };
    assert_eq!(path("f", "a/b?c").as_deref(), Some("/fission-function/shop/f/a/b"));
    assert_eq!(path("f:prod", "/a").as_deref(), Some("/fission-function/shop/f:prod/a"));
    for (function, subpath) in [("f", "/../g"), ("f", "/%2e%2E/g"), ("f", "..\\g"), ("../bank/g", "/")] {
        assert_eq!(path(function, subpath), None, "{function} {subpath}");
    }
}

#[test]
fn only_the_routers_own_word_shows_that_a_function_did_not_run() {
    let class = |status, delivery: Option<&'static str>| {
        let mut headers = HeaderMap::new();
        headers.insert("x-fission-request-id", HeaderValue::from_static("ours"));
        headers.insert("x-fission-component", HeaderValue::from_static("executor"));
        headers.extend(
            delivery.map(|value| (HeaderName::from_static(DELIVERY_HEADER), HeaderValue::from_static(value))),
        );
        let body = serde_json::json!({"reason": "capacity_exceeded", "requestId": "ours", "message": "full"});
        let status = StatusCode::from_u16(status).unwrap();
        let response = FunctionResponse { status, headers, body: Some(body.to_string().into()) };
        match classify_response(&Invocation::new("shop", "f"), response) {
            InvokeError::NotFound(_) => "not found",
            InvokeError::NotRun(_) => "not run",
            InvokeError::Interrupted(_) => "interrupted",
            InvokeError::Failed(_) => "failed",
        }
    };
    for status in [401, 404, 429, 500, 504] {
        assert_eq!(class(status, Some("never-sent")), "not run");
        assert_eq!(class(status, Some("may-have-run")), "failed");
        assert_eq!(class(status, Some("answered")), "failed");
    }
    assert_eq!(class(413, Some("never-sent")), "failed");
    assert_eq!(class(431, None), "failed");
    assert_eq!(class(503, None), "interrupted");
}
