//! What a kind of broker has to provide.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use fissile_resources::MessageQueueTrigger;
use futures_util::future::BoxFuture;

use super::{error::BrokerError, settings::Settings};

/// One kind of broker.
pub(super) struct Driver {
    /// The values of `messageQueueType` that select it, the usual one first.
    pub(super) types: &'static [&'static str],
    /// The settings that say where the broker is, the usual one first.
    pub(super) address_keys: &'static [&'static str],
    /// It is called again after a [`BrokerError::Unavailable`].
    pub(super) connect: for<'a> fn(&'a MessageQueueTrigger, &'a Settings) -> ConnectFuture<'a>,
}

pub(super) type ConnectFuture<'a> = BoxFuture<'a, Result<Arc<dyn Broker>, BrokerError>>;

impl Driver {
    pub(super) fn name(&self) -> &'static str {
        self.types[0]
    }

    pub(super) fn main_address_key(&self) -> &'static str {
        self.address_keys[0]
    }
}

/// One trigger's connection to a broker. It reconnects by itself.
#[async_trait]
pub(super) trait Broker: Send + Sync {
    /// Whether [`Self::subscribe`] makes a consumer that serves this trigger alone, and that the
    /// broker would keep for ever.
    fn has_own_consumer(&self) -> bool {
        false
    }

    /// Deletes that consumer, if it exists.
    async fn delete_own_consumer(&self) -> Result<(), BrokerError> {
        Ok(())
    }

    /// Succeeds once messages can be received, if connecting was not enough.
    async fn subscribe(&self) -> Result<(), BrokerError> {
        Ok(())
    }

    /// Waits for up to `max_messages`. After a few idle seconds it returns none, which shows that the
    /// broker is healthy.
    async fn receive(&self, max_messages: usize) -> Result<Vec<Delivery>, BrokerError>;

    /// Whether the broker is within reach. It is called while no more messages may be received.
    async fn check_health(&self) -> Result<(), BrokerError>;

    /// Returns once the broker has stored the message.
    async fn publish(&self, topic: &str, message: &Message) -> Result<(), BrokerError>;

    /// Where failed messages go when the trigger names no error topic. [`Self::publish`] creates it.
    fn default_error_topic(&self) -> String;

    /// Sends the acknowledgements that are still on their way.
    async fn close(&self) {}
}

/// A connection that only publishes, and belongs to no trigger. It reconnects by itself.
#[async_trait]
pub(super) trait Producer: Send + Sync {
    /// Returns once the broker has stored the message.
    async fn produce(&self, topic: &str, message: &Message) -> Result<(), BrokerError>;
}

/// A message, coming in or going out. A broker ignores the parts that it has no place for.
#[derive(Clone, Debug, Default)]
pub(super) struct Message {
    /// The same on every delivery of this message.
    pub(super) id: String,
    pub(super) key: Option<Bytes>,
    pub(super) headers: Vec<MessageHeader>,
    pub(super) body: Bytes,
    /// Why the body can't be decoded as the settings say. The body is then the broker's own text,
    /// which no function gets, and which is published unchanged.
    pub(super) decode_error: Option<String>,
}

/// Unlike those of HTTP, a message's header names are case-sensitive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct MessageHeader {
    pub(super) name: String,
    pub(super) value: Bytes,
}

impl MessageHeader {
    pub(super) fn new(name: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self { name: name.into(), value: value.into() }
    }
}

/// A message that the broker will deliver again unless it is acknowledged.
pub(super) struct Delivery {
    pub(super) message: Message,
    pub(super) lease: Box<dyn MessageLease>,
}

/// Our hold on a delivered message, during which the broker gives it to nobody else.
#[async_trait]
pub(super) trait MessageLease: Send {
    /// Whether the broker will give up on the message if this delivery isn't acknowledged.
    fn is_last_delivery(&self) -> bool {
        false
    }

    /// How long the lease lasts unless it is renewed. `None` if it can't run out.
    fn duration(&self) -> Option<Duration> {
        None
    }

    /// Starts the lease afresh.
    async fn renew(&mut self) -> Result<(), BrokerError> {
        Ok(())
    }

    /// Tells the broker that the message has been dealt with.
    async fn acknowledge(&mut self) -> Result<(), BrokerError>;
}

/// The usual name of a topic's default error topic.
pub(super) fn poison_topic(topic: &str) -> String {
    format!("{topic}-poison")
}
