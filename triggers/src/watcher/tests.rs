//! Watch triggers against a cluster in memory, through disconnections, crashes and full lanes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use fissile_durable::Clock;
use fissile_invoke::{Invocation, InvokeError};
use fissile_resources::{
    FunctionReference, Kind, Query,
    store::{Backend, Changes, Deletion, Listing, Mode},
};
use fissile_work::Settings;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use super::*;
use crate::testing::{RecordingInvoker, condition, dispatcher, sleep_seconds, stored_items, work_on_disk};

/// A cluster whose watches a test can break.
struct FlakyCluster {
    store: Store,
    /// What new watches fail with.
    watch_error: Mutex<Option<Error>>,
    /// Ends the watches that are open.
    disconnect: Mutex<CancellationToken>,
}

impl FlakyCluster {
    fn cut(&self, error: Option<Error>) {
        *self.watch_error.lock() = error;
        std::mem::take(&mut *self.disconnect.lock()).cancel();
    }
}

#[async_trait]
impl Backend for FlakyCluster {
    async fn list(&self, kind: Kind, query: &Query) -> Result<Listing, Error> {
        self.watch_error.lock().take_if(|error| *error == Error::Expired);
        self.store.raw().list(kind, query).await
    }

    async fn watch(&self, kind: Kind, query: &Query, after: &str) -> Result<Changes, Error> {
        if let Some(error) = self.watch_error.lock().clone() {
            return Err(error);
        }
        let cut = self.disconnect.lock().clone();
        Ok(self.store.raw().watch(kind, query, after).await?.take_until(cut.cancelled_owned()).boxed())
    }

    async fn get(&self, _: Kind, _: &str, _: &str) -> Result<Value, Error> {
        panic!("a watcher only lists and watches")
    }

    async fn create(&self, _: Kind, _: Value, _: Mode) -> Result<Value, Error> {
        panic!("a watcher only lists and watches")
    }

    async fn replace(&self, _: Kind, _: Value, _: Mode) -> Result<Value, Error> {
        panic!("a watcher only lists and watches")
    }

    async fn replace_status(&self, _: Kind, _: Value, _: Mode) -> Result<Value, Error> {
        panic!("a watcher only lists and watches")
    }

    async fn delete(&self, _: Kind, _: &str, _: &str, _: &Deletion) -> Result<(), Error> {
        panic!("a watcher only lists and watches")
    }
}

/// One trigger, with a leader and a dispatcher.
struct WatchFixture {
    connection: Arc<FlakyCluster>,
    work: Work,
    leader: JoinHandle<()>,
    dispatcher: JoinHandle<()>,
    _folder: TempDir,
}

impl WatchFixture {
    fn cut(&self, error: Option<Error>) {
        self.connection.cut(error);
    }

    fn start_leader(&mut self) {
        self.leader = leader(&self.work, &self.connection);
    }
}

fn leader(work: &Work, connection: &Arc<FlakyCluster>) -> JoinHandle<()> {
    tokio::spawn(run_watches(work.clone(), Some(Store::new(connection.clone())), CancellationToken::new()))
}

async fn start(store: &Store, recorder: &Arc<RecordingInvoker>, namespace: &str) -> WatchFixture {
    start_with(store, recorder, namespace, Settings::default()).await
}

/// A watch's lane then holds about twenty events.
fn small_quota() -> Settings {
    let mut settings = Settings::default();
    settings.namespace_quota_bytes = 40_000;
    settings
}

async fn start_with(
    store: &Store,
    recorder: &Arc<RecordingInvoker>,
    namespace: &str,
    settings: Settings,
) -> WatchFixture {
    let mut trigger = KubernetesWatchTrigger::named("default", "t");
    trigger.spec.type_ = "POD".into();
    trigger.spec.namespace = namespace.into();
    trigger.spec.label_selector.insert("app".into(), "shop".into());
    trigger.spec.function_ref = FunctionReference::named("f");
    store.create(&trigger).await.unwrap();
    let connection = Arc::new(FlakyCluster {
        store: store.clone(),
        watch_error: Mutex::default(),
        disconnect: Mutex::default(),
    });
    let (work, _folder) = work_on_disk(store, Clock::following_tokio(jiff::Timestamp::now()), settings);
    let leader = leader(&work, &connection);
    let dispatcher = dispatcher(&work, recorder.clone());
    sleep_seconds(1.0).await;
    WatchFixture { connection, work, leader, dispatcher, _folder }
}

async fn put(store: &Store, name: &str, app: &str) {
    let pod = json!({"metadata": {"name": name, "labels": {"app": app}}, "spec": {"n": fastrand::u64(..)}});
    if store.raw().create(Kind::POD, pod.clone(), Mode::Commit).await.is_err() {
        store.raw().replace(Kind::POD, pod, Mode::Commit).await.unwrap();
    }
}

async fn delete(store: &Store, name: &str) {
    store.raw().delete(Kind::POD, "default", name, &Deletion::default()).await.unwrap();
}

fn events(recorder: &RecordingInvoker) -> Vec<String> {
    let describe = |call: &Invocation| {
        let name = metadata_field(&serde_json::from_slice(&call.body).unwrap(), "name");
        format!("{} {name}", call.headers["x-kubernetes-event-type"].to_str().unwrap())
    };
    recorder.calls().iter().map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn resumes_after_a_disconnect_and_follows_the_selector() {
    let store = Store::in_memory();
    let recorder = RecordingInvoker::new();
    put(&store, "old", "shop").await;
    put(&store, "other", "blog").await;
    let fixture = start(&store, &recorder, "").await;
    fixture.cut(Some(Error::Unavailable("no route".into())));
    sleep_seconds(1.0).await;
    assert_eq!(condition::<KubernetesWatchTrigger>(&store, "Subscribed").await.message, "no route");
    put(&store, "brief", "shop").await;
    put(&store, "brief", "shop").await;
    delete(&store, "brief").await;
    fixture.cut(None);
    sleep_seconds(10.0).await;
    assert_eq!(events(&recorder), ["ADDED old", "ADDED brief", "MODIFIED brief", "DELETED brief"]);
    assert!(condition::<KubernetesWatchTrigger>(&store, "Ready").await.is_true());
}

#[tokio::test(start_paused = true)]
async fn after_an_expired_watch_only_the_differences_are_delivered() {
    let store = Store::in_memory();
    let recorder = RecordingInvoker::new();
    for name in ["changed", "deleted", "same"] {
        put(&store, name, "shop").await;
    }
    let fixture = start(&store, &recorder, "default").await;
    fixture.cut(Some(Error::Unavailable("no route".into())));
    sleep_seconds(1.0).await;
    put(&store, "changed", "shop").await;
    put(&store, "changed", "shop").await;
    put(&store, "new", "shop").await;
    delete(&store, "deleted").await;
    fixture.cut(Some(Error::Expired));
    sleep_seconds(20.0).await;
    assert_eq!(events(&recorder)[3..], ["DELETED deleted", "MODIFIED changed", "ADDED new"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_waits_for_its_function_but_a_failure_is_a_dead_letter() {
    let store = Store::in_memory();
    let recorder = RecordingInvoker::scripted(|_, number| match number {
        0..10 => Err(InvokeError::NotRun("no route".into())),
        10 => Err(InvokeError::NotFound("no such function".into())),
        11 => Err(InvokeError::Interrupted("reset".into())),
        12 => Err(InvokeError::failed("answered 500")),
        _ => Ok(()),
    });
    put(&store, "a", "shop").await;
    put(&store, "b", "shop").await;
    let fixture = start(&store, &recorder, "").await;
    sleep_seconds(600.0).await;
    assert_eq!(events(&recorder), [vec!["ADDED a"; 13], vec!["ADDED b"]].concat());
    assert_eq!(fixture.work.store().dead_jobs(None, None, None, 10).await.unwrap().len(), 1);
    assert!(condition::<KubernetesWatchTrigger>(&store, "Delivering").await.is_true());
}

#[tokio::test(start_paused = true)]
async fn another_namespace_is_refused() {
    let store = Store::in_memory();
    start(&store, &RecordingInvoker::new(), "kube-system").await;
    assert_eq!(condition::<KubernetesWatchTrigger>(&store, "Ready").await.reason, "InvalidSpec");
}

#[tokio::test(start_paused = true)]
async fn a_crash_loses_no_event_and_sends_none_again() {
    let store = Store::in_memory();
    let recorder = RecordingInvoker::new();
    put(&store, "old", "shop").await;
    let mut fixture = start(&store, &recorder, "").await;
    fixture.dispatcher.abort();
    put(&store, "queued", "shop").await;
    sleep_seconds(1.0).await;
    fixture.leader.abort();
    put(&store, "brief", "shop").await;
    delete(&store, "brief").await;
    assert_eq!(events(&recorder), ["ADDED old"]);

    fixture.start_leader();
    dispatcher(&fixture.work, recorder.clone());
    sleep_seconds(1.0).await;
    assert_eq!(events(&recorder), ["ADDED old", "ADDED queued", "ADDED brief", "DELETED brief"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_whose_version_has_expired_sends_only_the_differences() {
    let store = Store::in_memory();
    let recorder = RecordingInvoker::new();
    for number in 0..120 {
        put(&store, &format!("pod-{number}"), "shop").await;
    }
    let mut fixture = start(&store, &recorder, "").await;
    fixture.leader.abort();
    put(&store, "pod-7", "shop").await;
    delete(&store, "pod-99").await;
    put(&store, "pod-99", "shop").await;
    fixture.cut(Some(Error::Expired));
    fixture.start_leader();
    sleep_seconds(5.0).await;
    assert_eq!(events(&recorder)[120..], ["DELETED pod-99", "MODIFIED pod-7", "ADDED pod-99"]);
}

#[tokio::test(start_paused = true)]
async fn two_leaders_queue_each_event_once() {
    let store = Store::in_memory();
    let recorder = RecordingInvoker::new();
    let mut fixture = start(&store, &recorder, "").await;
    fixture.start_leader();
    let mut expected = Vec::new();
    for number in 0..20 {
        put(&store, &format!("pod-{number}"), "shop").await;
        expected.push(format!("ADDED pod-{number}"));
        sleep_seconds(0.2).await;
    }
    sleep_seconds(10.0).await;
    assert_eq!(events(&recorder), expected);
}

#[tokio::test(start_paused = true)]
async fn a_full_lane_holds_the_watch_back_even_through_a_crash_during_its_list() {
    static IS_AWAY: AtomicBool = AtomicBool::new(true);
    let store = Store::in_memory();
    let recorder = RecordingInvoker::scripted(|_, _| match IS_AWAY.load(Ordering::SeqCst) {
        true => Err(InvokeError::NotRun("no route".into())),
        false => Ok(()),
    });
    let names: Vec<_> = (100..160).map(|number| format!("pod-{number}")).collect();
    for name in &names {
        put(&store, name, "shop").await;
    }
    let mut fixture = start_with(&store, &recorder, "", small_quota()).await;
    assert_eq!(condition::<KubernetesWatchTrigger>(&store, "Ready").await.reason, "QueueFull");

    fixture.leader.abort();
    fixture.start_leader();
    let refused = recorder.calls().len();
    IS_AWAY.store(false, Ordering::SeqCst);
    sleep_seconds(60.0).await;
    let expected: Vec<_> = names.iter().map(|name| format!("ADDED {name}")).collect();
    assert_eq!(events(&recorder)[refused..], expected);
    assert!(condition::<KubernetesWatchTrigger>(&store, "Ready").await.is_true());
}

#[tokio::test(start_paused = true)]
async fn dead_letters_make_way_for_new_events() {
    let store = Store::in_memory();
    let recorder = RecordingInvoker::scripted(|_, _| Err(InvokeError::failed("answered 500")));
    let fixture = start_with(&store, &recorder, "", small_quota()).await;
    for _ in 0..100 {
        put(&store, "pod", "shop").await;
        sleep_seconds(1.0).await;
    }
    assert_eq!(recorder.calls().len(), 100);
    let dead = fixture.work.store().dead_jobs(None, None, None, 100).await.unwrap();
    assert!((10..50).contains(&dead.len()), "{}", dead.len());
    assert_eq!(condition::<KubernetesWatchTrigger>(&store, "Delivering").await.reason, "FunctionFailed");
}

#[tokio::test(start_paused = true)]
async fn an_edit_starts_afresh_and_a_deletion_leaves_nothing() {
    let store = Store::in_memory();
    let recorder = RecordingInvoker::new();
    put(&store, "cart", "shop").await;
    put(&store, "post", "blog").await;
    let fixture = start(&store, &recorder, "").await;
    let widen = |trigger: &mut KubernetesWatchTrigger| trigger.spec.label_selector.clear();
    store.update("default", "t", widen).await.unwrap();
    sleep_seconds(1.0).await;

    fixture.dispatcher.abort();
    put(&store, "unsent", "shop").await;
    sleep_seconds(1.0).await;
    store.delete::<KubernetesWatchTrigger>("default", "t").await.unwrap();
    sleep_seconds(1.0).await;
    assert_eq!(stored_items(&fixture.work).await, 0);
    assert_eq!(events(&recorder), ["ADDED cart", "ADDED cart", "ADDED post"]);
}
