//! What a router reports to its control plane, and when.

use std::time::Duration;

use router_core::{Outcome, Report};
use tokio::time::{Instant, sleep, timeout};

use crate::*;

/// All the reports of the next second.
async fn collect_reports(router: &Router) -> Vec<Report> {
    let mut reports = Vec::new();
    _ = timeout(Duration::from_secs(1), async {
        loop {
            reports.push(router.next_report().await);
        }
    })
    .await;
    reports
}

async fn drained(router: &Router) -> Vec<String> {
    collect_reports(router).await.into_iter().flat_map(|report| report.drained).collect()
}

#[tokio::test(start_paused = true)]
async fn demand_is_reported_at_once_and_ends_with_a_quiet_report() {
    let (router, matched) = cold_router(Limits::default());
    let start = Instant::now();
    assert_eq!(collect_reports(&router).await, []);
    let request = tokio::spawn(async move {
        let mut lease = matched.acquire().await.unwrap();
        sleep(Duration::from_millis(30)).await;
        lease.record(Outcome::Responded {
            status: http::StatusCode::NOT_FOUND,
            elapsed: Duration::from_millis(30),
        });
    });
    let load = router.next_report().await.loads.remove(0);
    assert_eq!((load.held, start.elapsed().as_millis()), (1, 1000));
    let later = router.next_report().await.loads.remove(0);
    assert_eq!((later.held, later.oldest_wait.as_millis(), later.interval.as_millis()), (1, 10, 10));

    apply(&router, [endpoint("e", 1)]);
    let loads: Vec<_> = collect_reports(&router).await.into_iter().flat_map(|report| report.loads).collect();
    request.await.unwrap();
    let endpoint_loads = loads.iter().flat_map(|load| &load.endpoints);
    assert_eq!(endpoint_loads.map(|endpoint| endpoint.completed).sum::<u32>(), 1);
    assert_eq!(loads.iter().map(|load| (load.errors, load.busy.as_millis())).max(), Some((1, 30)));
    assert!(loads.last().is_some_and(|last| last.held == 0 && last.endpoints.is_empty()));
    assert_eq!(collect_reports(&router).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_drain_is_acknowledged_when_the_last_lease_and_tunnel_have_gone() {
    let (router, matched) = cold_router(Limits::default());
    apply(&router, [endpoint("e", 2)]);
    let request = matched.try_acquire().unwrap();
    let mut tunnel = matched.try_acquire().unwrap();
    tunnel.release_slot();
    apply(&router, [drain("e"), drain("unknown")]);
    assert!(matched.try_acquire().is_none());
    assert_eq!(drained(&router).await, ["unknown"]);
    drop(request);
    assert_eq!(drained(&router).await, [""; 0]);
    assert_eq!(router.next_report().await.loads[0].endpoints[0].tunnels, 1);
    drop(tunnel);
    assert_eq!(drained(&router).await, ["e"]);
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_yielded_only_once_it_is_free() {
    let (router, matched) = cold_router(Limits::default());
    let yielded = async || {
        collect_reports(&router).await.into_iter().flat_map(|report| report.yielded).collect::<Vec<_>>()
    };
    apply(&router, [endpoint("e", 1)]);
    let lease = matched.try_acquire().unwrap();
    apply(&router, [endpoint("e", 0)]);
    assert_eq!(yielded().await, []);
    drop(lease);
    assert!(matched.try_acquire().is_none());
    assert_eq!(yielded().await, [("e".into(), 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_single_use_endpoint_serves_one_request_even_if_it_is_put_again() {
    let (router, matched) = cold_router(Limits::default());
    let mut spec = endpoint_spec("e", 5);
    spec.single_use = true;
    apply(&router, [Change::PutEndpoint(spec.clone())]);
    matched.try_acquire().unwrap().record(Outcome::ConnectFailed);
    assert_eq!(drained(&router).await, [""; 0]);

    let lease = matched.try_acquire().unwrap();
    assert!(matched.try_acquire().is_none());
    drop(lease);
    assert_eq!(drained(&router).await, ["e"]);
    router.replace([function("f"), Change::PutEndpoint(spec)]);
    assert!(matched.try_acquire().is_none());
    assert_eq!(drained(&router).await, ["e"]);
}

#[tokio::test(start_paused = true)]
async fn weighted_routes_report_calls_by_target() {
    let (router, _) = cold_router(Limits::default());
    apply(&router, [function("g"), endpoint("e", 1), route("/w", |spec| spec.targets.push((name("g"), 0)))]);
    let lease = || router.route("GET", "", "/w").unwrap().try_acquire().unwrap();
    for (status, millis) in [(200, 1), (500, 1), (404, 300)] {
        let elapsed = Duration::from_millis(millis);
        lease().record(Outcome::Responded { status: status.try_into().unwrap(), elapsed });
    }
    lease().record(Outcome::Failed);
    lease().record(Outcome::TimedOut);

    let calls: Vec<_> = collect_reports(&router).await.into_iter().flat_map(|report| report.calls).collect();
    let [target] = &calls[..] else { panic!("{calls:?}") };
    assert_eq!((&*target.route, target.function.name()), ("/w", "f"));
    assert_eq!((target.calls, target.errors, target.failures), (5, 4, 3));
    let latencies: Vec<_> =
        target.latencies.iter().map(|bucket| (bucket.from.as_micros(), bucket.calls)).collect();
    assert_eq!(latencies, [(960, 2), (294_912, 1), (15 << 28, 1)]);
}
