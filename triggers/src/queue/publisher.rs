//! Publishes events to the platform's own brokers.

use async_trait::async_trait;
use bytes::Bytes;
use fissile_invoke::InvokeError;
use fissile_resources::Store;
use fissile_work::topics::{BrokerPublisher, EventHeader};

use super::platform::PlatformBrokers;

/// The [`BrokerPublisher`] for the brokers that the operator has named.
pub struct PlatformPublisher;

impl PlatformPublisher {
    /// The brokers' secrets are read from `store`.
    pub fn new(_store: Store, _brokers: PlatformBrokers) -> Self {
        Self
    }
}

#[async_trait]
impl BrokerPublisher for PlatformPublisher {
    fn check_type(&self, queue_type: &str) -> Result<(), String> {
        Err(format!("the platform has no broker of type {queue_type:?}"))
    }

    async fn publish(&self, queue_type: &str, _: &str, _: &EventHeader, _: Bytes) -> Result<(), InvokeError> {
        self.check_type(queue_type).map_err(InvokeError::failed)
    }
}
