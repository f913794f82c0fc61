//! What HTTP/1.1 clients expect of a server: early answers, loose targets, and standard headers.

use crate::{harness::*, wire::*};

/// More than the sockets' buffers hold.
const LARGE: usize = 50 << 20;

#[tokio::test]
async fn a_caller_that_sends_everything_before_reading_gets_an_early_answer() {
    let instance = Instance::new().await.serve(async |mut wire| {
        wire.head().await;
        wire.send("HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").await;
        wire.until_closed().await;
    });
    let mut router = Router::warm(&[], instance).await;
    let public = router.public();
    let internal = router.listeners["internal"];
    let sized = |path, more: &str| request("POST", path, &format!("{more}Content-Length: {LARGE}\r\n"), "");
    let chunked = request("POST", "/none", "Transfer-Encoding: chunked\r\n", "") + &format!("{LARGE:x}\r\n");
    let body = vec![b'x'; LARGE];
    let cases = [
        (public, sized("/none", ""), 404),
        (public, chunked, 404),
        (public, sized("/f", ""), 403),
        (internal, sized("/fission-function/f", ""), 401),
        (public, sized("/f", &"X: 1\r\n".repeat(300)), 431),
        // Refused, with a second request on its way.
        (public, "GET /f HTTP/1.1\r\n\r\n".to_owned() + &sized("/f", ""), 400),
    ];
    let checks = async {
        for (listener, head, status) in cases {
            let mut caller = Wire::to(listener).await;
            assert!(caller.send(&head).await && soon(caller.send(&body)).await, "reset before {status}");
            let answer = caller.message().await.unwrap();
            assert_eq!((answer.status(), answer.header("Connection")), (status, Some("close")));
        }
    };
    router.during(checks).await;
}

#[tokio::test]
async fn a_response_that_begins_before_the_body_is_read_says_that_the_connection_will_close() {
    let instance = Instance::new().await;
    let router = Router::warm(&[], instance.address()).await;
    let mut caller = router.call(request("POST", "/f", "Content-Length: 100000\r\n", "")).await;
    let mut upstream = instance.accept().await;
    upstream.head().await;
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n").await;
    assert_eq!(caller.head().await.unwrap().header("Connection"), Some("close"));
}

#[tokio::test]
async fn targets_that_go_takes_are_served_wherever_they_are_on_a_connection() {
    let router = Router::warm(&[], Instance::new().await.echo()).await;
    let bait = "GET /<a> HTTP/1.1\r\n\r\n";
    let chunks = format!("{:x}\r\n{bait}\r\n0\r\n\r\n", bait.len());
    let before = [
        request("POST", "/f", "", bait),
        request("POST", "/f", "Transfer-Encoding: chunked\r\n", "") + &chunks,
        request("POST", "/f", "Connection: Upgrade\r\nUpgrade: h2c\r\n", bait),
    ];
    for (sent, seen) in [
        (&br#"?filter={"a":1}"#[..], "?filter={%22a%22:1}"),
        (b"<a>`?q=<b>", "%3Ca%3E%60?q=%3Cb%3E"),
        (b"caf\xe9?caf\xe9", "caf%E9?caf%E9"),
        ("é\"{}?é`|^\\".as_bytes(), "é\"{}?é`|^\\"),
    ] {
        let odd = [b"GET /f/", sent, b" HTTP/1.1\r\nHost: test\r\n\r\n"].concat();
        let expected = format!("GET /{seen} HTTP/1.1");
        let mut caller = Wire::to(router.public()).await;
        assert_eq!(caller.ask(&odd).await.text().lines().next(), Some(&*expected));
        for before in &before {
            caller.send([before.as_bytes(), &odd].concat()).await;
            assert!(caller.message().await.unwrap().text().ends_with(bait));
            assert_eq!(caller.message().await.unwrap().text().lines().next(), Some(&*expected));
        }
    }
}

#[tokio::test]
async fn every_ascii_character_passes_in_a_path_and_in_a_query() {
    let router = Router::warm(&[], Instance::new().await.echo()).await;
    for character in '!'..='~' {
        let target = format!("/f/a{character}41?{character}");
        assert_eq!(router.ask(get(&target)).await.status(), 200, "{target}");
    }
}

#[tokio::test]
async fn ambiguous_framing_is_refused_behind_a_chunked_request_too() {
    let router = Router::warm(&[], Instance::new().await.echo()).await;
    let chunked = request("POST", "/f", "Transfer-Encoding: chunked\r\n", "") + "0\r\n\r\n";
    let ambiguous = request("POST", "/f", "Transfer-Encoding: chunked\r\n", "0\r\n\r\n");
    let mut caller = router.call(chunked + &ambiguous).await;
    assert_eq!(caller.message().await.unwrap().status(), 200);
    assert_eq!(caller.message().await.unwrap().status(), 400);
}

#[tokio::test]
async fn the_routers_own_answers_have_vary_and_nosniff() {
    let router = Router::cold(command(&[])).await;
    for (listener, method, path) in [
        ("public", "GET", "/"),
        ("public", "GET", "/router-healthz"),
        ("public", "GET", "/readyz"),
        ("public", "GET", "/_version"),
        ("public", "POST", "/_version"),
        ("public", "GET", "/none"),
        ("public", "DELETE", "/f"),
        ("internal", "GET", "/fission-function/f"),
    ] {
        let answer = Wire::to(router.listeners[listener]).await.ask(request(method, path, "", "")).await;
        assert_eq!(answer.header("Vary"), Some("Origin"), "{method} {path}");
        assert_eq!(answer.header("X-Content-Type-Options"), Some("nosniff"), "{method} {path}");
    }
}
