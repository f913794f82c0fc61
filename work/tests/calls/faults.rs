//! Faults of the platform, and targets that are missing.

use fissile_durable::{Enqueue, Write};
use fissile_invoke::{Invocation, InvokeError, RetryPolicy};
use fissile_resources::{Function, FunctionAlias, Resource};
use fissile_work::calls::{Envelope, Lane};
use futures_util::future::join_all;
use serde_json::json;

use crate::fixture::{Answer, Fixture, answer, not_run, pass};

fn not_found() -> Answer {
    Err(InvokeError::NotFound("no route".into()))
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_no_attempts_and_one_call_probes_for_the_backlog() {
    let fixture = Fixture::new(json!({"retry": {"maxAttempts": 1}})).await;
    fixture.router.script(|_| not_run());
    join_all((0..1000).map(|_| fixture.call("f", ""))).await;
    let _daemon = fixture.start();
    pass(600.0).await;
    let tries = fixture.router.calls().len();
    assert!((100..200).contains(&tries), "{tries}");
    assert_eq!(fixture.counts("f").await, [1000, 0, 0, 0]);

    fixture.router.script(|_| answer(200));
    pass(6.1).await;
    assert_eq!(fixture.counts("f").await, [0, 0, 0, 1000]);
    assert_eq!(fixture.router.calls().len(), tries + 1000);
}

#[tokio::test(start_paused = true)]
async fn calls_expire_promptly_during_an_outage() {
    let fixture = Fixture::new(json!({"maxAge": "1m"})).await;
    fixture.router.script(|_| not_run());
    let ids = join_all((0..500).map(|_| fixture.call("f", ""))).await;
    let _daemon = fixture.start();
    pass(30.0).await;
    fixture.call("f", "younger").await;
    pass(36.1).await;
    assert_eq!(fixture.counts("f").await, [1, 0, 500, 0]);
    assert_eq!(fixture.summary(&ids[0]).await, "failed 0 expired");
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_a_router_that_lags_and_dies_with_its_function() {
    let fixture = Fixture::new(json!({})).await;
    fixture.router.script(|_| not_found());
    let id = fixture.call("f", "").await;
    let _daemon = fixture.start();
    pass(60.0).await;
    assert_eq!(fixture.summary(&id).await, "pending 0");

    fixture.work.resources().delete::<Function>("shop", "f").await.unwrap();
    pass(6.1).await;
    assert_eq!(fixture.summary(&id).await, "failed 1 http_4xx");
    assert_eq!(fixture.status(&id).await["cause"], "the function \"f\" doesn't exist");
}

#[tokio::test(start_paused = true)]
async fn only_a_pinned_version_falls_back_to_the_live_function() {
    let fixture = Fixture::new(json!({})).await;
    fixture.router.script(|call| if call.function == "f" { answer(200) } else { not_found() });
    let _daemon = fixture.start();
    let pinned = fixture.call("f:f-v1", "").await;
    pass(0.01).await;
    let explicit = fixture.tick("f:f-v1", "", RetryPolicy::default()).await;
    pass(0.01).await;

    let functions: Vec<String> = fixture.router.calls().into_iter().map(|call| call.function).collect();
    assert_eq!(functions, ["f:f-v1", "f", "f:f-v1"]);
    assert_eq!(fixture.summary(&pinned).await, "succeeded 1");
    assert_eq!(fixture.summary(&explicit).await, "failed 1 http_4xx");
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_alias_has_no_route_does_not_hold_up_its_lane() {
    let fixture = Fixture::new(json!({"maxConcurrency": 1})).await;
    let mut alias = FunctionAlias::named("shop", "f.prod");
    alias.spec.function_name = "f".into();
    alias.spec.version = "f-v1".into();
    fixture.work.resources().create(&alias).await.unwrap();
    fixture.router.script(|call| if call.function == "f" { answer(200) } else { not_found() });

    let envelope =
        Envelope::new(&Invocation::new("shop", "f:prod"), RetryPolicy::default(), std::time::Duration::MAX);
    let enqueue = envelope.enqueue("shop", &Lane::Function("f".into()), "".into());
    fixture.work.store().write(Write::Enqueue(enqueue)).await.unwrap();
    fixture.call("f", "").await;
    let _daemon = fixture.start();
    pass(0.01).await;
    assert_eq!(fixture.counts("f").await, [1, 0, 0, 1]);

    fixture.router.script(|_| answer(200));
    pass(1.0).await;
    assert_eq!(fixture.counts("f").await, [0, 0, 0, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_cannot_start_and_a_damaged_job_let_later_calls_pass() {
    let fixture = Fixture::new(json!({"maxConcurrency": 1})).await;
    fixture.router.script(|call| if call.function == "f" { answer(200) } else { not_run() });
    let damaged = Enqueue::new(&Lane::Function("f".into()).queue("shop"), "not JSON", "body");
    fixture.work.store().write(Write::Enqueue(damaged)).await.unwrap();
    fixture.call("f:f-v1", "").await;
    fixture.call("f", "").await;
    let _daemon = fixture.start();
    pass(1.0).await;
    assert_eq!(fixture.counts("f").await, [1, 0, 1, 1]);
}
