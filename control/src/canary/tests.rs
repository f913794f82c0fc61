//! Canaries against an in-memory store, on a paused clock.

use std::time::Duration;

use fissile_protocol::feed::{FunctionName, RouteCalls};
use fissile_resources::{CanaryConfig, Function, FunctionReference, HttpTrigger, Resource, Store};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::rollout::ROLLING_BACK;
use super::{CanaryTraffic, run};

struct Fixture {
    store: Store,
    traffic: CanaryTraffic,
    daemon: Option<DropGuard>,
}

fn config(name: &str, increment: i64) -> CanaryConfig {
    let mut config = CanaryConfig::named("default", name);
    let spec = &mut config.spec;
    spec.trigger = "route".into();
    spec.old_function = "old".into();
    spec.new_function = "new".into();
    spec.weight_increment = increment;
    spec.duration = "1m".into();
    spec.failure_threshold = 10;
    config
}

impl Fixture {
    async fn new(increment: i64) -> Self {
        let store = Store::in_memory();
        let mut trigger = HttpTrigger::named("default", "route");
        trigger.spec.function_ref =
            FunctionReference::weighted([("old".into(), 100), ("new".into(), 0)].into());
        store.create(&trigger).await.unwrap();
        for function in ["old", "new"] {
            store.create(&Function::named("default", function)).await.unwrap();
        }
        store.create(&config("c", increment)).await.unwrap();
        let mut fixture = Self { store, traffic: CanaryTraffic::default(), daemon: None };
        fixture.restart().await;
        fixture
    }

    async fn restart(&mut self) {
        let stop = CancellationToken::new();
        self.traffic = CanaryTraffic::default();
        self.daemon = Some(stop.clone().drop_guard());
        tokio::spawn(run(self.store.clone(), self.traffic.clone(), stop));
        sleep(Duration::from_secs(1)).await;
    }

    /// Lets one interval pass, with this traffic to the new function and failures everywhere else.
    async fn interval(&self, calls: u64, errors: u64) -> String {
        let report = |route: &str, name: &str, calls, errors| {
            let function = Some(FunctionName { namespace: "default".into(), name: name.into() });
            RouteCalls { route: route.into(), function, calls, errors, ..Default::default() }
        };
        self.traffic
            .record(&[report("default/route", "old", 50, 50), report("default/other", "new", 50, 50)]);
        self.traffic.record(&[report("default/route", "new", calls, errors)]);
        sleep(Duration::from_secs(60)).await;
        self.summary("c").await
    }

    /// The old and the new weight, and the canary's status and reason.
    async fn summary(&self, name: &str) -> String {
        let weights =
            self.store.get::<HttpTrigger>("default", "route").await.unwrap().spec.function_ref.weights;
        let status = self.store.get::<CanaryConfig>("default", name).await.unwrap().status;
        format!("{}/{} {} {}", weights["old"], weights["new"], status.status, status.conditions[0].reason)
    }
}

#[tokio::test(start_paused = true)]
async fn steps_only_on_good_traffic_until_the_new_function_has_it_all() {
    let fixture = Fixture::new(40).await;
    assert_eq!(fixture.summary("c").await, "60/40 pending Stepping");
    assert_eq!(fixture.interval(0, 0).await, "60/40 pending AwaitingTraffic");
    assert_eq!(fixture.interval(1000, 109).await, "20/80 pending Stepping");
    assert_eq!(fixture.interval(5, 0).await, "0/100 succeeded Succeeded");
    assert_eq!(fixture.interval(5, 5).await, "0/100 succeeded Succeeded");
}

#[tokio::test(start_paused = true)]
async fn each_interval_is_judged_alone_and_a_rollback_lasts_until_an_edit() {
    let mut fixture = Fixture::new(20).await;
    assert_eq!(fixture.interval(100_000, 0).await, "60/40 pending Stepping");
    assert_eq!(fixture.interval(100, 11).await, "100/0 failed RolledBack");
    fixture.restart().await;
    assert_eq!(fixture.interval(0, 0).await, "100/0 failed RolledBack");
    fixture
        .store
        .update("default", "c", |config: &mut CanaryConfig| config.spec.weight_increment = 5)
        .await
        .unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(fixture.summary("c").await, "95/5 pending Stepping");
}

#[tokio::test(start_paused = true)]
async fn a_single_step_is_still_judged() {
    let fixture = Fixture::new(100).await;
    assert_eq!(fixture.summary("c").await, "0/100 pending Stepping");
    assert_eq!(fixture.interval(10, 10).await, "100/0 failed RolledBack");
}

#[tokio::test(start_paused = true)]
async fn a_restart_takes_no_step_of_its_own() {
    let mut fixture = Fixture::new(20).await;
    for _ in 0..3 {
        fixture.restart().await;
    }
    assert_eq!(fixture.summary("c").await, "80/20 pending Stepping");
    assert_eq!(fixture.interval(10, 0).await, "60/40 pending Stepping");
}

#[tokio::test(start_paused = true)]
async fn a_rollback_that_was_cut_short_is_finished() {
    let mut fixture = Fixture::new(20).await;
    let begin = |config: &mut CanaryConfig| config.status.conditions[0].reason = ROLLING_BACK.into();
    fixture.store.update_status("default", "c", begin).await.unwrap();
    fixture.restart().await;
    assert_eq!(fixture.summary("c").await, "100/0 failed RolledBack");
}

#[tokio::test(start_paused = true)]
async fn an_aborted_canary_leaves_the_weights_alone() {
    let fixture = Fixture::new(20).await;
    fixture
        .store
        .update_status("default", "c", |config: &mut CanaryConfig| config.status.status = "aborted".into())
        .await
        .unwrap();
    assert_eq!(fixture.interval(10, 0).await, "80/20 aborted Stepping");
}

#[tokio::test(start_paused = true)]
async fn waits_for_a_route_that_is_busy_or_unsuitable() {
    let fixture = Fixture::new(20).await;
    let mut stray = config("stray", 20);
    stray.spec.new_function = "other".into();
    fixture.store.create(&stray).await.unwrap();
    fixture.store.create(&config("second", 20)).await.unwrap();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(fixture.summary("stray").await, "80/20 pending TriggerUnusable");
    assert_eq!(fixture.summary("second").await, "80/20 pending TriggerBusy");
    fixture.store.delete::<CanaryConfig>("default", "c").await.unwrap();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(fixture.summary("second").await, "80/20 pending Stepping");
}

#[tokio::test(start_paused = true)]
async fn traffic_is_never_moved_to_a_function_that_does_not_exist() {
    let fixture = Fixture::new(40).await;
    fixture.store.delete::<Function>("default", "new").await.unwrap();
    assert_eq!(fixture.interval(5, 0).await, "60/40 pending TriggerUnusable");

    let fixture = Fixture::new(100).await;
    fixture.store.delete::<Function>("default", "old").await.unwrap();
    assert_eq!(fixture.interval(5, 5).await, "0/100 failed RollbackImpossible");
}
