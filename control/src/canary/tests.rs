//! Canaries against an in-memory store, on a paused clock.

use std::time::Duration;

use fissile_protocol::feed::{FunctionName, LatencyBucket, RouteCalls};
use fissile_resources::{
    CanaryConfig, Condition, Function, FunctionAlias, FunctionReference, FunctionVersion, HttpTrigger,
    Resource, Store,
};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::status::ROLLING_BACK;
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

    /// Lets one interval pass, with this traffic to the new function, a healthy old one, and failures on
    /// another route.
    async fn interval(&self, calls: u64, failures: u64) -> String {
        let elsewhere = RouteCalls { route: "default/other".into(), ..report("new", 50, 50) };
        self.interval_with(&[report("old", 50, 0), report("new", calls, failures), elsewhere]).await
    }

    async fn interval_with(&self, reports: &[RouteCalls]) -> String {
        self.traffic.record(reports);
        sleep(Duration::from_secs(60)).await;
        self.summary("c").await
    }

    async fn message(&self) -> String {
        self.store.get::<CanaryConfig>("default", "c").await.unwrap().status.conditions.remove(0).message
    }

    /// The alias's spec or else the old and the new weight, and the canary's status and reason.
    async fn summary(&self, name: &str) -> String {
        let split = match self.store.find::<FunctionAlias>("default", "f.prod").await.unwrap() {
            Some(FunctionAlias { spec, .. }) => match spec.weight {
                Some(weight) => format!("{}={weight},{}", spec.version, spec.secondary_version),
                None => spec.version + &spec.secondary_version,
            },
            None => {
                let weights = self.route().await.spec.function_ref.weights;
                format!("{}/{}", weights["old"], weights["new"])
            }
        };
        let status = self.store.get::<CanaryConfig>("default", name).await.unwrap().status;
        format!("{split} {} {}", status.status, status.conditions[0].reason)
    }

    async fn route(&self) -> HttpTrigger {
        self.store.get("default", "route").await.unwrap()
    }

    /// A canary from `f-v1` to `f-v2`, whose route names the alias `prod`. `edit` may spoil either.
    async fn on_alias(increment: i64, edit: impl FnOnce(&mut FunctionAlias, &mut CanaryConfig)) -> Self {
        let store = Store::in_memory();
        for route in ["route", "second"] {
            let mut trigger = HttpTrigger::named("default", route);
            trigger.spec.function_ref =
                FunctionReference { alias: "prod".into(), ..FunctionReference::named("f") };
            store.create(&trigger).await.unwrap();
        }
        for (function, name) in [("f", "f-v1"), ("f", "f-v2"), ("f", "f-v3"), ("g", "g-v1")] {
            let mut version = FunctionVersion::named("default", name);
            version.spec.function_name = function.into();
            store.create(&version).await.unwrap();
        }

        let mut alias = FunctionAlias::named("default", "f.prod");
        alias.spec.function_name = "f".into();
        alias.spec.version = "f-v1".into();
        let mut config = config("c", increment);
        config.spec.old_function = "f-v1".into();
        config.spec.new_function = "f-v2".into();
        edit(&mut alias, &mut config);
        store.create(&alias).await.unwrap();
        store.create(&config).await.unwrap();

        let mut fixture = Self { store, traffic: CanaryTraffic::default(), daemon: None };
        fixture.restart().await;
        fixture
    }

    /// Plays the executor, which says in the alias's `Ready` condition whether traffic follows its spec.
    async fn alias_becomes(&self, reason: &str) -> String {
        let edit = |alias: &mut FunctionAlias| {
            Condition::new("Ready", reason == "Available", reason, "no module named x", alias.generation())
                .set_in(&mut alias.status.conditions);
        };
        self.store.update_status("default", "f.prod", edit).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        self.summary("c").await
    }
}

/// Every call counts among the `errors`, as if those that didn't fail had got a 404.
fn report(function: &str, calls: u64, failures: u64) -> RouteCalls {
    RouteCalls {
        route: "default/route".into(),
        function: Some(FunctionName { namespace: "default".into(), name: function.into() }),
        calls,
        errors: calls,
        failures: Some(failures),
        latencies: Vec::new(),
    }
}

#[tokio::test(start_paused = true)]
async fn steps_only_on_good_traffic_until_the_new_function_has_it_all() {
    let fixture = Fixture::new(40).await;
    assert_eq!(fixture.summary("c").await, "60/40 pending Stepping");
    assert_eq!(fixture.interval(0, 0).await, "60/40 pending AwaitingTraffic");
    assert_eq!(fixture.interval(1000, 100).await, "20/80 pending Stepping");
    assert_eq!(fixture.interval(15, 0).await, "20/80 pending AwaitingTraffic");
    assert_eq!(
        fixture.message().await,
        r#""new" has weight 80; it has had 15 of the 20 calls that a step needs"#
    );
    assert_eq!(fixture.interval(5, 0).await, "0/100 succeeded Succeeded");
    assert_eq!(fixture.interval(50, 50).await, "0/100 succeeded Succeeded");
    assert_eq!(fixture.route().await.annotation(CanaryConfig::BEFORE_CANARY), Some(r#"{"new":0,"old":100}"#));
}

#[tokio::test(start_paused = true)]
async fn each_step_is_judged_alone_and_a_rollback_lasts_until_an_edit() {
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
    assert_eq!(fixture.interval(20, 20).await, "100/0 failed RolledBack");
}

#[tokio::test(start_paused = true)]
async fn a_restart_takes_no_step_of_its_own() {
    let mut fixture = Fixture::new(20).await;
    for _ in 0..3 {
        fixture.restart().await;
    }
    assert_eq!(fixture.summary("c").await, "80/20 pending Stepping");
    assert_eq!(fixture.interval(20, 0).await, "60/40 pending Stepping");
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
    assert_eq!(fixture.interval(20, 0).await, "80/20 aborted Stepping");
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
    assert_eq!(fixture.interval(20, 0).await, "60/40 pending TriggerUnusable");

    let fixture = Fixture::new(100).await;
    fixture.store.delete::<Function>("default", "old").await.unwrap();
    assert_eq!(fixture.interval(20, 20).await, "0/100 failed RollbackImpossible");
}

#[tokio::test(start_paused = true)]
async fn failures_that_the_old_function_shares_roll_nothing_back() {
    let fixture = Fixture::new(30).await;
    let interval = async |old: (u64, u64), new: (u64, u64)| {
        fixture.interval_with(&[report("old", old.1, old.0), report("new", new.1, new.0)]).await
    };
    assert_eq!(interval((700, 700), (300, 300)).await, "70/30 pending BothUnhealthy");
    assert_eq!(interval((16, 80), (7, 20)).await, "70/30 pending Inconclusive");
    assert_eq!(interval((16, 80), (3, 20)).await, "40/60 pending Stepping");
    assert_eq!(interval((0, 3), (5, 20)).await, "10/90 pending Stepping");
    assert_eq!(interval((0, 0), (15, 20)).await, "100/0 failed RolledBack");
    assert_eq!(fixture.message().await, r#"15 of 20 calls to "new" failed, against 32 of 163 to "old""#);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_count_only_with_a_bound() {
    let fixture = Fixture::new(20).await;
    let interval = async |from_micros| {
        let latencies = vec![LatencyBucket { from_micros, calls: 10 }];
        fixture
            .interval_with(&[report("old", 100, 0), RouteCalls { latencies, ..report("new", 100, 0) }])
            .await
    };
    assert_eq!(interval(9_000_000).await, "60/40 pending Stepping");

    let set_bound = |config: &mut CanaryConfig| config.spec.max_latency = "300ms".into();
    fixture.store.update("default", "c", set_bound).await.unwrap();
    sleep(Duration::from_secs(3)).await;
    assert_eq!(interval(294_912).await, "40/60 pending Stepping");
    assert_eq!(interval(327_680).await, "100/0 failed RolledBack");
    assert_eq!(
        fixture.message().await,
        r#"10 of 100 calls to "new" took over 300ms, against 0 of 100 to "old""#
    );
}

#[tokio::test(start_paused = true)]
async fn an_alias_is_judged_only_while_traffic_follows_it_and_is_promoted_across_a_restart() {
    let mut fixture = Fixture::on_alias(50, |_, _| {}).await;
    let healthy = [report("f:f-v1", 50, 0), report("f:f-v2", 50, 0)];
    assert_eq!(fixture.interval_with(&healthy).await, "f-v1=50,f-v2 pending AwaitingAlias");
    assert_eq!(fixture.alias_becomes("Loading").await, "f-v1=50,f-v2 pending AwaitingAlias");
    assert_eq!(fixture.alias_becomes("Available").await, "f-v1=50,f-v2 pending Stepping");
    assert_eq!(fixture.interval_with(&[]).await, "f-v1=50,f-v2 pending AwaitingTraffic");
    assert_eq!(fixture.interval_with(&healthy).await, "f-v2 pending Promoting");
    fixture.restart().await;
    assert_eq!(fixture.alias_becomes("Available").await, "f-v2 succeeded Succeeded");

    let alias: FunctionAlias = fixture.store.get("default", "f.prod").await.unwrap();
    let stamp: serde_json::Value = alias.annotation(CanaryConfig::BEFORE_CANARY).unwrap().parse().unwrap();
    assert_eq!(stamp, serde_json::json!({"functionName": "f", "version": "f-v1"}));
}

#[tokio::test(start_paused = true)]
async fn a_version_that_fails_or_cannot_load_loses_its_split() {
    let fixture = Fixture::on_alias(100, |_, _| {}).await;
    assert_eq!(fixture.alias_becomes("Available").await, "f-v1=0,f-v2 pending Stepping");
    assert_eq!(fixture.interval_with(&[report("f:f-v2", 20, 20)]).await, "f-v1 failed RolledBack");

    let fixture = Fixture::on_alias(20, |_, _| {}).await;
    assert_eq!(fixture.alias_becomes("LoadFailed").await, "f-v1 failed RolledBack");
    assert!(fixture.message().await.ends_with("no module named x"));
}

#[tokio::test(start_paused = true)]
async fn an_unsuitable_alias_fails_the_canary_and_is_left_alone() {
    type Edit = fn(&mut FunctionAlias, &mut CanaryConfig);
    let cases: [(Edit, &str); 4] = [
        (|alias, _| alias.spec.function_name = "g".into(), r#"has no alias "prod""#),
        (|alias, _| alias.spec.package_digest = "sha256:0".into(), "follows a package digest"),
        (|_, config| config.spec.old_function = "f-v3".into(), r#"is at "f-v1", not at "f-v3""#),
        (|_, config| config.spec.new_function = "g-v1".into(), r#"has no version "g-v1""#),
    ];
    for (edit, cause) in cases {
        let fixture = Fixture::on_alias(20, edit).await;
        assert_eq!(fixture.summary("c").await, "f-v1 failed AliasUnusable");
        assert!(fixture.message().await.contains(cause), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_one_canary_moves_an_alias_even_through_two_routes() {
    let fixture = Fixture::on_alias(20, |_, _| {}).await;
    let mut second = config("second", 20);
    second.spec.trigger = "second".into();
    second.spec.old_function = "f-v1".into();
    second.spec.new_function = "f-v3".into();
    fixture.store.create(&second).await.unwrap();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(fixture.summary("second").await, "f-v1=80,f-v2 pending TriggerBusy");
}

#[tokio::test(start_paused = true)]
async fn a_canary_waits_for_its_new_version_to_be_published() {
    let fixture = Fixture::on_alias(20, |_, config| config.spec.new_function = "f-v4".into()).await;
    assert_eq!(fixture.interval_with(&[]).await, "f-v1 pending TriggerUnusable");
    assert_eq!(fixture.message().await, r#"function "f" has no version "f-v4" yet"#);

    let mut version = FunctionVersion::named("default", "f-v4");
    version.spec.function_name = "f".into();
    fixture.store.create(&version).await.unwrap();
    assert_eq!(fixture.interval_with(&[]).await, "f-v1=80,f-v4 pending AwaitingAlias");
}

#[tokio::test(start_paused = true)]
async fn a_route_that_is_set_back_aborts_its_canary_until_an_edit() {
    for (restarts, deletes_function) in [(false, false), (true, false), (false, true)] {
        let mut fixture = Fixture::new(20).await;
        let set_back = |route: &mut HttpTrigger| {
            route.spec.function_ref.weights = [("old".into(), 100), ("new".into(), 0)].into();
        };
        fixture.store.update("default", "route", set_back).await.unwrap();
        if restarts {
            fixture.restart().await;
        }
        if deletes_function {
            fixture.store.delete::<Function>("default", "new").await.unwrap();
        }
        assert_eq!(fixture.interval(20, 0).await, "100/0 aborted SplitRemoved");

        let edit = |config: &mut CanaryConfig| config.spec.weight_increment = 5;
        fixture.store.update("default", "c", edit).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let expected =
            if deletes_function { "100/0 pending TriggerUnusable" } else { "95/5 pending Stepping" };
        assert_eq!(fixture.summary("c").await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_alias_that_is_rolled_back_aborts_its_canary_at_any_stage() {
    for stage in ["AwaitingAlias", "Stepping", "Promoting"] {
        let mut fixture = Fixture::on_alias(50, |_, _| {}).await;
        if stage != "AwaitingAlias" {
            fixture.alias_becomes("Available").await;
        }
        if stage == "Promoting" {
            fixture.interval_with(&[report("f:f-v2", 50, 0)]).await;
        }
        assert!(fixture.summary("c").await.ends_with(stage));

        let roll_back = |alias: &mut FunctionAlias| {
            alias.spec.version = "f-v1".into();
            alias.spec.weight = None;
            alias.spec.secondary_version.clear();
        };
        fixture.daemon = None;
        fixture.store.update("default", "f.prod", roll_back).await.unwrap();
        fixture.restart().await;
        assert_eq!(fixture.summary("c").await, "f-v1 aborted SplitRemoved", "{stage}");
    }
}
