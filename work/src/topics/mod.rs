//! Topics.

mod event;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use fissile_durable::{Error, Write, Written};
use fissile_invoke::InvokeError;

pub use self::event::{EventHeader, append, log_of};
use crate::context::Work;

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

/// Commits writes that may [`append`] to topics. A full topic first gives up the events that no trigger
/// still needs.
pub async fn commit(work: &Work, writes: Vec<Write>) -> Result<Vec<Written>, Error> {
    work.store().commit(writes).await
}

/// The API of topics.
pub fn routes(_work: Work, _brokers: Arc<dyn BrokerPublisher>) -> axum::Router {
    axum::Router::new()
}

/// Deletes old events, for ever. Only the leading daemon runs it.
pub async fn trim_forever(_work: Work) {}
