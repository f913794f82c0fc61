//! What passes between a router and a server.

use std::fs;
use std::time::Duration;

use fissile_test_wait::{soon, until_true};
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::Serving;
use crate::support::{Reply, request};

const MAY_DECLINE: [(&str, &str); 1] = [("x-fissile-may-decline", "token")];

/// Reads up to and including `end`.
async fn read_through(stream: &mut UnixStream, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(soon(stream.read_u8()).await.unwrap_or_else(|error| panic!("{error}: {text}")).into());
    }
    text
}

#[tokio::test]
async fn the_server_gets_every_path_and_method_with_the_original_host() {
    let host = Serving::app().await;
    let headers = [("x-forwarded-host", "shop.test:8080"), MAY_DECLINE[0]];
    for (method, target) in [("GET", "/healthz"), ("POST", "/v2/unload"), ("PROPFIND", "/a%2Fb?c=%20")] {
        let seen = host.send(request(method, target, &headers, "the body")).await.ok();
        assert!(seen.starts_with(&format!("{method} {target}\n")) && seen.ends_with("the body"), "{seen}");
        assert!(seen.contains("\nHost: shop.test:8080\n") && !seen.contains("token"), "{seen}");
    }

    let large = "x".repeat(3 << 20);
    assert!(host.send(request("POST", "/", &[], &large)).await.ok().ends_with(&large));
    let head = host.send(request("HEAD", "/variable?HOST", &[], "")).await;
    assert_eq!((&head.headers["content-length"], &head.text[..]), (&"9".parse().unwrap(), ""));
}

#[tokio::test]
async fn a_redirect_stays_under_the_mount() {
    let host = Serving::app().await;
    let mounted = [("x-forwarded-host", "shop.test"), ("x-forwarded-prefix", "/app")];
    for (headers, location, expected) in [
        (&mounted[..], "/login", "/app/login"),
        (&mounted, "http://shop.test/login", "http://shop.test/app/login"),
        (&mounted, "http://other.test/login", "http://other.test/login"),
        (&[], "/login", "/login"),
    ] {
        let reply = host.send(request("GET", &format!("/redirect?{location}"), headers, "")).await;
        assert_eq!(reply.headers["location"], expected);
    }
}

#[tokio::test]
async fn bodies_stream_both_ways_at_once_and_end_in_trailers() {
    let host = Serving::app().await;
    let mut stream = host.connect().await;
    let head = "POST /duplex HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nTransfer-Encoding: chunked\r\n\r\n";
    stream.write_all(head.as_bytes()).await.unwrap();
    for word in ["one", "two"] {
        stream.write_all(format!("3\r\n{word}\r\n").as_bytes()).await.unwrap();
        read_through(&mut stream, &word.to_uppercase()).await;
    }
    stream.write_all(b"0\r\n\r\n").await.unwrap();
    read_through(&mut stream, "0\r\nx-sum: 7\r\n\r\n").await;
    host.get("/count").await.ok();
}

#[tokio::test]
async fn an_upgraded_connection_carries_bytes_and_holds_no_slot() {
    let host = Serving::app().await;
    let mut stream = host.connect().await;
    let head = "GET /upgrade HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: lines\r\n\r\n";
    stream.write_all(head.as_bytes()).await.unwrap();
    assert!(read_through(&mut stream, "hello\n").await.starts_with("HTTP/1.1 101"));
    host.get("/count").await.ok();

    stream.write_all(b"ping\n").await.unwrap();
    stream.shutdown().await.unwrap();
    let mut rest = String::new();
    soon(stream.read_to_string(&mut rest)).await.unwrap();
    assert_eq!(rest, "PING\n");
}

#[tokio::test]
async fn connections_to_the_server_are_reused_and_closed_when_idle() {
    let host = Serving::app().await;
    for method in ["GET", "POST"] {
        let is_reused = async || host.send(request(method, "/count", &[], "")).await.ok() != "1";
        until_true("a connection to be reused", is_reused).await;
    }
    let is_closed = async || {
        tokio::time::sleep(Duration::from_millis(600)).await;
        host.get("/count").await.ok() == "1"
    };
    until_true("the idle connection to be closed", is_closed).await;
}

#[tokio::test]
async fn a_server_that_closes_its_connections_unannounced_fails_no_request() {
    let host = Serving::app().await;
    let mut client = host.client().await;
    for round in 0..30 {
        for (method, target, body) in [("POST", "/close", "kept"), ("GET", "/close", ""), ("GET", "/old", "")]
        {
            client.ready().await.unwrap();
            let response = soon(client.send_request(request(method, target, &[], body))).await.unwrap();
            let expected = if target == "/old" { "until the end" } else { body };
            assert_eq!(Reply::read(response).await.ok(), expected, "{round} {method}");
        }
    }
}

#[tokio::test]
async fn a_post_that_gets_no_answer_is_not_sent_twice() {
    let host = Serving::app().await;
    until_true("a connection to be reused", async || host.get("/count").await.ok() != "1").await;
    assert_eq!(host.send(request("POST", "/drop", &[], "")).await.status, 502);
    assert_eq!(fs::read_to_string(host.path("dropped")).unwrap(), "x");
    host.get("/count").await.ok();
}

#[tokio::test]
async fn a_response_that_breaks_off_does_not_pass_for_complete() {
    let host = Serving::app().await;
    let response = host.open(request("GET", "/break", &[], "")).await;
    host.write(&[("go", "")]);
    assert!(soon(response.into_body().collect()).await.is_err());
    host.get("/count").await.ok();
}

#[tokio::test]
async fn a_hang_up_reaches_the_server_and_the_slot_is_free_only_when_it_has_finished() {
    for target in ["/hold", "/hold?stream"] {
        let host = Serving::app().await;
        let mut stream = host.connect().await;
        stream.write_all(format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes()).await.unwrap();
        host.noted("running").await;
        if target.ends_with("stream") {
            read_through(&mut stream, "\r\n\r\n").await;
        }
        stream.shutdown().await.unwrap();
        host.noted("told").await;

        let declined = host.open(request("GET", "/count", &MAY_DECLINE, "")).await;
        assert_eq!(declined.headers()["x-fissile-declined"], "token");
        assert_eq!(stream.try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

        host.write(&[("go", "")]);
        soon(stream.read_to_end(&mut Vec::new())).await.unwrap();
        assert_eq!(Reply::read(declined).await.status, 503);
        host.send(request("GET", "/count", &MAY_DECLINE, "")).await.ok();
    }
}
