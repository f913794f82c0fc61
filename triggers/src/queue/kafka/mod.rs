//! Kafka, read as a member of a consumer group. Partitions run side by side, each in order.
//!
//! `consumer` is a thread that polls librdkafka and puts messages into the buffers of `partitions`.
//! This file hands them out from there, and marks their offsets for the thread to commit. The two
//! meet in `state`. `starting_offsets` decides where a new group starts, `producer` publishes, and
//! `config` translates the settings for both clients.

mod config;
mod consumer;
mod partitions;
mod producer;
mod starting_offsets;
mod state;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fissile_resources::MessageQueueTrigger;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{
    partitions::InFlightOffset,
    producer::KafkaProducer,
    state::{ConsumerHandle, ConsumerHealth},
};
use super::{
    broker::{Broker, Delivery, Driver, Message, MessageLease, Producer, poison_topic},
    error::BrokerError,
    settings::Settings,
};

pub(super) const DRIVER: Driver = Driver {
    types: &["kafka"],
    address_keys: config::ADDRESS_KEYS,
    connect: |trigger, settings| Box::pin(connect(trigger, settings)),
};

/// How long one receive waits for a message.
const IDLE_WAIT: Duration = Duration::from_secs(2);
/// How long joining the group may take, besides the wait for a dead member's lease to run out.
const JOIN_TIMEOUT: Duration = Duration::from_secs(60);

struct KafkaBroker {
    consumer: Arc<ConsumerHandle>,
    producer: KafkaProducer,
    default_error_topic: String,
    stop_consumer: DropGuard,
}

async fn connect(trigger: &MessageQueueTrigger, settings: &Settings) -> Result<Arc<dyn Broker>, BrokerError> {
    for host in config::bootstrap_hosts(settings) {
        settings.egress.check_host(host).await.map_err(BrokerError::unavailable)?;
    }
    let default_error_topic = poison_topic(&trigger.spec.topic);
    let topic_to_create = trigger.spec.error_topic.is_empty().then(|| default_error_topic.clone());
    let producer = KafkaProducer::new(settings, topic_to_create)?;

    let stop_consumer = CancellationToken::new();
    let config = config::consumer(trigger, settings)?;
    let consumer = consumer::spawn(&config, trigger, settings.starts_at_latest()?, stop_consumer.clone())
        .map_err(|error| BrokerError::Invalid(config::redacted_message(error)))?;

    // If joining fails or is cancelled, dropping `broker` stops the consumer's thread.
    let broker =
        KafkaBroker { consumer, producer, default_error_topic, stop_consumer: stop_consumer.drop_guard() };
    let join_timeout = settings.lease_duration()? + JOIN_TIMEOUT;
    match timeout(join_timeout, broker.wait_for_assignment()).await {
        Ok(Ok(())) => Ok(Arc::new(broker)),
        Ok(Err(error)) => Err(error),
        Err(_) => Err(BrokerError::Unavailable("the consumer group has not assigned its partitions".into())),
    }
}

pub(super) fn new_producer(settings: &Settings) -> Result<Arc<dyn Producer>, BrokerError> {
    Ok(Arc::new(KafkaProducer::new(settings, None)?))
}

#[async_trait]
impl Producer for KafkaProducer {
    async fn produce(&self, topic: &str, message: &Message) -> Result<(), BrokerError> {
        self.publish(topic, message).await
    }
}

impl KafkaBroker {
    async fn wait_for_assignment(&self) -> Result<(), BrokerError> {
        loop {
            let health = self.consumer.state.lock().health.clone();
            match health {
                ConsumerHealth::Joining => self.consumer.changed.notified().await,
                ConsumerHealth::Healthy => return Ok(()),
                ConsumerHealth::Failing(cause) => return Err(BrokerError::Unavailable(cause)),
            }
        }
    }

    /// Takes the buffered messages that are ready, without waiting.
    fn take_ready(&self, max_messages: usize) -> Result<Vec<Delivery>, BrokerError> {
        let mut state = self.consumer.state.lock();
        state.health.check()?;

        let mut deliveries = Vec::new();
        while deliveries.len() < max_messages
            && let Some((offset, message)) = state.partitions.take_next()
        {
            let lease = KafkaLease { consumer: self.consumer.clone(), offset };
            deliveries.push(Delivery { message, lease: Box::new(lease) });
        }
        Ok(deliveries)
    }
}

#[async_trait]
impl Broker for KafkaBroker {
    async fn receive(&self, max_messages: usize) -> Result<Vec<Delivery>, BrokerError> {
        loop {
            let deliveries = self.take_ready(max_messages)?;
            if !deliveries.is_empty() {
                return Ok(deliveries);
            }
            // `notify_one` leaves a permit, so a change since `take_ready` is not missed.
            if timeout(IDLE_WAIT, self.consumer.changed.notified()).await.is_err() {
                return Ok(Vec::new());
            }
        }
    }

    async fn check_health(&self) -> Result<(), BrokerError> {
        self.consumer.state.lock().health.check()
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), BrokerError> {
        self.producer.publish(topic, message).await
    }

    fn default_error_topic(&self) -> String {
        self.default_error_topic.clone()
    }

    async fn close(&self) {
        self.stop_consumer.token().cancel();
        self.consumer.thread_ended.cancelled().await;
    }
}

/// It needs no renewal: the consumer's heartbeats keep the whole partition.
struct KafkaLease {
    consumer: Arc<ConsumerHandle>,
    offset: InFlightOffset,
}

#[async_trait]
impl MessageLease for KafkaLease {
    async fn acknowledge(&mut self) -> Result<(), BrokerError> {
        self.consumer.state.lock().partitions.finish(self.offset);
        // The partition's next message can now be taken.
        self.consumer.changed.notify_one();
        Ok(())
    }
}
