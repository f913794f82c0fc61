//! The thread that owns a consumer, since most of librdkafka's calls block.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use fissile_resources::MessageQueueTrigger;
use rdkafka::{
    ClientConfig, ClientContext, Message as _, Offset, Statistics, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::{BorrowedMessage, Headers},
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::lanes::{Lanes, Orders};
use crate::queue::broker::{Message, lag_gauge};

const POLL: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// What the thread and the trigger's tasks share.
#[derive(Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    /// A message can be taken, or the health has changed.
    pub(super) changed: Notify,
    /// Cancelled when the thread has left the group and ended.
    pub(super) ended: CancellationToken,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) lanes: Lanes,
    /// `None` until the first probe has ended.
    pub(super) health: Option<Result<(), String>>,
    /// The client's latest complaint. It names the cause, where a failed call says only "transport".
    complaint: Option<String>,
}

impl Shared {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Context {
    shared: Arc<Shared>,
    trigger: MessageQueueTrigger,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        tracing::debug!(facility, line, "librdkafka");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            // What follows is a time and a count, which would make each status differ from the last.
            let cause = reason.split(" (after ").next().unwrap_or(reason);
            self.shared.state().complaint = Some(cause.to_owned());
        }
    }

    fn stats(&self, statistics: Statistics) {
        let partitions = statistics.topics.values().flat_map(|topic| topic.partitions.values());
        for partition in partitions.filter(|partition| partition.consumer_lag >= 0) {
            lag_gauge(&self.trigger, partition.partition).set(partition.consumer_lag as f64);
        }
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(revoked) = rebalance {
            let orders = self.shared.state().lanes.revoke(revoked.elements().iter().map(|it| it.partition()));
            obey(consumer, &orders);
        }
    }
}

/// Joins the group, and reads until `stop` is cancelled.
pub(super) fn start(
    config: &ClientConfig,
    trigger: &MessageQueueTrigger,
    stop: CancellationToken,
) -> KafkaResult<Arc<Shared>> {
    let shared = Arc::<Shared>::default();
    let consumer: BaseConsumer<Context> =
        config.create_with_context(Context { shared: shared.clone(), trigger: trigger.clone() })?;
    consumer.subscribe(&[&trigger.spec.topic])?;
    let ended = shared.ended.clone().drop_guard();
    let thread = std::thread::Builder::new().name("kafka".into()).spawn(move || {
        read(&consumer, &stop);
        drop(consumer);
        drop(ended);
    });
    thread.map_err(|error| KafkaError::ClientCreation(error.to_string()))?;
    Ok(shared)
}

fn read(consumer: &BaseConsumer<Context>, stop: &CancellationToken) {
    let shared = &consumer.context().shared;
    let mut suspect = true;
    while !stop.is_cancelled() {
        match consumer.poll(POLL) {
            Some(Ok(record)) => {
                suspect = false;
                let mut state = shared.state();
                state.lanes.push(record.partition(), record.offset(), message(&record));
                state.health = Some(Ok(()));
                shared.changed.notify_one();
            }
            Some(Err(error)) => {
                suspect = true;
                let mut state = shared.state();
                // A lost connection may be to one broker of many, which the probe will tell.
                if !is_about_a_connection(&error) || state.health != Some(Ok(())) {
                    state.health = state.complaint.clone().map(Err).or(state.health.take());
                    shared.changed.notify_one();
                }
            }
            None if suspect => {
                let health = probe(consumer);
                suspect = health.is_err();
                let mut state = shared.state();
                state.complaint.take_if(|_| !suspect);
                state.health = Some(health.map_err(|error| state.complaint.clone().unwrap_or(error)));
                shared.changed.notify_one();
            }
            None => {}
        }
        let orders = shared.state().lanes.orders();
        obey(consumer, &orders);
    }
    let last = shared.state().lanes.orders();
    obey(consumer, &last);
}

fn is_about_a_connection(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(RDKafkaErrorCode::BrokerTransportFailure)
}

/// Whether a broker answers, and has the topic.
fn probe(consumer: &BaseConsumer<Context>) -> Result<(), String> {
    let topic = &consumer.context().trigger.spec.topic;
    let metadata = consumer.fetch_metadata(Some(topic), PROBE_TIMEOUT).map_err(|error| error.to_string())?;
    match metadata.topics().iter().find_map(|topic| topic.error()) {
        Some(code) => Err(format!("topic {topic:?}: {}", RDKafkaErrorCode::from(code))),
        None => Ok(()),
    }
}

/// These calls fail only for a partition that is no longer ours, whose new owner starts over.
fn obey(consumer: &BaseConsumer<Context>, orders: &Orders) {
    let topic = &consumer.context().trigger.spec.topic;
    let list = |partition, offset| {
        let mut list = TopicPartitionList::new();
        _ = list.add_partition_offset(topic, partition, offset);
        list
    };
    for &(partition, offset) in &orders.commit {
        _ = consumer.store_offsets(&list(partition, Offset::Offset(offset)));
    }
    for &partition in &orders.pause {
        _ = consumer.pause(&list(partition, Offset::Invalid));
    }
    for &partition in &orders.resume {
        _ = consumer.resume(&list(partition, Offset::Invalid));
    }
}

fn message(record: &BorrowedMessage<'_>) -> Message {
    let copy = |bytes: Option<&[u8]>| Bytes::copy_from_slice(bytes.unwrap_or_default());
    let headers = record.headers().into_iter().flat_map(|headers| {
        // rdkafka panics on a name that isn't UTF-8, and one such record must not end the reading.
        (0..headers.count())
            .filter_map(|index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?)
    });
    Message {
        id: format!("{}/{}/{}", record.topic(), record.partition(), record.offset()),
        key: record.key().map(Bytes::copy_from_slice),
        headers: headers.map(|header| (header.key.to_owned(), copy(header.value))).collect(),
        body: copy(record.payload()),
    }
}
