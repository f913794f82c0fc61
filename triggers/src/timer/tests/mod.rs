//! Timers on a paused clock, through restarts, edits and lost replies.

mod crashes;
mod manual;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use fissile_durable::Clock;
use fissile_invoke::{FunctionResponse, Invocation, InvokeError, Invoker};
use fissile_resources::{
    Condition, Error, FunctionReference, Kind, Query, RetrySpec, Store,
    store::{Backend, Changes, Deletion, Listing, Mode},
};
use fissile_work::Settings;
use serde_json::Value;
use tempfile::TempDir;
use tokio::{task::JoinHandle, time::Instant};

use super::*;
use crate::testing::{RecordingInvoker, condition, dispatcher, sleep_seconds, stored_items, work_on_disk};

/// One trigger, a dispatcher, and a wall clock that starts half a second after its creation.
struct TimerFixture {
    store: Store,
    recorder: Arc<RecordingInvoker>,
    created: Timestamp,
    work: Work,
    dispatcher: JoinHandle<()>,
    skew_seconds: Arc<AtomicI64>,
    _folder: TempDir,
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
        let clock = Clock::new(move || {
            created + start.elapsed() + SignedDuration::from_millis(500 + 1000 * skew.load(Ordering::SeqCst))
        });
        let (work, _folder) = work_on_disk(&store, clock, Settings::default());
        let dispatcher = dispatcher(&work, recorder.clone());
        Self { store, recorder, created, work, dispatcher, skew_seconds, _folder }
    }

    fn daemon(&self) -> JoinHandle<()> {
        tokio::spawn(run_timers(self.work.clone(), CancellationToken::new()))
    }

    /// Runs a daemon that has a durable store of its own, in memory.
    async fn run_in_memory(&self, resources: &Store, seconds: f64) {
        let durable = fissile_durable::Store::in_memory(self.work.store().clock().clone()).unwrap();
        let work = Work::new(durable, resources.clone(), Settings::default());
        let dispatcher = dispatcher(&work, self.recorder.clone());
        tokio::select! {
            () = run_timers(work, CancellationToken::new()) => {}
            () = sleep_seconds(seconds) => dispatcher.abort(),
        }
    }

    /// Has the function take this long to answer, from now on.
    fn slow_down(&mut self, seconds: f64) {
        self.dispatcher.abort();
        self.dispatcher = dispatcher(&self.work, Arc::new(Slow(self.recorder.clone(), seconds)));
    }

    async fn condition(&self, type_: &str) -> Condition {
        condition::<TimeTrigger>(&self.store, type_).await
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

struct Slow(Arc<RecordingInvoker>, f64);

#[async_trait]
impl Invoker for Slow {
    async fn invoke(&self, call: &Invocation) -> Result<FunctionResponse, InvokeError> {
        let result = self.0.invoke(call).await;
        sleep_seconds(self.1).await;
        result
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
async fn with_stores_in_memory_a_claim_whose_reply_is_lost_fires_once() {
    let fixture = TimerFixture::new("@every 10s", RecordingInvoker::new()).await;
    let store = Store::new(Arc::new(LosesReplies(fixture.store.clone())));
    tokio::join!(fixture.run_in_memory(&store, 35.0), fixture.run_in_memory(&store, 35.0));
    fixture.run_in_memory(&store, 1.0).await;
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

#[tokio::test(start_paused = true)]
async fn calls_do_not_overlap_and_only_the_latest_tick_follows_one() {
    let mut fixture = TimerFixture::new("@every 10s", RecordingInvoker::new()).await;
    fixture.slow_down(24.0);
    fixture.run_and_kill(60.0).await;
    assert_eq!(fixture.ticks(), [10, 30, 50]);
    assert_eq!(fixture.recorder.calls()[0].headers.get("x-fissile-trigger-uid"), None);
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_only_the_status_records_is_not_claimed_again() {
    let fixture = TimerFixture::new("@every 10s", RecordingInvoker::new()).await;
    fixture.run_in_memory(&fixture.store, 11.0).await;
    fixture.run_and_kill(10.0).await;
    assert_eq!(fixture.ticks(), [10, 20]);
    let fired: Timestamp = fixture.condition("Fired").await.last_transition_time.parse().unwrap();
    assert_eq!(fired.duration_since(fixture.created).as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_reported_and_none_of_its_ticks_is_made_up() {
    let fixture = TimerFixture::new("@every 10s", RecordingInvoker::new()).await;
    let daemon = fixture.daemon();
    sleep_seconds(15.0).await;
    fixture.edit(|trigger| trigger.spec.paused = true).await;
    sleep_seconds(25.0).await;
    let scheduled = fixture.condition("Scheduled").await;
    assert_eq!((&*scheduled.status, &*scheduled.reason), ("False", "Paused"));
    assert!(fixture.condition("Ready").await.is_true());

    // This is half a second after a tick.
    fixture.edit(|trigger| trigger.spec.paused = false).await;
    sleep_seconds(1.0).await;
    daemon.abort();
    fixture.run_and_kill(10.0).await;
    assert_eq!(fixture.ticks(), [10, 50]);
}

#[tokio::test(start_paused = true)]
async fn only_a_timer_with_retries_repeats_a_failure_and_leaves_a_dead_letter() {
    let recorder = RecordingInvoker::scripted(|_, _| Err(InvokeError::failed("answered 500")));
    let fixture = TimerFixture::new("@every 1m", recorder).await;
    let _daemon = fixture.daemon();
    sleep_seconds(90.0).await;
    fixture.edit(|trigger| trigger.spec.retry = Some(RetrySpec::default())).await;
    sleep_seconds(60.0).await;
    assert_eq!(fixture.ticks(), [60, 120, 120, 120]);
    assert_eq!(fixture.work.store().dead_jobs(None, None, None, 10).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_tick_waits_for_a_missing_function_and_the_status_says_so_meanwhile() {
    let recorder = RecordingInvoker::scripted(|_, number| match number {
        1..12 => Err(InvokeError::NotFound("no such function".into())),
        _ => Ok(()),
    });
    let fixture = TimerFixture::new("@every 5m", recorder).await;
    let _daemon = fixture.daemon();
    sleep_seconds(625.0).await;
    assert_eq!(fixture.condition("Delivering").await.reason, "FunctionUnavailable");
    sleep_seconds(60.0).await;
    assert_eq!(fixture.ticks(), [vec![300], vec![600; 12]].concat());
    assert_eq!(fixture.condition("Delivering").await.reason, "Delivered");
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_waits_for_the_former_function_holds_up_nothing() {
    let recorder = RecordingInvoker::scripted(|call, _| match &*call.function {
        "f" => Err(InvokeError::NotFound("no such function".into())),
        _ => Ok(()),
    });
    let fixture = TimerFixture::new("@every 30s", recorder).await;
    let _daemon = fixture.daemon();
    sleep_seconds(35.0).await;
    fixture.edit(|trigger| trigger.spec.function_ref.name = "g".into()).await;
    sleep_seconds(30.0).await;
    assert_eq!(fixture.recorder.calls().last().unwrap().function, "g");
    assert_eq!(fixture.ticks().last(), Some(&60));
}
