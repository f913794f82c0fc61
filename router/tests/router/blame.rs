//! How often a request runs, what its sender is told of that, and whose fault a failure is.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, SystemTime},
};

use fissile_protocol::{
    feed::{self, change::Kind},
    signing::{self, Key, Service},
};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{task::JoinSet, time::sleep};

use crate::{abandoned::http2_endpoint, harness::*, retries::pooled, streams, wire::*};

const DELIVERY: &str = "X-Fissile-Delivery";

pub(crate) async fn call_as_trigger(router: &Router, function: &str) -> Wire {
    let target = format!("/fission-function/{function}");
    let message =
        signing::SignedRequest { method: "GET", target: &target, body_sha256: signing::digest(b"") };
    let signature = Key::new(SECRET.as_bytes(), Service::RouterInternal).sign(message, SystemTime::now());
    let headers = signature.headers().map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    let mut wire = Wire::to(router.listeners["internal"]).await;
    wire.send(request("GET", &target, &headers, "")).await;
    wire
}

#[tokio::test]
async fn a_get_that_crashes_every_instance_it_enters_runs_at_most_twice() {
    let mut router = Router::cold(command(&[])).await;
    let mut instances = Vec::new();
    for _ in 0..6 {
        let instance = Instance::new().await;
        router.apply([endpoint("f", instance.address(), 1)]).await;
        instances.push(instance);
    }
    // Each gets a pooled connection, then dies of the next request on any connection.
    let callers = futures_util::future::join_all((0..6).map(|_| router.call(get("/f")))).await;
    let mut upstreams = futures_util::future::join_all(instances.iter().map(Instance::accept)).await;
    for upstream in &mut upstreams {
        upstream.message().await.unwrap();
        upstream.send(OK).await;
    }
    for mut caller in callers {
        caller.message().await.unwrap();
    }
    let runs = Arc::new(AtomicUsize::new(0));
    let mut tasks = JoinSet::new();
    for (instance, mut upstream) in instances.into_iter().zip(upstreams) {
        let runs = runs.clone();
        tasks.spawn(async move {
            let _fresh = tokio::select! {
                Some(_) = upstream.message() => None,
                fresh = instance.accept() => Some(fresh),
            };
            runs.fetch_add(1, SeqCst);
            drop(instance);
        });
    }
    assert_eq!(router.ask(get("/f")).await.json()["reason"], "function_error");
    assert_eq!(runs.load(SeqCst), 2);
}

#[tokio::test]
async fn a_replay_that_finds_no_instance_does_not_claim_that_nothing_ran() {
    let instance = Instance::new().await;
    let (mut router, mut upstream) = pooled(&instance).await;
    let mut caller = router.call(get("/f")).await;
    upstream.message().await.unwrap();
    let failure =
        Some(feed::Failure { reason: feed::FailureReason::CapacityExceeded.into(), ..Default::default() });
    let no_more = Kind::SetAvailability(feed::Availability { function: name("f"), failure });
    router.apply([Kind::DrainEndpoint(instance.address().to_string()), no_more]).await;
    drop(instance);
    drop(upstream);
    let answer = caller.message().await.unwrap();
    assert_eq!((answer.status(), &answer.json()["reason"]), (500, &"function_error".into()));
}

#[tokio::test]
async fn a_triggers_call_is_never_replayed_and_no_function_can_say_that_it_did_not_run() {
    let instance = Instance::new().await;
    let mut router = Router::warm(&[], instance.address()).await;
    let mut trigger = call_as_trigger(&router, "f").await;
    let mut upstream = instance.accept().await;
    upstream.message().await.unwrap();
    let imitation = format!("HTTP/1.1 429 No\r\n{DELIVERY}: never-sent\r\nContent-Length: 0\r\n\r\n");
    upstream.send(imitation).await;
    let answer = trigger.message().await.unwrap();
    assert_eq!(answer.header(DELIVERY), Some("answered"));
    assert!(!answer.head.contains("never-sent"));

    let mut trigger = call_as_trigger(&router, "f").await;
    upstream.message().await.unwrap();
    instance.echo();
    drop(upstream);
    let answer = trigger.message().await.unwrap();
    assert_eq!((answer.status(), answer.header(DELIVERY)), (500, Some("may-have-run")));

    router.apply(function("cold", |cold| cold.hold_timeout_ms = 10)).await;
    for function in ["cold", "absent"] {
        let answer = call_as_trigger(&router, function).await.message().await.unwrap();
        assert_eq!(answer.header(DELIVERY), Some("never-sent"));
    }
    let unsigned = Wire::to(router.listeners["internal"]).await.ask(get("/fission-function/f")).await;
    assert_eq!((unsigned.status(), unsigned.header(DELIVERY)), (401, Some("never-sent")));
}

#[tokio::test]
async fn a_response_that_breaks_or_hangs_after_its_head_is_a_failure() {
    for (hangs, code) in [(false, 500), (true, 504)] {
        let instance = Instance::new().await;
        let mut router = Router::warm(&[], instance.address()).await;
        let [put, Kind::PutRoute(mut route)] = function("f", |f| f.timeout_ms = 2000) else { unreachable!() };
        let [spare, _] = function("spare", |_| {});
        route.targets.push(feed::Target { function: name("spare"), weight: 0 });
        router.apply([put, spare, Kind::PutRoute(route)]).await;
        let mut caller = router.call(get("/f")).await;
        let mut upstream = instance.accept().await;
        upstream.message().await.unwrap();
        upstream.send(format!("{CHUNKED}1\r\na\r\n")).await;
        caller.head().await.unwrap();
        if hangs {
            router.reports_endpoint(|load| load.timeouts == 1).await;
        }
        drop(upstream);
        router
            .report(|report| {
                assert!(report.loads.iter().flat_map(|load| &load.endpoints).all(|load| load.timeouts == 0));
                assert!(report.calls.iter().all(|calls| (calls.calls, calls.errors) == (1, 1)));
                !report.calls.is_empty()
            })
            .await;
        let labels = r#"function_name="f",function_namespace="default",method="GET",path="/f""#;
        router.shows_metric(&format!(r#"fission_function_errors_total{{code="{code}",{labels}}} 1"#)).await;
    }
}

/// Waits for the request to end, and fails if the instance is reported as hung meanwhile.
async fn ends_without_a_timeout(router: &mut Router) {
    router
        .report(|report| {
            let mut loads = report.loads.iter().flat_map(|load| &load.endpoints);
            assert!(loads.clone().all(|load| load.timeouts == 0));
            loads.any(|load| load.completed > 0)
        })
        .await;
}

#[tokio::test]
async fn a_response_that_is_still_flowing_at_the_timeout_is_cut_but_its_instance_stays() {
    let address = Instance::new().await.serve(async |mut wire| {
        wire.message().await;
        wire.send(CHUNKED).await;
        while wire.send("1\r\na\r\n").await {
            sleep(Duration::from_millis(20)).await;
        }
    });
    let mut router = Router::warm(&[], address).await;
    router.apply(function("f", |f| f.timeout_ms = 1000)).await;
    assert!(router.call(get("/f")).await.message().await.is_none());
    ends_without_a_timeout(&mut router).await;
}

/// Reads the whole body, then sends it back.
async fn http2_echo() -> std::net::SocketAddr {
    let answer = async |request: Request<Incoming>| {
        let body = request.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        Ok::<_, Infallible>(Response::new(Full::new(body)))
    };
    Instance::new().await.serve(move |wire| {
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        server.serve_connection(TokioIo::new(wire.0), service_fn(answer))
    })
}

#[tokio::test]
async fn a_stalled_upload_gets_408_and_a_slow_one_is_not_charged_to_the_function() {
    let check = async |instance: Kind| {
        let mut router = Router::cold(command(&[])).await;
        router.apply(function("f", |f| f.timeout_ms = 1500).into_iter().chain([instance])).await;
        let head = "POST /f HTTP/1.1\r\nHost: test\r\nContent-Length: 20\r\n\r\n";
        let answer = router.ask(format!("{head}half")).await;
        assert_eq!((answer.status(), &answer.json()["reason"]), (408, &"upload_timeout".into()));
        ends_without_a_timeout(&mut router).await;

        let mut slow = router.call(head).await;
        for _ in 0..20 {
            sleep(Duration::from_millis(100)).await;
            slow.send("x").await;
        }
        assert!(slow.message().await.unwrap().text().ends_with(&"x".repeat(20)));
    };
    let http1 = endpoint("f", Instance::new().await.echo(), 1);
    tokio::join!(check(http1), check(http2_endpoint(http2_echo().await)));
}

#[tokio::test]
async fn a_slow_reader_is_not_charged_to_the_function() {
    const LENGTH: usize = 48 << 20;
    let address = Instance::new().await.serve(async |mut wire| {
        wire.message().await;
        wire.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n\r\n")).await;
        wire.send(vec![b'x'; LENGTH]).await;
    });
    let mut router = Router::warm(&[], address).await;
    router.apply(function("f", |f| f.timeout_ms = 2000)).await;
    let mut caller = router.call(get("/f")).await;
    caller.head().await.unwrap();
    sleep(Duration::from_millis(2500)).await;
    assert!(caller.exactly(LENGTH).await.is_some());
}

#[tokio::test]
async fn the_wait_for_the_instance_that_holds_the_websockets_is_not_charged_to_the_function() {
    let meeting_place = Instance::new().await;
    let mut router = Router::warm(&[], meeting_place.address()).await;
    let _busy = router.call(get("/f")).await;
    let mut upstream = meeting_place.accept().await;
    upstream.message().await.unwrap();
    router
        .apply(function("f", |f| f.timeout_ms = 1000).into_iter().chain([endpoint(
            "f",
            streams::chat().await,
            1,
        )]))
        .await;
    let mut caller = router.call(streams::upgrade()).await;
    sleep(Duration::from_millis(1500)).await;
    upstream.send(OK).await;
    upstream.message().await.unwrap();
    sleep(Duration::from_millis(50)).await;
    upstream
        .send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        .await;
    assert_eq!(caller.head().await.unwrap().status(), 101);
}
