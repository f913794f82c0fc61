//! Access policies, as callers and instances see them on the wire.

use fissile_protocol::{
    feed::{self, change::Kind},
    signing,
};
use tokio::process::Command;

use crate::{harness::*, wire::*, work::*};

const KEY: &str = "X-Api-Key: the-key\r\n";
const FORGED: &str = "X-Fission-Auth-Subject: forged\r\nX_Fission_Auth_Subject: forged\r\n\
    X-Fission-Auth-Claims: forged\r\nX-Fission-Auth-Method: forged\r\n";

fn policy(edit: impl FnOnce(&mut feed::Policy)) -> Kind {
    let mut policy = feed::Policy { id: "default/p".into(), ..Default::default() };
    edit(&mut policy);
    Kind::PutPolicy(policy)
}

fn take_key(policy: &mut feed::Policy) {
    let key = feed::ApiKey { name: "acme".into(), sha256: signing::digest(b"the-key").to_vec() };
    policy.api_keys = Some(feed::ApiKeys { keys: vec![key] });
}

/// The route `/guarded` to `f`. The route `/f` has no policy.
fn guarded_route(edit: impl FnOnce(&mut feed::Route)) -> Kind {
    let [_, Kind::PutRoute(mut route)] = function("f", |_| {}) else { unreachable!() };
    route.id = "default/guarded".into();
    route.path = "/guarded".into();
    route.guard =
        Some(feed::Guard { policy: "default/p".into(), targets: route.targets.clone(), workflow: None });
    edit(&mut route);
    Kind::PutRoute(route)
}

async fn echoing(command: Command, edit: impl FnOnce(&mut feed::Policy)) -> Router {
    let mut router = Router::cold(command).await;
    router.apply([endpoint("f", Instance::new().await.echo(), 4), policy(edit), guarded_route(|_| {})]).await;
    router
}

#[tokio::test]
async fn the_function_gets_the_verified_identity_and_never_a_callers_own() {
    // Not even a trusted proxy may name the caller.
    let router = echoing(command(&["--trusted-proxies", "127.0.0.1"]), take_key).await;
    let seen = router.ask(request("GET", "/guarded", &format!("{FORGED}{KEY}"), "")).await;
    let seen = seen.text().to_lowercase();
    assert!(
        seen.contains("x-fission-auth-subject: acme\r\n")
            && seen.contains("x-fission-auth-method: api-key\r\n")
    );
    assert!(!seen.contains("forged") && !seen.contains("the-key"), "{seen}");

    let unguarded = router.ask(request("GET", "/f", FORGED, "")).await;
    assert_eq!((unguarded.status(), unguarded.text().contains("forged")), (200, false));
    let by_name = router.ask_at("internal", signed("GET", "/fission-function/default/f", FORGED, "")).await;
    assert_eq!((by_name.status(), by_name.text().contains("forged")), (200, false));

    let stripping = format!("{KEY}Connection: X-Fission-Auth-Subject\r\n");
    assert!(router.ask(request("GET", "/guarded", &stripping, "")).await.text().contains(": acme\r\n"));
}

#[tokio::test]
async fn one_connection_has_no_identity_from_its_last_request() {
    let router = echoing(command(&[]), take_key).await;
    let mut wire = Wire::to(router.public()).await;
    assert_eq!(wire.ask(request("GET", "/guarded", KEY, "")).await.status(), 200);
    assert_eq!(wire.ask(get("/guarded")).await.status(), 401);
    assert!(!wire.ask(get("/f")).await.text().contains("acme"));
}

#[tokio::test]
async fn no_spelling_of_a_guarded_path_reaches_the_open_route_around_it() {
    let mut router = echoing(command(&[]), take_key).await;
    let around = guarded_route(|route| {
        route.id = "default/around".into();
        route.path = "/".into();
        route.guard = None;
    });
    router.apply([around]).await;
    for path in ["/other", "/Other//a%2Fb/", "/guarded-not/", "/x/../other"] {
        assert_eq!(router.ask(get(path)).await.status(), 200, "{path}");
    }
    assert_eq!(router.ask(request("GET", "/guarded/A//b%2Fc/", KEY, "")).await.status(), 200);
    for path in [
        "/%67uarded",
        "//guarded",
        "/./guarded",
        "/x/../guarded",
        "/x/%2e%2e/guarded",
        "/x/..%2fguarded",
        "/guarded%2Fx",
        "/guarded/",
        "/GUARDED",
        "/guarded;a=1/x",
        "/f/..%5CGuarded",
        "http://test/guarded",
    ] {
        assert_ne!(router.ask(get(path)).await.status(), 200, "{path}");
    }
}

#[tokio::test]
async fn a_refused_request_is_neither_held_nor_queued() {
    let mut router = Router::cold(command(&[])).await;
    router.apply([policy(take_key), guarded_route(|_| {})]).await;
    for headers in ["", "X-Api-Key: wrong\r\n", ASYNC, "Connection: Upgrade\r\nUpgrade: websocket\r\n"] {
        let refused = router.ask(request("GET", "/guarded", headers, "")).await;
        assert_eq!(refused.status(), 401, "{headers}");
    }
    router.shows_metric(r#"fissile_access_denials_total{reason="no_credentials"} 3"#).await;

    // The daemon's first submission and its first held request are those that have the key.
    let (submission, _) =
        router.submit("public", request("POST", "/guarded", &format!("{ASYNC}{KEY}{FORGED}"), "1")).await;
    let stored = lines(&submission.headers).join("\n");
    assert!(
        stored.contains("x-fission-auth-subject: acme")
            && !stored.contains("forged")
            && !stored.contains("the-key")
    );
    let _held = router.call(request("GET", "/guarded", KEY, "")).await;
    router.holds(1).await;
}

#[tokio::test]
async fn a_policy_takes_the_place_of_the_login() {
    let mut with_login = command(&["--auth"]);
    with_login.env("AUTH_PASSWORD", "right").env("JWT_SIGNING_KEY", "key");
    let mut router = echoing(with_login, |_| {}).await;
    for (path, status) in [("/guarded", 200), ("/f", 401), ("/absent", 401)] {
        assert_eq!(router.ask(get(path)).await.status(), status, "{path}");
    }

    let login =
        router.ask(request("POST", "/auth/login", "", r#"{"username":"admin","password":"right"}"#)).await;
    let bearer = format!("Authorization: Bearer {}\r\n", login.json()["accesstoken"].as_str().unwrap());
    router.apply([policy(take_key)]).await;
    assert_eq!(router.ask(request("GET", "/guarded", &bearer, "")).await.status(), 401);
    router.apply([Kind::RemovePolicy("default/p".into())]).await;
    assert_eq!(router.ask(request("GET", "/guarded", &bearer, "")).await.status(), 503);
}

#[tokio::test]
async fn only_a_trusted_proxy_can_say_where_a_caller_is() {
    let from_inside = request("GET", "/guarded", "X-Forwarded-For: 192.0.2.1\r\n", "");
    let through_inside = request("GET", "/guarded", "X-Forwarded-For: 192.0.2.1, 198.51.100.1\r\n", "");
    for (flags, status) in [(&[][..], 403), (&["--trusted-proxies", "127.0.0.1"], 200)] {
        let router =
            echoing(command(flags), |policy| policy.allow_addresses = vec!["192.0.2.0/24".into()]).await;
        assert_eq!(router.ask(&from_inside).await.status(), status);
        assert_eq!(router.ask(&through_inside).await.status(), 403);
    }
}

#[tokio::test]
async fn a_page_can_read_why_it_is_refused_and_when_to_return() {
    let mut router = echoing(command(&[]), |policy| {
        take_key(policy);
        policy.rate_limit =
            Some(feed::RateLimit { requests: 1, period_ms: 3_600_000, burst: 1, by_address: false });
    })
    .await;
    let cors = feed::Cors { allow_origins: vec!["https://shop.test".into()], ..Default::default() };
    router.apply([guarded_route(|route| route.cors = Some(cors))]).await;

    let origin = "Origin: https://shop.test\r\n";
    let preflight =
        request("OPTIONS", "/guarded", &format!("{origin}Access-Control-Request-Method: GET\r\n"), "");
    assert_eq!(router.ask(preflight).await.status(), 204);
    let call = request("GET", "/guarded", &format!("{origin}{KEY}"), "");
    assert_eq!(router.ask(&call).await.status(), 200);
    let refused = router.ask(&call).await;
    assert_eq!(
        (refused.status(), refused.header("Access-Control-Allow-Origin")),
        (429, Some("https://shop.test"))
    );
    assert!((3500..=3600).contains(&refused.header("Retry-After").unwrap().parse::<u32>().unwrap()));
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused_however_it_is_framed() {
    let router = echoing(command(&[]), |policy| policy.max_body_bytes = Some(4)).await;
    let chunked = |headers: &str, body: &str| {
        let head = request("POST", "/guarded", &format!("{headers}Transfer-Encoding: chunked\r\n"), "");
        format!("{head}{:x}\r\n{body}\r\n0\r\n\r\n", body.len())
    };
    for (sent, status) in [
        (request("POST", "/guarded", "", "four"), 200),
        (request("POST", "/guarded", "", "seven"), 413),
        (request("POST", "/guarded", "Expect: 100-continue\r\nContent-Length: 5\r\n", ""), 413),
        (chunked("", "four"), 200),
        (chunked("", "seven"), 413),
        (chunked(ASYNC, "seven"), 413),
    ] {
        assert_eq!(router.ask(&sent).await.status(), status, "{sent}");
    }
}

#[tokio::test]
async fn a_service_is_asked_about_each_request_and_only_its_yes_lets_one_in() {
    let service = Instance::new().await;
    let url = format!("http://{}/check", service.address());
    let router = echoing(command(&[]), |policy| policy.auth_url = url).await;
    let ask = async |answer: &str| {
        let headers = format!("Cookie: session=1\r\nX-Forwarded-Uri: /forged\r\n{FORGED}");
        let mut caller = router.call(request("POST", "/guarded/a?b=1", &headers, "body")).await;
        let mut connection = service.accept().await;
        let question = connection.message().await.unwrap();
        connection.send(format!("{answer}\r\nConnection: close\r\nContent-Length: 3\r\n\r\nwhy")).await;
        (question, caller.message().await.unwrap())
    };

    let (question, reply) = ask("HTTP/1.1 200 OK\r\nX-Fission-Auth-Subject: u1").await;
    let told = ["cookie", "x-forwarded-method", "x-forwarded-uri", "x-forwarded-for"]
        .map(|name| question.header(name));
    assert_eq!(told, ["session=1", "POST", "/guarded/a?b=1", "127.0.0.1"].map(Some));
    assert!(
        question.head.starts_with("GET /check ")
            && question.body.is_empty()
            && !question.head.contains("forged")
    );
    assert!(
        reply.text().to_lowercase().contains("x-fission-auth-subject: u1\r\n")
            && reply.text().ends_with("body")
    );

    let (_, reply) = ask("HTTP/1.1 302 Found\r\nLocation: /sign-in\r\nX-Internal: 1").await;
    assert_eq!(
        (reply.status(), reply.header("Location"), reply.header("X-Internal")),
        (302, Some("/sign-in"), None)
    );
    let (_, reply) = ask("HTTP/1.1 403 Forbidden").await;
    assert_eq!((reply.status(), reply.text()), (403, "why"));
    for no_verdict in ["HTTP/1.1 404 Not Found", "HTTP/1.1 500 Oops", "not HTTP"] {
        let (_, reply) = ask(no_verdict).await;
        assert_eq!((reply.status(), reply.text().contains("why")), (503, false), "{no_verdict}");
    }
}
