use std::collections::BTreeSet;

use fissile_tests::{Platform, assert_has, until};

use super::{deploy, logged, reaches};

async fn ticks(platform: &Platform, count: usize, ending: &str) -> Vec<String> {
    until("ticks", async || {
        let mut lines = logged(platform, "heartbeat").await;
        lines.retain(|line| line.contains("tick of pulse") && line.ends_with(ending));
        if lines.len() >= count { Ok(lines) } else { Err(lines) }
    })
    .await
}

#[tokio::test]
async fn the_example_fires_and_follows_edits() {
    let platform = Platform::start().await;
    deploy(&platform, "timer").await;
    platform.ok("timer wait --name pulse").await;
    ticks(&platform, 1, "POST /").await;
    let updated = platform.ok("timer update --name pulse --method put --subpath '/a b?c=d'").await;
    assert_has(&updated, &["trigger 'pulse' updated", "Next 1 invocation"]);
    ticks(&platform, 1, "PUT /a%20b?c=d").await;
    platform.ok("timer update --name pulse --function gone").await;
    platform.write("fail.sh", "exit 1");
    platform.ok("fn create --name gone --env timer-example --code fail.sh").await;
    assert_has(&reaches(&platform, "timer get --name pulse", "Delivering", "FunctionFailed").await, &["500"]);
}

#[tokio::test]
async fn no_tick_fires_twice_across_kills() {
    let mut platform = Platform::start().await;
    let record = platform.path("ticks");
    platform.write("tick.sh", format!("echo $HTTP_X_FISSION_TIMER_SCHEDULED >> '{}'", record.display()));
    platform.ok("env create --name sh --image fission/binary-env --poolsize 1").await;
    platform.ok("fn create --name tick --env sh --code tick.sh").await;
    platform.ok("timer create --name tick --function tick --cron '* * * * * *'").await;
    let fired = || std::fs::read_to_string(&record).unwrap_or_default();
    for _ in 0..4 {
        let before = fired();
        until("a tick", async || (fired() != before).then_some(()).ok_or("none yet")).await;
        platform.restart().await;
    }
    let fired = fired();
    assert_eq!(fired.lines().collect::<BTreeSet<_>>().len(), fired.lines().count(), "{fired}");
}

#[tokio::test]
async fn a_timer_is_paused_run_by_hand_and_resumed() {
    let platform = Platform::start().await;
    platform.write("tick.sh", "echo \"manual=$HTTP_X_FISSILE_TIMER_MANUAL of $HTTP_X_FISSION_TIMER_NAME\"");
    platform.ok("env create --name sh --image fission/binary-env --poolsize 1").await;
    platform.ok("fn create --name tick --env sh --code tick.sh").await;
    platform.ok("timer create --name report --function tick --cron @yearly --max-attempts 4").await;
    assert_eq!(platform.json("timer get --name report").await["spec"]["retry"]["maxAttempts"], 4);

    assert_has(&platform.ok("timer pause --name report").await, &["trigger 'report' paused"]);
    platform.ok("timer update --name report --cron '@every 1s' --max-attempts 0").await;
    assert!(platform.json("timer get --name report").await["spec"]["retry"].is_null());
    reaches(&platform, "timer get --name report", "Scheduled", "Paused").await;
    assert_has(&platform.ok("timer list").await, &["(Paused)"]);

    assert_has(&platform.ok("timer run --name report --wait").await, &["manual=true of report"]);
    let history = platform.ok("timer history --name report").await;
    assert_has(&history, &["manual", "succeeded", "200", "asyncinv/"]);
    assert_eq!(history.lines().count(), 2, "{history}");
    assert_has(&platform.fails("timer run --name other").await, &["no timer \"other\""]);

    platform.ok("timer resume --name report").await;
    until("a tick", async || {
        let history = platform.json("timer history --name report").await;
        (history[0]["manual"] == false).then_some(()).ok_or(history)
    })
    .await;
}
