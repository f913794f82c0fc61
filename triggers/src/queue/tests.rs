//! Delivery and settings, against a broker in memory. The whole-system tests use real ones.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use async_trait::async_trait;
use fissile_invoke::{FunctionResponse, Invocation, InvokeError};
use fissile_resources::{ByteString, FunctionReference, Resource, Secret};
use parking_lot::Mutex;

use super::{
    broker::{Broker, Delivery, Driver, Message, MessageHeader, MessageLease},
    error::BrokerError,
    platform::{PlatformBroker, SecretRef},
    settings::Settings,
    *,
};
use crate::testing::{RecordingInvoker, condition, sleep_seconds};

#[derive(Default)]
struct MemoryBroker {
    waiting: Mutex<VecDeque<Message>>,
    /// What the broker was told, in order.
    log: Arc<Mutex<Vec<String>>>,
    published: Mutex<Vec<Message>>,
    connections: Mutex<Vec<Settings>>,
    down: AtomicBool,
}

thread_local! {
    static BROKER: Arc<MemoryBroker> = Arc::default();
}

const MEMORY: Driver = Driver {
    types: &["memory"],
    address_keys: &["server"],
    connect: |_, settings| {
        let broker = BROKER.with(Arc::clone);
        broker.connections.lock().push(settings.clone());
        Box::pin(async { Ok(broker as Arc<dyn Broker>) })
    },
};

struct MemoryLease {
    log: Arc<Mutex<Vec<String>>>,
    message_id: String,
}

#[async_trait]
impl MessageLease for MemoryLease {
    fn duration(&self) -> Option<Duration> {
        Some(Duration::from_secs(300))
    }

    async fn renew(&mut self) -> Result<(), BrokerError> {
        self.log.lock().push(format!("renew {}", self.message_id));
        if self.message_id == "unrenewable" { Err(BrokerError::Unavailable("403".into())) } else { Ok(()) }
    }

    async fn acknowledge(&mut self) -> Result<(), BrokerError> {
        self.log.lock().push(format!("ack {}", self.message_id));
        if self.message_id == "undeletable" { Err(BrokerError::Unavailable("403".into())) } else { Ok(()) }
    }
}

#[async_trait]
impl Broker for MemoryBroker {
    async fn receive(&self, max_messages: usize) -> Result<Vec<Delivery>, BrokerError> {
        sleep_seconds(0.01).await;
        let mut waiting = self.waiting.lock();
        let deliver = |message: Message| Delivery {
            lease: Box::new(MemoryLease { log: self.log.clone(), message_id: message.id.clone() }),
            message,
        };
        Ok(std::iter::from_fn(|| waiting.pop_front()).take(max_messages).map(deliver).collect())
    }

    async fn check_health(&self) -> Result<(), BrokerError> {
        if self.down.load(Ordering::SeqCst) { Err(BrokerError::Unavailable("down".into())) } else { Ok(()) }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), BrokerError> {
        self.check_health().await?;
        if topic == "out" && message.body == "huge" {
            return Err(BrokerError::Invalid("too large".into()));
        }
        self.log.lock().push(format!("{topic} {}", str::from_utf8(&message.body).unwrap()));
        self.published.lock().push(message.clone());
        Ok(())
    }

    fn default_error_topic(&self) -> String {
        "in-poison".into()
    }
}

fn log() -> Vec<String> {
    BROKER.with(|broker| broker.log.lock().clone())
}

fn send(body: &str, headers: &[(&str, &'static str)]) {
    let headers = headers.iter().map(|(name, value)| MessageHeader::new(*name, *value)).collect();
    let message = Message { id: body.into(), body: body.to_owned().into(), headers, ..Message::default() };
    BROKER.with(|broker| broker.waiting.lock().push_back(message));
}

fn trigger(metadata: &[(&str, &str)]) -> MessageQueueTrigger {
    let mut trigger = MessageQueueTrigger::named("default", "t");
    let spec = &mut trigger.spec;
    spec.topic = "in".into();
    spec.response_topic = "out".into();
    spec.error_topic = "bad".into();
    spec.function_ref = FunctionReference::named("f");
    spec.max_retries = 2;
    spec.metadata = metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    trigger
}

async fn start_with(
    store: &Store,
    trigger: MessageQueueTrigger,
    platform: PlatformBroker,
    invoker: Arc<dyn Invoker>,
) -> CancellationToken {
    let trigger = store.create(&trigger).await.unwrap();
    let stop = CancellationToken::new();
    let reporter = StatusReporter::start(store, &trigger, &stop);
    let cleanup = ConsumerCleanup::new(store.clone(), "platform".into(), PlatformBrokers::default());
    let subscription =
        Subscription { trigger, driver: &MEMORY, platform, store: store.clone(), invoker, reporter, cleanup };
    tokio::spawn(subscription.run(stop.clone()));
    stop
}

async fn start(invoker: Arc<dyn Invoker>) -> (Store, CancellationToken) {
    let store = Store::in_memory();
    let stop = start_with(
        &store,
        trigger(&[("server", "a"), ("concurrency", "3")]),
        PlatformBroker::default(),
        invoker,
    )
    .await;
    (store, stop)
}

fn secret(name: &str, key: &str, value: &str) -> Secret {
    Secret { data: Some([(key.into(), ByteString(value.into()))].into()), ..Secret::named("default", name) }
}

/// The password of each connection so far.
fn passwords() -> Vec<Option<String>> {
    let connections = BROKER.with(|broker| broker.connections.lock().clone());
    connections.iter().map(|settings| settings.get("password").map(str::to_owned)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_message_is_acknowledged_only_once_its_response_is_stored() {
    let recorder = RecordingInvoker::new();
    let broker = BROKER.with(Arc::clone);
    broker.down.store(true, Ordering::SeqCst);
    send("a", &[]);
    let (store, _) = start(recorder.clone()).await;
    sleep_seconds(30.0).await;
    assert_eq!(log(), [""; 0]);
    assert_eq!(condition::<MessageQueueTrigger>(&store, "Delivering").await.reason, "PublishFailed");
    broker.down.store(false, Ordering::SeqCst);
    sleep_seconds(10.0).await;
    assert_eq!(log(), ["out a", "ack a"]);
    assert_eq!(recorder.calls().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_outage_shows_while_every_slot_waits_for_the_broker() {
    BROKER.with(|broker| broker.down.store(true, Ordering::SeqCst));
    (0..3).for_each(|number| send(&number.to_string(), &[]));
    let (store, _) = start(RecordingInvoker::new()).await;
    sleep_seconds(10.0).await;
    assert_eq!(condition::<MessageQueueTrigger>(&store, "Ready").await.reason, "BrokerUnavailable");
}

#[tokio::test(start_paused = true)]
async fn a_failing_message_is_retried_whole_and_then_reaches_the_error_topic() {
    let recorder = RecordingInvoker::scripted(|_, _| Err(InvokeError::failed("answered\n500")));
    send("a", &[("RecycleCounter", "4"), ("Trace", "x")]);
    start(recorder.clone()).await;
    sleep_seconds(0.2).await;
    assert_eq!(recorder.calls().len(), 1, "retries back off");
    sleep_seconds(10.0).await;
    assert_eq!(recorder.calls().iter().map(|call| call.body.clone()).collect::<Vec<_>>(), ["a"; 3]);
    assert_eq!(log(), ["bad a", "ack a"]);
    let headers = BROKER.with(|broker| broker.published.lock()[0].headers.clone());
    let expected = [
        ("Trace", "x"),
        ("MessageSource", "in"),
        ("RecycleCounter", "5"),
        ("X-Fission-Error", "answered 500"),
    ];
    assert_eq!(headers, expected.map(|(name, value)| MessageHeader::new(name, value)));
}

#[tokio::test(start_paused = true)]
async fn a_platform_outage_uses_up_no_retries() {
    send("a", &[]);
    start(RecordingInvoker::scripted(|_, number| match number {
        0..8 => Err(InvokeError::NotRun("no route".into())),
        8..12 => Err(InvokeError::Interrupted("reset".into())),
        _ => Ok(()),
    }))
    .await;
    sleep_seconds(90.0).await;
    assert_eq!(log(), ["out a", "ack a"]);
}

/// The number of calls for one message that always fails with `error`.
async fn calls_until_given_up(error: InvokeError, max_retries: i64, error_topic: &str) -> usize {
    let recorder = RecordingInvoker::scripted(move |_, _| Err(error.clone()));
    let mut trigger = trigger(&[("server", "a")]);
    trigger.spec.max_retries = max_retries;
    trigger.spec.error_topic = error_topic.into();
    send("a", &[]);
    let stop = start_with(&Store::in_memory(), trigger, PlatformBroker::default(), recorder.clone()).await;
    sleep_seconds(120.0).await;
    stop.cancel();
    sleep_seconds(1.0).await;
    recorder.calls().len()
}

#[tokio::test(start_paused = true)]
async fn by_default_a_failing_message_is_retried_and_then_kept_in_the_poison_topic() {
    assert_eq!(calls_until_given_up(InvokeError::failed("answered 500"), 0, "").await, 4);
    assert_eq!(log(), ["in-poison a", "ack a"]);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_sets_its_retries_or_its_error_topic_gets_no_more_retries() {
    assert_eq!(calls_until_given_up(InvokeError::failed("answered 500"), 0, "bad").await, 1);
    assert_eq!(calls_until_given_up(InvokeError::failed("answered 500"), 1, "").await, 2);
    assert_eq!(log(), ["bad a", "ack a", "in-poison a", "ack a"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_whose_calls_are_cut_off_is_retried_but_not_for_ever() {
    assert_eq!(calls_until_given_up(InvokeError::Interrupted("reset".into()), 0, "bad").await, 6);
    assert_eq!(log(), ["bad a", "ack a"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_stays_on_its_topic_while_the_error_topic_takes_nothing() {
    BROKER.with(|broker| broker.down.store(true, Ordering::SeqCst));
    calls_until_given_up(InvokeError::failed("answered 500"), 0, "").await;
    assert_eq!(log(), ["renew a"]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_or_an_acknowledgement_that_fails_is_reported() {
    let (store, _) = start(Arc::new(SlowInvoker(RecordingInvoker::new()))).await;
    for (message, reason) in
        [("unrenewable", "RenewFailed"), ("undeletable", "AcknowledgeFailed"), ("a", "Delivered")]
    {
        send(message, &[]);
        sleep_seconds(200.0).await;
        assert_eq!(condition::<MessageQueueTrigger>(&store, "Delivering").await.reason, reason);
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_the_broker_refuses_fails_the_message() {
    send("huge", &[]);
    start(RecordingInvoker::new()).await;
    sleep_seconds(1.0).await;
    assert_eq!(log(), ["bad huge", "ack huge"]);
}

/// Takes 150 seconds, and then fails the message `0`.
struct SlowInvoker(Arc<RecordingInvoker>);

#[async_trait]
impl Invoker for SlowInvoker {
    async fn invoke(&self, call: &Invocation) -> Result<FunctionResponse, InvokeError> {
        let reply = self.0.invoke(call).await;
        sleep_seconds(150.0).await;
        if call.body == "0" { Err(InvokeError::failed("killed")) } else { reply }
    }
}

#[tokio::test(start_paused = true)]
async fn slow_calls_are_bounded_keep_their_leases_and_may_finish_after_a_stop() {
    let recorder = RecordingInvoker::new();
    (0..10).for_each(|number| send(&number.to_string(), &[]));
    let (_store, stop) = start(Arc::new(SlowInvoker(recorder.clone()))).await;
    sleep_seconds(120.0).await;
    stop.cancel();
    sleep_seconds(600.0).await;
    assert_eq!(recorder.calls().len(), 3);
    let mut log = log();
    log.sort();
    assert_eq!(log, ["ack 1", "ack 2", "out 1", "out 2", "renew 0", "renew 1", "renew 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_cannot_steer_the_request() {
    let recorder = RecordingInvoker::new();
    let hostile = [
        ("Content-Length", "9"),
        ("x_fission_mqtrigger_topic", "x"),
        ("bad name", "x"),
        ("Split", "a\r\nb: c"),
    ];
    send("a", &[&hostile[..], &[("Order-Id", "7")]].concat());
    start(recorder.clone()).await;
    sleep_seconds(1.0).await;
    let headers = &recorder.calls()[0].headers;
    let names: Vec<_> =
        headers.keys().map(|name| name.as_str()).filter(|name| !name.starts_with("x-fission-")).collect();
    assert_eq!(names, ["order-id", "content-type"]);
    assert_eq!(headers["x-fission-mqtrigger-topic"], "in");
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_awaited_and_followed() {
    let store = Store::in_memory();
    let mut trigger = trigger(&[("SERVER", "a"), ("passwordFromEnv", "MY_PASS")]);
    trigger.spec.secret = "s".into();
    start_with(&store, trigger, PlatformBroker::default(), RecordingInvoker::new()).await;
    sleep_seconds(1.0).await;
    assert_eq!(condition::<MessageQueueTrigger>(&store, "Ready").await.reason, "SecretNotFound");
    store.create(&secret("s", "my-pass", "\u{feff}one\r\n")).await.unwrap();
    sleep_seconds(1.0).await;
    store.replace(&secret("s", "my-pass", "two")).await.unwrap();
    sleep_seconds(1.0).await;
    assert_eq!(passwords(), [Some("one".into()), Some("two".into())]);
    assert!(condition::<MessageQueueTrigger>(&store, "BindingReady").await.is_true());
}

#[tokio::test(start_paused = true)]
async fn the_platforms_credentials_go_only_to_its_own_broker() {
    let platform = PlatformBroker {
        address: Some("ours".into()),
        secret: Some(SecretRef::new("default", "s")),
        ..Default::default()
    };
    for metadata in
        [&[("server", "theirs")][..], &[("serverFromEnv", "password"), ("groupFromEnv", "password")]]
    {
        let store = Store::in_memory();
        store.create(&secret("s", "password", "hush")).await.unwrap();
        start_with(&store, trigger(metadata), platform.clone(), RecordingInvoker::new()).await;
        sleep_seconds(1.0).await;
    }
    assert_eq!(passwords(), [None, Some("hush".into())]);
    let second = BROKER.with(|broker| broker.connections.lock()[1].clone());
    assert_eq!((second.get("server"), second.get("group")), (Some("ours"), None));
}

#[tokio::test(start_paused = true)]
async fn triggers_that_cannot_work_say_why() {
    for (type_, metadata, reason, cause) in [
        ("rabbitmq", &[][..], "UnsupportedType", "nats-jetstream"),
        ("stan", &[], "NoBroker", "natsServer"),
        ("nats-jetstream", &[("natsServer", "x"), ("concurrency", "0")], "InvalidSettings", "concurrency"),
        ("nats-jetstream", &[("natsServer", "x"), ("ca", "text")], "InvalidSettings", "PEM"),
        ("azure-queue", &[("connection", "AccountName=a;AccountKey=!")], "InvalidSettings", "base64"),
    ] {
        let store = Store::in_memory();
        let mut trigger = trigger(metadata);
        trigger.spec.message_queue_type = type_.into();
        store.create(&trigger).await.unwrap();
        tokio::spawn(run_queues(
            store.clone(),
            "platform".into(),
            PlatformBrokers::default(),
            RecordingInvoker::new(),
            CancellationToken::new(),
        ));
        sleep_seconds(1.0).await;
        let ready = condition::<MessageQueueTrigger>(&store, "Ready").await;
        assert!(ready.reason == reason && ready.message.contains(cause), "{type_}: {ready:?}");
    }
}
