//! The interface to topics that are on a message broker, and not in the store.

use async_trait::async_trait;
use bytes::Bytes;
use fissile_invoke::InvokeError;

use super::event::EventHeader;

/// Publishes to the platform's own message brokers, such as its Kafka.
#[async_trait]
pub trait BrokerPublisher: Send + Sync {
    /// Says why nothing can be published to this `messageQueueType`, if that is so.
    fn check_type(&self, queue_type: &str) -> Result<(), String>;

    /// Returns once the broker has stored the event. A broker that is away gives [`InvokeError::NotRun`],
    /// and one that refuses the event gives [`InvokeError::Failed`].
    async fn publish(
        &self,
        queue_type: &str,
        topic: &str,
        header: &EventHeader,
        payload: Bytes,
    ) -> Result<(), InvokeError>;
}
