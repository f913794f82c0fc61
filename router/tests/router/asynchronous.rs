//! Asynchronous requests: what is submitted to the daemon, and what a delivery shows the function.

use fissile_protocol::feed::{self, MAX_SUBMISSION_BODY_BYTES, Submission, change::Kind, function::Sticky};

use crate::{harness::*, wire::*, work::*};

/// Without this header the router serves a request itself. With it, hyper does.
const BOTH_PATHS: [&str; 2] = ["", "TE: trailers\r\n"];

fn route_of_f(edit: impl FnOnce(&mut feed::Route)) -> Kind {
    let [_, Kind::PutRoute(mut route)] = function("f", |_| {}) else { unreachable!() };
    edit(&mut route);
    Kind::PutRoute(route)
}

/// The request with which the daemon would deliver it.
fn delivery(submission: &Submission) -> String {
    let stored: String = lines(&submission.headers).iter().map(|line| format!("{line}\r\n")).collect();
    let headers = stored + "X-Fission-Invocation-Id: asyncinv/1\r\nX-Fission-Invocation-Attempt: 2\r\n";
    let target = format!("/fission-function/default/f{}", submission.target);
    signed(&submission.method, &target, &headers, str::from_utf8(&submission.body).unwrap())
}

fn sorted_lines(echoed: &Message) -> Vec<&str> {
    assert_eq!(echoed.status(), 200, "{}", echoed.text());
    let mut lines: Vec<_> = echoed.text().lines().collect();
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn a_submission_has_the_request_without_credentials_or_forgeries() {
    let mut router = Router::cold(command(&[])).await;
    router.apply(function("f", |function| function.sticky = Some(Sticky::StickyHeader("Room".into())))).await;
    let headers = "X-Fission-Invoke-Mode: ASYNC\r\nContent-Type: a/b\r\nX-Own: 1\r\nX-Own: 2\r\nRoom: 7\r\nStripe-Signature: s\r\n\
        Proxy-Authorization: no\r\nAccept-Encoding: no\r\nRange: no\r\nIf-Range: no\r\nKeep-Alive: no\r\n\
        Authorization: no\r\nCookie: no\r\nX-Fissile-Token: no\r\nX-Fission-Auth-Signature: no\r\nX-Real-Ip: no\r\n\
        X-Fissile-Caller: no\r\nX-Fission-Params-Id: no\r\nX-Fission-Invocation-Id: no\r\nX_Fission_Invocation_Depth: no\r\n\
        X-Forwarded-For: no\r\nX-Fission-Request-Id: r-1\r\nX-Fission-Dedup-Key: k\r\nX-Fissile-Delay: 5s\r\n";

    let mut ids = Vec::new();
    for path in BOTH_PATHS {
        let sent = request("PUT", "/f/a%2Fb?n=1", &(headers.to_owned() + path), "body");
        let (submission, reply) = router.submit("public", sent).await;
        assert_eq!(submission.function, name("f"));
        assert_eq!([&*submission.method, &*submission.target], ["PUT", "/a%2Fb?n=1"]);
        assert_eq!(submission.body, "body");
        assert_eq!(lines(&submission.options), ["x-fissile-delay: 5s", "x-fission-dedup-key: k"]);
        let expected = [
            "content-type: a/b",
            "forwarded: host=test;",
            "room: 7",
            "stripe-signature: s",
            "x-fission-full-url: /f/a%2Fb?n=1",
            "x-fission-request-id: r-1",
            "x-forwarded-for: 127.0.0.1",
            "x-forwarded-host: test",
            "x-forwarded-prefix: /f",
            "x-own: 1",
            "x-own: 2",
        ];
        assert_eq!(lines(&submission.headers), expected);
        assert_eq!(reply.header("Location"), Some(LOCATION));
        assert_eq!(reply.header("X-Fission-Request-Id"), Some("r-1"));

        assert_eq!(submission.id.len(), 16);
        let millis = submission.id[..6].iter().fold(0, |millis, &byte| millis << 8 | i64::from(byte));
        assert!((jiff::Timestamp::now().as_millisecond() - millis).abs() < 60_000);
        ids.push(submission.id.slice(6..));
    }
    assert_ne!(ids[0], ids[1]);
}

#[tokio::test]
async fn a_delivery_shows_the_function_what_a_synchronous_request_would_have() {
    let flags = ["--trusted-proxies", "127.0.0.1"];
    let proxied = "X-Forwarded-Proto: https\r\nX-Forwarded-Host: shop.test\r\nX-Forwarded-Prefix: /edge\r\n\
        X-Forwarded-For: 192.0.2.1\r\nTrue-Client-Ip: 192.0.2.1\r\n";
    let own = "Webhook-Id: 1\r\nIdempotency-Key: 2\r\nContent-Disposition: inline\r\nAccept-Language: fr\r\n\
        Origin: https://shop.test\r\nSec-Fetch-Site: cross-site\r\nIf-None-Match: *\r\n";
    for flags in [&flags[..0], &flags] {
        let mut router = Router::warm(flags, Instance::new().await.echo()).await;
        let with_parameter = route_of_f(|route| {
            route.id = "default/item".into();
            route.path = "/item/{item_id}".into();
            route.prefix = false;
        });
        router.apply([with_parameter]).await;

        for target in ["/f", "/f/", "/f/a%20b?n=1", "/item/42"] {
            let headers = format!("X-Fission-Request-Id: r-1\r\n{own}{proxied}");
            let direct = router.ask(request("POST", target, &headers, "body")).await;
            let (submission, _) =
                router.submit("public", request("POST", target, &(headers + ASYNC), "body")).await;
            let delivered = router.ask_at("internal", delivery(&submission)).await;

            let (own, rest): (Vec<_>, Vec<_>) = sorted_lines(&delivered)
                .into_iter()
                .partition(|line| line.starts_with("X-Fission-Invocation-"));
            assert_eq!(own, ["X-Fission-Invocation-Attempt: 2", "X-Fission-Invocation-Id: asyncinv/1"]);
            assert_eq!(rest, sorted_lines(&direct));
        }
    }
}

#[tokio::test]
async fn a_delivery_is_never_queued_again_but_a_function_cannot_make_one() {
    let mut router = Router::warm(&CALL_LISTEN, Instance::new().await.echo()).await;
    let passed_on = "X-Fission-Invocation-Id: stored\r\nX-Fissile-Caller: stored\r\nX-Fission-Params-A: stored\r\n\
        X-Forwarded-For: stored\r\n";
    let target = "/fission-function/default/f";
    let delivered =
        router.ask_at("internal", signed("POST", target, &format!("{passed_on}{ASYNC}"), "")).await;
    assert_eq!(delivered.text().matches("stored").count(), 4, "{}", delivered.text());
    assert!(delivered.text().contains("X-Fission-Full-Url: /fission-function/default/f\r\n"));

    let headers = format!("{passed_on}X-Fissile-Token: {}\r\n", token());
    let called = router.ask_at("calls", request("POST", target, &headers, "")).await;
    assert!(called.status() == 200 && !called.text().contains("stored"), "{}", called.text());

    let (submission, _) = router.submit("calls", request("POST", target, &(headers + ASYNC), "")).await;
    let stored = lines(&submission.headers).join("\n");
    assert!(stored.contains("x-fissile-caller: f\n"), "{stored}");
    assert!(!stored.contains("stored") && !stored.contains("fissile1"), "{stored}");
    assert!(submission.request_digest.is_empty());
}

#[tokio::test]
async fn an_alias_is_submitted_as_the_version_that_it_drew() {
    let mut router = Router::cold(command(&[])).await;
    let version = feed::Function { name: name("f:v1"), ..Default::default() };
    let alias = feed::Alias {
        name: name("f:prod"),
        targets: vec![feed::Target { function: name("f:v1"), weight: 1 }],
    };
    router.apply([Kind::PutFunction(version), Kind::PutAlias(alias)]).await;

    let (submission, _) =
        router.submit("internal", signed("GET", "/fission-function/f:prod/a?b", ASYNC, "")).await;
    assert_eq!((submission.function, &*submission.target), (name("f:v1"), "/a?b"));
    assert!(submission.request_digest.is_empty());
    assert!(!lines(&submission.headers).concat().contains("x-fission-auth"));
}

#[tokio::test]
async fn an_asynchronous_route_queues_all_but_preflights_and_keeps_its_cors() {
    let mut router = Router::cold(command(&[])).await;
    let route = route_of_f(|route| {
        route.asynchronous = true;
        route.cors = Some(feed::Cors { allow_origins: vec!["http://a.test".into()], ..Default::default() });
    });
    router.apply([route]).await;

    let origin = "Origin: http://a.test\r\n";
    let preflight = format!("{origin}{ASYNC}Access-Control-Request-Method: POST\r\n");
    assert_eq!(router.ask(request("OPTIONS", "/f", &preflight, "")).await.status(), 204);

    // Java's client offers HTTP/2 in this way with every request.
    for extra in ["", "X-Fission-Invoke-Mode: sync\r\n", "Connection: Upgrade\r\nUpgrade: h2c\r\n"] {
        let (_, reply) = router.submit("public", request("GET", "/f", &format!("{origin}{extra}"), "")).await;
        assert_eq!(reply.header("Access-Control-Allow-Origin"), Some("http://a.test"));
        assert!(reply.header("Access-Control-Expose-Headers").unwrap().contains("Location"));
    }

    let too_long = format!("Content-Length: {}\r\n", MAX_SUBMISSION_BODY_BYTES + 1);
    for (extra, status, cause) in [
        ("X-Fission-Invoke-Mode: later\r\n", 400, "\"later\""),
        ("Connection: Upgrade\r\nUpgrade: websocket\r\n", 400, "can't be asynchronous"),
        (&too_long, 413, "10 MiB"),
    ] {
        let reply = router.ask(request("GET", "/f", &format!("{origin}{extra}"), "")).await;
        assert!(reply.status() == status && reply.text().contains(cause), "{}{}", reply.head, reply.text());
        assert_eq!(reply.header("Access-Control-Allow-Origin"), Some("http://a.test"));
        assert!(reply.header("X-Fission-Request-Id").is_some());
    }
}

#[tokio::test]
async fn only_the_mode_async_queues_an_ordinary_routes_request() {
    let router = Router::warm(&[], Instance::new().await.echo()).await;
    for (target, mode, status) in
        [("/f", "Sync", 200), ("/f", "", 200), ("/f", "event", 400), ("/g", "async", 404)]
    {
        let reply =
            router.ask(request("GET", target, &format!("X-Fission-Invoke-Mode: {mode}\r\n"), "")).await;
        assert_eq!(reply.status(), status, "{mode}");
    }
}

#[tokio::test]
async fn a_body_is_submitted_whole_or_not_at_all() {
    let mut router = Router::cold(command(&[])).await;
    let largest = "x".repeat(MAX_SUBMISSION_BODY_BYTES);
    let chunked = request("POST", "/f", &format!("{ASYNC}Transfer-Encoding: chunked\r\n"), "");
    let too_long = format!("{chunked}{:x}\r\n{largest}\r\n1\r\nx\r\n", largest.len());
    assert_eq!(router.ask(too_long).await.status(), 413);
    drop(router.call(format!("{chunked}4\r\nhalf\r\n")).await);

    // Together these announce more than the whole budget.
    let announcement =
        request("POST", "/f", &format!("{ASYNC}Content-Length: {}\r\n", largest.len()), "") + "x";
    let mut announcers = Vec::new();
    for _ in 0..20 {
        announcers.push(router.call(&announcement).await);
    }
    let (submission, _) = router.submit("public", request("POST", "/f", ASYNC, &largest)).await;
    assert!(submission.body == largest);
}

#[tokio::test]
async fn a_caller_who_hangs_up_cancels_only_its_own_submission() {
    let mut router = Router::cold(command(&[])).await;
    let mut staying = router.call(request("POST", "/f", ASYNC, "")).await;
    let kept = router.next_submission().await;
    for path in BOTH_PATHS {
        let leaving = router.call(request("POST", "/f", &format!("{ASYNC}{path}"), "")).await;
        let mut given_up = router.next_submission().await;
        drop(leaving);
        soon(given_up.answer.closed()).await;
    }
    answer(kept, 429);
    assert_eq!(staying.message().await.unwrap().status(), 429);
}

#[tokio::test]
async fn the_digest_tells_a_repetition_from_another_callers_request() {
    let mut router = Router::cold(command(&[])).await;
    let mut digest = async |target, headers: &str, body| {
        router
            .submit("public", request("POST", target, &format!("{ASYNC}{headers}"), body))
            .await
            .0
            .request_digest
    };
    let first = digest("/f", "", "a").await;
    assert_eq!(first.len(), 32);
    assert_eq!(digest("/f", "X-Fission-Request-Id: retry\r\n", "a").await, first);
    assert_ne!(digest("/f?b", "", "a").await, first);
    assert_ne!(digest("/f", "", "b").await, first);
    for credential in ["Authorization: b\r\n", "Cookie: b\r\n", "X-Api-Key: b\r\n"] {
        assert_ne!(digest("/f", credential, "a").await, first);
    }
}

#[tokio::test]
async fn queueing_calls_to_itself_is_no_recursion() {
    let mut router = Router::cold(command(&CALL_LISTEN)).await;
    let headers = format!("{ASYNC}X-Fissile-Token: {}\r\n", token());
    let mut unanswered = Vec::new();
    for _ in 0..40 {
        let wire =
            router.send_to("calls", request("POST", "/fission-function/default/f", &headers, "")).await;
        unanswered.push((wire, router.next_submission().await));
    }
    for (mut wire, call) in unanswered {
        answer(call, 202);
        assert_eq!(wire.message().await.unwrap().status(), 202);
    }
}

#[tokio::test]
async fn a_cache_validator_is_stored_only_as_the_condition_of_a_write() {
    let mut router = Router::cold(command(&[])).await;
    let headers = format!("{ASYNC}If-None-Match: *\r\nIf-Modified-Since: then\r\n");
    for (method, expected) in [("GET", 0), ("PUT", 2)] {
        let (submission, _) = router.submit("public", request(method, "/f", &headers, "")).await;
        assert_eq!(
            submission.headers.iter().filter(|header| header.name.starts_with("if-")).count(),
            expected
        );
    }
}
