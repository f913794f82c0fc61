//! Timers on a paused clock, through restarts, edits and lost replies.

use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use fissile_resources::{
    FunctionReference, Kind, Query,
    store::{Backend, Changes, Deletion, Listing, Mode},
};
use serde_json::Value;
use tokio::{task::JoinHandle, time::Instant};

use super::*;
use crate::testing::{RecordingInvoker, condition, sleep_seconds};

/// One trigger, and a wall clock that starts half a second after its creation.
struct TimerFixture {
    store: Store,
    recorder: Arc<RecordingInvoker>,
    created: Timestamp,
    clock: WallClock,
    skew_seconds: Arc<AtomicI64>,
}

impl TimerFixture {
    async fn new(cron: &str, recorder: Arc<RecordingInvoker>) -> Self {
        let store = Store::in_memory();
        let mut trigger = TimeTrigger::named("default", "t");
        trigger.spec.cron = cron.into();
        trigger.spec.function_ref = FunctionReference::named("f");
        let created = store.create(&trigger).await.unwrap().created().unwrap();
        let start = Instant::now();
        let skew_seconds = Arc::new(AtomicI64::new(0));
        let skew = skew_seconds.clone();
        let clock = Arc::new(move || {
            created + start.elapsed() + SignedDuration::from_millis(500 + 1000 * skew.load(Ordering::SeqCst))
        });
        Self { store, recorder, created, clock, skew_seconds }
    }

    fn daemon(&self) -> JoinHandle<()> {
        tokio::spawn(run_timers_with_clock(
            self.clock.clone(),
            self.store.clone(),
            self.recorder.clone(),
            CancellationToken::new(),
        ))
    }

    async fn run_and_kill(&self, seconds: f64) {
        let daemon = self.daemon();
        sleep_seconds(seconds).await;
        daemon.abort();
    }

    async fn edit(&self, edit: impl FnMut(&mut TimeTrigger) + Send) {
        self.store.update("default", "t", edit).await.unwrap();
    }

    /// The scheduled time of each call, in seconds since creation.
    fn ticks(&self) -> Vec<i64> {
        let scheduled = |call: &Invocation| {
            call.headers["x-fission-timer-scheduled"].to_str().unwrap().parse::<Timestamp>()
        };
        self.recorder
            .calls()
            .iter()
            .map(|call| scheduled(call).unwrap().duration_since(self.created).as_secs())
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn two_daemons_fire_each_tick_once() {
    let fixture = TimerFixture::new("* * * * * *", RecordingInvoker::new()).await;
    tokio::join!(fixture.run_and_kill(5.0), fixture.run_and_kill(5.0));
    assert_eq!(fixture.ticks(), [1, 2, 3, 4, 5]);
    assert!(condition::<TimeTrigger>(&fixture.store, "Ready").await.is_true());
}

/// A store that carries out each write of a status, and then reports a failure.
struct LosesReplies(Store);

#[async_trait]
impl Backend for LosesReplies {
    async fn replace_status(&self, kind: Kind, object: Value, mode: Mode) -> Result<Value, Error> {
        self.0.raw().replace_status(kind, object, mode).await?;
        Err(Error::Unavailable("the connection broke".into()))
    }

    async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value, Error> {
        self.0.raw().get(kind, namespace, name).await
    }

    async fn list(&self, kind: Kind, query: &Query) -> Result<Listing, Error> {
        self.0.raw().list(kind, query).await
    }

    async fn watch(&self, kind: Kind, query: &Query, after: &str) -> Result<Changes, Error> {
        self.0.raw().watch(kind, query, after).await
    }

    async fn create(&self, _: Kind, _: Value, _: Mode) -> Result<Value, Error> {
        panic!("a timer writes only statuses")
    }

    async fn replace(&self, _: Kind, _: Value, _: Mode) -> Result<Value, Error> {
        panic!("a timer writes only statuses")
    }

    async fn delete(&self, _: Kind, _: &str, _: &str, _: &Deletion) -> Result<(), Error> {
        panic!("a timer writes only statuses")
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_whose_reply_is_lost_fires_once() {
    let mut fixture = TimerFixture::new("@every 10s", RecordingInvoker::new()).await;
    fixture.store = Store::new(Arc::new(LosesReplies(fixture.store.clone())));
    tokio::join!(fixture.run_and_kill(35.0), fixture.run_and_kill(35.0));
    assert_eq!(fixture.ticks(), [10, 20, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_just_after_a_tick_does_not_repeat_it() {
    let fixture = TimerFixture::new("* * * * * *", RecordingInvoker::new()).await;
    for seconds in [0.502, 1.0, 1.0, 0.1] {
        fixture.run_and_kill(seconds).await;
    }
    assert_eq!(fixture.ticks(), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_set_back_repeats_nothing() {
    let fixture = TimerFixture::new("* * * * * *", RecordingInvoker::new()).await;
    let step_back = async {
        sleep_seconds(3.0).await;
        fixture.skew_seconds.store(-2, Ordering::SeqCst);
    };
    tokio::join!(fixture.run_and_kill(4.0), step_back);
    fixture.run_and_kill(3.0).await;
    assert_eq!(fixture.ticks(), [1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn every_keeps_its_count_across_restarts() {
    let fixture = TimerFixture::new("@every 10s", RecordingInvoker::new()).await;
    for _ in 0..6 {
        fixture.run_and_kill(7.0).await;
    }
    assert_eq!(fixture.ticks(), [10, 20, 30, 40]);
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_missed_tick_is_made_up() {
    let fixture = TimerFixture::new("@every 10s", RecordingInvoker::new()).await;
    fixture.run_and_kill(11.0).await;
    sleep_seconds(44.0).await;
    fixture.run_and_kill(6.0).await;
    assert_eq!(fixture.ticks(), [10, 50, 60]);
}

#[tokio::test(start_paused = true)]
async fn a_tick_missed_by_over_a_minute_is_skipped() {
    let fixture = TimerFixture::new("@every 5m", RecordingInvoker::new()).await;
    fixture.run_and_kill(1.0).await;
    sleep_seconds(360.0).await;
    fixture.run_and_kill(300.0).await;
    assert_eq!(fixture.ticks(), [600]);
}

#[tokio::test(start_paused = true)]
async fn edits_apply_and_deletion_stops_it() {
    let fixture = TimerFixture::new("@every 30s", RecordingInvoker::new()).await;
    let _daemon = fixture.daemon();
    sleep_seconds(25.0).await;
    fixture.edit(|trigger| trigger.spec.cron = "@every 10s".into()).await;
    sleep_seconds(10.0).await;
    fixture
        .edit(|trigger| {
            trigger.spec.function_ref.name = "g".into();
            trigger.spec.method = "PUT".into();
            trigger.spec.subpath = "/a?b".into();
        })
        .await;
    sleep_seconds(10.0).await;
    fixture.store.delete::<TimeTrigger>("default", "t").await.unwrap();
    sleep_seconds(100.0).await;
    assert_eq!(fixture.ticks(), [30, 40]);
    let calls = fixture.recorder.calls();
    let targets: Vec<_> =
        calls.iter().map(|call| format!("{} {}{}", call.method, call.function, call.subpath)).collect();
    assert_eq!(targets, ["POST f/", "PUT g/a?b"]);
    assert_eq!(calls[0].headers["x-fission-timer-name"], "t");
}

#[tokio::test(start_paused = true)]
async fn only_a_call_that_never_ran_is_retried() {
    let recorder = RecordingInvoker::scripted(|_, number| match number {
        0 | 1 => Err(InvokeError::NotRun("no route".into())),
        2 => Err(InvokeError::Interrupted("reset".into())),
        _ => Err(InvokeError::failed("answered 500")),
    });
    let fixture = TimerFixture::new("@every 10s", recorder).await;
    fixture.run_and_kill(25.0).await;
    assert_eq!(fixture.ticks(), [10, 10, 10, 20]);
    assert_eq!(condition::<TimeTrigger>(&fixture.store, "Delivering").await.message, "answered 500");
}

#[tokio::test(start_paused = true)]
async fn a_bad_schedule_is_reported() {
    let fixture = TimerFixture::new("61 * * * *", RecordingInvoker::new()).await;
    fixture.run_and_kill(1.0).await;
    let scheduled = condition::<TimeTrigger>(&fixture.store, "Scheduled").await;
    assert_eq!((&*scheduled.status, &*scheduled.reason), ("False", "InvalidCron"));
}

#[tokio::test(start_paused = true)]
async fn a_timer_calls_the_alias_that_it_names() {
    let fixture = TimerFixture::new("@every 10s", RecordingInvoker::new()).await;
    fixture.edit(|trigger| trigger.spec.function_ref.alias = "prod".into()).await;
    fixture.run_and_kill(15.0).await;
    let called: Vec<_> = fixture.recorder.calls().into_iter().map(|call| call.function).collect();
    assert_eq!(called, ["f:prod"]);
}
