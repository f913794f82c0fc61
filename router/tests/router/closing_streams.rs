//! How the router ends WebSockets and event streams: when told to, at their limits, and when it stops.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use bytes::Bytes;
use fissile_protocol::feed::{Streaming, change::Kind};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::{
    harness::*,
    protocols::{over_http2, post},
    wire::*,
};

const EVENTS: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
const CALLERS_CLOSE: &[u8] = b"\x88\x82\0\0\0\0\x03\xe9";
const INSTANCES_CLOSE: &[u8] = b"\x88\x02\x03\xe9";

/// The caller's and the instance's ends of a tunnel.
async fn tunnel(router: &Router, instance: &Instance, protocol: &str) -> (Wire, Wire) {
    let headers = format!("Connection: Upgrade\r\nUpgrade: {protocol}\r\n");
    let mut caller = router.call(request("GET", "/f", &headers, "")).await;
    let mut upstream = instance.accept().await;
    upstream.message().await.unwrap();
    upstream.send(format!("HTTP/1.1 101 Switching Protocols\r\n{headers}\r\n")).await;
    assert_eq!(caller.head().await.unwrap().status(), 101);
    (caller, upstream)
}

/// Reads a close frame with the code 1001, and gives its reason.
async fn close_reason(wire: &mut Wire, is_masked: bool) -> String {
    let header = wire.exactly(2).await.expect("no close frame");
    assert_eq!((header[0], header[1] & 0x80 != 0), (0x88, is_masked));
    let mask = if is_masked { wire.exactly(4).await.unwrap() } else { vec![0] };
    let payload = wire.exactly((header[1] & 0x7f).into()).await.unwrap();
    let payload: Vec<u8> = payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key).collect();
    assert_eq!(payload[..2], 1001_u16.to_be_bytes());
    String::from_utf8(payload[2..].to_vec()).unwrap()
}

async fn passes(from: &mut Wire, to: &mut Wire, bytes: &[u8]) {
    from.send(bytes).await;
    assert_eq!(to.exactly(bytes.len()).await.unwrap(), bytes);
}

/// Waits until the endpoint is reported with this many slots in use, and streams.
async fn reports_streams(router: &mut Router, running: u32, streams: u32) {
    router
        .report(|report| {
            let mut endpoints = report.loads.iter().flat_map(|load| &load.endpoints);
            endpoints.any(|load| (load.running, load.streams) == (running, streams))
        })
        .await;
}

fn order_close(router: &mut Router, address: SocketAddr) {
    router.stream.send(fissile_protocol::feed::Part::Delta, [Kind::CloseStreams(address.to_string())]);
}

async fn reports_drained(router: &mut Router, address: SocketAddr) {
    router.report(|report| report.drained.contains(&address.to_string())).await;
}

#[tokio::test]
async fn a_websocket_outlives_a_drain_and_is_closed_between_frames() {
    let instance = Instance::new().await;
    let mut router = Router::warm(&[], instance.address()).await;
    let (mut caller, mut upstream) = tunnel(&router, &instance, "WebSocket").await;
    router.apply([Kind::DrainEndpoint(instance.address().to_string())]).await;
    reports_streams(&mut router, 0, 1).await;

    // Each side is part of the way through a frame when the order comes.
    passes(&mut caller, &mut upstream, b"\x81\x84\0\0").await;
    passes(&mut upstream, &mut caller, b"\x81\x02ok\x81\x05he").await;
    router.apply([Kind::CloseStreams(instance.address().to_string())]).await;
    caller.send(b"\0\0ping\x81\x84\0\0\0\0late").await;
    upstream.send(b"llo\x81\x04late").await;
    assert_eq!(upstream.exactly(6).await.unwrap(), b"\0\0ping");
    assert_eq!(caller.exactly(3).await.unwrap(), b"llo");
    assert_eq!(close_reason(&mut caller, false).await, "the server is stopping");
    assert_eq!(close_reason(&mut upstream, true).await, "the server is stopping");

    caller.send(CALLERS_CLOSE).await;
    upstream.send(INSTANCES_CLOSE).await;
    assert_eq!([caller.until_closed().await, upstream.until_closed().await], [0, 0]);
    reports_drained(&mut router, instance.address()).await;
}

#[tokio::test]
async fn a_side_that_is_stuck_in_a_frame_or_never_replies_holds_up_nothing() {
    let instance = Instance::new().await;
    let mut router = Router::warm(&[], instance.address()).await;
    let (mut caller, mut upstream) = tunnel(&router, &instance, "websocket").await;
    passes(&mut caller, &mut upstream, b"\x81\x84\0\0\0\0pi").await;
    order_close(&mut router, instance.address());
    close_reason(&mut caller, false).await;
    reports_drained(&mut router, instance.address()).await;
    assert_eq!([caller.until_closed().await, upstream.until_closed().await], [0, 0]);
}

#[tokio::test]
async fn nothing_follows_a_close_frame_that_has_passed() {
    let instance = Instance::new().await;
    let mut router = Router::warm(&[], instance.address()).await;
    let (mut caller, mut upstream) = tunnel(&router, &instance, "websocket").await;
    passes(&mut upstream, &mut caller, INSTANCES_CLOSE).await;
    order_close(&mut router, instance.address());
    close_reason(&mut upstream, true).await;
    caller.send(CALLERS_CLOSE).await;
    assert_eq!([caller.until_closed().await, upstream.until_closed().await], [0, 0]);
}

#[tokio::test]
async fn another_tunnel_is_shut_down_with_nothing_added() {
    let instance = Instance::new().await;
    let mut router = Router::warm(&[], instance.address()).await;
    let (mut caller, mut upstream) = tunnel(&router, &instance, "irc").await;
    order_close(&mut router, instance.address());
    reports_drained(&mut router, instance.address()).await;
    assert_eq!([caller.until_closed().await, upstream.until_closed().await], [0, 0]);
}

#[tokio::test]
async fn a_websocket_is_closed_properly_at_its_limits() {
    let instance = Instance::new().await;
    let mut router = Router::warm(&[], instance.address()).await;
    for (idle_timeout_ms, max_duration_ms, reason) in [(1000, 0, "idle"), (0, 1000, "maximum duration")] {
        router
            .apply(function("f", |f| f.streaming = Some(Streaming { idle_timeout_ms, max_duration_ms })))
            .await;
        let (mut caller, mut upstream) = tunnel(&router, &instance, "websocket").await;
        reports_streams(&mut router, 1, 1).await;
        assert!(close_reason(&mut caller, false).await.contains(reason));
        assert!(close_reason(&mut upstream, true).await.contains(reason));
    }
}

async fn event_stream(router: &Router, instance: &Instance, headers: &str) -> (Wire, Wire) {
    let mut caller = router.call(request("GET", "/f", headers, "")).await;
    let mut upstream = instance.accept().await;
    upstream.message().await.unwrap();
    upstream.send(EVENTS).await;
    caller.head().await.unwrap();
    (caller, upstream)
}

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

#[tokio::test]
async fn an_event_stream_ends_cleanly_and_between_events_if_it_can() {
    // The second header keeps a request off the fast path.
    for headers in ["", "TE: trailers\r\n"] {
        for (before, after, passed_on) in [
            ("data: 1\n\n", "", ""),
            ("data: 1\r\n", "\r\ndata: 2\r\n\r\ndata: 3", "\r\ndata: 2\r\n\r\n"),
            ("data: never finished", "", ""),
        ] {
            let instance = Instance::new().await;
            let mut router = Router::warm(&[], instance.address()).await;
            let (mut caller, mut upstream) = event_stream(&router, &instance, headers).await;
            upstream.send(chunk(before)).await;
            assert_eq!(caller.chunk().await.unwrap(), before.as_bytes());
            reports_streams(&mut router, 1, 1).await;

            if after.is_empty() {
                order_close(&mut router, instance.address());
            } else {
                router.apply([Kind::CloseStreams(instance.address().to_string())]).await;
                upstream.send(chunk(after)).await;
                assert_eq!(caller.chunk().await.unwrap(), passed_on.as_bytes());
            }
            assert_eq!(caller.chunk().await.unwrap(), b"");
            assert_eq!(caller.line().await.unwrap(), "\r\n");
            assert_eq!(upstream.until_closed().await, 0);
            reports_drained(&mut router, instance.address()).await;

            // The caller's connection can take its next request.
            router.apply([endpoint("f", Instance::new().await.echo(), 1)]).await;
            assert_eq!(caller.ask(get("/f")).await.status(), 200);
        }
    }
}

#[tokio::test]
async fn an_event_stream_ends_cleanly_over_http2_on_both_sides() {
    let answer = async |_| {
        let first_event = Ok::<_, Infallible>(Frame::data(Bytes::from("data: 1\n\n")));
        let events = StreamBody::new(stream::iter([first_event]).chain(stream::pending()));
        http::Response::builder().header("content-type", "text/event-stream").body(events)
    };
    let address = Instance::new().await.serve(move |wire| {
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        server.serve_connection(TokioIo::new(wire.0), service_fn(answer))
    });
    let mut router = Router::cold(command(&[])).await;
    let Kind::PutEndpoint(mut endpoint) = endpoint("f", address, 1) else { unreachable!() };
    endpoint.http2 = true;
    router.apply([Kind::PutEndpoint(endpoint)]).await;

    let mut client = over_http2(TcpStream::connect(router.public()).await.unwrap()).await;
    let response = soon(client.send_request(post("/f").body(Full::default()).unwrap())).await.unwrap();
    reports_streams(&mut router, 1, 1).await;
    order_close(&mut router, address);
    assert_eq!(soon(response.collect()).await.unwrap().to_bytes(), "data: 1\n\n");
    reports_drained(&mut router, address).await;
}

#[tokio::test]
async fn an_ordinary_response_is_no_stream_and_is_not_cut() {
    let instance = Instance::new().await;
    let mut router = Router::warm(&[], instance.address()).await;
    let mut caller = router.call(get("/f")).await;
    let mut upstream = instance.accept().await;
    upstream.message().await.unwrap();
    upstream.send(CHUNKED).await;
    router.apply([Kind::CloseStreams(instance.address().to_string())]).await;
    reports_streams(&mut router, 1, 0).await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    upstream.send(chunk("whole") + "0\r\n\r\n").await;
    assert_eq!(caller.message().await.unwrap().text(), "whole");
}

#[tokio::test]
async fn a_router_that_stops_closes_its_streams_before_its_deadline() {
    let instance = Instance::new().await;
    let mut router = Router::warm(&["--shutdown-timeout", "2s"], instance.address()).await;
    let (mut caller, mut upstream) = tunnel(&router, &instance, "websocket").await;
    let (mut listener, _events) = event_stream(&router, &instance, "").await;
    router.terminate();
    close_reason(&mut caller, false).await;
    close_reason(&mut upstream, true).await;
    assert_eq!(listener.chunk().await.unwrap(), b"");
    assert!(soon(router.process.wait()).await.unwrap().success());
}
