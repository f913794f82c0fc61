//! Topics without running triggers: the tests move the cursors.

mod api;
mod retention;
mod room;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::body::Body;
use bytes::Bytes;
use fissile_durable::{Clock, Store};
use fissile_invoke::InvokeError;
use fissile_resources::{FunctionReference, MessageQueueTrigger, Resource};
use jiff::Timestamp;
use serde_json::Value;
use tower::ServiceExt;

use super::{Bounds, BrokerPublisher, Cursor, EventHeader, log_of, routes};
use crate::{Settings, Work, api::Caller};

const DAY: Duration = Duration::from_secs(24 * 3600);

struct OnlyKafka;

#[async_trait]
impl BrokerPublisher for OnlyKafka {
    fn check_type(&self, queue_type: &str) -> Result<(), String> {
        if queue_type == "kafka" { Ok(()) } else { Err("no such broker".into()) }
    }

    async fn publish(&self, _: &str, _: &str, _: &EventHeader, _: Bytes) -> Result<(), InvokeError> {
        panic!("the API only queues a publication")
    }
}

struct Fixture {
    work: Work,
}

impl Fixture {
    fn new() -> Self {
        Self::with_quota(2 << 30)
    }

    /// Triggers are stamped by the machine's clock. The store's is a day ahead, so every event is newer.
    fn with_quota(namespace_quota_bytes: u64) -> Self {
        let store = Store::in_memory(Clock::following_tokio(Timestamp::now() + DAY)).unwrap();
        Self::on(store, namespace_quota_bytes)
    }

    fn on(store: Store, namespace_quota_bytes: u64) -> Self {
        let settings = Settings { namespace_quota_bytes, ..Settings::default() };
        Self { work: Work::new(store, fissile_resources::Store::in_memory(), settings) }
    }

    /// `request` is like `GET peek?topic=a`.
    async fn request_as(&self, caller: Caller, request: &str, body: impl Into<Body>) -> (u16, String) {
        let (method, target) = request.split_once(' ').unwrap();
        let request = http::Request::builder().method(method).uri(format!("/v1/eventing/topic/{target}"));
        let request = request.header("content-type", "text/plain").extension(caller).body(body.into());
        let response =
            routes(self.work.clone(), Arc::new(OnlyKafka)).oneshot(request.unwrap()).await.unwrap();
        let status = response.status().as_u16();
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
        (status, String::from_utf8(body.into()).unwrap())
    }

    /// As an administrator, in the namespace `shop`.
    async fn request(&self, request: &str, body: impl Into<Body>) -> (u16, String) {
        self.request_as(Caller::Administrator, &format!("{request}&namespace=shop"), body).await
    }

    async fn ok(&self, request: &str) -> Value {
        let (status, body) = self.request(request, "").await;
        assert_eq!(status, 200, "{request}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Publishes an event that counts as 1,000 bytes.
    async fn try_publish(&self, topic: &str) -> (u16, String) {
        self.request(&format!("POST publish?topic={topic}"), vec![b'x'; 844]).await
    }

    async fn publish(&self, topic: &str, count: usize) {
        for _ in 0..count {
            let (status, body) = self.try_publish(topic).await;
            assert_eq!(status, 200, "{body}");
        }
    }

    async fn bounds(&self, topic: &str) -> (u64, u64) {
        let bounds = Bounds::read(self.work.store(), &log_of("shop", topic)).await.unwrap();
        (bounds.trimmed, bounds.head)
    }

    async fn add_trigger(&self, name: &str, topic: &str) -> MessageQueueTrigger {
        let mut trigger = MessageQueueTrigger::named("shop", name);
        trigger.spec.message_queue_type = "statestore".into();
        trigger.spec.topic = topic.into();
        trigger.spec.function_ref = FunctionReference::named(name);
        let trigger = self.work.resources().create(&trigger).await.unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
        trigger
    }

    async fn delete_trigger(&self, name: &str) {
        self.work.resources().delete::<MessageQueueTrigger>("shop", name).await.unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    async fn cursor(&self, trigger: &MessageQueueTrigger) -> Cursor {
        Cursor::load(self.work.store(), trigger).await.unwrap()
    }

    async fn consume_through(&self, trigger: &MessageQueueTrigger, sequence: u64) {
        let mut cursor = self.cursor(trigger).await;
        cursor.progress.finish_through(sequence);
        self.work.store().write(cursor.save(trigger)).await.unwrap();
    }
}

fn sequences(peeked: &Value) -> Vec<u64> {
    peeked["events"].as_array().unwrap().iter().map(|event| event["seq"].as_u64().unwrap()).collect()
}
