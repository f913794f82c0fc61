//! HTTP/2 streams that must not stall each other, and HEAD.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::http2::{Builder, SendRequest},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::Semaphore};

use crate::{abandoned::http2_endpoint, harness::*, wire::*};

async fn connect(router: &Router) -> SendRequest<Full<Bytes>> {
    let stream = TokioIo::new(TcpStream::connect(router.public()).await.unwrap());
    let (sender, connection) = Builder::new(TokioExecutor::new()).handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

fn call(method: &str, path: &str, body: Bytes) -> Request<Full<Bytes>> {
    Request::builder().method(method).uri(format!("http://test{path}")).body(body.into()).unwrap()
}

#[tokio::test]
async fn held_uploads_on_every_other_stream_do_not_stall_the_last() {
    let mut router = Router::cold(command(&[])).await;
    router.apply(function("g", |_| {})).await;
    router.apply([endpoint("g", Instance::new().await.echo(), 1)]).await;
    let mut client = connect(&router).await;
    let upload = Bytes::from(vec![b'x'; 2 << 20]);
    let held: Vec<_> = (0..255).map(|_| client.send_request(call("POST", "/f", upload.clone()))).collect();
    tokio::spawn(join_all(held));
    router.holds(255).await;
    // The streams take turns, so the held ones have used up their windows before this one ends.
    let echoed = async { client.send_request(call("POST", "/g", upload.clone())).await?.collect().await };
    assert!(router.during(echoed).await.unwrap().to_bytes().ends_with(&upload));
}

#[tokio::test]
async fn head_gets_the_length_of_the_routers_own_answer_and_no_body() {
    let mut router = Router::cold(command(&[])).await;
    router.apply(function("f", |function| function.hold_timeout_ms = 1)).await;
    let mut client = connect(&router).await;
    for (path, status) in [("/none", 404), ("/_version", 200), ("/f", 504)] {
        let response = soon(client.send_request(call("HEAD", path, Bytes::new()))).await.unwrap();
        assert_eq!(response.status(), status);
        assert_ne!(response.headers()["content-length"], "0");
        assert_eq!(response.collect().await.unwrap().to_bytes(), "");
    }
}

/// More than the windows and the sockets' buffers hold.
const LARGE: usize = 32 << 20;

/// An HTTP/2 instance, with what it has seen.
struct Observed {
    router: Router,
    connections: Arc<AtomicUsize>,
    /// Gains a permit for each request.
    requests: Arc<Semaphore>,
}

/// `/large` gives a large body, `/deaf` neither reads nor answers, and other paths echo.
async fn http2_instance() -> Observed {
    http2_instance_with(200).await
}

async fn http2_instance_with(max_streams: u32) -> Observed {
    let connections = Arc::new(AtomicUsize::new(0));
    let requests = Arc::new(Semaphore::new(0));
    let large = Bytes::from(vec![b'x'; LARGE]);
    let opened = connections.clone();
    let arrived = requests.clone();
    let answer = move |request: Request<Incoming>| {
        arrived.add_permits(1);
        let large = large.clone();
        async move {
            let body = match request.uri().path() {
                "/large" => large,
                "/deaf" => std::future::pending().await,
                _ => request.collect().await.unwrap().to_bytes(),
            };
            Ok::<_, Infallible>(Response::new(Full::new(body)))
        }
    };
    let address = Instance::new().await.serve(move |wire| {
        opened.fetch_add(1, SeqCst);
        let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        server.max_concurrent_streams(max_streams).initial_connection_window_size(65_535);
        server.serve_connection(TokioIo::new(wire.0), service_fn(answer.clone()))
    });
    let mut endpoint = http2_endpoint(address);
    if let fissile_protocol::feed::change::Kind::PutEndpoint(endpoint) = &mut endpoint {
        endpoint.slots = 100;
    }
    let mut router = Router::cold(command(&["--send-timeout", "10m"])).await;
    router.apply(function("f", |function| function.timeout_ms = 600_000).into_iter().chain([endpoint])).await;
    Observed { router, connections, requests }
}

#[tokio::test]
async fn callers_that_read_nothing_do_not_stall_an_instances_other_responses() {
    let Observed { mut router, .. } = http2_instance().await;
    let mut stalled = Vec::new();
    for _ in 0..6 {
        let mut caller = router.call(get("/f/large")).await;
        caller.head().await.unwrap();
        stalled.push(caller);
    }
    let mut reader = router.call(get("/f/large")).await;
    assert_eq!(router.during(reader.message()).await.unwrap().body.len(), LARGE);
}

#[tokio::test]
async fn uploads_that_an_instance_leaves_unread_do_not_stall_its_others() {
    let Observed { mut router, requests, .. } = http2_instance().await;
    let mut client = connect(&router).await;
    let upload = Bytes::from(vec![b'x'; 4 << 20]);
    let unread: Vec<_> =
        (0..3).map(|_| client.send_request(call("POST", "/f/deaf", upload.clone()))).collect();
    tokio::spawn(join_all(unread));
    soon(requests.acquire_many(3)).await.unwrap().forget();
    let echoed = async { client.send_request(call("POST", "/f", upload.clone())).await?.collect().await };
    assert!(router.during(echoed).await.unwrap().to_bytes() == upload);
}

#[tokio::test]
async fn a_connection_to_an_instance_is_used_again() {
    let Observed { router, connections, .. } = http2_instance().await;
    for body in ["", "text"].repeat(10) {
        assert_eq!(router.ask(request("POST", "/f", "", body)).await.text(), body);
    }
    // A pause on a slow machine may let one expire.
    assert!(connections.load(SeqCst) <= 3);
}

/// Leaves requests unread and unanswered in the instance, one after another.
async fn leave_unanswered(observed: &Observed, count: usize, body: &str) -> Vec<Wire> {
    let mut callers = Vec::new();
    for _ in 0..count {
        callers.push(observed.router.call(request("POST", "/f/deaf", "", body)).await);
        soon(observed.requests.acquire()).await.unwrap().forget();
    }
    callers
}

#[tokio::test]
async fn small_requests_share_connections_within_the_instances_window_and_limit_on_streams() {
    for (max_streams, body_bytes, connections) in [(200, 4095, 2), (4, 1, 8), (200, 4096, 32)] {
        let observed = http2_instance_with(max_streams).await;
        // Its answer comes after the instance's settings.
        observed.router.ask(get("/f")).await;
        observed.requests.forget_permits(1);

        let body = "x".repeat(body_bytes);
        let _unanswered = leave_unanswered(&observed, 31, &body).await;
        assert_eq!(observed.router.ask(request("POST", "/f", "", &body)).await.text(), body);
        // A new connection is shared only once its settings have come.
        let opened = observed.connections.load(SeqCst);
        assert!(
            (connections..connections + 4).contains(&opened),
            "{opened} for {max_streams} and {body_bytes}"
        );
    }
}

#[tokio::test]
async fn after_a_hang_up_its_connection_gets_no_more_requests() {
    let mut observed = http2_instance().await;
    drop(leave_unanswered(&observed, 1, "").await);
    observed
        .router
        .report(|report| report.loads.iter().flat_map(|load| &load.endpoints).any(|load| load.completed > 0))
        .await;
    assert_eq!(observed.router.ask(get("/f")).await.status(), 200);
    assert_eq!(observed.connections.load(SeqCst), 2);
}

#[tokio::test]
async fn a_whole_request_is_sent_again_only_if_the_instance_says_that_it_did_not_start_on_it() {
    const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
    let go_away_after =
        |last_stream: u8| [b"\0\0\x08\x07\0\0\0\0\0\0\0\0", &[last_stream][..], b"\0\0\0\0"].concat();
    let refused_stream = b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x07".to_vec();
    let status_200 = b"\0\0\x01\x01\x05\0\0\0\x01\x88";

    for (frame, status) in [(go_away_after(0), 200), (refused_stream, 200), (go_away_after(1), 500)] {
        let instance = Instance::new().await;
        let mut router = Router::cold(command(&[])).await;
        router.apply([http2_endpoint(instance.address())]).await;
        let mut caller = router.call(request("POST", "/f", "", "body")).await;
        let answer_with = async |frame: &[u8]| {
            let mut upstream = instance.accept().await;
            let mut received = Vec::new();
            while !received.ends_with(b"body") {
                received.extend(upstream.exactly(1).await.unwrap());
            }
            upstream.send([SETTINGS, frame].concat()).await;
            upstream.0.shutdown().await.unwrap();
            upstream
        };

        let _first = answer_with(&frame).await;
        let _second = if status == 200 { Some(answer_with(status_200).await) } else { None };
        assert_eq!(caller.message().await.unwrap().status(), status);
    }
}
