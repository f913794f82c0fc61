//! Publishes events to the platform's own brokers.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use fissile_invoke::InvokeError;
use fissile_resources::Store;
use fissile_work::topics::{BrokerPublisher, EventHeader};
use tokio::{sync::Mutex, time::Instant};

use super::{
    broker::{Driver, Message, MessageHeader, Producer},
    drivers::{self, NewProducer},
    error::BrokerError,
    platform::PlatformBrokers,
    resolver::{ResolveError, platform_settings},
    settings::Settings,
};

/// How long a change to the broker's secret may go unnoticed.
const SETTINGS_LIFETIME: Duration = Duration::from_secs(10);

/// The [`BrokerPublisher`] for the brokers that the operator has named. Only Kafka takes events.
pub struct PlatformPublisher {
    store: Store,
    brokers: PlatformBrokers,
    /// Made on first use.
    connection: Mutex<Option<Connection>>,
}

struct Connection {
    producer: Arc<dyn Producer>,
    settings: Settings,
    settings_read_at: Instant,
}

impl PlatformPublisher {
    /// The brokers' secrets are read from `store`.
    pub fn new(store: Store, brokers: PlatformBrokers) -> Self {
        Self { store, brokers, connection: Mutex::default() }
    }

    fn driver(&self, queue_type: &str) -> Result<(&'static Driver, NewProducer), String> {
        let (driver, new_producer) = drivers::find_producer(queue_type).map_err(|error| error.to_string())?;
        let broker = self.brokers.for_driver(driver);
        if broker.address.is_none() && broker.secret.is_none() {
            return Err(no_broker(driver));
        }
        Ok((driver, new_producer))
    }

    /// The producer for the broker's present settings.
    async fn producer(&self, queue_type: &str) -> Result<Arc<dyn Producer>, InvokeError> {
        let (driver, new_producer) = self.driver(queue_type).map_err(InvokeError::failed)?;
        let mut connection = self.connection.lock().await;
        if let Some(current) = &*connection
            && current.settings_read_at.elapsed() < SETTINGS_LIFETIME
        {
            return Ok(current.producer.clone());
        }

        // Bad settings are no fault of an event, which can wait for the operator to mend them.
        let settings = self.read_settings(driver).await.map_err(InvokeError::NotRun)?;
        let producer = match &*connection {
            Some(current) if current.settings == settings => current.producer.clone(),
            _ => new_producer(&settings).map_err(|error| InvokeError::NotRun(error.to_string()))?,
        };
        *connection =
            Some(Connection { producer: producer.clone(), settings, settings_read_at: Instant::now() });
        Ok(producer)
    }

    async fn read_settings(&self, driver: &Driver) -> Result<Settings, String> {
        let settings = platform_settings(&self.store, driver, &self.brokers.for_driver(driver)).await;
        settings.map_err(|error| match error {
            ResolveError::Store(error) => format!("can't read the broker's secret: {error}"),
            ResolveError::SecretNotFound(name) => format!("the broker's secret {name:?} does not exist"),
            ResolveError::NoBroker => no_broker(driver),
        })
    }
}

fn no_broker(driver: &Driver) -> String {
    let type_ = driver.name();
    format!("the platform has no {type_} broker; start it with --broker {type_}=ADDRESS")
}

#[async_trait]
impl BrokerPublisher for PlatformPublisher {
    fn check_type(&self, queue_type: &str) -> Result<(), String> {
        self.driver(queue_type).map(drop)
    }

    async fn publish(
        &self,
        queue_type: &str,
        topic: &str,
        header: &EventHeader,
        payload: Bytes,
    ) -> Result<(), InvokeError> {
        let mut message = Message { body: payload, ..Message::default() };
        if !header.key.is_empty() {
            message.key = Some(header.key.clone().into());
        }
        if !header.content_type.is_empty() {
            message.headers.push(MessageHeader::new("Content-Type", header.content_type.clone()));
        }

        match self.producer(queue_type).await?.produce(topic, &message).await {
            Ok(()) => Ok(()),
            Err(BrokerError::Invalid(cause)) => Err(InvokeError::failed(cause)),
            Err(BrokerError::Unavailable(cause)) => Err(InvokeError::NotRun(cause)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_type_that_takes_no_events_says_why() {
        let nats = PlatformBrokers::at("nats", "127.0.0.1:1").unwrap();
        let publisher = PlatformPublisher::new(Store::in_memory(), nats);
        assert!(publisher.check_type("nats").unwrap_err().contains("statestore and kafka"));

        let expected = if cfg!(feature = "kafka") { "--broker kafka=ADDRESS" } else { "no Kafka client" };
        assert!(publisher.check_type("kafka").unwrap_err().contains(expected));
        let published = publisher.publish("kafka", "orders", &EventHeader::default(), Bytes::new()).await;
        assert!(matches!(published, Err(InvokeError::Failed(failure)) if failure.cause.contains(expected)));
    }
}
