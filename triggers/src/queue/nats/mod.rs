//! NATS JetStream, read through a durable pull consumer.
//!
//! This file receives, publishes and acknowledges. `connection` connects and logs in, `consumer`
//! manages the durable consumer, and `streams` finds and makes streams.

mod connection;
mod consumer;
mod streams;

use std::{error::Error as _, sync::Arc, time::Duration};

use async_nats::{
    HeaderMap, HeaderName, HeaderValue,
    connection::State as ConnectionState,
    header::NATS_MESSAGE_ID,
    jetstream::{
        self, AckKind, ErrorCode,
        consumer::{PullConsumer, pull},
        context::{PublishError, PublishErrorKind},
    },
};
use async_trait::async_trait;
use fissile_invoke::error_chain;
use fissile_resources::{MessageQueueTrigger, MessageQueueTriggerSpec, Resource};
use futures_util::StreamExt;
use tokio::{sync::Mutex, time::timeout};

use super::{
    broker::{Broker, Delivery, Driver, Message, MessageHeader, MessageLease},
    digest::short_digest,
    error::BrokerError,
    metrics::lag_gauge,
    settings::Settings,
};

pub(super) const DRIVER: Driver = Driver {
    types: &["nats-jetstream", "nats", "nats-streaming", "stan"],
    address_keys: &[connection::ADDRESS_KEY],
    connect: |trigger, settings| Box::pin(connect(trigger, settings)),
};

/// How long one receive waits for a message.
const IDLE_WAIT: Duration = Duration::from_secs(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// NATS has no partitions, but the lag metric has that label.
const LAG_PARTITION: i32 = 0;

struct NatsBroker {
    context: jetstream::Context,
    trigger_uid: String,
    /// The stream that the settings name. Without one, it is looked up by the topic.
    configured_stream: Option<String>,
    /// NATS Streaming made a channel on first use, so for its triggers we make missing streams.
    creates_streams: bool,
    consumer_config: pull::Config,
    /// A consumer that the settings name is the user's, even if it was missing and we made it.
    has_own_consumer: bool,
    /// Empty if the trigger names an error topic.
    default_error_subject: String,
    cached_consumer: Mutex<Option<PullConsumer>>,
    lag: metrics::Gauge,
}

async fn connect(trigger: &MessageQueueTrigger, settings: &Settings) -> Result<Arc<dyn Broker>, BrokerError> {
    let spec = &trigger.spec;
    let consumer_config = consumer::config(trigger, settings)?;
    check_for_loop(spec)?;
    let default_error_subject = if spec.error_topic.is_empty() {
        streams::default_error_subject(&spec.topic)?
    } else {
        String::new()
    };

    let connection_name = format!("fissile {}/{}", trigger.namespace(), trigger.name());
    let client = connection::connect(settings, connection_name).await?;
    Ok(Arc::new(NatsBroker {
        context: jetstream::new(client),
        trigger_uid: trigger.uid().to_owned(),
        configured_stream: settings.get("stream").map(str::to_owned),
        creates_streams: matches!(spec.message_queue_type.as_str(), "nats-streaming" | "stan"),
        consumer_config,
        has_own_consumer: consumer::configured_name(settings).is_none(),
        default_error_subject,
        cached_consumer: Mutex::default(),
        lag: lag_gauge(trigger, LAG_PARTITION),
    }))
}

/// Refuses a trigger that would read its own responses or failures.
fn check_for_loop(spec: &MessageQueueTriggerSpec) -> Result<(), BrokerError> {
    let topic = &spec.topic;
    for output in [&spec.response_topic, &spec.error_topic] {
        if !output.is_empty() && streams::filter_matches(topic, output) {
            let message = format!("the topic {topic:?} matches {output:?}, so messages would loop");
            return Err(BrokerError::Invalid(message));
        }
    }
    Ok(())
}

impl NatsBroker {
    /// The name of the stream to read, if there is one.
    async fn find_source_stream(&self) -> Result<Option<String>, BrokerError> {
        match &self.configured_stream {
            Some(stream) => Ok(Some(stream.clone())),
            None => streams::find(&self.context, &self.consumer_config.filter_subject).await,
        }
    }

    async fn get_or_create_consumer(&self) -> Result<PullConsumer, BrokerError> {
        let stream = match self.find_source_stream().await? {
            Some(stream) => stream,
            None => self.create_stream_if_allowed(&self.consumer_config.filter_subject).await?,
        };
        consumer::get_or_create(&self.context, &stream, &self.consumer_config, &self.trigger_uid).await
    }

    async fn create_stream_if_allowed(&self, subject: &str) -> Result<String, BrokerError> {
        if !self.creates_streams {
            return Err(BrokerError::Unavailable(format!("no stream holds the subject {subject:?}")));
        }
        streams::create_channel(&self.context, subject).await
    }

    /// Takes the messages that are waiting. If there are none, waits a while for the next.
    async fn pull(&self, consumer: &PullConsumer, max_messages: usize) -> Result<Vec<Delivery>, BrokerError> {
        // The server refuses a request that is past one of the consumer's limits. Zero is no limit.
        let limits = &consumer.cached_info().config;
        let batch_size = match usize::try_from(limits.max_batch) {
            Ok(limit) if limit > 0 => limit.min(max_messages),
            _ => max_messages,
        };
        let wait = if limits.max_expires.is_zero() { IDLE_WAIT } else { limits.max_expires.min(IDLE_WAIT) };

        let backlog = consumer.fetch().max_messages(batch_size).messages().await;
        let backlog = backlog.map_err(BrokerError::unavailable)?;
        let deliveries = self.read_batch(consumer, backlog).await?;
        if !deliveries.is_empty() {
            return Ok(deliveries);
        }

        // A batch that waits ends only when it is full or expires, so it asks for a single message.
        let next = consumer.batch().max_messages(1).expires(wait).messages().await;
        let next = next.map_err(BrokerError::unavailable)?;
        self.read_batch(consumer, next).await
    }

    async fn read_batch(
        &self,
        consumer: &PullConsumer,
        mut batch: pull::Batch,
    ) -> Result<Vec<Delivery>, BrokerError> {
        let config = &consumer.cached_info().config;
        let mut deliveries = Vec::new();
        let failure = loop {
            match timeout(REPLY_TIMEOUT, batch.next()).await {
                Ok(Some(Ok(received))) => deliveries.push(self.to_delivery(received, config)),
                Ok(None) => return Ok(deliveries),
                Ok(Some(Err(error))) => break error.to_string(),
                Err(_) => break "the server does not answer".to_owned(),
            }
        };

        // Messages that came before the failure are leased to us, so they are handled all the same.
        if deliveries.is_empty() { Err(BrokerError::Unavailable(failure)) } else { Ok(deliveries) }
    }

    fn to_delivery(&self, received: jetstream::Message, config: &jetstream::consumer::Config) -> Delivery {
        let mut message = Message { body: received.payload.clone(), ..Message::default() };
        let mut is_last_delivery = false;
        if let Ok(info) = received.info() {
            is_last_delivery = config.max_deliver > 0 && info.delivered >= config.max_deliver;
            self.lag.set(info.pending as f64);
            // The time tells apart the messages of a stream that was deleted and made again.
            message.id =
                format!("{}/{}/{}", info.stream, info.stream_sequence, info.published.unix_timestamp());
        }

        for (name, values) in received.headers.iter().flat_map(HeaderMap::iter) {
            for value in values {
                message.headers.push(MessageHeader::new(name.to_string(), value.to_string()));
            }
        }

        let lease = NatsLease { received, ack_wait: config.ack_wait, is_last_delivery };
        Delivery { message, lease: Box::new(lease) }
    }

    /// Publishes once, and waits until the server confirms that it has stored the message.
    async fn publish_once(&self, subject: &str, message: &Message) -> Result<(), PublishError> {
        let headers = outgoing_headers(message);
        let confirmation =
            self.context.publish_with_headers(subject.to_owned(), headers, message.body.clone()).await?;
        confirmation.await?;
        Ok(())
    }
}

fn outgoing_headers(message: &Message) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for header in &message.headers {
        // The server would take a header that starts with `Nats-` as an instruction.
        if header.name.starts_with("Nats-") {
            continue;
        }
        let Ok(name) = header.name.parse::<HeaderName>() else { continue };
        let Ok(value) = String::from_utf8_lossy(&header.value).parse::<HeaderValue>() else { continue };
        headers.append(name, value);
    }

    // The id lets the server drop a duplicate. A message without headers gets none, so that its body
    // can be as large as the server allows.
    if !headers.is_empty() {
        headers.insert(NATS_MESSAGE_ID, short_digest(&message.id));
    }
    headers
}

/// A message that is too large can never be published. Any other failure may pass.
fn classify_publish_error(error: PublishError) -> BrokerError {
    let server_error = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
    let exceeds_stream_limit =
        server_error.is_some_and(|cause| cause.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM);
    let exceeds_server_limit = error.kind() == PublishErrorKind::MaxPayloadExceeded;

    if exceeds_stream_limit || exceeds_server_limit {
        BrokerError::Invalid(error_chain(&error))
    } else {
        BrokerError::unavailable(error)
    }
}

#[async_trait]
impl Broker for NatsBroker {
    fn has_own_consumer(&self) -> bool {
        self.has_own_consumer
    }

    async fn delete_own_consumer(&self) -> Result<(), BrokerError> {
        if self.has_own_consumer
            && let Some(stream) = self.find_source_stream().await?
        {
            consumer::delete(&self.context, &stream, &self.consumer_config).await?;
        }
        Ok(())
    }

    async fn subscribe(&self) -> Result<(), BrokerError> {
        let consumer = self.get_or_create_consumer().await?;
        *self.cached_consumer.lock().await = Some(consumer);
        Ok(())
    }

    async fn receive(&self, max_messages: usize) -> Result<Vec<Delivery>, BrokerError> {
        // The consumer goes back into the cache only on success. After any error it is looked up
        // again, in case a restarted server has lost it.
        let mut cache = self.cached_consumer.lock().await;
        let cached = cache.take();
        self.check_health().await?;
        let consumer = match cached {
            Some(consumer) => consumer,
            None => self.get_or_create_consumer().await?,
        };

        let deliveries = self.pull(&consumer, max_messages).await?;
        *cache = Some(consumer);
        Ok(deliveries)
    }

    async fn check_health(&self) -> Result<(), BrokerError> {
        match self.context.client().connection_state() {
            ConnectionState::Connected => Ok(()),
            _ => Err(BrokerError::Unavailable("the connection to the server is lost".into())),
        }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), BrokerError> {
        if topic == self.default_error_subject {
            let source_stream = self.find_source_stream().await?;
            streams::ensure_error_subject_is_kept(&self.context, topic, source_stream).await?;
        }

        let result = match self.publish_once(topic, message).await {
            Err(error) if error.kind() == PublishErrorKind::StreamNotFound => {
                self.create_stream_if_allowed(topic).await?;
                self.publish_once(topic, message).await
            }
            result => result,
        };
        result.map_err(classify_publish_error)
    }

    fn default_error_topic(&self) -> String {
        self.default_error_subject.clone()
    }
}

struct NatsLease {
    received: jetstream::Message,
    ack_wait: Duration,
    is_last_delivery: bool,
}

#[async_trait]
impl MessageLease for NatsLease {
    fn is_last_delivery(&self) -> bool {
        self.is_last_delivery
    }

    fn duration(&self) -> Option<Duration> {
        if self.ack_wait.is_zero() { None } else { Some(self.ack_wait) }
    }

    async fn renew(&mut self) -> Result<(), BrokerError> {
        self.received.ack_with(AckKind::Progress).await.map_err(|error| BrokerError::unavailable(&*error))
    }

    async fn acknowledge(&mut self) -> Result<(), BrokerError> {
        // `double_ack` waits until the server confirms the acknowledgement.
        match timeout(REPLY_TIMEOUT, self.received.double_ack()).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) => Err(BrokerError::unavailable(&*error)),
            Err(elapsed) => Err(BrokerError::unavailable(elapsed)),
        }
    }
}
