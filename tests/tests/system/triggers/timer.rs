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
