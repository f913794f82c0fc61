//! The lanes of timers and watches.

use std::time::Duration;

use fissile_durable::Name;
use fissile_invoke::RetryPolicy;
use fissile_work::calls::{CallRecord, Condition};
use serde_json::json;

use crate::fixture::{Fixture, answer, not_run, pass};

fn patient() -> RetryPolicy {
    RetryPolicy { backoff_base: Duration::from_secs(60), jitter: false, ..RetryPolicy::default() }
}

fn once() -> RetryPolicy {
    RetryPolicy { max_attempts: 1, at_most_once: true, ..RetryPolicy::default() }
}

async fn history(fixture: &Fixture) -> Vec<(Condition, u32)> {
    let events = fixture.work.store().events(&Name::new("shop", "timer/t"), 0, 100).await.unwrap();
    let records = events.iter().map(|event| serde_json::from_slice::<CallRecord>(&event.body).unwrap());
    records.map(|record| (record.condition, record.attempts)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_never_overtaken_and_crashes_do_not_reset_its_attempts() {
    let fixture = Fixture::new(json!({})).await;
    fixture.router.script(|call| answer(if call.body == "bad" { 500 } else { 200 }));
    fixture.tick("f", "bad", patient()).await;
    fixture.tick("f", "good", patient()).await;
    for _ in 0..5 {
        let daemons = [fixture.start(), fixture.start()];
        pass(41.0).await;
        for daemon in daemons {
            daemon.kill().await;
        }
    }
    assert_eq!(fixture.router.bodies(), ["bad", "bad", "bad", "good"]);
    assert_eq!(fixture.router.seconds(), [0, 60, 180, 180]);
    assert_eq!(history(&fixture).await, [(Condition::RetriesExhausted, 3), (Condition::Success, 1)]);
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_call_that_waits_for_its_retry_frees_the_lane() {
    let fixture = Fixture::new(json!({})).await;
    fixture.router.script(|call| answer(if call.body == "bad" { 500 } else { 200 }));
    let id = fixture.tick("f", "bad", patient()).await;
    fixture.tick("f", "good", patient()).await;
    let _daemon = fixture.start();
    pass(1.0).await;
    assert_eq!(fixture.summary(&id).await, "pending 1");
    assert_eq!(fixture.status(&id).await["nextAttemptAt"], "2030-01-01T00:01:00Z");

    fixture.admin(&format!("DELETE /v1/async/invocations/{id}")).await;
    pass(0.01).await;
    assert_eq!(fixture.router.bodies(), ["bad", "good"]);
    assert!(history(&fixture).await.contains(&(Condition::Cancelled, 1)));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_runs_at_most_once_is_not_repeated_after_a_crash_or_a_stop() {
    let fixture = Fixture::new(json!({})).await;
    fixture.tick("f", "sleep 100", once()).await;
    fixture.tick("f", "sleep 200", once()).await;
    let daemon = fixture.start();
    pass(1.0).await;
    daemon.kill().await;
    let daemon = fixture.start();
    pass(20.0).await;
    daemon.stop().await;
    let _daemon = fixture.start();
    pass(20.0).await;
    assert_eq!(fixture.router.bodies(), ["sleep 100", "sleep 200"]);
    assert_eq!(history(&fixture).await, [(Condition::Interrupted, 1); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_has_not_run_survives_a_crash_although_it_runs_at_most_once() {
    let fixture = Fixture::new(json!({})).await;
    fixture.router.script(|_| not_run());
    fixture.tick("f", "first", once()).await;
    fixture.tick("f", "second", once()).await;
    let daemon = fixture.start();
    pass(30.0).await;
    daemon.kill().await;
    assert!(fixture.router.bodies().iter().all(|body| body == "first"));

    fixture.router.script(|_| answer(200));
    let _daemon = fixture.start();
    pass(0.01).await;
    assert_eq!(history(&fixture).await, [(Condition::Success, 1); 2]);
}
