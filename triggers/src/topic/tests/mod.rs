//! Topic triggers on a paused clock, with the store in memory.

mod cursors;
mod order;
mod outcomes;
mod redrive;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fissile_durable::{Clock, Event, Job, Store};
use fissile_invoke::{FunctionResponse, Invocation, InvokeError, Invoker};
use fissile_resources::{Condition, FunctionReference, MessageQueueTrigger, Resource};
use fissile_work::topics::{self, EventHeader};
use fissile_work::{Settings, Work, api::Caller};
use jiff::Timestamp;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::run_topics;
use crate::testing::{RecordingInvoker, condition, sleep_seconds};
use crate::{PlatformBrokers, PlatformPublisher};

const DAY: Duration = Duration::from_secs(24 * 3600);

struct Fixture {
    work: Work,
}

impl Fixture {
    fn new() -> Self {
        Self::with(|_| {})
    }

    /// Triggers are stamped by the machine's clock. The store's is a day ahead, so every event is newer.
    fn with(edit: impl FnOnce(&mut Settings)) -> Self {
        Self::starting_at(Timestamp::now() + DAY, edit)
    }

    fn starting_at(start: Timestamp, edit: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        edit(&mut settings);
        let store = Store::in_memory(Clock::following_tokio(start)).unwrap();
        Self { work: Work::new(store, fissile_resources::Store::in_memory(), settings) }
    }

    /// Makes the trigger `default/t`, from the topic `in` to `out` and `bad`.
    async fn create(&self, edit: impl FnOnce(&mut MessageQueueTrigger)) {
        let mut trigger = MessageQueueTrigger::named("default", "t");
        trigger.spec.message_queue_type = "statestore".into();
        trigger.spec.topic = "in".into();
        trigger.spec.response_topic = "out".into();
        trigger.spec.error_topic = "bad".into();
        trigger.spec.function_ref = FunctionReference::named("f");
        edit(&mut trigger);
        self.work.resources().create(&trigger).await.unwrap();
    }

    /// Starts a leader. Aborting the task is its crash.
    fn lead(&self, invoker: Arc<dyn Invoker>) -> JoinHandle<()> {
        tokio::spawn(run_topics(self.work.clone(), invoker, CancellationToken::new()))
    }

    async fn publish_to(&self, topic: &str, key: &str, body: impl Into<bytes::Bytes>) {
        let header = EventHeader { key: key.into(), ..EventHeader::default() };
        let write = topics::append(&self.work, "default", topic, &header, body.into());
        topics::commit(&self.work, vec![write]).await.unwrap();
    }

    async fn publish(&self, bodies: &[&'static str]) {
        for body in bodies {
            self.publish_to("in", "", *body).await;
        }
    }

    async fn events(&self, topic: &str) -> Vec<Event> {
        self.work.store().events(&topics::log_of("default", topic), 0, 10_000).await.unwrap()
    }

    async fn bodies(&self, topic: &str) -> Vec<String> {
        self.events(topic).await.iter().map(|event| text(&event.body)).collect()
    }

    async fn dead_letters(&self) -> Vec<Job> {
        self.work.store().dead_jobs(None, None, None, 1000).await.unwrap()
    }

    async fn condition(&self, type_: &str) -> Condition {
        condition::<MessageQueueTrigger>(self.work.resources(), type_).await
    }

    /// Posts to the API as an administrator.
    async fn post(&self, target: &str) {
        let brokers = PlatformPublisher::new(self.work.resources().clone(), PlatformBrokers::default());
        let request = http::Request::post(format!("/v1/eventing/topic/{target}&namespace=default"));
        let request = request.extension(Caller::Administrator).body(axum::body::Body::empty()).unwrap();
        let response = topics::routes(self.work.clone(), Arc::new(brokers)).oneshot(request).await.unwrap();
        assert_eq!(response.status(), 200, "{target}");
    }
}

fn parallelism(count: usize) -> impl FnOnce(&mut MessageQueueTrigger) {
    move |trigger| _ = trigger.spec.metadata.insert("parallelism".into(), count.to_string())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn header(call: &Invocation, name: &str) -> String {
    call.headers.get(format!("x-fission-mqtrigger-{name}")).map_or_else(String::new, |it| text(it.as_bytes()))
}

fn called(recorder: &RecordingInvoker) -> Vec<String> {
    recorder.calls().iter().map(|call| text(&call.body)).collect()
}

/// Records a call when it starts, and takes as many seconds as the function says.
struct Slow<F>(Arc<RecordingInvoker>, F);

#[async_trait]
impl<F: Fn(&Invocation) -> f64 + Send + Sync> Invoker for Slow<F> {
    async fn invoke(&self, call: &Invocation) -> Result<FunctionResponse, InvokeError> {
        let result = self.0.invoke(call).await;
        sleep_seconds(self.1(call)).await;
        result
    }
}

fn slow(
    recorder: &Arc<RecordingInvoker>,
    seconds: impl Fn(&Invocation) -> f64 + Send + Sync + 'static,
) -> Arc<dyn Invoker> {
    Arc::new(Slow(recorder.clone(), seconds))
}
