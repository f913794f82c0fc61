//! Requests that wait for a slot: their order, their limits and their deadlines.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use router_core::{AcquireError, FailureReason, Lease, Outcome, StartFailure};
use tokio::{
    task::{JoinHandle, yield_now},
    time::{Instant, sleep, timeout},
};

use crate::*;

/// Starts a request, and lets it run until it is held.
pub(crate) async fn spawn_waiter(matched: &Match) -> JoinHandle<Result<Lease, AcquireError>> {
    let matched = matched.clone();
    let waiter = tokio::spawn(async move { matched.acquire().await });
    yield_now().await;
    waiter
}

/// How many slots can be taken at once, up to 4.
fn free_slots(matched: &Match) -> usize {
    let leases: Vec<_> = (0..4).filter_map(|_| matched.try_acquire()).collect();
    leases.len()
}

fn failure() -> Change {
    Change::SetFailure(name("f"), Some(StartFailure::new(FailureReason::Specialization, "SyntaxError")))
}

#[tokio::test(start_paused = true)]
async fn a_waiter_wakes_the_moment_its_endpoint_arrives() {
    for delay in [10, 110, 1100].map(Duration::from_millis) {
        let (router, matched) = cold_router(Limits::default());
        let waiter = spawn_waiter(&matched).await;
        sleep(delay).await;
        apply(&router, [endpoint("e", 1)]);
        assert_eq!(waiter.await.unwrap().unwrap().time_held(), delay);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_times_out_at_the_hold_timeout_or_its_own_deadline() {
    let (router, matched) = cold_router(Limits::default());
    let start = Instant::now();
    let error = matched.acquire().await.unwrap_err();
    assert_eq!((error.status().as_u16(), start.elapsed().as_secs()), (504, 120));
    assert_eq!(
        matched.acquire_until(start + Duration::from_secs(123)).await.unwrap_err(),
        AcquireError::TimedOut
    );
    assert_eq!((start.elapsed().as_secs(), router.held()), (123, 0));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_binds_to_endpoints_only_as_their_slots_free() {
    let (router, matched) = cold_router(Limits::default());
    let request = || async {
        let lease = matched.acquire().await.unwrap();
        sleep(Duration::from_millis(1)).await;
        lease.endpoint_id().to_owned()
    };
    let control = async {
        apply(&router, [endpoint("a", 1)]);
        sleep(Duration::from_millis(200)).await;
        apply(&router, [endpoint("b", 1), endpoint("c", 1)]);
    };
    let (served, ()) = tokio::join!(join_all((0..5000).map(|_| request())), control);
    for id in ["a", "b", "c"] {
        let share = served.iter().filter(|served_by| *served_by == id).count();
        assert!((1500..1900).contains(&share), "{id}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_function_can_fill_the_overall_bound() {
    let mut limits = Limits::default();
    limits.held_total = 100;
    let (router, greedy) = cold_router(limits);
    apply(&router, [function("g")]);
    let mut waiters = Vec::new();
    for _ in 0..100 {
        waiters.push(spawn_waiter(&greedy).await);
    }
    assert_eq!(router.held(), 50);
    assert_eq!(waiters.pop().unwrap().await.unwrap().unwrap_err().status(), 429);
    let _neighbour = spawn_waiter(&router.route_internal("/fission-function/g").unwrap()).await;
    assert_eq!(router.held(), 51);
}

#[tokio::test(start_paused = true)]
async fn a_failed_start_fails_waiters_only_when_no_endpoint_is_open() {
    let (router, matched) = cold_router(Limits::default());
    let start = Instant::now();
    apply(&router, [endpoint("e", 1)]);
    let _running = matched.try_acquire().unwrap();
    let waiter = spawn_waiter(&matched).await;
    apply(&router, [failure()]);
    yield_now().await;
    assert!(!waiter.is_finished());

    apply(&router, [drain("e")]);
    assert_eq!(waiter.await.unwrap().unwrap_err().to_string(), "SyntaxError");
    assert_eq!(matched.acquire().await.unwrap_err().status(), 500);
    assert_eq!(start.elapsed(), Duration::ZERO);

    router.replace([function("f")]);
    let waiter = spawn_waiter(&matched).await;
    apply(&router, [Change::RemoveFunction(name("f"))]);
    assert_eq!(waiter.await.unwrap().unwrap_err(), AcquireError::Removed);
}

#[tokio::test(start_paused = true)]
async fn counts_and_queues_survive_updates_and_snapshots() {
    let (router, matched) = cold_router(Limits::default());
    apply(&router, [endpoint("e", 1)]);
    let running = matched.try_acquire().unwrap();
    let waiter = spawn_waiter(&matched).await;
    apply(&router, [drain("e"), endpoint("e", 1), function("f")]);
    router.replace([function("f")]);
    router.next_report().await;
    router.replace([function("f"), route("/f", |_| {}), endpoint("e", 1)]);
    sleep(Duration::from_secs(10)).await;
    assert!(!waiter.is_finished());
    drop(running);
    assert!(waiter.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_ejection_doubles_and_ends_by_itself() {
    let (router, matched) = cold_router(Limits::default());
    apply(&router, [endpoint("e", 1)]);
    let mut pauses = Vec::new();
    for _ in 0..12 {
        let mut lease = matched.acquire().await.unwrap();
        pauses.push(lease.time_held().as_millis());
        lease.record(Outcome::ConnectFailed);
    }
    assert_eq!(pauses, [0, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1000, 1000]);
    apply(&router, [endpoint("other", 1)]);
    assert_eq!(matched.try_acquire().unwrap().endpoint_id(), "other");
}

#[tokio::test(start_paused = true)]
async fn surplus_endpoints_go_idle_unless_the_function_spreads() {
    let (router, matched) = cold_router(Limits::default());
    apply(&router, ["a", "b", "c"].map(|id| endpoint(id, u32::MAX)));
    let share_of_first = || {
        let leases: Vec<_> = (0..300).map(|_| matched.try_acquire().unwrap()).collect();
        leases.iter().filter(|lease| lease.endpoint_id() == leases[0].endpoint_id()).count()
    };
    assert_eq!(share_of_first(), 300);
    let mut spec = FunctionSpec::new(name("f"));
    spec.spread = true;
    apply(&router, [Change::PutFunction(spec)]);
    fastrand::seed(1);
    assert!((95..=105).contains(&share_of_first()));
}

#[tokio::test(start_paused = true)]
async fn tunnels_gather_on_one_instance_and_hold_no_slot() {
    let (router, matched) = cold_router(Limits::default());
    apply(&router, ["b", "a", "c"].map(|id| endpoint(id, 1)));
    let connect = || async {
        let mut lease = matched.acquire().await.unwrap().gather().await;
        sleep(Duration::from_millis(3)).await;
        lease.release_slot();
        lease
    };
    let tunnels = join_all((0..20).map(|_| connect())).await;
    assert!(tunnels.iter().all(|lease| lease.endpoint_id() == "b"));
    assert_eq!(free_slots(&matched), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn under_real_threads_and_cancellations_the_limit_holds_and_nothing_leaks() {
    let (router, matched) = cold_router(Limits::default());
    let running = Arc::new(AtomicU32::new(0));
    apply(&router, [endpoint("a", 1), endpoint("b", 2)]);
    let callers = (0..32_u64).map(|caller| {
        let matched = matched.clone();
        let running = running.clone();
        tokio::spawn(async move {
            for turn in 0..1000 {
                let is_impatient = (caller + turn) % 3 == 0;
                let lease = if is_impatient {
                    tokio::select! {
                        biased;
                        lease = matched.acquire() => lease,
                        () = yield_now() => continue,
                    }
                } else {
                    timeout(Duration::from_secs(60), matched.acquire()).await.expect("a lost wake-up")
                };
                assert!(running.fetch_add(1, SeqCst) < 3);
                yield_now().await;
                running.fetch_sub(1, SeqCst);
                drop(lease.unwrap());
            }
        })
    });
    join_all(callers).await.into_iter().for_each(Result::unwrap);
    assert_eq!(router.held(), 0);
    assert_eq!(free_slots(&matched), 3);
}
