//! The kinds of broker that this build supports.

use std::sync::Arc;

use fissile_resources::TopicReference;

#[cfg(feature = "kafka")]
use super::kafka;
use super::{
    azure,
    broker::{Driver, Producer},
    error::BrokerError,
    nats,
    settings::Settings,
};

const NO_KAFKA: &str = "this build has no Kafka client: use the images, or build with `--features kafka`";

const DRIVERS: &[&Driver] = &[
    &azure::DRIVER,
    #[cfg(feature = "kafka")]
    &kafka::DRIVER,
    &nats::DRIVER,
];

/// A `messageQueueType` that this build can't serve.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UnknownBroker(String);

/// The driver for a `messageQueueType`.
pub(super) fn find(type_: &str) -> Result<&'static Driver, UnknownBroker> {
    if let Some(driver) = DRIVERS.iter().find(|driver| driver.types.contains(&type_)) {
        return Ok(driver);
    }

    let message = if type_ == "kafka" {
        NO_KAFKA.to_owned()
    } else if type_ == TopicReference::STATESTORE {
        format!("the type {type_} is built in, and has no broker")
    } else {
        let mut supported: Vec<_> = DRIVERS.iter().map(|driver| driver.name()).collect();
        supported.push(TopicReference::STATESTORE);
        format!("message queue type {type_:?} is not supported; these are: {}", supported.join(", "))
    };
    Err(UnknownBroker(message))
}

pub(super) type NewProducer = fn(&Settings) -> Result<Arc<dyn Producer>, BrokerError>;

/// The driver for a `messageQueueType` to which events may be published, and how to connect for that.
pub(super) fn find_producer(type_: &str) -> Result<(&'static Driver, NewProducer), UnknownBroker> {
    match type_ {
        #[cfg(feature = "kafka")]
        "kafka" => Ok((&kafka::DRIVER, kafka::new_producer)),
        #[cfg(not(feature = "kafka"))]
        "kafka" => Err(UnknownBroker(NO_KAFKA.into())),
        _ => Err(UnknownBroker(format!(
            "events can be published to the types statestore and kafka, and not to {type_:?}"
        ))),
    }
}
