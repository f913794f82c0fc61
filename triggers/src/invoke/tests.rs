use super::*;

#[test]
fn a_subpath_cannot_lead_to_another_function() {
    let invoker = RouterInvoker::new("http://127.0.0.1:1", b"secret").unwrap();
    let path = |function, subpath: &str| {
        let call = Call { subpath: subpath.into(), ..Call::new("shop", function) };
        invoker.url(&call).ok().map(|url| url.path().to_owned())
    };
    assert_eq!(path("f", "a/b?c").as_deref(), Some("/fission-function/shop/f/a/b"));
    for (function, subpath) in [("f", "/../g"), ("f", "/%2e%2E/g"), ("f", "..\\g"), ("../bank/g", "/")] {
        assert_eq!(path(function, subpath), None, "{function} {subpath}");
    }
}

#[test]
fn only_the_routers_own_word_shows_that_a_function_did_not_run() {
    let never_ran = |status, headers: &[(&'static str, &'static str)], reason: &str| {
        let headers = headers
            .iter()
            .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
        let body = serde_json::json!({"reason": reason, "requestId": "ours"}).to_string();
        let reply = Reply { headers: headers.collect(), body: Some(body.into()) };
        matches!(
            blame(&Call::new("shop", "f"), StatusCode::from_u16(status).unwrap(), &reply),
            CallError::NotRun(_)
        )
    };
    let (ours, relayed) = (("x-fission-request-id", "ours"), ("x-fission-request-id", "another"));
    let platform = ("x-fission-component", "executor");
    assert!(never_ran(404, &[("x-fission-route-miss", "1")], ""));
    assert!(never_ran(401, &[], ""));
    assert!(never_ran(429, &[ours, platform], "capacity_exceeded"));
    assert!(!never_ran(429, &[relayed, platform], "capacity_exceeded"));
    assert!(!never_ran(504, &[ours, platform], "function_timeout"));
    assert!(!never_ran(404, &[ours], ""));
    assert!(!never_ran(401, &[ours], ""));
    assert!(!never_ran(413, &[], ""));
}
