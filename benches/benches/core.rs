//! router-core alone: matching, route changes, leases and holding.

#![allow(missing_docs, reason = "criterion's macros make public items")]

use std::{
    hint::black_box,
    net::SocketAddr,
    time::{Duration, Instant},
};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use router_core::{AliasSpec, Change, EndpointSpec, FunctionName, FunctionSpec, Match, RouteSpec, Router};

const ROUTE_COUNTS: [usize; 3] = [10, 1000, 100_000];

fn function() -> FunctionName {
    FunctionName::new("default", "hello")
}

fn endpoint(slots: u32) -> Change {
    let mut spec = EndpointSpec::new("e", function(), SocketAddr::from(([127, 0, 0, 1], 9)));
    spec.slots = slots;
    Change::PutEndpoint(spec)
}

fn route(number: usize, last_segment: &str) -> Change {
    Change::PutRoute(RouteSpec::new(
        format!("default/r{number}"),
        format!("/api/service{number}/{last_segment}"),
        function(),
    ))
}

fn router(routes: usize, last_segment: &str, slots: u32) -> Router {
    let router = Router::new();
    let mut snapshot = vec![Change::PutFunction(FunctionSpec::new(function())), endpoint(slots)];
    snapshot.extend((0..routes).map(|number| route(number, last_segment)));
    assert_eq!(router.replace(snapshot), []);
    router
}

fn matching(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("match_and_lease");
    // Ten busy routes stay in the CPU's cache. Scattered requests, over all routes, don't.
    for (name, last_segment, scattered) in [
        ("static", "42", false),
        ("scattered", "42", true),
        ("template", "{id}", false),
        ("regex", "{id:[0-9]+}", false),
    ] {
        for routes in ROUTE_COUNTS {
            let router = router(routes, last_segment, 1);
            let mut rng = fastrand::Rng::with_seed(1);
            let requests = if scattered { routes } else { 10 };
            let paths: Vec<_> =
                (0..requests).map(|_| format!("/api/service{}/42", rng.usize(..routes))).collect();
            let mut paths = paths.iter().cycle();
            group.bench_function(BenchmarkId::new(name, routes), |bencher| {
                bencher.iter(|| {
                    let matched = router.route("GET", "example.com", paths.next().unwrap()).unwrap();
                    matched.try_acquire().unwrap()
                });
            });
        }
    }
}

/// An alias is bound when its route is put, so these two should take the same time.
fn aliasing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("match_and_lease_through");
    let alias = FunctionName::new("default", "hello:prod");
    for (name, target) in [("function", function()), ("alias", alias.clone())] {
        let router = router(1000, "42", 1);
        router.apply([
            Change::PutAlias(AliasSpec::new(alias.clone(), function())),
            Change::PutRoute(RouteSpec::new("default/hello", "/hello", target)),
        ]);
        group.bench_function(name, |bencher| {
            bencher.iter(|| router.route("GET", "example.com", "/hello").unwrap().try_acquire().unwrap());
        });
    }
}

fn changing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("route_change");
    for routes in ROUTE_COUNTS {
        let router = router(routes, "42", 1);
        let mut rng = fastrand::Rng::with_seed(1);
        group.bench_function(BenchmarkId::from_parameter(routes), |bencher| {
            bencher.iter(|| {
                let number = rng.usize(..routes);
                let last_segment = if rng.bool() { "42" } else { "43" };
                router.apply([route(number, last_segment)])
            });
        });
    }
}

fn leasing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("lease_and_release");
    let matched = router(1, "42", u32::MAX).route("GET", "", "/api/service0/42").unwrap();
    let contending_threads = std::thread::available_parallelism().map_or(2, usize::from).max(2);
    for (name, threads) in [("alone", 1), ("contended", contending_threads)] {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|leases| time_leases(&matched, threads, leases));
        });
    }
}

/// How long `threads` threads take to each take and free `leases` slots.
fn time_leases(matched: &Match, threads: usize, leases: u64) -> Duration {
    let start = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                for _ in 0..leases {
                    drop(black_box(matched.try_acquire().unwrap()));
                }
            });
        }
    });
    start.elapsed()
}

fn holding(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("hold_to_release");
    let tokio_runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for waiters in [1, 10, 100, 1000, 10_000] {
        let router = router(1, "42", 0);
        let matched = router.route("GET", "", "/api/service0/42").unwrap();
        let round = || tokio_runtime.block_on(time_to_empty_queue(&router, &matched, waiters));

        group.throughput(Throughput::Elements(waiters as u64));
        group.bench_function(BenchmarkId::from_parameter(waiters), |bencher| {
            bencher.iter_custom(|rounds| (0..rounds).map(|_| round()).sum());
        });
    }
}

/// From the grant of one slot until every waiter has had it and let it go.
async fn time_to_empty_queue(router: &Router, matched: &Match, waiters: usize) -> Duration {
    let mut tasks = Vec::with_capacity(waiters);
    for _ in 0..waiters {
        let matched = matched.clone();
        tasks.push(tokio::spawn(async move { drop(matched.acquire().await.unwrap()) }));
    }
    while router.held() < waiters {
        tokio::task::yield_now().await;
    }

    let start = Instant::now();
    router.apply([endpoint(1)]);
    for task in tasks {
        task.await.unwrap();
    }
    let elapsed = start.elapsed();

    // The next round starts with no slot, and with no notices left over for the reporter.
    router.apply([endpoint(0)]);
    router.next_report().await;
    elapsed
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    targets = matching, aliasing, changing, leasing, holding
}
criterion_main!(benches);
