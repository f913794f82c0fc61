//! The path and headers that a function receives, and those that its response gains.

use http::{HeaderMap, Request, request::Parts};
use router_core::{Cors, Peer, RequestId};

use crate::*;

fn request(method: &str, target: &str, headers: &[(&str, &str)]) -> Parts {
    let mut builder = Request::builder().method(method).uri(target);
    for (name, value) in headers {
        builder = builder.header(*name, *value);
    }
    let (head, ()) = builder.body(()).unwrap().into_parts();
    head
}

/// The target and headers that the function sees.
fn received(route: Change, target: &str, headers: &[(&str, &str)]) -> (String, HeaderMap) {
    received_from(Peer::new("::ffff:192.0.2.1".parse().unwrap()), route, target, headers)
}

fn received_from(peer: Peer, route: Change, target: &str, headers: &[(&str, &str)]) -> (String, HeaderMap) {
    let router = Router::new();
    let request = request("GET", target, headers);
    apply(&router, [function("f"), endpoint("e", 1), route]);
    let matched = router.route_request(&request).or_else(|_| router.route_internal(request.uri.path()));
    let lease = matched.unwrap().try_acquire().unwrap();
    let id = RequestId::of(&request.headers);
    let edits = lease.edits(&request, Some(&peer), &id);
    (edits.uri().to_string(), edits.headers())
}

#[test]
fn the_path_follows_the_kind_of_route_and_the_query_is_untouched() {
    const QUERY: &str = "?x=1&x=2&y=a+b%26";
    for (template, prefix, keep, path, expected) in [
        ("/p", false, false, "/p", "/"),
        ("/p/{x}", false, false, "/p/1", "/"),
        ("/p", true, false, "/p", "/"),
        ("/p", true, false, "/p/", "/"),
        ("/p", true, false, "/%70/a%2Fb/%252F%20%0A%FF", "/a%2Fb/%252F%20%0A%FF"),
        ("/p", true, false, "/p//a", "//a"),
        ("/p/q/", true, false, "/p/q/a/", "/a/"),
        ("/p", true, true, "/p/a", "/p/a"),
        ("/p/{x}", true, false, "/p/1/a", "/p/1/a"),
        ("/unused", false, false, "/fission-function/f/a", "/a"),
        ("/unused", false, false, "/fission-function/default/f", "/"),
    ] {
        let route = route(template, |spec| {
            spec.prefix = prefix;
            spec.keep_prefix = keep;
        });
        let (target, headers) = received(route, &format!("{path}{QUERY}"), &[]);
        assert_eq!(target, format!("{expected}{QUERY}"));
        assert_eq!(headers["x-fission-full-url"], format!("{path}{QUERY}"));
    }
}

#[test]
fn parameters_are_decoded_once_and_stay_header_text() {
    for template in ["/account/{name}", "/account/{name:.+}"] {
        for (raw, value) in
            [("a%2Fb", &b"a/b"[..]), ("%252F", b"%2F"), ("a%0D%0AX:%20y", b"a%0D%0AX: y"), ("%FF", b"\xff")]
        {
            let (_, headers) = received(route(template, |_| {}), &format!("/account/{raw}"), &[]);
            assert_eq!(headers["x-fission-params-name"].as_bytes(), value);
        }
    }
}

#[test]
fn callers_can_neither_forge_nor_strip_the_routers_headers() {
    let (_, headers) = received(
        route("/{id}", |_| {}),
        "/7",
        &[
            ("X-Fission-Function-Name", "forged"),
            ("X_Fission_Function_Uid", "forged"),
            ("X-Fission-Function-Selector", "forged"),
            ("X-Fission-Params-Id", "forged"),
            ("x-fission_params-other", "forged"),
            ("X-Fission-Full-Url", "forged"),
            ("X-Fission-Request-Id", "forged id"),
            ("Connection", "X-Fission-Params-Id, X-Hop"),
            ("X-Hop", "forged"),
            ("Proxy-Authorization", "forged"),
            ("X-Fission-Timer-Name", "forged"),
            ("X-Fission-Debug", "kept"),
        ],
    );
    assert!(!headers.values().any(|value| value.as_bytes().starts_with(b"forged")), "{headers:?}");
    assert_eq!(headers["x-fission-function-name"], "f");
    assert_eq!(headers["x-fission-params-id"], "7");
    assert_eq!(headers["x-fission-debug"], "kept");
    let id = headers["x-fission-request-id"].to_str().unwrap();
    let random_uuid = "^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$";
    assert!(regex::Regex::new(random_uuid).unwrap().is_match(id));
}

#[test]
fn the_function_can_learn_the_original_host_and_caller() {
    let seen = |headers: &[(&str, &str)]| {
        let (_, seen) = received(route("/f", |_| {}), "/f", headers);
        assert_eq!(seen["host"], "127.0.0.1:9");
        ["forwarded", "x-forwarded-host", "x-forwarded-for"]
            .map(|name| seen[name].to_str().unwrap().to_owned())
    };
    assert_eq!(
        seen(&[("Host", "Example.test:8080")]),
        ["host=Example.test:8080;", "Example.test:8080", "192.0.2.1"]
    );
    assert_eq!(seen(&[("Host", "[::1]:80")])[0], r#"host="[::1]:80";"#);
    assert_eq!(seen(&[("Host", "a\";for=b")])[0], r#"host="a\";for=b";"#);
    assert_eq!(
        seen(&[("Host", "a"), ("X-Forwarded-Host", "b"), ("X-Forwarded-For", "c"), ("X-Forwarded-For", "d")]),
        ["host=a;", "a", "192.0.2.1"]
    );
}

fn forwarded_prefixes(headers: &HeaderMap) -> Vec<&str> {
    headers.get_all("x-forwarded-prefix").iter().map(|value| value.to_str().unwrap()).collect()
}

#[test]
fn a_function_is_told_the_prefix_that_its_route_strips() {
    for (template, prefix, keep, path, expected) in [
        ("/p", true, false, "/p", &["/p"][..]),
        ("/p", true, false, "/p/?a=/b", &["/p"]),
        ("/p/q/", true, false, "/p/q//a", &["/p/q"]),
        ("/caf\u{e9}", true, false, "/caf%C3%a9/a", &["/caf%C3%a9"]),
        ("/", true, false, "/a", &[]),
        ("/p", false, false, "/p", &[]),
        ("/p", true, true, "/p/a", &[]),
        ("/p/{x}", true, false, "/p/1/a", &[]),
        ("/unused", true, false, "/fission-function/f/a", &[]),
    ] {
        let route = route(template, |spec| {
            spec.prefix = prefix;
            spec.keep_prefix = keep;
        });
        let (_, headers) = received(route, path, &[("X-Forwarded-Prefix", "/forged")]);
        assert_eq!(forwarded_prefixes(&headers), expected, "{path}");
    }
}

#[test]
fn a_trusted_proxys_prefix_comes_before_the_routes() {
    let proxy = Peer::new("192.0.2.1".parse().unwrap()).trusted();
    for (keep, sent, expected) in [
        (false, &[][..], "/p"),
        (false, &["/outer"], "/outer/p"),
        (false, &["/"], "/p"),
        (false, &["/from-its-caller", "/outer/"], "/outer/p"),
        (true, &["/outer"], "/outer"),
    ] {
        let route = route("/p", |spec| {
            spec.prefix = true;
            spec.keep_prefix = keep;
        });
        let sent: Vec<_> = sent.iter().map(|prefix| ("X-Forwarded-Prefix", *prefix)).collect();
        let (_, headers) = received_from(proxy, route, "/p/a", &sent);
        assert_eq!(forwarded_prefixes(&headers), [expected]);
    }
}

#[test]
fn cors_answers_preflights_and_marks_responses_for_listed_origins() {
    let router = Router::new();
    let mut cors = Cors::default();
    cors.allow_origins = vec!["https://app.test".into()];
    cors.allow_credentials = true;
    cors.expose_headers = vec!["X-A".into()];
    cors.max_age = Some(std::time::Duration::from_secs(90));
    let guarded = route("/c", |spec| {
        spec.methods = vec!["PUT".into()];
        spec.cors = Some(cors);
    });
    apply(&router, [function("f"), guarded]);

    let preflight = |origin| {
        let request =
            request("OPTIONS", "/c", &[("Origin", origin), ("Access-Control-Request-Method", "PUT")]);
        router.route_request(&request).unwrap().preflight(&request).unwrap()
    };
    assert_eq!(preflight("https://other.test").status(), 403);
    let allowed = preflight("https://app.test");
    assert_eq!(allowed.status(), 204);
    for (name, value) in [("allow-origin", "https://app.test"), ("allow-methods", "PUT"), ("max-age", "90")] {
        assert_eq!(allowed.headers()[format!("access-control-{name}")], value);
    }

    let respond = |origin: &str| {
        let mut headers =
            HeaderMap::from_iter([(http::header::ACCESS_CONTROL_ALLOW_ORIGIN, "*".parse().unwrap())]);
        router.route("PUT", "", "/c").unwrap().edit_response(Some(&origin.parse().unwrap()), &mut headers);
        assert_eq!([&headers["vary"], &headers["x-content-type-options"]], ["Origin", "nosniff"]);
        headers
    };
    assert_eq!(respond("https://app.test")["access-control-allow-credentials"], "true");
    assert_eq!(respond("https://app.test")["access-control-expose-headers"], "X-A");
    assert!(!respond("https://other.test").contains_key("access-control-allow-origin"));
}

#[test]
fn a_parameters_name_may_have_hyphens_and_dots() {
    let (_, headers) = received(route("/items/{item-id}/{part.no}", |_| {}), "/items/7/8", &[]);
    assert_eq!(headers["X-Fission-Params-Item-Id"], "7");
    assert_eq!(headers["X-Fission-Params-Part.no"], "8");
}

#[test]
fn a_route_with_all_nine_methods_takes_any_method_and_its_preflight() {
    const METHODS: [&str; 9] =
        ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "TRACE", "OPTIONS"];
    let with_cors = |path, methods: &[&str]| {
        let mut cors = Cors::default();
        cors.allow_origins = vec!["https://app.test".into()];
        route(path, |spec| {
            spec.methods = methods.iter().map(|method| method.to_string()).collect();
            spec.cors = Some(cors);
        })
    };
    let router = Router::new();
    apply(&router, [function("f"), with_cors("/any", &METHODS), with_cors("/eight", &METHODS[..8])]);

    assert!(router.route("PROPFIND", "", "/any").is_ok());
    // The `OPTIONS` that a CORS policy adds doesn't make a ninth.
    assert_eq!(router.route("PROPFIND", "", "/eight").unwrap_err().status(), 405);

    let asking = [("Origin", "https://app.test"), ("Access-Control-Request-Method", "PROPFIND")];
    let preflight = request("OPTIONS", "/any", &asking);
    let answer = router.route_request(&preflight).unwrap().preflight(&preflight).unwrap();
    assert_eq!(answer.headers()["access-control-allow-methods"], "PROPFIND");
}
