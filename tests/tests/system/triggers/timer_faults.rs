//! A timer's tick, while the platform or its database is killed.

use fissile_test_postgres::Postgres;
use fissile_tests::{Ledger, Platform, Project, assert_has, until};
use serde_json::Value;

use super::reaches;

/// Notes each call's timer and id. With the parameter `hang`, a call's first attempt never ends.
const TICKER: &str = "
import flask, time
def main():
    headers = flask.request.headers
    note(f'tick {headers[\"X-Fission-Timer-Scheduled\"]}')
    is_first = note(f'{headers[\"X-Fission-Timer-Name\"]} {headers[\"X-Fission-Invocation-Id\"]}')
    if is_first and flask.request.args.get('hang'):
        time.sleep(50)
    return ''
";

async fn deploy_ticker(platform: &Platform, ledger: &Ledger) {
    platform.write("ticker.py", ledger.python() + TICKER);
    platform.ok("env create --name py --image fission/python-env --poolsize 1").await;
    platform.ok("fn create --name ticker --env py --code ticker.py").await;
}

/// Waits until the timer's oldest call is in this state, and gives it.
async fn oldest_call(platform: &Platform, timer: &str, state: &str) -> Value {
    until(&format!("a call of {timer} to be {state}"), async || {
        let history = platform.json(&format!("timer history --name {timer}")).await;
        let oldest = history.as_array().unwrap().last().filter(|call| call["state"] == state);
        oldest.cloned().ok_or(history.to_string())
    })
    .await
}

#[tokio::test]
async fn a_tick_that_had_not_begun_survives_a_kill() {
    let ledger = Ledger::start();
    let mut platform = Platform::start().await;
    // The tick can't begin, because its function doesn't exist yet. Once it has waited for ten seconds, its
    // attempts are far enough apart for the kill to fall between two.
    platform.ok("timer create --name early --function ticker --cron '@every 1s'").await;
    reaches(&platform, "timer get --name early", "Delivering", "FunctionUnavailable").await;
    let waiting = oldest_call(&platform, "early", "pending").await;
    platform.restart().await;

    deploy_ticker(&platform, &ledger).await;
    let id = waiting["invocationId"].as_str().unwrap();
    let runs = until("the tick", async || ledger.counts("early ").get(id).copied().ok_or("not run")).await;
    assert_eq!(runs, 1);
    reaches(&platform, "timer get --name early", "Delivering", "Delivered").await;
}

#[tokio::test]
async fn a_call_that_had_begun_is_repeated_after_a_kill_only_with_retries() {
    let ledger = Ledger::start();
    let mut platform = Platform::start().await;
    deploy_ticker(&platform, &ledger).await;
    for (name, attempts) in [("once", 0), ("retried", 2)] {
        let flags = format!("--cron @yearly --subpath '/?hang=1' --max-attempts {attempts}");
        platform.ok(&format!("timer create --name {name} --function ticker {flags}")).await;
        platform.ok(&format!("timer run --name {name}")).await;
        until("the call to begin", async || ledger.counts(name).into_keys().next().ok_or(name)).await;
    }
    platform.restart().await;

    assert_eq!(oldest_call(&platform, "once", "failed").await["reason"], "Interrupted");
    oldest_call(&platform, "retried", "succeeded").await;
    assert_eq!(Vec::from_iter(ledger.counts("once ").into_values()), [1]);
    assert_eq!(Vec::from_iter(ledger.counts("retried ").into_values()), [2]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn ticks_wait_while_the_database_is_away_and_none_runs_twice() {
    let ledger = Ledger::start();
    let mut database = Postgres::start();
    let platform =
        Platform::start_in(Project::default(), &format!("--database-url {}", database.url())).await;
    deploy_ticker(&platform, &ledger).await;
    platform.ok("timer create --name pulse --function ticker --cron '@every 1s'").await;
    reaches(&platform, "timer get --name pulse", "Delivering", "Delivered").await;

    database.kill();
    let message = reaches(&platform, "timer get --name pulse", "Ready", "StoreUnavailable").await;
    assert_has(&message, &["the durable store is unavailable"]);
    assert_has(&platform.fails("timer run --name pulse").await, &["503"]);

    let before = ledger.counts("tick ").len();
    database.restart();
    reaches(&platform, "timer get --name pulse", "Ready", "CronRegistered").await;
    until("more ticks", async || (ledger.counts("tick ").len() >= before + 3).then_some(()).ok_or(before))
        .await;
    let ticks = ledger.counts("tick ");
    assert!(ticks.values().all(|runs| *runs == 1), "{ticks:?}");
}
