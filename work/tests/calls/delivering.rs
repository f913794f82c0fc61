//! Attempts, concurrency, leases and stopping.

use fissile_protocol::feed::{Submission, WorkHeader};
use futures_util::future::join_all;
use serde_json::json;

use crate::fixture::{Fixture, answer, pass, submission};

#[tokio::test(start_paused = true)]
async fn a_call_arrives_at_once_and_as_it_was_sent() {
    let fixture = Fixture::new(json!({})).await;
    let _daemon = fixture.start();
    pass(10.0).await;
    let body = "large".repeat(100_000);
    let headers = [&b"a"[..], b"\xff"].map(|value| WorkHeader { name: "x-note".into(), value: value.into() });
    let request = Submission {
        method: "PUT".into(),
        target: "/a%2Fb?c".into(),
        headers: headers.into(),
        ..submission("f", &body, &[])
    };
    let id = fixture.submit(request).await.id();
    pass(0.001).await;

    let [call] = &fixture.router.calls()[..] else { panic!() };
    assert_eq!((call.method.as_str(), call.subpath.as_str()), ("PUT", "/a%2Fb?c"));
    assert_eq!(call.body, body);
    assert_eq!(
        call.headers.get_all("x-note").iter().map(|value| value.as_bytes()).collect::<Vec<_>>(),
        [&b"a"[..], b"\xff"]
    );
    for (name, value) in [("id", id.as_str()), ("attempt", "1"), ("depth", "0")] {
        assert_eq!(call.headers[format!("x-fission-invocation-{name}")], value);
    }
    assert_eq!(fixture.summary(&id).await, "succeeded 1");
}

#[tokio::test(start_paused = true)]
async fn failures_are_retried_by_the_policy() {
    for (status, max_age, seconds, summary) in [
        (500, "1h", &[0, 10, 30, 60][..], "failed 4 retries exhausted"),
        (429, "45s", &[0, 10, 30], "failed 3 expired"),
        (404, "1h", &[0], "failed 1 http_4xx"),
    ] {
        let retry = json!({"maxAttempts": 4, "backoffBase": "10s", "backoffCap": "30s", "jitter": false});
        let fixture = Fixture::new(json!({"retry": retry, "maxAge": max_age})).await;
        fixture.router.script(move |_| answer(status));
        let _daemon = fixture.start();
        let id = fixture.call("f", "").await;
        pass(100.0).await;
        assert_eq!(fixture.router.seconds(), seconds);
        assert_eq!(fixture.summary(&id).await, summary);
        let last = fixture.router.calls().pop().unwrap();
        assert_eq!(last.headers["x-fission-invocation-attempt"], seconds.len().to_string());
        assert_eq!(fixture.counts("f").await, [0, 0, 1, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_bounded_across_daemons_and_no_lane_waits_for_another() {
    let fixture = Fixture::new(json!({"maxConcurrency": 3})).await;
    fixture.function("narrow", json!({"concurrency": 2, "requestsPerPod": 2})).await;
    fixture.function("quick", json!({})).await;
    let _daemons = [fixture.start(), fixture.start()];
    for _ in 0..10 {
        fixture.call("f", "sleep 100").await;
        fixture.call("narrow", "sleep 100").await;
    }
    fixture.call("quick", "sleep 100").await;
    join_all((0..500).map(|_| fixture.call("quick", ""))).await;
    pass(0.01).await;
    assert_eq!(fixture.counts("f").await, [7, 3, 0, 0]);
    assert_eq!(fixture.counts("narrow").await, [6, 4, 0, 0]);
    assert_eq!(fixture.counts("quick").await, [0, 1, 0, 500]);

    pass(401.0).await;
    assert_eq!(fixture.counts("f").await, [0, 0, 0, 10]);
    assert_eq!(fixture.router.calls().len(), 521, "a lease ran out during a long call");
}

#[tokio::test(start_paused = true)]
async fn a_daemon_bounds_its_calls_and_still_serves_a_further_lane() {
    let fixture = Fixture::new(json!({})).await;
    let _daemon = fixture.start();
    for name in ["a", "b", "c"] {
        fixture.function(name, json!({"concurrency": 1000, "invocation": {"maxConcurrency": 1000}})).await;
        join_all((0..1000).map(|_| fixture.call(name, "sleep 4"))).await;
    }
    let id = fixture.call("f", "").await;
    pass(1.0).await;
    assert_eq!(fixture.router.in_flight(), 2048 + 3);
    assert_eq!(fixture.summary(&id).await, "succeeded 1");
    pass(10.0).await;
    assert_eq!(fixture.counts("c").await, [0, 0, 0, 1000]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_delays_a_call_by_one_lease_and_uses_no_attempt() {
    let fixture = Fixture::new(json!({"retry": {"maxAttempts": 1}})).await;
    let daemon = fixture.start();
    let id = fixture.call("f", "sleep 3").await;
    pass(1.0).await;
    daemon.kill().await;
    let _daemon = fixture.start();
    pass(20.0).await;
    assert_eq!(fixture.router.seconds(), [0, 15]);
    assert_eq!(fixture.summary(&id).await, "succeeded 1");
}

#[tokio::test(start_paused = true)]
async fn a_daemon_that_wakes_from_a_suspend_does_not_reclaim_its_own_calls() {
    let fixture = Fixture::new(json!({})).await;
    let _daemon = fixture.start();
    fixture.call("f", "sleep 500").await;
    pass(1.0).await;
    tokio::time::advance(std::time::Duration::from_secs(100)).await;
    fixture.call("f", "next").await;
    pass(500.0).await;
    assert_eq!(fixture.router.bodies(), ["sleep 500", "next"]);
    assert_eq!(fixture.counts("f").await, [0, 0, 0, 2]);
}

#[tokio::test(start_paused = true)]
async fn stopping_lets_short_calls_end_and_gives_the_rest_back_at_the_front() {
    let fixture = Fixture::new(json!({"maxConcurrency": 2})).await;
    let daemon = fixture.start();
    let mut ids = Vec::new();
    for body in ["sleep 19", "sleep 60", "sleep 1", "sleep 2"] {
        ids.push(fixture.call("f", body).await);
    }
    pass(1.0).await;
    let asked = tokio::time::Instant::now();
    daemon.stop().await;
    assert_eq!(asked.elapsed().as_secs(), 20);
    assert_eq!(fixture.summary(&ids[0]).await, "succeeded 1");
    assert_eq!(fixture.summary(&ids[1]).await, "pending 0");

    let _daemon = fixture.start();
    pass(0.1).await;
    assert_eq!(fixture.router.bodies(), ["sleep 19", "sleep 60", "sleep 60", "sleep 1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_call_is_missed_when_it_arrives_as_its_lane_ends() {
    let fixture = Fixture::new(json!({})).await;
    let _daemon = fixture.start();
    for count in 1..=300 {
        fixture.call("f", "").await;
        let delivered = async {
            while fixture.router.seconds().len() < count {
                tokio::task::yield_now().await;
            }
        };
        fissile_test_wait::soon(delivered).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_function_with_large_bodies_holds_up_no_other() {
    let fixture = Fixture::new(json!({})).await;
    fixture.function("g", json!({})).await;
    let slow = format!("sleep {}600", "0".repeat((10 << 20) - 9));
    for _ in 0..27 {
        fixture.call("f", &slow).await;
    }
    let _daemon = fixture.start();
    pass(1.0).await;
    let other = fixture.call("g", &"x".repeat(1 << 20)).await;
    pass(1.0).await;
    assert_eq!(fixture.summary(&other).await, "succeeded 1");
    assert_eq!(fixture.router.in_flight(), 7);
}
