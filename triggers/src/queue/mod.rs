//! Message queue triggers.
//!
//! - `subscription` is a trigger's task. It gets the trigger's `settings` from the `resolver`, which
//!   reads its metadata, its secret and the `platform`'s broker.
//! - `session` connects with one set of those settings, and receives messages.
//! - `dispatcher` takes one message to the function, publishes the outcome, and acknowledges it.
//! - `attempts` calls the function, as often as the trigger allows.
//! - `publisher` publishes events from the API of topics to the platform's Kafka.
//! - `cleanup` deletes the consumers of deleted triggers.
//! - `broker` is the interface that `azure`, `kafka` and `nats` implement, and `drivers` lists them.
//!
//! To add a broker, implement [`broker::Broker`] in a new file and list its driver in `drivers`.

pub(crate) mod attempts;
mod azure;
mod broker;
mod cleanup;
mod digest;
mod dispatcher;
mod drivers;
mod error;
mod headers;
#[cfg(feature = "kafka")]
mod kafka;
pub(crate) mod metrics;
mod nats;
mod platform;
mod publisher;
mod resolver;
mod session;
mod settings;
mod subscription;
#[cfg(test)]
mod tests;
mod tls;

use std::sync::Arc;

use fissile_invoke::Invoker;
use fissile_resources::{MessageQueueTrigger, Store};
use fissile_work::topics::reads_a_topic;
use tokio_util::sync::CancellationToken;

use self::{cleanup::ConsumerCleanup, subscription::Subscription};
pub use self::{drivers::UnknownBroker, platform::PlatformBrokers, publisher::PlatformPublisher};
use crate::{crypto, status::StatusReporter, supervise::supervise};

/// Serves the message queue triggers that read a broker, until `stop` is cancelled.
/// [`run_topics`](crate::run_topics) serves the others.
///
/// `namespace` is the platform's own. It gets a Secret for each consumer that has to be deleted
/// from a broker when its trigger is.
pub async fn run_queues(
    store: Store,
    namespace: String,
    brokers: PlatformBrokers,
    invoker: Arc<dyn Invoker>,
    stop: CancellationToken,
) {
    crypto::install_provider();
    let cleanup = ConsumerCleanup::new(store.clone(), namespace, brokers.clone());

    let subscriptions = supervise(&store, &stop, |trigger: MessageQueueTrigger, stop| {
        let task_guard = cleanup.register_task(&trigger);
        let subscription = match drivers::find(&trigger.spec.message_queue_type) {
            _ if reads_a_topic(&trigger) => None,
            Ok(driver) => Some(Subscription {
                reporter: StatusReporter::start(&store, &trigger, &stop),
                trigger,
                driver,
                platform: brokers.for_driver(driver),
                store: store.clone(),
                invoker: invoker.clone(),
                cleanup: cleanup.clone(),
            }),
            Err(error) => {
                let reporter = StatusReporter::start(&store, &trigger, &stop);
                reporter.not_ready("UnsupportedType", &error.to_string());
                None
            }
        };
        async move {
            let _task_guard = task_guard;
            if let Some(subscription) = subscription {
                subscription.run(stop).await;
            }
        }
    });
    tokio::join!(subscriptions, stop.run_until_cancelled(cleanup.run(&stop)));
}
