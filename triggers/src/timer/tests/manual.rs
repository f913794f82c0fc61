//! Calls that somebody asks for, and the history.

use axum::extract::{Path, State};
use fissile_work::api::{Caller, Refusal};
use http::StatusCode;

use super::*;

fn path(name: &str) -> Path<(String, String)> {
    Path(("default".into(), name.into()))
}

impl TimerFixture {
    async fn run_now(&self) -> Result<StatusCode, Refusal> {
        Ok(routes::run(State(self.work.clone()), Caller::Administrator, path("t")).await?.status())
    }

    /// Each call's state, and whether it is manual.
    async fn history(&self) -> Vec<String> {
        let history = routes::history(State(self.work.clone()), Caller::Administrator, path("t")).await;
        let history = serde_json::to_value(history.unwrap().0).unwrap();
        let describe = |call: &Value| format!("{} {}", call["state"].as_str().unwrap(), call["manual"]);
        history["calls"].as_array().unwrap().iter().map(describe).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_timer_runs_on_request_until_ten_calls_wait() {
    let mut fixture = TimerFixture::new("@every 1s", RecordingInvoker::new()).await;
    fixture.edit(|trigger| trigger.spec.paused = true).await;
    fixture.slow_down(5.0);
    assert_eq!(fixture.run_now().await, Ok(StatusCode::ACCEPTED));
    sleep_seconds(1.0).await;

    let answers = futures_util::future::join_all((0..12).map(|_| fixture.run_now())).await;
    let refusals: Vec<_> =
        answers.into_iter().filter_map(Result::err).map(|refusal| refusal.status).collect();
    assert_eq!(refusals, [StatusCode::TOO_MANY_REQUESTS; 2]);
    assert_eq!(fixture.history().await, [vec!["pending true"; 10], vec!["running true"]].concat());

    fixture.run_and_kill(60.0).await;
    assert_eq!(fixture.history().await, ["succeeded true"; 11]);
    assert_eq!(fixture.recorder.calls()[0].headers["x-fissile-timer-manual"], "true");
    assert!(fixture.condition("Delivering").await.is_true());
}

#[tokio::test(start_paused = true)]
async fn only_an_administrator_runs_a_timer_and_only_one_that_exists() {
    let fixture = TimerFixture::new("@every 1h", RecordingInvoker::new()).await;
    let function = Caller::Function { namespace: "default".into(), name: "f".into() };
    for (caller, name, status) in
        [(function, "t", 403), (Caller::Administrator, "other", 404), (Caller::Administrator, "../t", 400)]
    {
        let refusal = routes::run(State(fixture.work.clone()), caller, path(name)).await.unwrap_err();
        assert_eq!(refusal.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn the_history_keeps_twenty_calls_and_a_new_timer_of_that_name_has_none_of_them() {
    let mut fixture = TimerFixture::new("@every 1s", RecordingInvoker::new()).await;
    let _daemon = fixture.daemon();
    sleep_seconds(30.0).await;
    assert_eq!(fixture.history().await, ["succeeded false"; 20]);
    assert_eq!(stored_items(&fixture.work).await, 21);

    // One call of the old timer ends after the new one has been made.
    fixture.slow_down(10.0);
    sleep_seconds(2.0).await;
    let mut successor = TimeTrigger::named("default", "t");
    successor.spec = fixture.store.get::<TimeTrigger>("default", "t").await.unwrap().spec;
    successor.spec.cron = "@every 1h".into();
    fixture.store.delete::<TimeTrigger>("default", "t").await.unwrap();
    fixture.store.create(&successor).await.unwrap();
    sleep_seconds(20.0).await;
    assert_eq!(fixture.history().await, [""; 0]);
    assert_eq!(fixture.condition("Delivering").await, Condition::default());
}

#[tokio::test(start_paused = true)]
async fn the_history_says_why_a_call_waits() {
    let broken = RecordingInvoker::scripted(|_, _| Err(InvokeError::NotRun("it doesn't load".into())));
    let fixture = TimerFixture::new("@every 1h", broken).await;
    fixture.run_now().await.unwrap();
    sleep_seconds(3.0).await;

    let history = routes::history(State(fixture.work.clone()), Caller::Administrator, path("t")).await;
    let call = &serde_json::to_value(history.unwrap().0).unwrap()["calls"][0];
    assert_eq!(call["state"], "pending");
    assert!(call["cause"].as_str().unwrap().contains("it doesn't load"), "{call}");
}
