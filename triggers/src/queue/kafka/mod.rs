//! Kafka, read as a member of a consumer group. Partitions run side by side, each in order.

mod config;
mod lanes;
mod reader;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fissile_resources::MessageQueueTrigger;
use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{lanes::Turn, reader::Shared};
use super::{
    broker::{Broker, BrokerError, Delivery, Driver, Message, Receipt},
    settings::Settings,
};

pub(super) const DRIVER: Driver = Driver {
    types: &["kafka"],
    address_keys: config::ADDRESS_KEYS,
    connect: |trigger, settings| Box::pin(connect(trigger, settings)),
};

const IDLE_WAIT: Duration = Duration::from_secs(2);

struct Kafka {
    shared: Arc<Shared>,
    /// Only for a trigger that has a topic to write to.
    producer: Option<FutureProducer>,
    stop: DropGuard,
}

async fn connect(trigger: &MessageQueueTrigger, settings: &Settings) -> Result<Arc<dyn Broker>, BrokerError> {
    let invalid = |error| match error {
        // Its own text would quote the value, which may be a password.
        KafkaError::ClientConfig(_, cause, property, _) => {
            BrokerError::Invalid(format!("{property}: {cause}"))
        }
        error => BrokerError::Invalid(error.to_string()),
    };
    let writes = !(trigger.spec.response_topic.is_empty() && trigger.spec.error_topic.is_empty());
    let producer = config::producer(settings)?;
    let producer = writes.then(|| producer.create()).transpose().map_err(invalid)?;
    let stop = CancellationToken::new();
    let shared =
        reader::start(&config::consumer(trigger, settings)?, trigger, stop.clone()).map_err(invalid)?;
    let kafka = Kafka { shared, producer, stop: stop.drop_guard() };
    loop {
        let health = kafka.shared.state().health.clone();
        match health {
            Some(Ok(())) => return Ok(Arc::new(kafka)),
            Some(Err(cause)) => return Err(BrokerError::Unavailable(cause)),
            None => kafka.shared.changed.notified().await,
        }
    }
}

impl Kafka {
    fn take(&self, room: usize) -> Result<Vec<Delivery>, BrokerError> {
        let mut state = self.shared.state();
        if let Some(Err(cause)) = &state.health {
            return Err(BrokerError::Unavailable(cause.clone()));
        }
        let taken = std::iter::from_fn(|| state.lanes.take()).take(room);
        let claim = |turn| Box::new(Claim { shared: self.shared.clone(), turn });
        Ok(taken.map(|(turn, message)| Delivery { message, receipt: claim(turn) }).collect())
    }
}

#[async_trait]
impl Broker for Kafka {
    async fn receive(&self, room: usize) -> Result<Vec<Delivery>, BrokerError> {
        loop {
            let deliveries = self.take(room)?;
            if !deliveries.is_empty() || timeout(IDLE_WAIT, self.shared.changed.notified()).await.is_err() {
                return Ok(deliveries);
            }
        }
    }

    async fn check(&self) -> Result<(), BrokerError> {
        self.take(0).map(drop)
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<(), BrokerError> {
        let producer =
            self.producer.as_ref().ok_or(BrokerError::Invalid("the trigger writes to no topic".into()))?;
        let headers = message.headers.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
            headers.insert(Header { key, value: Some(&value[..]) })
        });
        let mut record = FutureRecord::<[u8], [u8]>::to(topic).payload(&message.body[..]).headers(headers);
        record.key = message.key.as_deref();
        let Err((error, _)) = producer.send(record, Duration::ZERO).await else { return Ok(()) };
        Err(match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::InvalidRecord) => {
                BrokerError::Invalid(error.to_string())
            }
            _ => BrokerError::unavailable(error),
        })
    }

    async fn close(&self) {
        self.stop.token().cancel();
        self.shared.ended.cancelled().await;
    }
}

struct Claim {
    shared: Arc<Shared>,
    turn: Turn,
}

#[async_trait]
impl Receipt for Claim {
    async fn acknowledge(&mut self) -> Result<(), BrokerError> {
        self.shared.state().lanes.finish(self.turn);
        self.shared.changed.notify_one();
        Ok(())
    }
}
