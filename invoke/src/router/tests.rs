//! Function URLs, and how the router's responses are classified.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::*;

fn sent_target(function: &str, subpath: &str) -> Option<String> {
    let invoker = RouterInvoker::new("http://127.0.0.1:1", b"secret").unwrap();
    let call = Invocation { subpath: subpath.into(), ..Invocation::new("shop", function) };
    Some(invoker.signed_request(&call).ok()?.uri().path_and_query()?.to_string())
}

#[test]
fn a_subpath_cannot_lead_to_another_function() {
    assert_eq!(sent_target("f", "a/b?c").unwrap(), "/fission-function/shop/f/a/b?c");
    assert_eq!(sent_target("f:prod", "/a").unwrap(), "/fission-function/shop/f:prod/a");
    for subpath in ["/../g", "/%2e%2E/g", "..\\g", "/a//../../g", "/./../g", "/..%2fg"] {
        assert_eq!(sent_target("f", subpath), None, "{subpath}");
    }
    assert_eq!(sent_target("../bank/g", "/"), None);
}

#[test]
fn a_target_is_sent_as_it_is_unless_no_request_could_hold_it() {
    for subpath in
        ["//a//b/", "/a%2Fb%2f%41%zz", "/it's?q='x'&r=../..", "/a/./b/../c", "/{a}|\\?", "/?a=%20+b"]
    {
        assert_eq!(sent_target("f", subpath).unwrap(), format!("/fission-function/shop/f{subpath}"));
    }
    let encoded = sent_target("f", "/a b/é?q=\"x\"\r\n#part").unwrap();
    assert_eq!(encoded, "/fission-function/shop/f/a%20b/%C3%A9?q=%22x%22%0D%0A");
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
