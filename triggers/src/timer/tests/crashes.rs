//! A daemon that dies at each step of a tick.

use super::*;

/// The tick at 10 seconds is queued, and the daemon has died before beginning it.
async fn with_a_queued_tick() -> TimerFixture {
    let fixture = TimerFixture::new("@every 10s", RecordingInvoker::new()).await;
    fixture.dispatcher.abort();
    fixture.run_and_kill(11.0).await;
    assert!(fixture.ticks().is_empty());
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_had_not_begun_runs_after_the_restart() {
    let fixture = with_a_queued_tick().await;
    sleep_seconds(200.0).await;
    dispatcher(&fixture.work, fixture.recorder.clone());
    fixture.run_and_kill(10.0).await;
    assert_eq!(fixture.ticks(), [10, 210, 220]);
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_has_waited_too_long_is_given_up() {
    let fixture = with_a_queued_tick().await;
    sleep_seconds(300.0).await;
    dispatcher(&fixture.work, fixture.recorder.clone());
    fixture.run_and_kill(1.0).await;
    assert_eq!(fixture.ticks(), [310]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_or_a_deletion_while_no_daemon_leads_cancels_the_tick() {
    for deletes in [false, true] {
        let fixture = with_a_queued_tick().await;
        if deletes {
            fixture.store.delete::<TimeTrigger>("default", "t").await.unwrap();
        } else {
            fixture.edit(|trigger| trigger.spec.paused = true).await;
        }
        dispatcher(&fixture.work, fixture.recorder.clone());
        sleep_seconds(5.0).await;
        assert!(fixture.ticks().is_empty());

        // A paused timer keeps its record, and the cancelled tick in its history.
        fixture.run_and_kill(1.0).await;
        assert_eq!(stored_items(&fixture.work).await, if deletes { 0 } else { 2 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_had_begun_is_repeated_only_with_retries() {
    for (retry, expected) in [(None, &[60, 120][..]), (Some(RetrySpec::default()), &[60, 60, 120])] {
        let mut fixture = TimerFixture::new("@every 1m", RecordingInvoker::new()).await;
        fixture.edit(|trigger| trigger.spec.retry = retry.clone()).await;
        fixture.slow_down(1000.0);
        fixture.run_and_kill(61.0).await;
        fixture.slow_down(0.0);
        fixture.run_and_kill(60.0).await;
        assert_eq!(fixture.ticks(), expected);
    }
}
